"""A window that slides along one axis: its outputs, and the inputs that they read."""

from collections.abc import Sequence
from typing import NamedTuple

from hpcwino.engine import structs
from hpcwino.engine.constants import Boundary
from hpcwino.planning.boxes import Shape, ceil_div

BOUNDARIES = tuple(boundary.name.lower() for boundary in Boundary)
Padding = str | tuple[tuple[int, int], ...]  # "same", or (before, after) for each axis


class AxisMap(NamedTuple):
    """Output index i of a space axis is centred on the input position first + i * step."""

    first: float
    step: float


class Window(NamedTuple):
    """The defaults are those of an axis that the data does not have."""

    size: int = 1
    before: int = 0
    after: int = 0
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    boundary: str = "constant"

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.size + self.after - self.span) // self.stride + 1

    @property
    def axis_map(self) -> AxisMap:
        return AxisMap((self.span - 1) / 2 - self.before, self.stride)

    def reach(self, outputs: range) -> range:
        """The inputs under these outputs, padding included."""
        return range(outputs[0] * self.stride - self.before, outputs[-1] * self.stride - self.before + self.span)

    def needs(self, outputs: range) -> tuple[range, ...]:
        """The inputs that some outputs read, never none: one range, or two across a wrapped edge."""
        under, size = self.reach(outputs), self.size
        first, last = under[0], under[-1]
        if self.boundary in ("constant", "edge") or (first >= 0 and last < size):
            return (range(min(max(first, 0), size - 1), min(max(last, 0), size - 1) + 1),)
        if self.boundary == "wrap":
            if last - first + 1 >= size:
                return (range(size),)
            first, last = first % size, last % size
            return (range(first, last + 1),) if first <= last else (range(first, size), range(last + 1))
        # Between two mirrors the index runs one way, so the extremes lie at the ends or at a mirror.
        half = max(1, size - (self.boundary == "reflect"))
        mirrors = range(ceil_div(first, half), last // half + 1)[:2]
        positions = [first, last, *(mirror * half for mirror in mirrors)]
        period, shift = 2 * half, int(self.boundary == "symmetric")
        indices = [min(p % period, period - p % period - shift, size - 1) for p in positions]
        return (range(min(indices), max(indices) + 1),)

    def struct(self, outputs: range) -> structs.Window:
        """For an array that holds what `needs` names."""
        return structs.Window(
            size=self.size,
            before=self.before,
            taps=self.taps,
            stride=self.stride,
            dilation=self.dilation,
            boundary=BOUNDARIES.index(self.boundary),
            start=outputs.start,
            stop=outputs.stop,
            origin=self.needs(outputs)[0].start,
        )


def windows_over(sizes: Shape, padding: Padding, windows: Sequence[Window]) -> tuple[Window, ...]:
    """The z, y and x axes for data of these sizes. `windows` give all but the size and the padding."""
    axes = [Window()] * (3 - len(sizes))
    for number, (size, window) in enumerate(zip(sizes, windows, strict=True)):
        if isinstance(padding, str):
            total = max(0, (size - 1) // window.stride * window.stride + window.span - size)
            before, after = total // 2, total - total // 2
        else:
            before, after = padding[number]
        if before + size + after < window.span:
            raise ValueError(
                f"space axis {number} has {size} values and {before + after} of padding, but the kernel "
                f"spans {window.span}. Use padding='same', or a smaller kernel."
            )
        dilation = window.dilation if window.taps > 1 else 1
        axes.append(window._replace(size=size, before=before, after=after, dilation=dilation))
    return tuple(axes)


class ConvShape(NamedTuple):
    """The sizes of one convolution. Channels and filters are those of one group."""

    batch: int
    groups: int
    channels: int
    filters: int
    axes: tuple[Window, ...]  # z, y and x
    itemsize: int

    @property
    def taps(self) -> int:
        return self.axes[0].taps * self.axes[1].taps * self.axes[2].taps

    @property
    def outputs(self) -> tuple[int, ...]:
        return tuple(axis.outputs for axis in self.axes)
