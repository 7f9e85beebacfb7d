"""Modelled, not measured: the traffic of twelve A64FX cores, with and without placement and sectors.

The accesses are those of float32 F(6×6, 3×3), in the order of the planner's steps and the kernel's panels.
A team's members take turns a stage at a time. Prefetches, latencies and the transforms' small buffers are left out.
"""

import argparse
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from compiled import ROOT, compile_module

from hpcwino.engine import sectors
from hpcwino.engine.constants import RUN
from hpcwino.engine.machine import MACHINES
from hpcwino.planning.boxes import ceil_div
from hpcwino.planning.groups import Blocking, given_groups
from hpcwino.planning.placement import Placement, placement_on
from hpcwino.planning.teams import TileWork, filter_groups, plan_teams

A64FX = MACHINES["a64fx"]
CORES, L1_WAYS, L2_WAYS = sectors.CORES_PER_L2, 4, 14
ITEMSIZE, POINTS, OUTPUTS = 4, 64, 36
TILE_BYTES = POINTS * ITEMSIZE
FILTERS, TILES, SUMS = range(3)
UNTAGGED, TAGS = (0, 0, 0), (2, 1, 3)  # as in pyx/winograd/sectors.pxi


class Problem(NamedTuple):
    tiles: int
    channels: int
    filters: int

    def __str__(self) -> str:
        return f"K = {self.tiles}, {self.channels}→{self.filters}"


PROBLEMS = (Problem(100, 1000, 1000), Problem(2304, 256, 256), Problem(2304, 128, 128), Problem(4608, 64, 64))


class Mode(NamedTuple):
    tags: tuple[int, ...] = UNTAGGED  # the sectors of f', I' and O'
    l1: tuple[int, ...] = (L1_WAYS,)
    l2: tuple[int, ...] = (L2_WAYS,)


def pragma(l2: int, l1: int = L1_WAYS) -> Mode:
    return Mode((1, 1, 1), (L1_WAYS - l1, l1), (L2_WAYS - l2, l2))


def tags(l2: int, l1: tuple[int, ...]) -> Mode:
    return Mode(TAGS, l1, (L2_WAYS - l2, l2))


PRAGMA_WAYS = map(int, re.findall(r"L[12]=(\d+)", (ROOT / "pyx/core/simd/sectors.h").read_text()))
MODES = {"off": Mode(), "pragma": pragma(*PRAGMA_WAYS), "tags": tags(sectors.L2.ways[1], sectors.L1.ways)}


