"""The default sizes of Q groups and P groups, and of the teams that share them, by a model of time and traffic.

A team is some of the threads on one last-level cache. Its Q group's I' should stay there while f' streams past.
"""

import functools
import math
from typing import NamedTuple

from hpcwino.engine.constants import RUN
from hpcwino.engine.machine import Machine
from hpcwino.planning.boxes import ceil_div, even_size, round_up
from hpcwino.planning.groups import Groups

Q_GROUP_VECTORS = (3, 6, 9, 12, 18, 24, 8, 4, 2, 1)  # where they cost the same, the first is taken
P_GROUP_FILTERS = (64, 32, 16, 8, 4)
# Time over that of whole register tiles, by the vectors of a Q group.
NARROW_PANELS = {1: 1.6, 2: 1.12, 4: 1.07, 8: 1.02}
# For each of the three loads, where an LRU cache begins to lose what it holds, and has lost it all. Rows of many
# channels crowd a few sets. benchmarks/traffic.py sets the model beside a simulation.
LOSSES = ((0.8, 1.05), (0.55, 1.1), (0.7, 1.1))
MARGIN = 0.75  # of a real cache, which the system or other virtual machines use too
TABLE_VECTORS = 3  # that each thread works in, per point
CHUNKS = 8  # at most, of the channels, which a team can read side by side
# In cycles.
HANDOVER = 1500  # of one stage to a team and back
TABLES = 100  # per point: those of one more member for a panel, and the guard's verdict, which few members share
REREADING = {2: 1 / 200, 3: 1 / 40}  # per byte of I', for each P group, by the level of its cache
STALLS = 1 / 8  # per byte of memory traffic, even where the bandwidth is ample
CROSSING = 1 / 8  # per byte that one core writes and another reads
BURSTS = 3  # most misses fall in the transforms, so memory sets the pace from this fraction of its bandwidth on


class TileWork(NamedTuple):
    """One group of a layer, as the teams see it."""

    itemsize: int
    points: int
    inputs: float  # the values that a tile reads from memory in each channel,
    outputs: int  # and writes for each filter
    channels: int
    filters: int
    cycles: float  # for a vector of tiles

    @property
    def chunk_channels(self) -> int:
        """It decides the order of the guard's sums, so it depends on nothing of the machine."""
        return max(8 if self.points > 100 and self.channels <= 32 else 16, ceil_div(self.channels, CHUNKS))


class Teamwork(NamedTuple):
    groups: Groups
    size: int  # of a team
    teams: int
    cycles: float  # of the whole work, with the waits for memory
    traffic: float  # bytes read from memory, and twice those written


@functools.lru_cache(256)
def filter_groups(work: TileWork, machine: Machine) -> Groups:
    """Those for a cache with all its cores at work. They decide how f' lies, so they do not follow the threads."""
    channels = work.channels if work.channels < 4 * RUN else 2 * RUN
    sizes = dict.fromkeys(even_size(work.filters, n, machine.panel_filters) for n in P_GROUP_FILTERS)
    choices = [Groups(0, filters, channels) for filters in sizes]
    lanes, cores = machine.lanes(work.itemsize), machine.cache_cores
    widest = choices[0]._replace(tiles=machine.panel_vectors * lanes)
    if len(choices) == 1 or _loads(work, widest, machine, 1, cores)[-1] < LOSSES[1][0] * machine.shared_cache:
        return choices[0]
    # Planes of a power of two crowd some of the cache's sets, so the choice must also be good for a smaller one.
    caches = [machine._replace(caches=1, owned=owned) for owned in (1.0, 0.92)]
    return min(choices, key=lambda groups: sum(plan_teams(work, groups, c, 1 << 20, 1, cores).cycles for c in caches))


@functools.lru_cache(256)
def plan_teams(work: TileWork, groups: Groups, machine: Machine, tiles: int, repeats: int, threads: int) -> Teamwork:
    """For so many tiles in each of `repeats` groups of a layer. Q groups of no tiles are sized here."""
    lanes = machine.lanes(work.itemsize)
    caches = machine.room(threads)[0]
    per_cache = ceil_div(threads, caches)
    sizes = {*_divisors(per_cache), *(min(threads, per_cache * n) for n in _divisors(caches))}

    def q_group_sizes(teams: int) -> list[int]:
        """Nearly equal ones which, where they are few, come out even over the teams."""
        vectors, step = ceil_div(tiles, lanes), teams // math.gcd(teams, repeats)
        counts = (ceil_div(vectors, most) for most in Q_GROUP_VECTORS)
        evened = (n for count in counts for n in (count, round_up(count, step) if count < 8 * step else count))
        return [size * lanes for size in dict.fromkeys(ceil_div(vectors, count) for count in evened)]

    choices = (
        _teamwork(work, groups._replace(tiles=q_group), machine, tiles, repeats, threads, size)
        for size in sorted(sizes)
        for q_group in ([min(groups.tiles, tiles)] if groups.tiles else q_group_sizes(ceil_div(threads, size)))
    )
    return min(choices, key=lambda teamwork: teamwork.cycles)


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]


