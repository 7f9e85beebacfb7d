#!/bin/bash
#PJM --name "hpcwino"
#PJM -g GROUP
#PJM -L "rscgrp=small"
#PJM -L "node=2"
#PJM -L "elapse=01:00:00"
#PJM -L "freq=2200,eco_state=0"
#PJM --mpi "max-proc-per-node=4"
#PJM -x PJM_LLIO_GFSCACHE=/vol0004
#PJM -j
# eco_state=0 turns on the second FMA pipe. PJM binds each rank to its share of the node's cores.
# PJM's own warning comes only ten seconds before the kill, so each rank has a timer.
# On Fugaku the messages of the first mpiexec are in output.JOBID/0/1/stdout.1.0 and stderr.1.0.

export PATH="$HOME/hpcwino-env/bin:$PATH"
set -eu

export OMP_NUM_THREADS=12
export OMP_PLACES=cores OMP_PROC_BIND=close
# Fujitsu's runtime: the sector cache on, and each page beside the thread that first touches it.
export FLIB_SCCR_CNTL=TRUE FLIB_L1_SCCR_CNTL=TRUE FLIB_L2_SCCR_CNTL_EX=TRUE FLIB_HPCFUNC=TRUE
export FLIB_CNTL_BARRIER_ERR=FALSE XOS_MMM_L_PAGING_POLICY=demand:demand:demand

# Every rank reads Python's modules, so Fugaku's LLIO should keep copies beside the nodes. It takes at most
# 16,384 files, and none that this job has opened: Python must not start before this.
python_paths() {
    local environment base folders folder
    environment=$(dirname "$(command -v "$1")")/..
    base=$(dirname "$(readlink -f "$environment/bin/python3")")/..
    IFS=: read -ra folders <<<"${PYTHONPATH-}"
    for folder in {"$environment","$base"}/lib*/python3*/site-packages ${folders[@]+"${folders[@]}"}; do
        realpath -qez "$folder"/{hpcwino,numpy,h5py,hdf5plugin,imagecodecs,isal,mpi4py,onnx,google,ml_dtypes}{,.libs} || true
    done
    realpath -qez "$(command -v "$1")" "$environment/bin/python3" "$base"/lib*/{python3*/,libpython3*}
}
if command -v llio_transfer >/dev/null; then
    export PYTHONDONTWRITEBYTECODE=1
    python_paths hpcwino | grep -zv '^/usr/' |
        xargs -0r -I @ find @ \( -name 'test*' -o -name site-packages -o -name idlelib \) -type d -prune \
            -o -type f \( -name '*.py' -o -name '*.pyc' -o -name '*.so*' -o -path '*/bin/*' \) ! -name '*.opt-*' -print0 |
        sort -zu | head -zn 16384 | xargs -0r -n 100 llio_transfer ||
        echo "Some of Python's modules are read from the second-layer storage."
fi

lfs setstripe -c 16 . || echo "The output's striping is unchanged."
# Status 75 means that the job was stopped in time: start this script again, and it continues.
exec mpiexec -n 8 timeout --foreground --preserve-status --signal=USR1 $((3600 - 120 - SECONDS)) \
    hpcwino run in.h5:/images out.h5:/features --filters bank.h5 --post relu,log1p