class Turn(NamedTuple):
    runs: Any  # rows of (operand, offset, bytes, writes)
    bases: tuple[int, int, int]
    operands: tuple[int | None, ...] = (FILTERS, TILES, SUMS)  # whose tag each base has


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
def step_runs(placement: Placement, vectors: int, filters: int, channels: int, points: int) -> Any:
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
    return rows(runs, tuple(block * ITEMSIZE // POINTS for block in blocks), points)


@functools.cache
def transform_runs(tiles: int, members: int, block: int, restores: bool) -> Any:
    """For each channel or filter: its part of the image, as operand 0, and of each point of a block."""
    image, row = (
        tiles * OUTPUTS * ITEMSIZE,
        ceil_div(tiles * ITEMSIZE, A64FX.vector_bytes) * A64FX.vector_bytes,
    )
    runs = [(1, point * (block * ITEMSIZE // POINTS), row, int(not restores)) for point in range(POINTS)]
    return rows([(0, 0, image, int(restores)), *runs], (image, row), members)


def teamwork_of(problem: Problem, blocking: Blocking) -> tuple[Placement, int]:
    """The planner's placement and size of team. The square rule is the patent's, for each core by itself."""
    sizes = POINTS, problem.channels, problem.filters
    if blocking != "auto":
        return placement_on(A64FX, ITEMSIZE, *sizes, given_groups(blocking, A64FX.sector // ITEMSIZE, *sizes)), 1
    cycles = POINTS * problem.channels * problem.filters / 2 + 750 * problem.channels + 500 * problem.filters
    work = TileWork(ITEMSIZE, POINTS, OUTPUTS, OUTPUTS, problem.channels, problem.filters, cycles)
    teamwork = plan_teams(work, filter_groups(work, A64FX), A64FX, problem.tiles, 1, CORES)
    return placement_on(A64FX, ITEMSIZE, *sizes, teamwork.groups), teamwork.size


def placed_turns(problem: Problem, blocking: Blocking, core: int) -> Iterator[Turn]:
    placement, size = teamwork_of(problem, blocking)
    groups, (team, seat) = placement.groups, divmod(core, size)
    q_groups, team_tiles, team_sums = ceil_div(problem.tiles, groups.tiles), area(3 + 2 * team), area(4 + 2 * team)
    image, row = groups.tiles * OUTPUTS * ITEMSIZE, ceil_div(groups.tiles, placement.lanes) * A64FX.vector_bytes
    channels = [min(groups.channels, problem.channels - c) for c in range(0, problem.channels, groups.channels)]
    steps = list(placement.accumulations(groups.tiles))

    def own(count: int) -> range:
        return range(seat * count // size, (seat + 1) * count // size)

    for q in range(team * size * q_groups // CORES, (team + 1) * size * q_groups // CORES):
        tiles = min(groups.tiles, problem.tiles - q * groups.tiles)
        for c, part in enumerate(map(own, channels)):
            source = INPUT_AREA + (q * problem.channels + c * groups.channels + part.start) * image
            target = team_tiles + c * placement.tile_block * ITEMSIZE + part.start * row
            runs = transform_runs(tiles, len(part), placement.tile_block, False)
            yield Turn(runs, (source, target, 0), (None, TILES, None))
        for p, c in itertools.product(range(placement.p_groups), range(len(channels))):
            filters, step = min(groups.filters, problem.filters - p * groups.filters), steps[p * len(channels) + c]
            blocks = placement.filter_block, placement.tile_block, placement.sum_block
            starts = FILTER_AREA + step.filter_offset * ITEMSIZE, team_tiles + step.tile_offset * ITEMSIZE, team_sums
            *bases, sums = (
                at + own(POINTS).start * n * ITEMSIZE // POINTS for at, n in zip(starts, blocks, strict=True)
            )
            runs = step_runs(placement, ceil_div(tiles, placement.lanes), filters, channels[c], len(own(POINTS)))
            yield from summing_turns(runs, bases, sums, placement, c)
            if c == len(channels) - 1:
                part = own(filters)
                target = OUTPUT_AREA + (q * problem.filters + p * groups.filters + part.start) * image
                runs = transform_runs(tiles, len(part), placement.sum_block, True)
                yield Turn(runs, (target, team_sums + part.start * row, 0), (None, SUMS, None))


def summing_turns(runs: Any, bases: list[int], sums: int, placement: Placement, c: int) -> Iterator[Turn]:
    """Later runs of channels are summed in a second block of O', which is added to the first at their end."""
    first = c * placement.groups.channels
    stop = min(first + placement.groups.channels, placement.channels)
    ends_run = stop == placement.channels or stop // RUN > first // RUN
    is_whole = first % RUN == 0 and (stop % RUN == 0 or stop == placement.channels)
    if stop <= RUN or is_whole:
        yield Turn(runs, (*bases, sums))
        return
    yield Turn(runs, (*bases, sums + placement.sum_block * ITEMSIZE))
    if ends_run:
        yield Turn(runs[runs[:, 0] == SUMS], (*bases, sums))


def plain_turns(problem: Problem, core: int) -> Iterator[Turn]:
    """For each tile, for each filter, for each channel; I' and f' lie in that order too."""
    row, image = problem.channels * TILE_BYTES, OUTPUTS * ITEMSIZE
    product = rows([(FILTERS, 0, TILE_BYTES, 0), (TILES, 0, TILE_BYTES, 0)], (TILE_BYTES,) * 2, problem.channels)
    product = np.vstack([product, [(SUMS, 0, image, 1)]])
    transform = np.array([(0, 0, problem.channels * image, 0), (1, 0, row, 1)], np.int64)
    for tile in range(core, problem.tiles, CORES):
        yield Turn(
            transform, (INPUT_AREA + tile * problem.channels * image, area(3 + 2 * core), 0), (None, TILES, None)
        )
        for j in range(problem.filters):
            output = OUTPUT_AREA + (tile * problem.filters + j) * image
            yield Turn(product, (FILTER_AREA + j * row, area(3 + 2 * core), output))


@functools.cache
def model() -> Any:
    return compile_module("sector_cache")


def traffic(streams: list[list[Turn]], mode: Mode, lag: int) -> tuple[float, float]:
    """Gigabytes between memory and L2, and between L2 and L1. Each team starts `lag` turns after the last."""
    l2 = model().Cache(L2_WAYS, mode.l2)
    l1s = [model().Cache(L1_WAYS, mode.l1, l2) for _ in streams]
    # A team's first turn writes its I'.
    starts = [lag * (stream[0].bases[1] // area(1) - 3) // 2 if stream else 0 for stream in streams]
    for time in range(max(map(len, streams)) + max(starts)):
        for start, l1, stream in zip(starts, l1s, streams, strict=True):
            if 0 <= time - start < len(stream):
                turn = stream[time - start]
                l1.access(turn.runs, turn.bases, [0 if each is None else mode.tags[each] for each in turn.operands])
    gigabytes = [(cache.fills + cache.write_backs) * A64FX.line / 1e9 for cache in (l2, *l1s)]
    return gigabytes[0], sum(gigabytes[1:])


def streams_of(problem: Problem, order: Blocking) -> list[list[Turn]]:
    if order == "plain":
        return [list(plain_turns(problem, core)) for core in range(CORES)]
    return [list(placed_turns(problem, order, core)) for core in range(CORES)]


def drift(streams: list[list[Turn]]) -> int:
    """The lag that spreads the cores evenly over one pass through their filters."""
    passage = len({turn.bases[0] for turn in streams[-1] if turn.operands[0] == FILTERS})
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
    l1_choices = [(4, 1, 1, 1), (4, 2, 2, 2), (4, 3, 1, 1), (4, 4, 1, 1), (4, 4, 2, 2), (4, 4, 4, 4)]
    candidates = {f"pragma L2={l2} L1={l2 % 4 + 1}": pragma(l2, l2 % 4 + 1) for l2 in (8, 10, 11, 12, 13, 14)}
    candidates |= {
        f"tags L2={l2} L1={l1}": tags(l2, l1) for l2, l1 in zip((6, 8, 9, 10, 11, 12), l1_choices, strict=True)
    }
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