def _teamwork(
    work: TileWork, groups: Groups, machine: Machine, tiles: int, repeats: int, threads: int, size: int
) -> Teamwork:
    lanes, (caches, room) = machine.lanes(work.itemsize), machine.room(threads)
    room *= 1 if machine.name else MARGIN
    q_groups = repeats * ceil_div(tiles, groups.tiles)
    count = min(ceil_div(threads, size), q_groups)
    vectors, p_groups = ceil_div(groups.tiles, lanes), ceil_div(work.filters, groups.filters)
    filters, transformed, sums, arrays = _bytes(work, groups, lanes)
    loads = _loads(work, groups, machine, ceil_div(count, caches), min(size, ceil_div(threads, caches)))
    in_pair, in_transform, in_q_group = (
        min(1.0, max(0.0, (load / room - first) / (last - first)))
        for load, (first, last) in zip(loads, LOSSES, strict=True)
    )
    traffic = arrays + filters * in_q_group + 1.5 * transformed * (in_pair + in_transform)
    traffic += in_pair * (transformed * (p_groups - 1) + 2 * sums * p_groups)

    panels = ceil_div(vectors, machine.panel_vectors)
    cycles = vectors * work.cycles * NARROW_PANELS.get(vectors, 1 + 0.004 * panels)
    cycles += REREADING[3 if machine.l3 else 2] * transformed * p_groups + STALLS * traffic
    if size > 1:
        shares = work.points, vectors * groups.filters, min(vectors, 3) * ceil_div(work.channels, work.chunk_channels)
        idle = sum(part * round_up(n, size) / n for part, n in zip((0.6, 0.2, 0.2), shares, strict=True))
        stages = 2 * panels + p_groups * (1 + ceil_div(work.channels, groups.channels))
        cycles = (cycles * idle + CROSSING * (transformed + sums * p_groups)) / size
        cycles += stages * HANDOVER + panels * work.points * TABLES
    # In a cycle, the machine at its peak does two multiply-adds of these vectors.
    waiting = BURSTS * traffic / size / machine.bandwidth * machine.peak / machine.vector_bytes
    cycles = (cycles**4 + waiting**4) ** 0.25
    whole = repeats * round_up(tiles, lanes) / round_up(groups.tiles, lanes)  # the last Q group may be short
    rounds = ceil_div(q_groups, count) if 1 < count > q_groups / 8 else whole / count
    total = (traffic - arrays) * q_groups + arrays * repeats * tiles / groups.tiles
    return Teamwork(groups, size, count, rounds * cycles, total + filters * repeats * (1 - in_q_group))


def _bytes(work: TileWork, groups: Groups, lanes: int) -> tuple[int, int, int, float]:
    """Of all f', of one Q group's I', of one pair's O', and of the traffic of its input and output."""
    point, tiles = work.itemsize * work.points, round_up(groups.tiles, lanes)
    arrays = work.itemsize * groups.tiles * (work.inputs * work.channels + 2 * work.outputs * work.filters)
    return point * work.channels * work.filters, point * tiles * work.channels, point * tiles * groups.filters, arrays


def _loads(work: TileWork, groups: Groups, machine: Machine, teams: int, size: int) -> tuple[float, float, float]:
    """The bytes that pass through a cache from one pair to the next, from the last to the first, and in a Q group."""
    filters, transformed, sums, _ = _bytes(work, groups, machine.lanes(work.itemsize))
    part = groups.filters / work.filters
    inputs = work.itemsize * groups.tiles * work.inputs * work.channels
    outputs = work.itemsize * groups.tiles * work.outputs * work.filters
    pixel_sums = 2 * machine.panel_vectors * (ceil_div(work.channels, work.chunk_channels) if size > 1 else 2)
    held: float = transformed + sums + (size * TABLE_VECTORS + pixel_sums) * work.points * machine.vector_bytes
    held *= 1 + 0.8 * (teams > 1)  # they drift, and one's reading then meets another's writing
    in_pair = teams * (held + outputs * part) + min(1, teams * part) * filters
    return in_pair, in_pair + teams * inputs, teams * (held + inputs + outputs) + filters
