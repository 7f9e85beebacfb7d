#!/bin/bash

set -eu

export OMP_NUM_THREADS=2
export OMP_PLACES=cores OMP_PROC_BIND=close

# MPICH and Intel MPI read from the environment how many cores a rank gets.
export HYDRA_BINDING=core:2 I_MPI_PIN_DOMAIN=omp
# Open MPI must be told on its command line how to place the ranks.
launcher=(mpiexec)
case $("${launcher[@]}" --version 2>&1 </dev/null) in
    *"Open MPI"* | *OpenRTE* | *"Spectrum MPI"*) launcher+=(--map-by slot:PE=2) ;;
esac

# Status 75 means that the job was stopped in time: start this script again, and it continues.
exec "${launcher[@]}" -n 2 \
    hpcwino run in.h5:/images out.h5:/features --filters bank.h5 --post relu,log1p
