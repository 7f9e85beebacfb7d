"""The sizes of Q groups, P groups and channel groups."""

import math
from typing import NamedTuple

from hpcwino.engine.constants import RUN
from hpcwino.engine.machine import Machine
from hpcwino.planning.boxes import ceil_div, even_size


class Groups(NamedTuple):
    tiles: int  # NI'
    filters: int  # Nf'
    channels: int


Blocking = str | Groups  # "auto", "square", or the sizes


def square_groups(sector_values: int, tile_points: int) -> Groups:
    """Equations 11 and 12: equal groups of tiles, filters and channels whose results fill one sector."""
    side = max(1, math.isqrt(sector_values // tile_points))
    return Groups(tiles=side, filters=side, channels=side)


def tuned_groups(machine: Machine, itemsize: int, points: int, channels: int, filters: int) -> Groups:
    """The default rule. `tiles` is the most that a Q group should hold; `share_tiles` may take fewer."""
    panel = machine.panel_vectors * machine.lanes(itemsize)
    if not machine.l3:
        return _groups_within_l2(machine, itemsize, points, channels, filters)
    # All of f' passes once for each Q group, so the slower its home, the more tiles must share the passage.
    filter_bytes = points * channels * filters * itemsize
    panels = 1 if filter_bytes < machine.l3 // 4 else 2 if filter_bytes < machine.l3 // 2 else 6
    return Groups(
        tiles=panels * panel,
        filters=even_size(filters, 64, machine.panel_filters),
        channels=channels if channels < 4 * RUN else 2 * RUN,
    )


def _groups_within_l2(machine: Machine, itemsize: int, points: int, channels: int, filters: int) -> Groups:
    """Each of the three blocks fits one sector, with whole register tiles where they fit."""
    lanes = machine.lanes(itemsize)
    pairs = machine.sector // (itemsize * points)
    if machine.l1_sector:  # holds one point of a block
        pairs = min(pairs, machine.l1_sector // itemsize)
    tiles = lanes * max(1, min(machine.panel_vectors, pairs // (lanes * machine.panel_filters)))
    group_filters = even_size(filters, pairs // tiles, machine.panel_filters)
    most_channels = max(1, pairs // max(tiles, group_filters))
    # A power of two divides a run, so that no run is left unfinished in a second block of sums.
    return Groups(tiles, group_filters, min(channels, 1 << (most_channels.bit_length() - 1)))


def choose_groups(
    blocking: Blocking, machine: Machine, itemsize: int, points: int, channels: int, filters: int
) -> Groups:
    if blocking == "auto":
        return tuned_groups(machine, itemsize, points, channels, filters)
    sizes = blocking if isinstance(blocking, Groups) else square_groups(machine.sector // itemsize, points)
    return Groups(sizes.tiles, min(sizes.filters, filters), min(sizes.channels, channels))


def share_tiles(tiles: int, most: int, lanes: int, p_groups: int, threads: int) -> int:
    """The size of Q groups that are nearly equal and, where they are few, come out even over the threads."""
    vectors = ceil_div(tiles, lanes)
    count = ceil_div(vectors, max(1, most // lanes))
    size = ceil_div(vectors, count)
    # Fewer Q groups pass over the filters less often, so they stay whole if the threads can share their P groups.
    if count >= 8 * threads or (threads % count == 0 and p_groups * count >= 2 * threads):
        return size * lanes

    def span(size: int) -> float:
        """The vectors of the busiest thread, and a little for each of its Q groups."""
        whole, rest = divmod(vectors, size)
        rounds = ceil_div(whole, threads)
        return max(rounds * (size + 0.3), whole // threads * (size + 0.3) + (rest and rest + 0.3))

    return min(range(size, 0, -1), key=span) * lanes


def q_group_parts(q_groups: int, p_groups: int, threads: int) -> int:
    """Threads share Q groups only while each can lie in the scratch of one of them."""
    return thread_parts(q_groups, p_groups, threads) if q_groups < threads else 1


def thread_parts(tasks: int, p_groups: int, threads: int) -> int:
    """Into how many parts to cut the P groups of each task, so that no thread idles.

    Each part reads the task's input again, so more parts must pay for that.
    """

    def span(parts: int) -> float:
        return ceil_div(tasks * parts, threads) * (ceil_div(p_groups, parts) / p_groups + 0.1)

    return min(range(1, min(p_groups, threads) + 1), key=span)
