"""Winograd's method, on the patent's placement."""

import math
from collections.abc import Sequence
from typing import Any

from hpcwino.algorithms.plan import Offer, Problem, Work
from hpcwino.algorithms.program import ProgramPlan
from hpcwino.algorithms.weights import Weights
from hpcwino.engine import structs
from hpcwino.engine.interface import Program
from hpcwino.engine.machine import cache_of_cpu
from hpcwino.planning.boxes import Array, Region, Shape, ceil_div
from hpcwino.planning.costs import route_costs, tile_count, tiles_along, tiles_worth_trying
from hpcwino.planning.groups import given_groups
from hpcwino.planning.guard import first_safe_tile, guard_for
from hpcwino.planning.placement import Placement, placement_on
from hpcwino.planning.teams import Teamwork, TileWork, filter_groups, plan_teams
from hpcwino.planning.transforms import Tile


def offer(problem: Problem, weights: Weights) -> Offer | str | None:
    if weights.used is not None or weights.members or problem.layer.taps == 1:
        return None
    costs = (
        tiles_worth_trying(problem.layer, problem.machine, problem.in_network)
        if problem.tiles is None
        else dict.fromkeys(problem.tiles, 0.0)
    )
    if not costs:
        return None
    if tile := first_safe_tile(list(costs), weights.profile, problem.is_forced, problem.in_network):
        return Offer(costs[tile], lambda: WinogradPlan(problem, tile))
    return "Winograd could not keep the accuracy promise with these filters"


class TiledPlan(ProgramPlan):
    """Tiles in Q groups against filters in P groups, whatever the transforms and the filters are."""

    def __init__(self, problem: Problem, tile: Tile) -> None:
        layer, self.tile = problem.layer, tile
        self._costs = route_costs(layer, tile, problem.machine)
        super().__init__(problem, self._costs.cycles)
        self._own_tile = tile[-self._space_axes :]
        self.alignment = tuple(t.outputs * axis.dilation for t, axis in zip(self._own_tile, self._axes, strict=True))
        self.tiles = tile_count(layer, tile, layer.batch, layer.outputs)
        points, outputs = math.prod(each.points for each in tile), math.prod(each.outputs for each in tile)
        # Within a Q group, tiles share their halos along x and, where rows are short, along y.
        rows: float = tile[1].outputs * layer.axes[1].stride
        rows += (tile[1].points - rows) * min(1, layer.axes[2].outputs / tile[2].outputs / 32)
        inputs = tile[0].points * rows * tile[2].outputs * layer.axes[2].stride
        vectors = layer.groups * ceil_div(max(1, self.tiles), self.machine.lanes(layer.itemsize))
        self._tile_work = TileWork(
            layer.itemsize, points, inputs, outputs, layer.channels, layer.filters, self._costs.cycles / vectors
        )
        if problem.blocking == "auto":
            self._groups = filter_groups(self._tile_work, self.machine)
        else:
            sector = self.machine.sector // layer.itemsize
            self._groups = given_groups(problem.blocking, sector, points, layer.channels, layer.filters)
        self.placement = self._placement_of(self._teamwork(self.tiles, threads=1))
        # A piece that is less than a Q group would pass over all of f' for fewer tiles.
        q_group = self.placement.groups.tiles * math.prod(self.alignment) * layer.filters
        self._uncut_values = max(self._uncut_values, min(q_group, 3 * self._uncut_values))

    def work(self, batch: int, extents: Shape) -> Work:
        layer = self.layer
        tiles = tile_count(layer, self.tile, batch, (1,) * (3 - len(extents)) + tuple(extents))
        q_groups = ceil_div(tiles, self._teamwork(tiles, threads=1).groups.tiles)
        executed = 2.0 * layer.groups * tiles * self.placement.points * layer.channels * layer.filters
        return Work(layer.groups * q_groups, self._direct_flops(batch, extents), executed)

    def facts(self) -> dict[str, Any]:
        teamwork = self._teamwork(self.tiles, self._all_threads)
        placement, itemsize = self._placement_of(teamwork), self.layer.itemsize
        blocks = {"filters": placement.filter_block, "tiles": placement.tile_block, "sums": placement.sum_block}
        return {
            "isa": self.machine.isa,
            "algorithm": "winograd",
            "tile": [transform.outputs for transform in self._own_tile],
            "points": [transform.points for transform in self._own_tile],
            "dtype": self.dtype.name,
            "tiles": self.tiles,
            "groups": placement.groups._asdict(),
            "team_threads": teamwork.size,
            "block_bytes": {name: values * itemsize for name, values in blocks.items()},
            "sector_bytes": self.machine.sector,
        }

    def traffic(self) -> float:
        return self._teamwork(self.tiles, self._all_threads).traffic

    def _description(self) -> dict[str, str]:
        facts = self.facts()
        outputs, points = ("×".join(map(str, facts[name])) for name in ("tile", "points"))
        taps = "×".join(str(axis.taps) for axis in self._axes)
        groups, blocks, size = facts["groups"], facts["block_bytes"], facts["team_threads"]
        return {
            "algorithm": f"Winograd F({outputs}, {taps})",
            "tile": f"{outputs} outputs from {points} points; K = {self.tiles} tiles",
            "groups": f"NI' = {groups['tiles']}, Nf' = {groups['filters']}, channel group = {groups['channels']}"
            + f"; teams of {size} threads" * (size > 1),
            "sectors": f"f' {blocks['filters']}, I' {blocks['tiles']}, O' {blocks['sums']} bytes; "
            f"Sc = {self.machine.sector} bytes",
            **super()._description(),
        }

    def _teamwork(self, tiles: int, threads: int) -> Teamwork:
        return plan_teams(self._tile_work, self._groups, self.machine, max(1, tiles), self.layer.groups, threads)

    def _placement_of(self, teamwork: Teamwork) -> Placement:
        work = self._tile_work
        return placement_on(self.machine, work.itemsize, work.points, work.channels, work.filters, teamwork.groups)

    def _program(self, batch: int, region: Region, threads: int) -> Program:
        layer = self.layer
        counts = list(map(tiles_along, layer.axes, self.tile, map(len, region)))
        tiles = batch * math.prod(counts)
        teamwork = self._teamwork(tiles, threads)
        # Threads find their teams by the cores that they run on, where those lie on several caches.
        homes = cache_of_cpu() if self.machine.caches > 1 else None
        values = layer.groups * (layer.channels + layer.filters) * self._passing_positions(batch, region)
        grid = structs.TileGrid(
            axes=[axis.struct(outputs) for axis, outputs in zip(layer.axes, region, strict=True)],
            kinds=[transform.kind for transform in self.tile],
            points=[transform.points for transform in self.tile],
            outputs=[transform.outputs for transform in self.tile],
            counts=counts,
        )
        plan = structs.WinogradPlan(
            grid=grid,
            placement=self._placement_of(teamwork).struct(),
            groups=layer.groups,
            tiles=tiles,
            teams=structs.Teams(
                threads=min(threads, teamwork.size * teamwork.teams),
                size=teamwork.size,
                count=teamwork.teams,
                caches=self.machine.caches,
                cpus=0 if homes is None else len(homes),
            ),
            chunk_channels=self._tile_work.chunk_channels,
            # Else prefetching one channel ahead is early enough, and cheaper.
            fetches=values * layer.itemsize > 4 * self.machine.l3 or self.tile[1].points == 1,
            winograd_cost=self._costs.winograd,
            screening_cost=self._costs.screening,
        )
        return self.engine.WinogradProgram(plan, self._steps, homes)


