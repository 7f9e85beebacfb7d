#!/bin/bash
#SBATCH --job-name=hpcwino
#SBATCH --account=ACCOUNT
#SBATCH --partition=PARTITION
#SBATCH --nodes=2
#SBATCH --ntasks=16
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --threads-per-core=1
#SBATCH --exclusive
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120

export PATH="$HOME/hpcwino-env/bin:$PATH"
set -eu

export OMP_NUM_THREADS=8
export OMP_PLACES=cores OMP_PROC_BIND=close

lfs setstripe -c 16 . || echo "The output's striping is unchanged."
# Status 75 means that the job was stopped in time: start this script again, and it continues.
exec srun --ntasks=16 --cpus-per-task=8 --cpu-bind=cores --kill-on-bad-exit \
    hpcwino run in.h5:/images out.h5:/features --filters bank.h5 --post relu,log1p
