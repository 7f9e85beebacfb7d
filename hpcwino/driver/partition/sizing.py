"""Chooses the size of blocks: it halves the whole output along the cheapest axis until there is no need."""

import math
from collections.abc import Iterator

from hpcwino.driver.partition.footprint import Footprint
from hpcwino.driver.partition.grid import share_out
from hpcwino.driver.units import format_bytes, format_shape
from hpcwino.engine.scratch import PAGE
from hpcwino.planning.boxes import Shape, ceil_div, even_size, round_up
from hpcwino.planning.grid import Grid
from hpcwino.storage.boxes import run_values
from hpcwino.storage.files import UNIT

GOOD_BYTES = 2**27  # of a block's input and output, per thread, since they all meet at its end
HUGE_BYTES = 2**29
OVERLAP_BYTES = 2**22  # below this, more blocks cost more than their overlap gains
TINY_BYTES = 2**18
OVERLAP_BLOCKS = 12  # per rank
OVERLAP_GAIN = 0.25  # the share of its time that a rank saves by two blocks in place of one
GROUPS_PER_THREAD = 4  # so that a block's last, ragged Q groups weigh little
WASTE_PER_CUT = 1.03
IMBALANCE = 1.04

SHORT_RUN_BYTES = 2**15
FEW_RUNS = 4096
CHUNK_BYTES = 2**21


def choose_extents(footprint: Footprint, memory: int, ranks: int, threads: int) -> Shape:
    """The extents of a block. If none fits in `memory`, the smallest."""
    extents, units = largest_block(footprint)
    while halves := list(_halves(footprint, extents, units)):
        half = min(halves, key=footprint.seconds_per_value)
        fits = footprint.data_bytes(extents) <= memory and footprint.memory(extents) <= memory
        # A half may need more than its whole, where it cannot do without a cache of chunks.
        if fits and (not _gains(footprint, extents, half, memory, ranks, threads) or footprint.memory(half) > memory):
            break
        extents = half
    return extents


def check_memory(footprint: Footprint, extents: Shape, memory: int, reason: str = "") -> None:
    if (needed := footprint.memory(extents)) > memory:
        raise ValueError(
            f"one block of {format_shape(extents)} values needs more than the memory limit of "
            f"{format_bytes(memory)} per rank{reason}. Pass --memory {ceil_div(needed, 2**20)}M or more."
        )


def largest_block(footprint: Footprint) -> tuple[Shape, Shape]:
    """The largest block, and what each of its sides must be a multiple of."""
    task = footprint.task
    extents = list(task.shape)
    units = list(map(math.lcm, task.alignment, footprint.chunks or task.alignment))
    for axis, side in zip(task.axes.space, task.plan.fixed_extents or (), strict=False):
        if footprint.chunks and side < extents[axis] and side % footprint.chunks[axis]:
            raise ValueError(f"--chunks has the side {footprint.chunks[axis]}, which must divide --block's {side}.")
        extents[axis] = units[axis] = min(side, extents[axis])
    return tuple(extents), tuple(units)


def _halves(footprint: Footprint, extents: Shape, units: Shape) -> Iterator[Shape]:
    task = footprint.task
    # A plan may compute whole tiles, of which a cut between them repeats none.
    grains = task.axes.arrange([1] * len(task.batch), 1, getattr(task.plan, "grain", task.plan.alignment))
    sides = zip(footprint.task.shape, extents, units, footprint.source_chunks(), strict=True)
    for axis, (length, side, unit, chunk) in enumerate(sides):
        half = ceil_div(length, 2 * ceil_div(length, side))  # even parts, so that the last is no sliver
        if round_up(half, tiled := math.lcm(unit, grains[axis])) < side:
            unit = tiled
        # Where it costs little, a cut falls between the output file's units or pages, so that its blocks share none.
        stride = footprint.out_dtype.itemsize * math.prod(footprint.task.shape[axis + 1 :])
        aligned = (math.lcm(unit, size // math.gcd(size, stride)) for size in (UNIT, PAGE))
        unit = next((step for step in aligned if step <= half // 16), unit)
        for step in dict.fromkeys((math.lcm(unit, chunk), unit)):
            if round_up(half, step) < side:
                yield (*extents[:axis], round_up(half, step), *extents[axis + 1 :])


def _gains(footprint: Footprint, extents: Shape, half: Shape, memory: int, ranks: int, threads: int) -> bool:
    task, size = footprint.task, footprint.data_bytes(extents)
    grid = Grid(task.shape, extents)
    if grid.blocks < ranks:
        return True
    if footprint.flops_per_value(half) <= WASTE_PER_CUT * footprint.flops_per_value(extents):
        keeps_groups_full = not 0 < task.work(half).q_groups < GROUPS_PER_THREAD * threads
        # More blocks let reading, computing and writing overlap, but each reads its halos again.
        worth = max(WASTE_PER_CUT, 1 + OVERLAP_GAIN * ranks / grid.blocks)
        overlaps = grid.blocks < OVERLAP_BLOCKS * ranks and size > OVERLAP_BYTES
        is_large = size > GOOD_BYTES * threads or (
            overlaps and footprint.cpu_seconds_per_value(half) <= worth * footprint.cpu_seconds_per_value(extents)
        )
        crowds_cache = footprint.memory(extents) > max(memory / 2, memory - footprint.cache_bytes(extents))
        if size > HUGE_BYTES or (keeps_groups_full and (is_large or (crowds_cache and size > TINY_BYTES))):
            return True
    if ranks == 1 or size <= TINY_BYTES or task.work(half).q_groups == 1:
        return False
    return _imbalance(footprint, grid, ranks) > IMBALANCE


def _imbalance(footprint: Footprint, grid: Grid, ranks: int) -> float:
    """The heaviest rank's work over the mean, or a bound on it that is low enough."""
    effort = footprint.task.effort(grid)
    mean = effort.before(grid.blocks) / ranks
    if (bound := 1 + effort.before(1) / mean) <= IMBALANCE:
        return bound
    heaviest = 0.0
    for share in share_out(effort, [range(grid.blocks)], ranks):
        if (heaviest := max(heaviest, effort.over(share) / mean)) > IMBALANCE:
            break
    return heaviest


def choose_chunks(footprint: Footprint, extents: Shape) -> Shape | None:
    """Chunks that each lie within one block, or None where the output is best left contiguous."""
    shape, size = footprint.task.shape, footprint.out_dtype.itemsize
    run = run_values(extents, shape)
    writes_well = run * size >= SHORT_RUN_BYTES or math.prod(shape) <= FEW_RUNS * run or run == math.prod(extents)
    if footprint.chunks or (writes_well and not footprint.is_compressed):
        return footprint.chunks
    chunks = list(extents)
    for axis, side in enumerate(extents):
        if size * math.prod(chunks) <= CHUNK_BYTES:
            break
        room = max(1, CHUNK_BYTES // (size * math.prod(chunks[axis + 1 :])))
        if side == shape[axis]:
            chunks[axis] = even_size(side, room)
        else:
            chunks[axis] = next(part for part in range(room, 0, -1) if side % part == 0)
    return tuple(chunks)
