"""What the plans of the direct sum and of Winograd's method share."""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcwino.kernels import load_engine
from hpcwino.operations import arguments
from hpcwino.operations.post import Step, step_codes
from hpcwino.operations.protocol import Array, AxisMap, Counts, Region, Shape, Work
from hpcwino.operations.recent import Recent
from hpcwino.operations.scratch import scratch
from hpcwino.operations.threads import ThreadLimit, threads_for
from hpcwino.planning.algorithm import direct_cycles
from hpcwino.planning.geometry import Axis, Layer
from hpcwino.planning.machine import Machine, usable_cores
from hpcwino.planning.pieces import piece_extents, pieces_of

PIECE_CYCLES = 3e8  # on each core: about a tenth of a second
MEMORY_CYCLES = 2  # per byte read or written: fresh pages can be that slow


class Setting(NamedTuple):
    """What every plan starts from."""

    thread_limit: ThreadLimit
    layer: Layer
    space_axes: int
    dtype: np.dtype[Any]
    machine: Machine
    steps: tuple[Step, ...]


def space_axes(sizes: Shape, padding: arguments.Padding, windows: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """The z, y and x axes for data of these sizes. `windows` give all but the size and the padding."""
    axes = [Axis()] * (3 - len(sizes))
    for number, (size, window) in enumerate(zip(sizes, windows, strict=True)):
        if isinstance(padding, str):
            total = max(0, (size - 1) // window.stride * window.stride + window.window - size)
            before, after = total // 2, total - total // 2
        else:
            before, after = padding[number]
        if before + size + after < window.window:
            raise ValueError(
                f"space axis {number} has {size} values and {before + after} of padding, but the kernel "
                f"spans {window.window}. Use padding='same', or a smaller kernel."
            )
        dilation = window.dilation if window.taps > 1 else 1
        axes.append(window._replace(size=size, before=before, after=after, dilation=dilation))
    return tuple(axes)


class PiecewisePlan(abc.ABC):
    """A `protocol.Plan` for one convolution. It applies a large region in pieces, which changes no bit."""

    grid_changes_bits = False
    fixed_extents: Shape | None = None
    _uncut_values: float  # so many outputs are always one piece

    def __init__(self, setting: Setting) -> None:
        self._thread_limit, self.layer, self._space_axes, self.dtype, self.machine, steps = setting
        self._steps = step_codes(steps)
        self._axes = self.layer.axes[-self._space_axes :]
        self._outputs = tuple(axis.outputs for axis in self._axes)
        self._wraps = any(axis.boundary == "wrap" for axis in self._axes)
        self.output_shape: Shape = (self.layer.batch, self.layer.groups * self.layer.filters, *self._outputs)
        self.alignment: Shape = (1,) * self._space_axes
        self._needs: Recent[tuple[tuple[range, ...], ...]] = Recent(1)

    @property
    def engine(self) -> Any:
        return load_engine(self.machine.isa, self.dtype)

    @property
    def axis_maps(self) -> tuple[AxisMap, ...]:
        return tuple(AxisMap((axis.window - 1) / 2 - axis.before, axis.stride) for axis in self._axes)

    @property
    def halos(self) -> Shape:
        """How many more outputs' worth of input a region reads along each axis."""
        return tuple((axis.window - 1) // axis.stride for axis in self._axes)

    def needs(self, region: Region) -> tuple[tuple[range, ...], ...]:
        return self._needs.get(region, lambda: tuple(map(Axis.needs, self._axes, region)))

    def needed(self, x: Array, region: Region, within: Region | None = None) -> Array:
        """What the region reads of `x`, which is the whole input, or else what the region `within` reads."""
        for number, parts in enumerate(self.needs(region), 2):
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

    def apply(self, x: Array, region: Region, out: Array) -> Counts:
        if out.size <= self._uncut_values:
            return self._apply_piece(x, region, out)
        self._check_fit(x.shape, region, out.shape)
        counts = []
        for images, *spans in pieces_of((range(len(out)), *region), self._piece_extents((len(out), *out.shape[2:]))):
            piece, batch = tuple(spans), slice(images.start, images.stop)
            place = (
                slice(part.start - whole.start, part.stop - whole.start)
                for part, whole in zip(piece, region, strict=True)
            )
            counts.append(self._apply_piece(self.needed(x[batch], piece, region), piece, out[batch, :, *place]))
        return Counts(*map(sum, zip(*counts, strict=True)))

    def __str__(self) -> str:
        rows = self._description()
        width = max(map(len, rows))
        return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())

    __repr__ = __str__

    def _description(self) -> dict[str, str]:
        return {"output": f"{' × '.join(map(str, self.output_shape))}, {self.dtype}", "ISA": self.machine.isa}

    def _most_needed(self, extents: Sequence[int]) -> Shape:
        """Of the input, by any region of these extents."""
        return tuple(
            min(axis.size, (n - 1) * axis.stride + axis.window) for axis, n in zip(self._axes, extents, strict=True)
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


class WindowPlan(PiecewisePlan):
    """One that is a program of the engine. Python notices Ctrl-C only between programs, so pieces are short."""

    def __init__(self, setting: Setting, cycles: float) -> None:
        super().__init__(setting)
        values = max(1, math.prod(self.output_shape))
        self._cycles_per_value = cycles / values
        moved = 1 + self.layer.channels / self.layer.filters * math.prod(axis.stride for axis in self._axes)
        self._uncut_values = PIECE_CYCLES / (
            self._slowest_cycles(cycles) / values + moved * MEMORY_CYCLES * self.dtype.itemsize
        )
        self._programs: Recent[Any] = Recent(8)

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        values = batch * self.output_shape[1] * math.prod(extents)
        size = sum(self.memory(batch, extents, self._threads(values)))
        if self._wraps and values > self._uncut_values:
            images, *piece = self._piece_extents((batch, *extents))
            if tuple(piece) != tuple(extents):  # a piece at the edge gets both ends of an axis in a copy
                inputs = images * self.layer.groups * self.layer.channels * math.prod(self._most_needed(piece))
                size += 2 * inputs * self.dtype.itemsize
        return size

    def memory(self, batch: int, extents: Shape, threads: int) -> tuple[int, int]:
        """The bytes of scratch, which operations share, and of weights."""
        program = self._program(batch, self._in_3d(tuple(map(range, extents))), threads)
        return int(min(threads, program.tasks) * program.scratch_bytes), self._weight_bytes()

    def _slowest_cycles(self, cycles: float) -> float:
        """What pieces are sized by. One that the guard sends to the direct sum may take thrice the usual time."""
        return max(cycles, direct_cycles(self.layer, self.machine) / 3)

    def _piece_extents(self, extents: Shape) -> Shape:
        cores = min(threads_for(self._thread_limit.threads, PIECE_CYCLES), usable_cores())
        multiples = (*self.alignment[:-1], math.lcm(self.alignment[-1], self.machine.line // self.dtype.itemsize))
        return piece_extents(extents, cores * self._uncut_values / self.output_shape[1], self.halos, multiples)

    def _apply_piece(self, x: Array, region: Region, out: Array) -> Counts:
        threads = self._threads(out.size)
        program = self._programs.get(
            (x.shape, out.shape, region, threads),
            lambda: self._checked_program(x.shape, region, out.shape, threads),
        )
        if out.strides[-1] != out.itemsize and out.shape[-1] > 1:
            raise ValueError("the output must be contiguous along its last axis.")
        operands = self._operands()
        threads = min(threads, program.tasks)
        return Counts(*program.run(x, out, scratch(threads * program.scratch_bytes), threads, *operands))

    def _passing_positions(self, batch: int, region: Region) -> int:
        """The outputs per channel that pass through the cache with this region: for a piece, the whole call's."""
        positions = batch * math.prod(map(len, region))
        is_piece = 3 * positions * self.output_shape[1] > self._uncut_values
        return max(positions, self.layer.batch * math.prod(self._outputs) * is_piece)

    def _threads(self, values: int) -> int:
        return threads_for(self._thread_limit.threads, values * self._cycles_per_value)

    def _in_3d(self, region: Region) -> Region:
        return (range(1),) * (3 - len(region)) + region

    def _direct_flops(self, batch: int, extents: Shape) -> float:
        return 2.0 * batch * self.output_shape[1] * math.prod(extents) * self.layer.channels * self.layer.taps

    def _checked_program(self, given: Shape, region: Region, target: Shape, threads: int) -> Any:
        self._check_fit(given, region, target)
        return self._program(target[0], self._in_3d(region), threads)

    @abc.abstractmethod
    def _program(self, batch: int, region: Region, threads: int) -> Any:
        """The engine's program for a region in 3-D."""

    @abc.abstractmethod
    def _operands(self) -> tuple[Array, ...]:
        """The weights that the program runs on."""

    @abc.abstractmethod
    def _weight_bytes(self) -> int: ...
