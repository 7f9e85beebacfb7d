"""The plan of a Winograd convolution."""

import math
from typing import Any

from hpcwino.operations.filter_forms import FilterForms
from hpcwino.operations.protocol import Array, Region, Shape, Work
from hpcwino.operations.window_plan import Setting, WindowPlan
from hpcwino.planning import guard
from hpcwino.planning.algorithm import route_costs, tile_count, tiles_along, winograd_cycles
from hpcwino.planning.geometry import ceil_div
from hpcwino.planning.groups import Blocking, choose_groups, q_group_parts, share_tiles
from hpcwino.planning.layout import Layout, layout_on
from hpcwino.planning.transforms import Tile

StoredFilters = tuple[dict[str, Any], Array | None]  # a bank's placement and its transformed filters


class TiledPlan(WindowPlan):
    """Tiles in Q groups against filters in P groups, whatever the transforms and the filters are."""

    def __init__(self, setting: Setting, tile: Tile, blocking: Blocking) -> None:
        layer = setting.layer
        super().__init__(setting, winograd_cycles(layer, tile, setting.machine))
        self._costs = route_costs(layer, tile, setting.machine)
        self.tile, self._blocking = tile, blocking
        self._own_tile = tile[-self._space_axes :]
        self.alignment = tuple(t.outputs * axis.dilation for t, axis in zip(self._own_tile, self._axes, strict=True))
        sizes = (
            layer.itemsize,
            math.prod(transform.points for transform in tile),
            layer.channels,
            layer.filters,
        )
        self._widest = layout_on(self.machine, *sizes, choose_groups(blocking, self.machine, *sizes))
        self.tiles = tile_count(layer, tile, layer.batch, layer.outputs)
        self.layout = self._layout_for(self.tiles, threads=1)

    def work(self, batch: int, extents: Shape) -> Work:
        layer = self.layer
        tiles = tile_count(layer, self.tile, batch, (1,) * (3 - len(extents)) + tuple(extents))
        q_groups = ceil_div(tiles, self._layout_for(tiles, threads=1).groups.tiles)
        executed = 2.0 * layer.groups * tiles * self.layout.points * layer.channels * layer.filters
        return Work(layer.groups * q_groups, self._direct_flops(batch, extents), executed)

    def facts(self) -> dict[str, Any]:
        layout, itemsize = self.layout, self.layer.itemsize
        blocks = {"filters": layout.filter_block, "tiles": layout.tile_block, "sums": layout.sum_block}
        return {
            "isa": self.machine.isa,
            "algorithm": "winograd",
            "tile": [transform.outputs for transform in self._own_tile],
            "points": [transform.points for transform in self._own_tile],
            "dtype": self.dtype.name,
            "tiles": self.tiles,
            "groups": layout.groups._asdict(),
            "block_bytes": {name: values * itemsize for name, values in blocks.items()},
            "sector_bytes": self.machine.sector,
        }

    def _description(self) -> dict[str, str]:
        facts, groups = self.facts(), self.layout.groups
        outputs, points = ("×".join(map(str, facts[name])) for name in ("tile", "points"))
        taps = "×".join(str(axis.taps) for axis in self._axes)
        blocks = facts["block_bytes"]
        return {
            "algorithm": f"Winograd F({outputs}, {taps})",
            "tile": f"{outputs} outputs from {points} points; K = {self.tiles} tiles",
            "groups": f"NI' = {groups.tiles}, Nf' = {groups.filters}, channel group = {groups.channels}",
            "sectors": f"f' {blocks['filters']}, I' {blocks['tiles']}, O' {blocks['sums']} bytes; "
            f"Sc = {self.machine.sector} bytes",
            **super()._description(),
        }

    def _layout_for(self, tiles: int, threads: int) -> Layout:
        layout, tiles = self._widest, max(1, tiles)
        size = min(layout.groups.tiles, tiles)
        if self._blocking == "auto":
            size = share_tiles(
                tiles, layout.groups.tiles, layout.lanes, layout.p_groups, ceil_div(threads, self.layer.groups)
            )
        return layout._replace(groups=layout.groups._replace(tiles=size))

    def _program(self, batch: int, region: Region, threads: int) -> Any:
        layer = self.layer
        counts = list(map(tiles_along, layer.axes, self.tile, map(len, region)))
        tiles = batch * math.prod(counts)
        layout = self._layout_for(tiles, threads)
        values = layer.groups * (layer.channels + layer.filters) * self._passing_positions(batch, region)
        grid = {
            "axes": [axis.engine_values(outputs) for axis, outputs in zip(layer.axes, region, strict=True)],
            "kinds": [transform.kind for transform in self.tile],
            "points": [transform.points for transform in self.tile],
            "outputs": [transform.outputs for transform in self.tile],
            "counts": counts,
        }
        plan = {
            "grid": grid,
            "layout": layout.engine_values(),
            "groups": layer.groups,
            "tiles": tiles,
            "parts": q_group_parts(layer.groups * ceil_div(tiles, layout.groups.tiles), layout.p_groups, threads),
            # Else prefetching one channel ahead is early enough, and cheaper.
            "fetches": values * layer.itemsize > 4 * self.machine.l3 or self.tile[1].points == 1,
            **self._costs._asdict(),
        }
        return self.engine.WinogradProgram(plan, self._steps)


class WinogradPlan(TiledPlan):
    def __init__(
        self,
        setting: Setting,
        tile: Tile,
        blocking: Blocking,
        forms: FilterForms,
        stored: StoredFilters | None,
        margin: float = 1,
    ) -> None:
        super().__init__(setting, tile, blocking)
        self._forms = forms
        self._guard = guard.guard_for(tile, forms.profile, margin)
        self._has_bank = stored is not None
        self._stored = stored[1] if stored is not None and stored[0] == self.placement else None
        if self._stored is not None and (
            self._stored.shape != (self.layer.groups * self.layout.filter_values,) or self._stored.dtype != self.dtype
        ):
            raise ValueError("the bank is damaged: its transformed filters do not fit its plan. Make it again.")

    @property
    def placement(self) -> dict[str, Any]:
        """All that the transformed filters depend on, beyond the weights, as JSON values."""
        filters, channels, panel = self.layout.filter_placement
        return {
            "dtype": self.dtype.name,
            "matrices": [transform.filter_matrix.tolist() for transform in self._own_tile],
            "groups": self.layer.groups,
            "group_filters": filters,
            "group_channels": channels,
            "panel_filters": panel,
        }

    def transformed_filters(self) -> Array:
        if self._stored is not None:
            return self._stored
        return self._forms.transformed(self.engine, self.tile, self.layout, self._thread_limit.threads)

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "stored_filters": self._stored is not None if self._has_bank else None}

    def _operands(self) -> tuple[Any, ...]:
        forms = self._forms
        return (
            self.transformed_filters(),
            *forms.panels(self.engine, self._thread_limit.threads),
            self._guard,
        )

    def _weight_bytes(self) -> int:
        return self.layer.groups * self.layout.filter_values * self.layer.itemsize + 3 * self._forms.weights.nbytes
