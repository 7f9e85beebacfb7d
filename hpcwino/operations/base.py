"""What all operations share: their plans, the checks of a shape, and the call on an array in memory."""

import abc
import inspect
from collections.abc import Mapping
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hpcwino.algorithms.plan import INPUT, ArrayPlan
from hpcwino.engine.machine import Machine, this_machine
from hpcwino.engine.scratch import aligned_empty
from hpcwino.engine.threads import ThreadLimit, threads_for
from hpcwino.engine.transposing import copy_transposed
from hpcwino.operations import arguments
from hpcwino.operations.protocol import OneToOne, Plan
from hpcwino.planning.boxes import Array, Shape, cut, slices, whole
from hpcwino.planning.precision import compute_dtype
from hpcwino.planning.recent import Recent

# Arrays that the kernels cannot take as they are go through copies of about this size.
COPY_BYTES = 16 << 20


P = TypeVar("P", bound=ArrayPlan)


class BaseOperation(OneToOne, abc.ABC, Generic[P]):
    def __init__(self, threads: int | None) -> None:
        self._thread_limit = ThreadLimit(arguments.thread_count(threads))
        self._plans: Recent[P] = Recent(16)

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
    def _new_plan(self, shape: Shape, data_dtype: DTypeLike, machine: Machine) -> P: ...

    def plan(self, shape: Shape, dtype: DTypeLike = np.float32, machine: Machine | None = None) -> P:
        """The plan for data of this shape and type. One for another `machine` can be shown, but not run."""
        key = (tuple(shape), np.dtype(dtype), machine or this_machine())
        return self._plans.get(key, lambda: self._new_plan(*key))

    def plan_for(self, shapes: Mapping[str, Shape], dtype: DTypeLike, machine: Machine | None = None) -> Plan:
        return cast(Plan, self.plan(shapes[INPUT], dtype, machine))

    def in_blocks(
        self, block: Any = None, halo: Any = None, *, patch: Any = None, overlap: float | None = None
    ) -> Self:
        if block or halo or patch is not None or overlap is not None:
            raise ValueError(
                "--block, --halo, --patch and --overlap go with a network. Other results are the same in any blocks."
            )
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

    def _apply_whole(self, plan: P, x: Array, out: Array) -> None:
        """Both arrays are (batch, channel, *space), of any stride; x is of any real type."""
        reads_in_place = x.dtype == plan.dtype and x.flags.aligned and plan.reads_in_place(x)
        writes_in_place = out.strides[-1] == out.itemsize and out.flags.aligned
        if not reads_in_place and x.size * out.itemsize <= COPY_BYTES:
            x, reads_in_place = self._copied(x, plan.dtype), True
        in_place = reads_in_place and writes_in_place
        if in_place and not plan.grid_changes_bits:
            plan.apply(plan.needed(x, region := whole(out.shape[2:])), region, out)
            return
        batch, *extents = plan.array_extents(None if in_place else COPY_BYTES // out.itemsize)
        # The batch comes last, so that each region is prepared once.
        for box in cut(whole((*out.shape[2:], len(out))), (*extents, batch)):
            region, (*place, images) = box[:-1], slices(box)
            source, target = plan.needed(x[images], region), out[images, :, *place]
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


def check_out(out: Array, shape: Shape, dtype: np.dtype[Any], x: Array) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}.")
    if out.shape != shape:
        raise ValueError(f"out has the shape {out.shape}, but the result has {shape}.")
    if out.dtype != dtype:
        raise TypeError(f"out holds {out.dtype}, but the result is {dtype}.")
    if not out.flags.writeable:
        raise ValueError("out is read-only.")
    if np.may_share_memory(x, out) and np.shares_memory(x, out):
        raise ValueError("out overlaps the input. A convolution cannot work in place: pass another array.")


def with_batch(shape: Shape, channels: int, space_axes: int, who_takes: str) -> Shape:
    """The shape as (batch, channel, *space)."""
    if len(shape) not in (space_axes + 1, space_axes + 2) or shape[-space_axes - 1] != channels:
        raise ValueError(
            f"the data has the shape {shape}, but {who_takes} (batch, {channels}, *space) or "
            f"({channels}, *space), with {space_axes} space axes."
        )
    return tuple(
        arguments.whole_number(size, "a size in the shape", 0, 2**62) for size in (1, *shape)[-space_axes - 2 :]
    )


def checked_dtype(shape: Shape, dtype: DTypeLike, space_axes: int) -> np.dtype[Any]:
    """The type to compute in, for data that has values along each space axis."""
    if 0 in shape[-space_axes:]:
        raise ValueError(f"the data has the shape {shape}: a space axis is empty.")
    return compute_dtype(dtype)
