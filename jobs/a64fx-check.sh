#!/bin/bash
# Checks hpcwino's results on one A64FX node, and times the sector modes against each other. Then checks
# whole jobs on two nodes, in a folder of the file system that it is submitted from.
# Submit it from the repository's root, with pjsub or sbatch, after filling in the words in capitals.
#PJM --name "a64fx-check"
#PJM -g GROUP
#PJM -L "rscgrp=small"
#PJM -L "node=2"
#PJM -L "elapse=00:20:00"
#PJM -L "freq=2200,eco_state=0"
#PJM --mpi "max-proc-per-node=4"
#PJM -x PJM_LLIO_GFSCACHE=/vol0004
#PJM -j
#SBATCH --job-name=a64fx-check
#SBATCH --account=ACCOUNT
#SBATCH --partition=PARTITION
#SBATCH --nodes=2
#SBATCH --ntasks=8
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=12
#SBATCH --exclusive
#SBATCH --time=00:20:00

export PATH="$HOME/hpcwino-env/bin:$PATH"
set -eu

export OMP_NUM_THREADS=12 OMP_PLACES=cores OMP_PROC_BIND=close
export FLIB_SCCR_CNTL=TRUE FLIB_L1_SCCR_CNTL=TRUE FLIB_L2_SCCR_CNTL_EX=TRUE FLIB_HPCFUNC=TRUE
export FLIB_CNTL_BARRIER_ERR=FALSE XOS_MMM_L_PAGING_POLICY=demand:demand:demand

if [ -n "${SLURM_JOB_ID:-}" ]; then
    srun=(srun --cpus-per-task=12 --cpu-bind=cores --kill-on-bad-exit)
    one_node=("${srun[@]}" --nodes=1 --ntasks=4) two_nodes=("${srun[@]}" --ntasks=8)
else
    one_node=(mpiexec -n 4) two_nodes=(mpiexec -n 8)
fi

status=0
# With -m mpi4py, an exception on one rank ends all.
"${one_node[@]}" python -m mpi4py jobs/a64fx-check.py --log a64fx-check.log || status=1
python jobs/a64fx-check-nodes.py --log a64fx-check.log -- "${two_nodes[@]}" || status=1
exit "$status"
