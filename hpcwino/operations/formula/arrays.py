"""Arrays in memory as a formula's operands and results."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcwino.engine.scratch import aligned_empty
from hpcwino.operations.base import check_out
from hpcwino.planning.axes import Axes
from hpcwino.planning.boxes import Array, Shape, whole


def described(thing: str | Array) -> Any:
    """Something with a shape."""
    from hpcwino.storage.sources import open_source

    return open_source(thing) if isinstance(thing, str) else thing


def loaded(thing: str | Array, dtype: np.dtype[Any]) -> Array:
    if not isinstance(thing, str):
        return thing
    source = described(thing)
    array = np.empty(source.shape, dtype)
    with source.open() as reader:
        reader.read(whole(source.shape), array)
    return array


def aligned_shape(name: str, shape: Shape, axes: Axes, source: Shape) -> Shape:
    """With as many axes as the source, as NumPy broadcasts."""
    extra = max(0, len(shape) - len(source))
    own = (1,) * (len(source) - len(shape)) + shape[extra:]
    sides = zip(axes.letters, own, source, strict=True)
    if math.prod(shape[:extra]) != 1 or any(size not in (1, most) for letter, size, most in sides if letter != "c"):
        raise ValueError(
            f"{name} has the shape {shape}, which does not fit that of x, {source}, with the axes {axes.letters}. "
            "Counted from the right, each axis but c must have the length of x's, or 1."
        )
    return own


def operand_shape(name: str, shape: Shape, axes: Axes, source: Shape) -> Shape:
    batch, *rest = axes.operation_shape(aligned_shape(name, shape, axes, source))
    return (1 if batch == 1 else axes.operation_shape(source)[0], *rest)


def as_operand(name: str, array: Array, axes: Axes, source: Shape) -> Array:
    array = array.reshape(aligned_shape(name, array.shape, axes, source))
    if math.prod(axes.of_batch(array.shape)) != 1:
        sides = zip(axes.letters, array.shape, source, strict=True)
        array = np.broadcast_to(array, [most if letter == "n" else size for letter, size, most in sides])
    return axes.as_operand(array)


class Result:
    """`operand` is to be filled, and `finish` then gives it in the stored order."""

    def __init__(
        self, axes: Axes, batch: Shape, shape: Shape, dtype: np.dtype[Any], out: Any, inputs: Mapping[str, Array]
    ) -> None:
        self._axes, self._batch, self._out = axes, batch, out
        if out is not None:
            for array in inputs.values():
                check_out(out, axes.arrange(batch, shape[1], shape[2:]), dtype, array)
            self.operand = axes.as_operand(np.asarray(out))
            if self.operand.strides[-1] == dtype.itemsize and self.operand.flags.aligned:
                return
        self.operand = aligned_empty(shape, dtype)

    def finish(self) -> Array:
        stored = self._axes.as_stored(self.operand, self._batch)
        if self._out is None:
            return stored
        if not np.may_share_memory(stored, self._out):
            self._out[...] = stored
        out: Array = self._out
        return out
