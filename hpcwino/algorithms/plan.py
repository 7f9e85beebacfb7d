"""What every algorithm is asked, and what its plan can do."""

import abc
import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hpcwino.algorithms.weights import Weights
from hpcwino.engine import load_engine
from hpcwino.engine.interface import Engine
from hpcwino.engine.machine import Machine
from hpcwino.engine.threads import ThreadLimit
from hpcwino.planning.boxes import Array, Region, Shape, cut, piece_extents, round_up, slices
from hpcwino.planning.groups import Blocking
from hpcwino.planning.recent import Recent
from hpcwino.planning.steps import Step, step_codes
from hpcwino.planning.transforms import Tile
from hpcwino.planning.windows import AxisMap, ConvShape, Window

INPUT, OUTPUT = "x", "y"
# Per space axis, the input ranges to read and join in this order: one, or two where it wraps.
Spans = tuple[tuple[range, ...], ...]
STORED_FILTERS = {
    True: "the bank's stored transformed filters, used as they are",
    False: "transformed again from the bank's originals, as the stored ones are for another plan "
    "or not known to match them",
}


class Holes(NamedTuple):
    """What renormalizing needs to know of the kernel."""

    centre: Shape  # the tap that lies on an output's own input, along z, y and x
    fills: bool = False  # holes get a value too
    outside: tuple[bool, ...] = (False,) * 3  # along z, y and x: the padding, a constant one, is holes too


class Problem(NamedTuple):
    """One convolution, short of its weights."""

    thread_limit: ThreadLimit
    layer: ConvShape
    space_axes: int
    dtype: np.dtype[Any]
    machine: Machine
    steps: tuple[Step, ...] = ()
    holes: Holes | None = None
    blocking: Blocking = "auto"
    tiles: tuple[Tile, ...] | None = None  # those that Winograd must choose from, whatever they cost
    is_forced: bool = False  # by the user, so the guard may have less room
    in_network: bool = False  # whose activations are dense, and whose layers' errors add up


class Offer(NamedTuple):
    """Of an algorithm that applies."""

    cycles: float
    plan: Callable[[], "ConvPlan"]


class Counts(NamedTuple):
    """What the kernels met in one region."""

    tiles: int = 0  # Winograd tiles
    redone_tiles: int = 0  # those of them that the guard sent to the direct sum
    spoiled_by_log: int = 0  # finite values that a log step made infinite or NaN


def total(counts: Iterable[Counts | None]) -> Counts:
    return Counts(*map(sum, zip(*filter(None, counts), strict=True)))


def times(sizes: Shape) -> str:
    return " × ".join(map(str, sizes))


class Work(NamedTuple):
    """What one region takes, short of redone tiles."""

    q_groups: int
    direct_flops: float  # of the direct sum, whatever the algorithm; a kernel counts its nonzero taps, or its lines
    executed_flops: float  # of the multiplications that the algorithm makes, without its transforms


class ArrayPlan(abc.ABC):
    """From one array to another. It is an `operations.protocol.Plan`, which says what the members mean."""

    output_shape: Shape
    dtype: np.dtype[Any]
    machine: Machine
    grid_changes_bits = False
    fixed_extents: Shape | None = None

    @abc.abstractmethod
    def needs(self, region: Region) -> Spans: ...

    @abc.abstractmethod
    def apply(self, x: Array, region: Region, out: Array) -> Counts: ...

    @abc.abstractmethod
    def needed(self, x: Array, region: Region) -> Array:
        """What the region reads of the whole input."""

    @abc.abstractmethod
    def reads_in_place(self, x: Array) -> bool:
        """Whether `apply` should get an array of these strides as it is, and not a copy."""

    @abc.abstractmethod
    def array_extents(self, copied_values: int | None) -> Shape:
        """Of the boxes of (batch, *space) for an array in memory, which may go through copies of about this size."""

    @property
    def output_shapes(self) -> Mapping[str, Shape]:
        return {OUTPUT: self.output_shape}

    def reads(self, region: Region) -> Mapping[str, Spans]:
        return {INPUT: self.needs(region)}

    def compute(self, inputs: Mapping[str, Array], region: Region, outputs: Mapping[str, Array]) -> Counts:
        return self.apply(inputs[INPUT], region, outputs[OUTPUT])

    def for_blocks(self, extents: Shape) -> Self:
        return self

    def halo_share(self, extents: Shape) -> float | None:
        return None

    def notes(self) -> Mapping[str, str]:
        return {}

    def __str__(self) -> str:
        rows = self._description()
        width = max(map(len, rows))
        return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())

    __repr__ = __str__

    def _description(self) -> dict[str, str]:
        return {"output": f"{times(self.output_shape)}, {self.dtype}", "ISA": self.machine.isa}


