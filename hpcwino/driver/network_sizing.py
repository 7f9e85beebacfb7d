"""Chooses the blocks of a network, whose grid decides the last bits of the result."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

from hpcwino.driver.footprint import Footprint
from hpcwino.driver.sizing import choose_extents
from hpcwino.driver.task import Task
from hpcwino.operations.precision import compute_dtype
from hpcwino.operations.protocol import Operation, Shape

if TYPE_CHECKING:
    from hpcwino.operations.network.plan import NetworkPlan

FIXED_GRID_MEMORY = 2**31
FIXED_GRID_SHARE = 0.75  # the rest is for more threads


def fitted_to(task: Task, extents: Shape) -> Task:
    """A network's convolutions take the tiles that suit its blocks. Any other task stays as it is."""
    if not task.plan.grid_changes_bits:
        return task
    return replace(task, plan=_plan(task).for_blocks(task.axes.of_space(extents)))


def _plan(task: Task) -> "NetworkPlan":
    return cast("NetworkPlan", task.plan)


def network_extents(footprint: Footprint, operation: Operation, asked: int | None, available: int) -> Shape:
    """Extents that depend on neither the ranks, the threads nor the output's format.

    `asked` is the user's memory limit, and `available` the one that holds for this job.
    """
    threads, operation.threads = operation.threads, 1
    try:
        # Room for any output format: the widest type, compressed.
        widest = replace(footprint, out_dtype=compute_dtype("float64"), is_compressed=True)
        # A large model's weights must not crowd the blocks out.
        weights = footprint.task.plan.scratch_bytes(1, footprint.task.plan.alignment)
        room = asked - weights if asked else FIXED_GRID_MEMORY
        return choose_extents(widest, weights + int(FIXED_GRID_SHARE * room), 1, 1)
    finally:
        operation.threads = threads
