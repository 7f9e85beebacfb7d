"""What it costs that blocks end within units of the result's file."""

import math

from hpcwino.planning.grid import Grid
from hpcwino.storage.boxes import run_values
from hpcwino.storage.files import UNIT

ROOM_BYTES = (2**23, 2**28)
MAX_SPOOLED_SHARE, FEW_SPOOLED_BYTES = 0.25, 2**28


def fragment_room(spare_bytes: int) -> int:
    """The memory for a rank's fragments: what the blocks leave of the limit, within bounds."""
    return min(max(spare_bytes, ROOM_BYTES[0]), ROOM_BYTES[1])


def spools_too_much(grid: Grid, itemsize: int, room: int, ranks: int) -> bool:
    """Whether so much of a contiguous result would be written twice that chunks are better."""
    values = run_values(grid.extents, grid.shape)
    last_cut = max((axis for axis, count in enumerate(grid.counts) if count > 1), default=0)
    run, row = values * itemsize, math.prod(grid.shape[last_cut:]) * itemsize
    if run % UNIT == row % UNIT == 0:
        return False
    per_block = math.prod(grid.extents) // values * min(run, UNIT)
    # With room for two blocks' fragments, only those between ranks are spooled.
    spooled = per_block * (min(ranks, grid.blocks) if 2 * per_block <= room else grid.blocks)
    return spooled > max(FEW_SPOOLED_BYTES, MAX_SPOOLED_SHARE * math.prod(grid.shape) * itemsize)