class WinogradPlan(TiledPlan):
    @property
    def filter_form(self) -> dict[str, Any]:
        """All that the transformed filters depend on, beyond the weights, as JSON values."""
        filters, channels, panel = self.placement.filter_placement
        return {
            "dtype": self.dtype.name,
            "matrices": [transform.filter_matrix.tolist() for transform in self._own_tile],
            "groups": self.layer.groups,
            "group_filters": filters,
            "group_channels": channels,
            "panel_filters": panel,
        }

    def transformed_filters(self) -> Array:
        if (stored := self._stored_filters()) is not None:
            return stored
        return self.weights.transformed(self.engine, self.tile, self.placement, self._thread_limit.threads)

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "stored_filters": self.weights.stored and self._stored_filters() is not None}

    def _stored_filters(self) -> Array | None:
        form, filters = self.weights.stored or ({}, None)
        if filters is None or not self.weights.form((self.tile, self.placement), lambda: form == self.filter_form):
            return None
        if filters.shape != (self.layer.groups * self.placement.filter_values,) or filters.dtype != self.dtype:
            raise ValueError("the bank is damaged: its transformed filters do not fit its plan. Make it again.")
        return filters

    def _operands(self) -> Sequence[Array | None]:
        panels = self.weights.panels(self.engine, self._thread_limit.threads)
        tile, in_network = self.tile, self.problem.in_network
        guard = self.weights.form((tile, in_network), lambda: guard_for(tile, self.weights.profile, in_network))
        return self.transformed_filters(), *panels, *guard

    def _weight_bytes(self) -> int:
        return self.layer.groups * self.placement.filter_values * self.layer.itemsize + 3 * self.weights.values.nbytes
