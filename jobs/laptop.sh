#!/bin/bash

set -eu

export OMP_NUM_THREADS=2
export OMP_PLACES=cores OMP_PROC_BIND=close
# Each rank gets cores of its own from MPICH, Intel MPI, Open MPI 4 and Open MPI 5, in that order.
export HYDRA_BINDING=core:2 I_MPI_PIN_DOMAIN=omp
export OMPI_MCA_rmaps_base_mapping_policy=slot:PE=2 PRTE_MCA_rmaps_default_mapping_policy=slot:PE=2

# Status 75 means that the job was stopped in time: start this script again, and it continues.
exec mpiexec -n 2 \
    hpcwino run in.h5:/images out.h5:/features --filters bank.h5 --post relu,log1p
