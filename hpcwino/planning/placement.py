"""Where I', f' and O' lie in memory. All sizes and offsets count values.

A block is one Q or P group times one channel group, and is contiguous. A group's blocks follow each other
by channel group; then comes the next group. Inside a block the order is point, panel, channel, member,
where a panel is the members of one register tile. O' lies as point, panel of tiles, filter, tile.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hpcwino.engine import structs
from hpcwino.engine.machine import Machine
from hpcwino.planning.boxes import ceil_div, round_up
from hpcwino.planning.groups import Groups


class Accumulation(NamedTuple):
    """One block of I' times one block of f'."""

    q: int
    p: int
    tile_offset: int  # from the start of the Q group, the only one that exists at the time
    filter_offset: int


class Placement(NamedTuple):
    points: int
    channels: int
    filters: int
    groups: Groups
    lanes: int = 1  # tiles are padded to whole vectors,
    panel_filters: int = 1  # and filters to whole panels
    line: int = 0  # if given, points of I' and O' lie an odd number of lines apart, in different cache sets

    @property
    def p_groups(self) -> int:
        return ceil_div(self.filters, self.groups.filters)

    @property
    def channel_groups(self) -> int:
        return ceil_div(self.channels, self.groups.channels)

    @property
    def padded_filters(self) -> int:
        return round_up(self.groups.filters, self.panel_filters)

    @property
    def tile_block(self) -> int:
        return self.points * self._tiles_times(self.groups.channels)

    @property
    def filter_block(self) -> int:
        return self.points * self.padded_filters * self.groups.channels

    @property
    def sum_block(self) -> int:
        return self.points * self._tiles_times(self.padded_filters)

    @property
    def filter_values(self) -> int:
        return self.p_groups * self.channel_groups * self.filter_block

    @property
    def filter_placement(self) -> tuple[int, ...]:
        """All that the place of a transformed filter depends on."""
        return (self.groups.filters, self.groups.channels, self.panel_filters)

    def accumulations(self, tiles: int) -> Iterator[Accumulation]:
        for q in range(ceil_div(tiles, self.groups.tiles)):
            for p in range(self.p_groups):
                for c in range(self.channel_groups):
                    yield Accumulation(q, p, c * self.tile_block, (p * self.channel_groups + c) * self.filter_block)

    def struct(self) -> structs.Placement:
        return structs.Placement(
            points=self.points,
            channels=self.channels,
            filters=self.filters,
            group_tiles=self.groups.tiles,
            group_filters=self.groups.filters,
            group_channels=self.groups.channels,
            p_groups=self.p_groups,
            channel_groups=self.channel_groups,
            padded_filters=self.padded_filters,
            tile_block=self.tile_block,
            filter_block=self.filter_block,
            sum_block=self.sum_block,
            tile_point=self.tile_block // self.points,
            filter_point=self.filter_block // self.points,
            sum_point=self.sum_block // self.points,
        )

    def _tiles_times(self, count: int) -> int:
        values = round_up(self.groups.tiles, self.lanes) * count
        return (ceil_div(values, self.line) | 1) * self.line if self.line else values


def placement_on(
    machine: Machine, itemsize: int, points: int, channels: int, filters: int, groups: Groups
) -> Placement:
    lanes = machine.lanes(itemsize)
    return Placement(points, channels, filters, groups, lanes, machine.panel_filters, machine.line // itemsize)