class ConvPlan(ArrayPlan):
    """It depends on shapes, and `bind` gives it weights. It applies a large region in pieces, which changes no bit."""

    weights: Weights
    remark = ""  # on the choice of algorithm, where that may surprise
    _uncut_values: float  # so many outputs are always one piece

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._thread_limit, self.layer, self._space_axes, self.dtype, self.machine, *_ = problem
        self._steps = step_codes(problem.steps)
        self._axes = self.layer.axes[-self._space_axes :]
        self._outputs = tuple(axis.outputs for axis in self._axes)
        self._wraps = any(axis.boundary == "wrap" for axis in self._axes)
        self.output_shape: Shape = (self.layer.batch, self.layer.groups * self.layer.filters, *self._outputs)
        self.alignment: Shape = (1,) * self._space_axes
        self._needs: Recent[Spans] = Recent(1)

    def bind(self, weights: Weights) -> Self:
        """This plan for any weights of the same shape and, where zeros are skipped, the same zeros."""
        bound = copy.copy(self)
        bound.weights = weights
        return bound

    @property
    def engine(self) -> Engine:
        return load_engine(self.machine.isa, self.dtype)

    @property
    def axis_maps(self) -> tuple[AxisMap, ...]:
        return tuple(axis.axis_map for axis in self._axes)

    @property
    def halo(self) -> Shape:
        return tuple(axis.span // 2 for axis in self._axes)

    @property
    def halos(self) -> Shape:
        """How many more outputs' worth of input a region reads along each axis."""
        return tuple((axis.span - 1) // axis.stride for axis in self._axes)

    def needs(self, region: Region) -> Spans:
        return self._needs.get(region, lambda: tuple(map(Window.needs, self._axes, region)))

    def needed(self, x: Array, region: Region, within: Region | None = None) -> Array:
        """What the region reads of `x`, which is the whole input, or else what the region `within` reads."""
        return self._held(x, self.needs(region), within)

    def _held(self, x: Array, spans: Spans, within: Region | None) -> Array:
        for number, parts in enumerate(spans, 2):
            if len(parts[0]) < x.shape[number]:
                axis = self._axes[number - 2]
                origin = 0 if within is None else axis.needs(within[number - 2])[0].start
                starts = [(part.start - origin) % axis.size for part in parts]
                if len(parts) == 2 and starts[1] == starts[0] + len(parts[0]):  # `x` has them joined
                    parts, starts = (range(sum(map(len, parts))),), starts[:1]
                before = (slice(None),) * number
                views = [x[*before, start : start + len(part)] for start, part in zip(starts, parts, strict=True)]
                x = views[0] if len(views) == 1 else np.concatenate(views, number)
        return x

    def reads_in_place(self, x: Array) -> bool:
        """Where the channels come last, transposing costs less than gathering."""
        return not (x.strides[1] == x.itemsize != x.strides[-1] and x.shape[1] >= 4 and x.shape[-1] >= 8)

    def array_extents(self, copied_values: int | None) -> Shape:
        layer, whole = self.layer, (self.layer.batch, *self._outputs)
        if copied_values is None:
            return whole
        inputs = layer.batch * layer.groups * layer.channels * math.prod(axis.size for axis in self._axes)
        positions = math.prod(whole) * copied_values / max(inputs, math.prod(self.output_shape))
        # None is so thin that its halos would be most of the copy.
        multiples = [round_up(max(16, halo), step) for halo, step in zip(self.halos, self.alignment, strict=True)]
        return piece_extents(whole, positions, self.halos, multiples)

    def apply(self, x: Array, region: Region, out: Array) -> Counts:
        if out.size <= self._uncut_values:
            return self._apply_piece(x, region, out)
        self._check_fit(x.shape, region, out.shape)
        whole, counts = (range(len(out)), *region), []
        for piece in cut(whole, self._piece_extents((len(out), *out.shape[2:])), from_corner=True):
            images, *place = slices(piece, whole)
            inputs = self.needed(x[images], piece[1:], region)
            counts.append(self._apply_piece(inputs, piece[1:], out[images, :, *place]))
        return total(counts)

    def notes(self) -> Mapping[str, str]:
        are_used = self.facts().get("stored_filters")
        return {} if are_used is None else {"filters": STORED_FILTERS[are_used]}

    def _most_needed(self, extents: Sequence[int]) -> Shape:
        """Of the input, by any region of these extents."""
        return tuple(
            min(axis.size, (n - 1) * axis.stride + axis.span) for axis, n in zip(self._axes, extents, strict=True)
        )

    def _check_fit(self, given: Shape, region: Region, target: Shape) -> None:
        """The engine checks no index, so arrays that do not fit the region must stop here."""
        needed = tuple(sum(map(len, parts)) for parts in self.needs(region))
        fits = given == (target[0], self.layer.groups * self.layer.channels, *needed)
        fits &= target[1:] == (self.output_shape[1], *map(len, region))
        for outputs, step, end in zip(region, self.alignment, self._outputs, strict=True):
            fits &= 0 <= outputs.start < outputs.stop <= end and outputs.start % step == 0
        if not fits:
            raise ValueError(f"arrays of the shapes {given} and {target} do not fit the region {region}.")

    @abc.abstractmethod
    def scratch_bytes(self, batch: int, extents: Shape) -> int: ...

    @abc.abstractmethod
    def work(self, batch: int, extents: Shape) -> Work: ...

    @abc.abstractmethod
    def facts(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _piece_extents(self, extents: Shape) -> Shape:
        """Both are (batch, *space)."""

    @abc.abstractmethod
    def _apply_piece(self, x: Array, region: Region, out: Array) -> Counts: ...
