"""Plans that compute whole cells of a grid which is anchored to the dataset, whatever region they are asked for."""

from collections.abc import Sequence

from hpcwino.algorithms.plan import ConvPlan, Counts, Spans, total
from hpcwino.planning.boxes import Array, Region, Shape, cut, round_up, slices


class GrainedPlan(ConvPlan):
    """Cells are too large to bind a caller's blocks, so any region will do. One of whole cells repeats no work."""

    grain: Shape  # the outputs of a cell

    def covered(self, region: Region) -> Region:
        """The outputs whose inputs the region reads."""
        return tuple(
            range(span.start - span.start % side, min(round_up(span.stop, side), end))
            for span, side, end in zip(region, self.grain, self._outputs, strict=True)
        )

    def needs(self, region: Region) -> Spans:
        return super().needs(self.covered(region))

    def needed(self, x: Array, region: Region, within: Region | None = None) -> Array:
        return super().needed(x, region, within and self.covered(within))

    def array_extents(self, copied_values: int | None) -> Shape:
        batch, *extents = super().array_extents(copied_values)
        return (batch, *self._in_cells(extents))

    def apply(self, x: Array, region: Region, out: Array) -> Counts:
        if out.size <= self._uncut_values:
            return self._apply_piece(x, region, out)
        self._check_fit(x.shape, region, out.shape)
        whole, counts = (range(len(out)), *region), []
        batch, *extents = self._piece_extents((len(out), *out.shape[2:]))
        cells = [
            side if side < len(span) else span.stop for side, span in zip(self._in_cells(extents), region, strict=True)
        ]
        for piece in cut(whole, (batch, *cells)):
            images, *place = slices(piece, whole)
            inputs = self.needed(x[images], piece[1:], region)
            counts.append(self._apply_piece(inputs, piece[1:], out[images, :, *place]))
        return total(counts)

    def _in_cells(self, extents: Sequence[int]) -> Shape:
        return tuple(map(min, map(round_up, extents, self.grain), self._outputs))

    def _most_covered(self, extents: Sequence[int]) -> Shape:
        """By a region of these extents, wherever it starts."""
        return self._in_cells([extent + side - 1 for extent, side in zip(extents, self.grain, strict=True)])

    def _most_needed(self, extents: Sequence[int]) -> Shape:
        return super()._most_needed(self._most_covered(extents))

    def _part_for(self, other: ConvPlan, x: Array, region: Region) -> Array:
        """What another plan within the same windows reads, of what this one reads."""
        return self._held(x, other.needs(region), self.covered(region))


def grain_of(plan: ConvPlan) -> Shape:
    return plan.grain if isinstance(plan, GrainedPlan) else plan.alignment


def covered_by(plan: ConvPlan, region: Region) -> Region:
    return plan.covered(region) if isinstance(plan, GrainedPlan) else region


def coarsest_grain(grains: Sequence[Shape]) -> Shape:
    return tuple(map(max, zip(*grains, strict=True)))
