#!/bin/bash

set -eu
cd /srv/released

export OMP_NUM_THREADS=1
export OMP_PLACES=cores OMP_PROC_BIND=close
# Each rank gets cores of its own from MPICH, Intel MPI, Open MPI 4 and Open MPI 5, in that order.
export HYDRA_BINDING=core:1 I_MPI_PIN_DOMAIN=omp
export OMPI_MCA_rmaps_base_mapping_policy=slot:PE=1 PRTE_MCA_rmaps_default_mapping_policy=slot:PE=1

scratch=/srv/released/study/hpcwino-802df6-ranks-1
mkdir -p "$scratch"
trap 'rm -rf "$scratch"' EXIT

for repeat in {1..1}; do
    record=/srv/released/study/ranks-1/run-$repeat
    [ -e "$record.json" ] && continue
    rm -f "$record.status"
    status=0
    /srv/venv/bin/mpiexec -n 1 \
        /srv/venv/bin/python -m hpcwino measure /srv/released/study --ranks 1 --repeat "$repeat" >"$record.log" 2>&1 || status=$?
    echo "$status" >"$record.status"
    [ "$status" = 0 ] || exit "$status"
done
