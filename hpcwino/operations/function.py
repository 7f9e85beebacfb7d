"""Function: a user's own Python function, on blocks with halos."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hpcwino.algorithms.plan import ArrayPlan, Counts, Spans, Work, times
from hpcwino.engine.machine import Machine
from hpcwino.operations import arguments
from hpcwino.operations.base import BaseOperation, checked_dtype, with_batch
from hpcwino.operations.code_digest import digest_of
from hpcwino.operations.protocol import Recipe
from hpcwino.planning.boxes import Array, Region, Shape, piece_extents
from hpcwino.planning.recent import Recent
from hpcwino.planning.windows import AxisMap, Window

PADDING_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
# Guesses, for a block with its halo: the copies that the function holds, and its work on each value.
COPIES, FLOPS = 8, 500


class Function(BaseOperation["FunctionPlan"]):
    """`function` gets one batch entry's block with its halo, and returns an array of that shape.

    `halo` has a number for each space axis. With `channels=(M, N)`, both arrays have a channel axis in front.
    `version` vouches for whatever the function uses that cannot be compared from run to run.
    """

    keeps_units = False

    def __init__(
        self,
        function: Callable[[Array], ArrayLike],
        halo: Any,
        *,
        boundary: Any = "symmetric",
        channels: tuple[int, int] | None = None,
        version: str | int | None = None,
        threads: int | None = None,
    ) -> None:
        super().__init__(threads)
        if not callable(function):
            raise TypeError(f"function must be callable, not a {type(function).__name__}.")
        if np.ndim(halo) != 1 or not 1 <= len(halo) <= 3:
            raise ValueError(f"halo must have a number for each of 1 to 3 space axes, such as (2, 2), not {halo!r}.")
        if channels is not None and np.shape(channels) != (2,):
            raise ValueError(f"channels must be a pair, of the input's and the output's, not {channels!r}.")
        self._function, self._version = function, None if version is None else str(version)
        self._halo = tuple(arguments.whole_number(side, "halo", least=0) for side in halo)
        self._channels = None if channels is None else tuple(arguments.whole_number(n, "channels") for n in channels)
        words = boundary.replace(" ", "").split(",") if isinstance(boundary, str) else boundary
        self._boundary = arguments.per_axis(
            words, "boundary", len(halo), lambda word, name: arguments.choice(word, name, PADDING_MODES)
        )
        self._block: Shape | None = None
        self._code: str | None = None

    @property
    def space_axes(self) -> int:
        return len(self._halo)

    @property
    def channels(self) -> int | None:
        return self._channels[0] if self._channels else None

    def in_blocks(self, block: Any = None, halo: Any = None, **patches: Any) -> Self:
        """It also notes what the function is now, since running it may change what it holds."""
        if halo or any(value is not None for value in patches.values()):
            raise ValueError("--halo, --patch and --overlap go with a network. A Function has its own halo.")
        fixed = copy.copy(self)
        fixed._thread_limit, fixed._plans = copy.copy(self._thread_limit), Recent(2)
        fixed._block = block and arguments.per_axis(block, "block", self.space_axes, arguments.whole_number)
        fixed._code = digest_of(self._function, self._version)
        return fixed

    def recipe(self) -> Recipe:
        options = {"halo": self._halo, "boundary": self._boundary, "channels": self._channels, "block": self._block}
        return Recipe(
            "function", arguments.as_json(options), {}, code=self._code or digest_of(self._function, self._version)
        )

    def _output_shape(self, shape: Shape, planned: Shape) -> Shape:
        return super()._output_shape(shape, planned) if self._channels else shape

    def _new_plan(self, shape: Shape, data_dtype: DTypeLike, machine: Machine) -> "FunctionPlan":
        axes = self.space_axes
        if self._channels:
            shape = with_batch(shape, self._channels[0], axes, "the function takes")
        elif len(shape) < axes:
            raise ValueError(f"the data has the shape {shape}, but the halo has {axes} axes.")
        batch = shape[0] if self._channels else math.prod(shape[:-axes])
        sides = zip(shape[-axes:], self._halo, self._boundary, strict=True)
        windows = tuple(Window(size, halo, halo, 2 * halo + 1, boundary=mode) for size, halo, mode in sides)
        dtype = checked_dtype(shape, data_dtype, axes)
        return FunctionPlan(self._function, batch, self._channels, windows, dtype, machine, self._block)


class FunctionPlan(ArrayPlan):
    def __init__(
        self,
        function: Callable[[Array], ArrayLike],
        batch: int,
        channels: Shape | None,
        windows: tuple[Window, ...],
        dtype: np.dtype[Any],
        machine: Machine,
        block: Shape | None,
    ) -> None:
        self._function, self._channels, self._windows = function, channels, windows
        self.dtype, self.machine, self.fixed_extents = dtype, machine, block
        self.output_shape = (batch, channels[1] if channels else 1, *(window.size for window in windows))
        self.alignment = (1,) * len(windows)
        self.halo = tuple(window.before for window in windows)
        self.axis_maps = (AxisMap(0, 1),) * len(windows)

    def needs(self, region: Region) -> Spans:
        return tuple(map(Window.needs, self._windows, region))

    def needed(self, x: Array, region: Region) -> Array:
        for axis, spans in enumerate(self.needs(region), 2):
            parts = [x[(slice(None),) * axis + (slice(span.start, span.stop),)] for span in spans]
            x = parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
        return x

    def reads_in_place(self, x: Array) -> bool:
        return True

    def array_extents(self, copied_values: int | None) -> Shape:
        whole = (self.output_shape[0], *self.output_shape[2:])
        if copied_values is None:
            return whole
        positions = copied_values / max(self._channels or [1])
        return piece_extents(whole, positions, self.halo, [max(16, 2 * halo) for halo in self.halo])

    def apply(self, x: Array, region: Region, out: Array) -> Counts:
        inner = [slice(halo, halo + len(span)) for halo, span in zip(self.halo, region, strict=True)]
        for entry, target in zip(x, out, strict=True):
            block = self._padded(entry, region)
            shape = (len(target), *block.shape[1:])
            result: Any = np.ma.asanyarray(self._function(block if self._channels else block[0]))
            if result.shape != (wanted := shape if self._channels else shape[1:]):
                raise ValueError(
                    f"the function returned the shape {result.shape}, but must return {wanted}: the whole block "
                    "with its halo."
                )
            if result.dtype.kind not in "biuf":
                raise TypeError(f"the function returned {result.dtype} values, but must return real numbers.")
            result = result.reshape(shape)[:, *inner]
            target[...] = result.data
            if np.ma.is_masked(result):
                target[result.mask] = np.nan
        return Counts()

    def _padded(self, entry: Array, region: Region) -> Array:
        """A new array, which the function may change."""
        block = entry
        for axis, (window, span) in enumerate(zip(self._windows, region, strict=True), 1):
            reach = window.reach(span)
            is_joined = window.boundary == "wrap" and len(reach) < window.size
            if is_joined or (reach.start >= 0 and reach.stop <= window.size):
                continue
            start = window.needs(span)[0].start
            before, after = max(start - reach.start, 0), max(reach.stop - start - block.shape[axis], 0)
            widths = [(before, after) if at == axis else (0, 0) for at in range(block.ndim)]
            first = reach.start - start + before
            mode: Any = window.boundary
            block = np.pad(block, widths, mode)[(slice(None),) * axis + (slice(first, first + len(reach)),)]
        return np.array(block, order="C", copy=True if block is entry else None)

    def _padded_values(self, extents: Shape) -> int:
        return math.prod(side + 2 * halo for side, halo in zip(extents, self.halo, strict=True))

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        return COPIES * max(self._channels or [1]) * self._padded_values(extents) * self.dtype.itemsize

    def work(self, batch: int, extents: Shape) -> Work:
        return Work(0, 0, FLOPS * batch * self._padded_values(extents))

    def facts(self) -> dict[str, Any]:
        return {"isa": self.machine.isa, "algorithm": "function", "tile": None}

    def _description(self) -> dict[str, str]:
        name = getattr(self._function, "__qualname__", type(self._function).__name__)
        return {"output": super()._description()["output"], "function": f"{name}, with a halo of {times(self.halo)}"}
