"""The sizes of Q groups, P groups and channel groups. teams.py has the default rule."""

import math
from typing import NamedTuple

from hpcwino.planning.boxes import ceil_div


class Groups(NamedTuple):
    tiles: int  # NI'
    filters: int  # Nf'
    channels: int


Blocking = str | Groups  # "auto", "square", or the sizes


def square_groups(sector_values: int, tile_points: int) -> Groups:
    """Equations 11 and 12: equal groups of tiles, filters and channels whose results fill one sector."""
    side = max(1, math.isqrt(sector_values // tile_points))
    return Groups(tiles=side, filters=side, channels=side)


def given_groups(blocking: Blocking, sector_values: int, points: int, channels: int, filters: int) -> Groups:
    """By "square", or the user's sizes."""
    sizes = blocking if isinstance(blocking, Groups) else square_groups(sector_values, points)
    return Groups(sizes.tiles, min(sizes.filters, filters), min(sizes.channels, channels))


def thread_parts(tasks: int, p_groups: int, threads: int) -> int:
    """Into how many parts to cut the P groups of each task, so that no thread idles.

    Each part reads the task's input again, so more parts must pay for that.
    """

    def span(parts: int) -> float:
        return ceil_div(tasks * parts, threads) * (ceil_div(p_groups, parts) / p_groups + 0.1)

    return min(range(1, min(p_groups, threads) + 1), key=span)
