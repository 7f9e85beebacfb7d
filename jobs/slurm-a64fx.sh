#!/bin/bash
#SBATCH --job-name=hpcwino
#SBATCH --account=ACCOUNT
#SBATCH --partition=PARTITION
#SBATCH --nodes=2
#SBATCH --ntasks=8
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=12
#SBATCH --threads-per-core=1
#SBATCH --exclusive
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120

export PATH="$HOME/hpcwino-env/bin:$PATH"
set -eu

export OMP_NUM_THREADS=12
export OMP_PLACES=cores OMP_PROC_BIND=close
# Fujitsu's runtime: the sector cache on, and each page beside the thread that first touches it.
export FLIB_SCCR_CNTL=TRUE FLIB_L1_SCCR_CNTL=TRUE FLIB_L2_SCCR_CNTL_EX=TRUE FLIB_HPCFUNC=TRUE
export FLIB_CNTL_BARRIER_ERR=FALSE XOS_MMM_L_PAGING_POLICY=demand:demand:demand

lfs setstripe -c 16 . || echo "The output's striping is unchanged."
# Status 75 means that the job was stopped in time: start this script again, and it continues.
exec srun --ntasks=8 --cpus-per-task=12 --cpu-bind=cores --kill-on-bad-exit \
    hpcwino run in.h5:/images out.h5:/features --filters bank.h5 --post relu,log1p
