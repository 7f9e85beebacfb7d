"""What the plans of the direct sum and of Winograd's method share."""

import abc
import math
from typing import Any, NamedTuple

import numpy as np

from hpcwino.kernels import load_engine
from hpcwino.operations import arguments
from hpcwino.operations.post import Step, step_codes
from hpcwino.operations.protocol import Array, AxisMap, Counts, Region, Shape, Work
from hpcwino.operations.recent import Recent
from hpcwino.operations.scratch import scratch
from hpcwino.operations.threads import ThreadLimit, threads_for
from hpcwino.planning.geometry import Axis, Layer
from hpcwino.planning.machine import Machine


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


class WindowPlan(abc.ABC):
    """A `protocol.Plan` for one convolution."""

    grid_changes_bits = False
    fixed_extents: Shape | None = None

    def __init__(self, setting: Setting, cycles: float) -> None:
        self._thread_limit, self.layer, self._space_axes, self.dtype, self.machine, steps = setting
        self._steps = step_codes(steps)
        self._axes = self.layer.axes[-self._space_axes :]
        self._outputs = tuple(axis.outputs for axis in self._axes)
        self.output_shape: Shape = (self.layer.batch, self.layer.groups * self.layer.filters, *self._outputs)
        self.alignment: Shape = (1,) * self._space_axes
        self._cycles_per_value = cycles / max(1, math.prod(self.output_shape))
        self._programs: Recent[Any] = Recent(8)
        self._needs: Recent[tuple[tuple[range, ...], ...]] = Recent(1)

    @property
    def engine(self) -> Any:
        return load_engine(self.machine.isa, self.dtype)

    @property
    def axis_maps(self) -> tuple[AxisMap, ...]:
        return tuple(AxisMap((axis.window - 1) / 2 - axis.before, axis.stride) for axis in self._axes)

    def needs(self, region: Region) -> tuple[tuple[range, ...], ...]:
        return self._needs.get(region, lambda: tuple(map(Axis.needs, self._axes, region)))

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        threads = self._threads(batch * self.output_shape[1] * math.prod(extents))
        return sum(self.memory(batch, extents, threads))

    def memory(self, batch: int, extents: Shape, threads: int) -> tuple[int, int]:
        """The bytes of scratch, which operations share, and of weights."""
        program = self._program(batch, self._in_3d(tuple(map(range, extents))), threads)
        return int(min(threads, program.tasks) * program.scratch_bytes), self._weight_bytes()

    def apply(self, x: Array, region: Region, out: Array) -> Counts:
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

    def __str__(self) -> str:
        rows = self._description()
        width = max(map(len, rows))
        return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())

    __repr__ = __str__

    def _description(self) -> dict[str, str]:
        return {"output": f"{' × '.join(map(str, self.output_shape))}, {self.dtype}", "ISA": self.machine.isa}

    def _threads(self, values: int) -> int:
        return threads_for(self._thread_limit.threads, values * self._cycles_per_value)

    def _in_3d(self, region: Region) -> Region:
        return (range(1),) * (3 - len(region)) + region

    def _direct_flops(self, batch: int, extents: Shape) -> float:
        return 2.0 * batch * self.output_shape[1] * math.prod(extents) * self.layer.channels * self.layer.taps

    def _checked_program(self, given: Shape, region: Region, target: Shape, threads: int) -> Any:
        """The engine checks no index, so arrays that do not fit the region must stop here."""
        needed = tuple(sum(map(len, pieces)) for pieces in self.needs(region))
        fits = given == (target[0], self.layer.groups * self.layer.channels, *needed)
        fits &= target[1:] == (self.output_shape[1], *map(len, region))
        for outputs, step, end in zip(region, self.alignment, self._outputs, strict=True):
            fits &= 0 <= outputs.start < outputs.stop <= end and outputs.start % step == 0
        if not fits:
            raise ValueError(f"arrays of the shapes {given} and {target} do not fit the region {region}.")
        return self._program(target[0], self._in_3d(region), threads)

    @abc.abstractmethod
    def work(self, batch: int, extents: Shape) -> Work: ...

    @abc.abstractmethod
    def facts(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _program(self, batch: int, region: Region, threads: int) -> Any:
        """The engine's program for a region in 3-D."""

    @abc.abstractmethod
    def _operands(self) -> tuple[Array, ...]:
        """The weights that the program runs on."""

    @abc.abstractmethod
    def _weight_bytes(self) -> int: ...
