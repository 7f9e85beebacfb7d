"""Modelled, not measured: the traffic of twelve A64FX cores, with and without placement and sectors.

The accesses are those of float32 F(6×6, 3×3), in the order of the planner's steps and the kernel's panels.
The cores take turns a step at a time. Prefetches, latencies and the transforms' small buffers are left out.
"""

import argparse
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from compiled import ROOT, compile_module

from hpcwino.engine import sectors
from hpcwino.engine.constants import RUN
from hpcwino.engine.machine import MACHINES
from hpcwino.planning.boxes import ceil_div
from hpcwino.planning.groups import Blocking, choose_groups, q_group_parts, share_tiles
from hpcwino.planning.placement import Placement, placement_on

A64FX = MACHINES["a64fx"]
CORES, L1_WAYS, L2_WAYS = sectors.CORES_PER_L2, 4, 14
ITEMSIZE, POINTS, OUTPUTS = 4, 64, 36
TILE_BYTES = POINTS * ITEMSIZE
FILTERS, TILES, SUMS = range(3)
UNTAGGED = (0, 0, 0)


class Problem(NamedTuple):
    tiles: int
    channels: int
    filters: int

    def __str__(self) -> str:
        return f"K = {self.tiles}, {self.channels}→{self.filters}"


PROBLEMS = (Problem(100, 1000, 1000), Problem(2304, 256, 256), Problem(4608, 64, 64))


class Mode(NamedTuple):
    tags: tuple[int, ...] = UNTAGGED  # the sectors of f', I' and O'
    l1: tuple[int, ...] = (L1_WAYS,)
    l2: tuple[int, ...] = (L2_WAYS,)


def pragma(l2: int, l1: int) -> Mode:
    return Mode((1, 1, 1), (L1_WAYS - l1, l1), (L2_WAYS - l2, l2))


def tags(l2: int, l1: tuple[int, ...]) -> Mode:
    return Mode((1, 2, 3), l1, (L2_WAYS - l2, l2))


PRAGMA_WAYS = map(int, re.findall(r"L[12]=(\d+)", (ROOT / "pyx/core/simd/sectors.h").read_text()))
MODES = {"off": Mode(), "pragma": pragma(*PRAGMA_WAYS), "tags": tags(sectors.L2.ways[1], sectors.L1.ways)}


class Turn(NamedTuple):
    runs: Any  # rows of (operand, offset, bytes, writes)
    bases: tuple[int, int, int]
    tagged: bool = False


def area(number: int) -> int:
    """The start of an array, on a huge page of its own."""
    return number * ((1 << 32) + (37 << 21))


FILTER_AREA, INPUT_AREA, OUTPUT_AREA = map(area, range(3))


def rows(runs: list[tuple[int, int, int, int]], strides: tuple[int, ...], repeats: int) -> Any:
    """The runs again and again, with each operand's offset growing by its stride."""
    table = np.tile(np.array(runs, np.int64), (repeats, 1, 1))
    table[:, :, 1] += np.arange(repeats)[:, None] * np.array(strides)[table[0, :, 0]]
    return table.reshape(-1, 4)


