"""Calling an operation on an array: the case of one region."""

import abc
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hpcwino.algorithms.plan import INPUT, OUTPUT, ConvPlan
from hpcwino.engine.machine import Machine
from hpcwino.engine.scratch import aligned_empty
from hpcwino.engine.threads import ThreadLimit, threads_for
from hpcwino.engine.transposing import copy_transposed
from hpcwino.operations import arguments
from hpcwino.operations.protocol import Plan
from hpcwino.planning.boxes import Array, Shape, cut, piece_extents, round_up
from hpcwino.planning.precision import compute_dtype

# Arrays that the kernels cannot take as they are go through copies of about this size.
COPY_BYTES = 16 << 20


class BaseOperation(abc.ABC):
    inputs, outputs = (INPUT,), (OUTPUT,)

    def __init__(self, threads: int | None) -> None:
        self._thread_limit = ThreadLimit(arguments.thread_count(threads))

    def __setattr__(self, name: str, value: Any) -> None:
        """Plans and transformed filters are kept between calls, so they would miss a new argument."""
        if name[0] != "_" and name != "threads" and name in inspect.signature(type(self)).parameters:
            kind = type(self).__name__
            raise AttributeError(f"a {kind} cannot be changed, except for `threads`. Make a new one with this {name}.")
        object.__setattr__(self, name, value)

    @property
    def threads(self) -> int | None:
        return self._thread_limit.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self._thread_limit.threads = arguments.thread_count(threads)

    @property
    @abc.abstractmethod
    def space_axes(self) -> int: ...

    @abc.abstractmethod
    def plan(self, shape: Shape, dtype: DTypeLike = np.float32, machine: Machine | None = None) -> Any:
        """The plan for data of this shape and type."""

    def plan_for(self, shapes: Mapping[str, Shape], dtype: DTypeLike, machine: Machine | None = None) -> Plan:
        return cast(Plan, self.plan(shapes[INPUT], dtype, machine))

    def in_blocks(self, block: Any = None, halo: Any = None) -> Self:
        if block or halo:
            raise ValueError("--block and --halo go with a network. Other results are the same in any blocks.")
        return self

    def __call__(self, x: ArrayLike, out: Array | None = None) -> Array:
        """Apply the operation to `x`, into `out` if that is given. Releases the GIL."""
        x = arguments.data_array(x)
        plan = self.plan(x.shape, x.dtype)
        planned = plan.output_shape
        shape = self._output_shape(x.shape, planned)
        if out is None:
            out = aligned_empty(shape, plan.dtype)
        else:
            check_out(out, shape, plan.dtype, x)
        if not out.size:
            return out
        values = np.asarray(out)
        if x.ndim == len(planned) and shape == planned:
            self._apply_whole(plan, x, values)
            return out
        stack = values.reshape(planned)
        self._apply_whole(plan, x.reshape(planned[0], -1, *x.shape[2 - len(planned) :]), stack)
        if not values.flags.c_contiguous and not np.may_share_memory(stack, values):
            values[...] = stack.reshape(shape)
        return out

    def _output_shape(self, shape: Shape, planned: Shape) -> Shape:
        """An input without a batch axis gives an output without one."""
        return planned[len(planned) - len(shape) :]

    def _apply_whole(self, plan: Plan, x: Array, out: Array) -> None:
        """Both arrays are (batch, channel, *space), of any stride; x is of any real type."""
        plan = cast("ConvPlan", plan)
        reads_in_place = x.dtype == plan.dtype and x.flags.aligned and not _channels_last(x)
        writes_in_place = out.strides[-1] == out.itemsize and out.flags.aligned
        if not reads_in_place and x.size * out.itemsize <= COPY_BYTES:
            x, reads_in_place = self._copied(x, plan.dtype), True
        if reads_in_place and writes_in_place:
            plan.apply(plan.needed(x, whole := tuple(map(range, out.shape[2:]))), whole, out)
            return
        for piece in _copied_pieces(plan, max(x.size, out.size) * out.itemsize):
            images, region = _as_slice(piece[0]), piece[1:]
            source = plan.needed(x[images], region)
            target = out[(images, slice(None), *map(_as_slice, region))]
            result = target if writes_in_place else np.empty(target.shape, plan.dtype)
            plan.apply(source if reads_in_place else self._copied(source, plan.dtype), region, result)
            if not writes_in_place:
                self._copy(target, result)

    def _copied(self, source: Array, dtype: np.dtype[Any]) -> Array:
        self._copy(copy := np.empty(source.shape, dtype), source)
        return copy

    def _copy(self, target: Array, source: Array) -> None:
        if not copy_transposed(target, source, threads_for(self.threads, target.size)):
            target[...] = source


def _channels_last(x: Array) -> bool:
    """Transposing such an array costs less than gathering from it."""
    return x.strides[1] == x.itemsize != x.strides[-1] and x.shape[1] >= 4 and x.shape[-1] >= 8


def check_out(out: Array, shape: Shape, dtype: np.dtype[Any], *inputs: Array) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}.")
    if out.shape != shape:
        raise ValueError(f"out has the shape {out.shape}, but the result has {shape}.")
    if out.dtype != dtype:
        raise TypeError(f"out holds {out.dtype}, but the result is {dtype}.")
    if not out.flags.writeable:
        raise ValueError("out is read-only.")
    for x in inputs:
        if np.may_share_memory(x, out) and np.shares_memory(x, out):
            raise ValueError("out overlaps the input. A convolution cannot work in place: pass another array.")


def checked_dtype(shape: Shape, dtype: DTypeLike, space_axes: int) -> np.dtype[Any]:
    """The type to compute in, for data that has values along each space axis."""
    if 0 in shape[-space_axes:]:
        raise ValueError(f"the data has the shape {shape}: a space axis is empty.")
    return compute_dtype(dtype)


def _as_slice(indices: range) -> slice:
    return slice(indices.start, indices.stop)


def _copied_pieces(plan: ConvPlan, size: int) -> Iterator[tuple[range, ...]]:
    """Boxes of (batch, *space), none so thin that its halos would be most of the copy."""
    whole = (plan.output_shape[0], *plan.output_shape[2:])
    multiples = [round_up(max(16, halo), step) for halo, step in zip(plan.halos, plan.alignment, strict=True)]
    extents = piece_extents(whole, math.prod(whole) * COPY_BYTES / size, plan.halos, multiples)
    return cut(tuple(map(range, whole)), extents)
