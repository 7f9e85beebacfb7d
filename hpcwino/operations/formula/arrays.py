"""A formula's call on arrays in memory."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcwino.engine.machine import Machine
from hpcwino.engine.scratch import aligned_empty
from hpcwino.formula.values import SOURCE
from hpcwino.operations.base import check_out
from hpcwino.operations.formula.binding import Binding
from hpcwino.operations.protocol import Statistic
from hpcwino.operations.statistics import of_array, reduced_shape
from hpcwino.planning.axes import Axes
from hpcwino.planning.boxes import Array, Shape


class ArrayCall:
    """For arrays of the `stored` shapes: the source and the named data."""

    def __init__(
        self,
        binding: Binding,
        inputs: tuple[str, ...],
        statistics: Mapping[str, Statistic],
        stored: Mapping[str, Shape],
        dtype: np.dtype[Any],
        machine: Machine,
    ) -> None:
        self._letters, self._statistics, self._source = binding.letters, statistics, stored[SOURCE]
        self._axes = axes = Axes(binding.letters[SOURCE])
        self._batch = axes.of_batch(self._source)
        if 0 in axes.operation_shape(self._source)[1:]:
            raise ValueError(f"the data has the shape {self._source}: a channel or space axis is empty.")
        shapes = {
            name: reduced_shape(each, self._letters[each.of], stored[each.of]) for name, each in statistics.items()
        }
        self._aligned = {name: self._aligned_shape(name, {**stored, **shapes}[name]) for name in inputs}
        operands = {name: axes.operation_shape(self._spread_shape(shape)) for name, shape in self._aligned.items()}
        self.plan = binding.plan(operands, dtype, machine)
        self._output_axes = {
            name: axes.with_channel() if name in binding.with_channels else Axes(axes.letters.replace("c", ""))
            for name in self.plan.output_shapes
        }

    def __call__(self, data: Mapping[str, Array], outs: Mapping[str, Any], threads: int) -> dict[str, Array]:
        """`outs` has the user's arrays for the results, if any."""
        results = {name: self._result(name, outs.get(name), data) for name in self._output_axes}
        if data[SOURCE].size:
            arrays = dict(data)
            for name, each in self._statistics.items():
                arrays[name] = of_array(each, data[each.of], self._letters[each.of], self.plan.dtype, threads)
            self.plan.compute_all({name: self._operand(name, arrays[name]) for name in self._aligned}, results)
        stored = {name: axes.as_stored(results[name], self._batch) for name, axes in self._output_axes.items()}
        for name, out in outs.items():
            if not np.may_share_memory(stored[name], out):
                out[...] = stored[name]
        return {**stored, **outs}

    def _aligned_shape(self, name: str, shape: Shape) -> Shape:
        """With as many axes as the source, as NumPy broadcasts."""
        source, letters = self._source, self._axes.letters
        extra = max(0, len(shape) - len(source))
        own = (1,) * (len(source) - len(shape)) + shape[extra:]
        sides = zip(letters, own, source, strict=True)
        if math.prod(shape[:extra]) != 1 or any(size not in (1, most) for letter, size, most in sides if letter != "c"):
            raise ValueError(
                f"{name} has the shape {shape}, which does not fit that of x, {source}, with the axes {letters}. "
                "Counted from the right, each axis but c must have the length of x's, or 1."
            )
        return own

    def _spread_shape(self, shape: Shape) -> Shape:
        """A plan has one batch axis, along which an input spreads wholly or not at all."""
        if math.prod(self._axes.of_batch(shape)) == 1:
            return shape
        sides = zip(self._axes.letters, shape, self._source, strict=True)
        return tuple(most if letter == "n" else size for letter, size, most in sides)

    def _operand(self, name: str, array: Array) -> Array:
        if array.shape != self._source:
            array = np.broadcast_to(array.reshape(self._aligned[name]), self._spread_shape(self._aligned[name]))
        return self._axes.as_operand(array)

    def _result(self, name: str, out: Any, data: Mapping[str, Array]) -> Array:
        """As (batch, channel, *space): a view of `out`, where the engine can write to that."""
        axes, shape, dtype = self._output_axes[name], self.plan.output_shapes[name], self.plan.dtype
        if out is not None:
            for array in data.values():
                check_out(out, axes.arrange(self._batch, shape[1], shape[2:]), dtype, array)
            operand = axes.as_operand(np.asarray(out))
            if operand.strides[-1] == dtype.itemsize and operand.flags.aligned:
                return operand
        return aligned_empty(shape, dtype)
