"""One space axis of a convolution: its outputs, and the inputs that they read."""

from typing import NamedTuple

# numpy.pad's names, in the order of the engine's Boundary.
BOUNDARIES = ("constant", "edge", "reflect", "symmetric", "wrap")


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


def even_size(count: int, largest: int, multiple: int = 1) -> int:
    """The size of the fewest, nearly equal groups of at most `largest` that hold `count`."""
    largest = max(multiple, largest // multiple * multiple)
    return round_up(ceil_div(count, ceil_div(count, largest)), multiple)


class Axis(NamedTuple):
    """The defaults are those of an axis that the data does not have."""

    size: int = 1
    before: int = 0
    after: int = 0
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    boundary: str = "constant"

    @property
    def window(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.size + self.after - self.window) // self.stride + 1

    def needs(self, outputs: range) -> tuple[range, ...]:
        """The inputs that some outputs read, never none: one range, or two across a wrapped edge."""
        first = outputs.start * self.stride - self.before
        last = (outputs.stop - 1) * self.stride + self.window - 1 - self.before
        size = self.size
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

    def engine_values(self, outputs: range) -> dict[str, int]:
        """The engine's Axis, for an array that holds what `needs` names."""
        return {
            **self._asdict(),
            "boundary": BOUNDARIES.index(self.boundary),
            "start": outputs.start,
            "stop": outputs.stop,
            "origin": self.needs(outputs)[0].start,
        }


class Layer(NamedTuple):
    """The sizes of one convolution. Channels and filters are those of one group."""

    batch: int
    groups: int
    channels: int
    filters: int
    axes: tuple[Axis, ...]  # z, y and x
    itemsize: int

    @property
    def taps(self) -> int:
        return self.axes[0].taps * self.axes[1].taps * self.axes[2].taps

    @property
    def outputs(self) -> tuple[int, ...]:
        return tuple(axis.outputs for axis in self.axes)
