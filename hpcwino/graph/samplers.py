"""Pooling, resizing and padding along one axis, as tables of the inputs behind each output.

Indices count from the start of the whole image, so a table for a block is a part of the whole one.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.planning.windows import AxisMap, Window

ABSENT = -1  # a tap in the padding


class TapTable(NamedTuple):
    indices: Array  # (outputs, taps)
    weights: Array


@dataclass(frozen=True)
class Sampler:
    size: int  # of the input

    @property
    def axis_map(self) -> AxisMap:
        raise NotImplementedError

    @property
    def irregular(self) -> int:
        """Beyond this many outputs from either end, later outputs read later inputs."""
        return 0

    @property
    def taps(self) -> int:
        return self.table(np.arange(1)).indices.size

    def table(self, outputs: Array) -> TapTable:
        raise NotImplementedError

    def reach(self, outputs: range) -> range:
        """The inputs that these outputs read; at least one."""
        ends = self.irregular + 1
        indices = self.table(np.array([*outputs[:ends], *outputs[-ends:]])).indices
        present = indices[indices != ABSENT]
        if not present.size:
            return range(1) if outputs[0] < self.irregular else range(self.size - 1, self.size)
        return range(int(present.min()), int(present.max()) + 1)


@dataclass(frozen=True)
class Pooling(Sampler):
    window: Window
    counts_padding: bool = False

    @property
    def axis_map(self) -> AxisMap:
        return self.window.axis_map

    @property
    def irregular(self) -> int:
        return self.window.span

    def reach(self, outputs: range) -> range:
        under = self.window.reach(outputs)
        # Without gaps between the taps there is no need for a table, which a long window makes large.
        inside = self.window.dilation == 1 and range(max(under.start, 0), min(under.stop, self.size))
        return inside or super().reach(outputs)

    def table(self, outputs: Array) -> TapTable:
        window = self.window
        indices = outputs[:, None] * window.stride - window.before + np.arange(window.taps) * window.dilation
        inside = (indices >= 0) & (indices < self.size)
        counted = indices < self.size + window.after if self.counts_padding else inside
        return TapTable(np.where(inside, indices, ABSENT), inside / np.maximum(counted.sum(1, keepdims=True), 1))


@dataclass(frozen=True)
class Border(Sampler):
    before: int  # negative to crop
    after: int
    mode: str = "constant"

    @property
    def outputs(self) -> int:
        return self.before + self.size + self.after

    @property
    def axis_map(self) -> AxisMap:
        return AxisMap(-self.before, 1)

    @property
    def irregular(self) -> int:
        return max(self.before, self.after, 0)

    def table(self, outputs: Array) -> TapTable:
        # As in ONNX Runtime, the padding is drawn from what is left after cropping.
        first = max(-self.before, 0)
        size = self.size - first + min(self.after, 0)
        places = outputs[:, None] - max(self.before, 0)
        if self.mode == "reflect":
            period = max(2 * size - 2, 1)
            places = np.minimum(places % period, -places % period)
        elif self.mode == "symmetric":
            places = np.minimum(places % (2 * size), (-1 - places) % (2 * size))
        elif self.mode == "wrap":
            places = places % size
        elif self.mode == "edge":
            places = np.clip(places, 0, size - 1)
        inside = (places >= 0) & (places < size)
        return TapTable(np.where(inside, places + first, ABSENT), inside * 1.0)


@dataclass(frozen=True)
class Scaling(Sampler):
    """Output i lies at the input position first + i * step; fractions keep ties exact."""

    first: Fraction
    step: Fraction
    rounding: str  # "linear", or one of ONNX's nearest modes
    nominal_step: float  # `step`, but for the odd value that a skip connection asks for

    @property
    def axis_map(self) -> AxisMap:
        return AxisMap(float(self.first), self.nominal_step)

    def _positions(self, outputs: Array) -> tuple[Array, Array, int]:
        """The input below each output, and how many parts beyond it the output lies; and the parts of one input."""
        unit = int(np.lcm(self.first.denominator, self.step.denominator))
        below, rest = np.divmod(outputs[:, None] * int(self.step * unit) + int(self.first * unit), unit)
        return below, rest, unit

    def table(self, outputs: Array) -> TapTable:
        below, rest, unit = self._positions(outputs)
        if self.rounding != "linear":
            rounds_up = {
                "floor": False,
                "ceil": rest > 0,
                "round_prefer_floor": 2 * rest > unit,
                "round_prefer_ceil": 2 * rest >= unit,
            }[self.rounding]
            return TapTable(np.clip(below + rounds_up, 0, self.size - 1), np.ones(below.shape))
        indices = np.clip(np.hstack([below, below + (rest > 0)]), 0, self.size - 1)
        # On an input, two halves of it: a weight of zero would turn its infinity into NaN.
        share = np.where(rest > 0, rest / unit, 0.5)
        return TapTable(indices, np.hstack([1 - share, share]))


@dataclass(frozen=True)
class CubicScaling(Scaling):
    """By Keys's kernel, whose slope at a distance of 1 is `slope`."""

    slope: float
    skips_outside: bool  # in place of repeating the edge

    def table(self, outputs: Array) -> TapTable:
        below, rest, unit = self._positions(outputs)
        indices, far = below + np.arange(-1, 3), np.abs(rest / unit - np.arange(-1, 3))
        inner = ((self.slope + 2) * far - self.slope - 3) * far**2 + 1
        weights = np.where(far <= 1, inner, self.slope * (far - 1) * (far - 2) ** 2)
        if self.skips_outside:
            weights *= (indices >= 0) & (indices < self.size)
        return TapTable(np.clip(indices, 0, self.size - 1), weights / weights.sum(1, keepdims=True))
