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

export PATH="$HOME/hpcwino-env/bin:$PATH"
set -eu

export OMP_NUM_THREADS=12
export OMP_PLACES=cores OMP_PROC_BIND=close
# Fujitsu's runtime: the sector cache on, and each page beside the thread that first touches it.
export FLIB_SCCR_CNTL=TRUE FLIB_L1_SCCR_CNTL=TRUE FLIB_L2_SCCR_CNTL_EX=TRUE FLIB_HPCFUNC=TRUE
export FLIB_CNTL_BARRIER_ERR=FALSE XOS_MMM_L_PAGING_POLICY=demand:demand:demand

lfs setstripe -c 16 . || echo "The output's striping is unchanged."
# Status 75 means that the job was stopped in time: start this script again, and it continues.
exec mpiexec -n 8 timeout --foreground --preserve-status --signal=USR1 $((3600 - 120 - SECONDS)) \
    hpcwino run in.h5:/images out.h5:/features --filters bank.h5 --post relu,log1p