@functools.cache
def step_runs(placement: Placement, vectors: int, filters: int, channels: int) -> Any:
    runs = []
    vector, panel_bytes = 0, A64FX.panel_filters * ITEMSIZE
    while vector < vectors:
        left = vectors - vector
        width = A64FX.panel_vectors - 1 if left == A64FX.panel_vectors + 1 else min(left, A64FX.panel_vectors)
        before, across = vector * A64FX.vector_bytes, width * A64FX.vector_bytes
        sums = across * A64FX.panel_filters
        for panel in range(ceil_div(filters, A64FX.panel_filters)):
            runs += [
                (TILES, before * placement.groups.channels, across * channels, 0),
                (FILTERS, panel * panel_bytes * placement.groups.channels, panel_bytes * channels, 0),
                (SUMS, before * placement.padded_filters + panel * sums, sums, 1),
            ]
        vector += width
    blocks = (placement.filter_block, placement.tile_block, placement.sum_block)
    return rows(runs, tuple(block * ITEMSIZE // POINTS for block in blocks), POINTS)


@functools.cache
def transform_runs(tiles: int, members: int, block: int, restores: bool) -> Any:
    """For each channel or filter: its part of the image, as operand 0, and of each point of a block."""
    image, row = (
        tiles * OUTPUTS * ITEMSIZE,
        ceil_div(tiles * ITEMSIZE, A64FX.vector_bytes) * A64FX.vector_bytes,
    )
    runs = [(1, point * (block * ITEMSIZE // POINTS), row, int(not restores)) for point in range(POINTS)]
    return rows([(0, 0, image, int(restores)), *runs], (image, row), members)


def placed_turns(problem: Problem, blocking: Blocking, core: int) -> Iterator[Turn]:
    sizes = (ITEMSIZE, POINTS, problem.channels, problem.filters)
    groups = choose_groups(blocking, A64FX, *sizes)
    if blocking == "auto":
        p_groups = ceil_div(problem.filters, groups.filters)
        groups = groups._replace(tiles=share_tiles(problem.tiles, groups.tiles, A64FX.lanes(ITEMSIZE), p_groups, CORES))
    placement = placement_on(A64FX, *sizes, groups)
    q_groups = ceil_div(problem.tiles, groups.tiles)
    parts = q_group_parts(q_groups, placement.p_groups, CORES)
    own_sums = area(4 + 2 * core)
    steps = list(placement.accumulations(groups.tiles))
    for task in range(core * parts * q_groups // CORES, (core + 1) * parts * q_groups // CORES):
        part, q = divmod(task, q_groups)
        # A shared Q group is transformed once, into the scratch of the core of its number.
        own_tiles = area(3 + 2 * (core if parts == 1 else q))
        tiles = min(groups.tiles, problem.tiles - q * groups.tiles)
        image = groups.tiles * OUTPUTS * ITEMSIZE
        channels = [min(groups.channels, problem.channels - c) for c in range(0, problem.channels, groups.channels)]
        for c, count in enumerate(channels if part == 0 else ()):
            source = INPUT_AREA + (q * problem.channels + c * groups.channels) * image
            target = own_tiles + c * placement.tile_block * ITEMSIZE
            yield Turn(transform_runs(tiles, count, placement.tile_block, False), (source, target, 0))
        for p in range(part * placement.p_groups // parts, (part + 1) * placement.p_groups // parts):
            filters = min(groups.filters, problem.filters - p * groups.filters)
            for c, step in enumerate(steps[p * len(channels) : (p + 1) * len(channels)]):
                bases = (FILTER_AREA + step.filter_offset * ITEMSIZE, own_tiles + step.tile_offset * ITEMSIZE)
                runs = step_runs(placement, ceil_div(tiles, placement.lanes), filters, channels[c])
                yield from summing_turns(runs, bases, own_sums, placement, c)
            target = OUTPUT_AREA + (q * problem.filters + p * groups.filters) * image
            yield Turn(transform_runs(tiles, filters, placement.sum_block, True), (target, own_sums, 0))


def summing_turns(runs: Any, bases: tuple[int, int], sums: int, placement: Placement, c: int) -> Iterator[Turn]:
    """Later runs of channels are summed in a second block of O', which is added to the first at their end."""
    first = c * placement.groups.channels
    stop = min(first + placement.groups.channels, placement.channels)
    ends_run = stop == placement.channels or stop // RUN > first // RUN
    is_whole = first % RUN == 0 and (stop % RUN == 0 or stop == placement.channels)
    if stop <= RUN or is_whole:
        yield Turn(runs, (*bases, sums), True)
        return
    yield Turn(runs, (*bases, sums + placement.sum_block * ITEMSIZE), True)
    if ends_run:
        yield Turn(runs[runs[:, 0] == SUMS], (*bases, sums), True)


def plain_turns(problem: Problem, core: int) -> Iterator[Turn]:
    """For each tile, for each filter, for each channel; I' and f' lie in that order too."""
    row, image = problem.channels * TILE_BYTES, OUTPUTS * ITEMSIZE
    product = rows([(FILTERS, 0, TILE_BYTES, 0), (TILES, 0, TILE_BYTES, 0)], (TILE_BYTES,) * 2, problem.channels)
    product = np.vstack([product, [(SUMS, 0, image, 1)]])
    transform = np.array([(0, 0, problem.channels * image, 0), (1, 0, row, 1)], np.int64)
    for tile in range(core, problem.tiles, CORES):
        yield Turn(transform, (INPUT_AREA + tile * problem.channels * image, area(3 + core), 0))
        for j in range(problem.filters):
            output = OUTPUT_AREA + (tile * problem.filters + j) * image
            yield Turn(product, (FILTER_AREA + j * row, area(3 + core), output), True)


@functools.cache
def model() -> Any:
    return compile_module("sector_cache")


def traffic(streams: list[list[Turn]], mode: Mode, lag: int) -> tuple[float, float]:
    """Gigabytes between memory and L2, and between L2 and L1. Each core starts `lag` turns after the last."""
    l2 = model().Cache(L2_WAYS, mode.l2)
    l1s = [model().Cache(L1_WAYS, mode.l1, l2) for _ in streams]
    for time in range(max(map(len, streams)) + lag * CORES):
        for core, (l1, stream) in enumerate(zip(l1s, streams, strict=True)):
            if 0 <= time - core * lag < len(stream):
                turn = stream[time - core * lag]
                l1.access(turn.runs, turn.bases, mode.tags if turn.tagged else UNTAGGED)
    gigabytes = [(cache.fills + cache.write_backs) * A64FX.line / 1e9 for cache in (l2, *l1s)]
    return gigabytes[0], sum(gigabytes[1:])


def streams_of(problem: Problem, order: Blocking) -> list[list[Turn]]:
    if order == "plain":
        return [list(plain_turns(problem, core)) for core in range(CORES)]
    return [list(placed_turns(problem, order, core)) for core in range(CORES)]


def drift(streams: list[list[Turn]]) -> int:
    """The lag that spreads the cores evenly over one pass through their filters."""
    passage = len({turn.bases[0] for turn in streams[-1] if turn.tagged})
    return max(1, passage // CORES)


def compare(problem: Problem) -> None:
    print(f"\n{problem}\n{'':22}{'memory, in step':>16}{'memory, drifted':>17}{'L2 to L1':>10}")
    cases = [("plain", "off"), ("square", "off"), *(("auto", name) for name in MODES)]
    for order, name in cases:
        streams = streams_of(problem, order)
        (in_step, _), (drifted, inner) = (traffic(streams, MODES[name], lag) for lag in (0, drift(streams)))
        print(f"{order + ', sectors ' + name:22}{in_step:16.3f}{drifted:17.3f}{inner:10.3f}", flush=True)


def search(problems: list[Problem]) -> None:
    """L1's ways hardly change L2's traffic, nor the reverse, so one sweep serves both."""
    l1_choices = [(1, 1, 1, 1), (2, 2, 2, 2), (4, 1, 1, 1), (4, 1, 2, 1), (4, 2, 2, 2), (4, 4, 4, 4)]
    candidates = {f"pragma L2={l2} L1={l2 % 3 + 1}": pragma(l2, l2 % 3 + 1) for l2 in (6, 8, 10, 11, 12, 13)}
    candidates |= {f"tags L2={l2} L1={l1}": tags(l2, l1) for l2, l1 in zip(range(2, 13, 2), l1_choices, strict=True)}
    all_streams = [streams_of(problem, "auto") for problem in problems]
    baselines = [traffic(streams, Mode(), drift(streams)) for streams in all_streams]
    print("Traffic against sectors off, cores drifted, as memory / L1, for", "; ".join(map(str, problems)))
    for label, mode in candidates.items():
        ratios = np.divide([traffic(streams, mode, drift(streams)) for streams in all_streams], baselines)
        print(f"{label:32}", *(f"{outer:6.2f} /{inner:5.2f}" for outer, inner in ratios), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--search", action="store_true", help="sweep the ways of the sectors")
    parser.add_argument("--problem", type=int, nargs=3, metavar=("K", "M", "N"))
    options = parser.parse_args()
    problems = [Problem(*options.problem)] if options.problem else list(PROBLEMS)
    if options.search:
        search(problems)
        return
    print("Modelled traffic in GB")
    for problem in problems:
        compare(problem)


if __name__ == "__main__":
    main()
