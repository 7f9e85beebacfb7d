#!/bin/bash
#PBS -N hpcwino
#PBS -A ACCOUNT
#PBS -q QUEUE
#PBS -l select=2:ncpus=64:mpiprocs=8:ompthreads=8
#PBS -l place=scatter:excl
#PBS -l walltime=01:00:00
#PBS -j oe
#PBS -S /bin/bash
# PBS has no directive for a warning before the limit, so each rank has a timer.

export PATH="$HOME/hpcwino-env/bin:$PATH"
set -eu
cd "$PBS_O_WORKDIR"

export OMP_NUM_THREADS=8
export OMP_PLACES=cores OMP_PROC_BIND=close

# MPICH and Intel MPI read from the environment how many cores a rank gets.
export HYDRA_BINDING=core:8 I_MPI_PIN_DOMAIN=omp
# Open MPI must be told on its command line how to place the ranks.
launcher=(mpiexec)
case $("${launcher[@]}" --version 2>&1 </dev/null) in
    *"Open MPI"* | *OpenRTE* | *"Spectrum MPI"*) launcher+=(--map-by slot:PE=8) ;;
esac

lfs setstripe -c 16 . || echo "The output's striping is unchanged."
# Status 75 means that the job was stopped in time: start this script again, and it continues.
exec "${launcher[@]}" -n 16 timeout --foreground --preserve-status --signal=USR1 $((3600 - 120 - SECONDS)) \
    hpcwino run in.h5:/images out.h5:/features --filters bank.h5 --post relu,log1p
