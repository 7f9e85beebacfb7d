"""What the launcher says about this process, known without loading MPI."""

import os

# Variables for the rank, and for a number of ranks that the job has at least. A process also inherits those of
# the srun that started its shell or its launcher, so the ones that srun sets come last.
OTHER_LAUNCHERS = {
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",  # Open MPI
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",  # MVAPICH
    "MPIRUN_RANK": "MPIRUN_NPROCS",  # its mpirun_rsh, which may give the rank as PMI_ID
    "JSM_NAMESPACE_RANK": "JSM_NAMESPACE_SIZE",  # jsrun
    "MPI_RANKID": "MPI_NRANKS",  # Platform MPI
    "FLUX_TASK_RANK": "FLUX_JOB_SIZE",
}
RANK_VARIABLES = (*OTHER_LAUNCHERS, "PMI_ID", "PALS_RANKID", "ALPS_APP_PE", "PMI_RANK", "PMIX_RANK")
NODE_SIZE_VARIABLES = ("MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")  # all that `mpiexec -pmi-port` and PALS tell
SIZE_VARIABLES = (*OTHER_LAUNCHERS.values(), "PMI_SIZE", *NODE_SIZE_VARIABLES, "SLURM_STEP_NUM_TASKS")


def is_alone() -> bool:
    """Whether this process is one task of a farm, with a job of its own."""
    return os.environ.get("HPCWINO_MPI") == "off"


def _first_number(*names: str) -> int | None:
    if is_alone():
        return None
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def announced_size() -> int | None:
    return _first_number(*SIZE_VARIABLES)


def announced_rank() -> int | None:
    # A batch script has SLURM_PROCID too, though no launcher started it.
    in_step = "SLURM_STEP_NUM_TASKS" in os.environ
    return _first_number(*RANK_VARIABLES, *["SLURM_PROCID"] * in_step)


def is_launched() -> bool:
    return announced_size() is not None or announced_rank() is not None


def expected_ranks() -> int:
    """The fewest ranks that MPI must find. Refuses where it would wait for ranks that were never started."""
    count = max(announced_size() or 1, (announced_rank() or 0) + 1)
    if count > 1 and _is_below_srun_pty() and _was_typed_in_a_shell():
        raise OSError(_shell_refusal(count))
    return count


def unreachable(count: int, library: str) -> OSError:
    """Why MPI has found fewer ranks than expected."""
    mismatch = (
        f"the launcher started {count} ranks, but {library}, which mpi4py loaded, cannot reach them: they come from "
        "different MPIs. Start the job with that library's own mpiexec (under Slurm, try `srun --mpi=pmix` or "
        "`--mpi=pmi2`), or name the launcher's library in MPI4PY_LIBMPI."
    )
    if _is_below_srun_pty():  # an srun inside that shell passes the shell's variables on
        return OSError(f"{_shell_refusal(count)} If you did, {mismatch}")
    return OSError(mismatch)


def _shell_refusal(count: int) -> str:
    return (
        f"the interactive shell of `srun --pty` is one of {count} tasks, and a command typed there runs on none of "
        "the others. Start it with `srun --overlap --ntasks=N` or `mpiexec -n N`, where N may be 1."
    )


def _is_below_srun_pty() -> bool:
    return "SLURM_PTY_PORT" in os.environ and _first_number(*OTHER_LAUNCHERS.values(), *NODE_SIZE_VARIABLES) is None


def _was_typed_in_a_shell() -> bool:
    """An interactive shell gives each command its terminal, and a process group apart from the task's."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return os.getpgrp() != _first_number("SLURM_TASK_PID")
