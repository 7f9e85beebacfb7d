"""What the launcher says about this process, known without loading MPI."""

import os

SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
RANK_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")


def _first_number(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def announced_size() -> int | None:
    return _first_number(SIZE_VARIABLES)


def announced_rank() -> int | None:
    # A batch script has SLURM_PROCID too, though no launcher started it.
    in_step = "SLURM_STEP_NUM_TASKS" in os.environ
    return _first_number((*RANK_VARIABLES, "SLURM_PROCID") if in_step else RANK_VARIABLES)


def is_launched() -> bool:
    return announced_size() is not None or announced_rank() is not None
