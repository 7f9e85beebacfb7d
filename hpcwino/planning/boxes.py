"""Boxes of an array, and the one way to cut them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Box = tuple[range, ...]
Region = Box  # of the space axes of an array that is (batch, channel, *space)

# What a cut across z, y or x costs beyond its halo, in positions: short rows stream badly.
CUT_COSTS = (0.5, 1.0, 1000.0)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


def even_size(count: int, largest: int, multiple: int = 1) -> int:
    """The size of the fewest, nearly equal groups of at most `largest` that hold `count`."""
    largest = max(multiple, largest // multiple * multiple)
    return round_up(ceil_div(count, ceil_div(count, largest)), multiple)


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def volume(box: Box) -> int:
    return math.prod(map(len, box))


def hull(one: Box, other: Box) -> Box:
    return tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(one, other, strict=True))


def slices(box: Box, within: Box | None = None) -> tuple[slice, ...]:
    """The index of a box in the whole array, or in an array that holds the box `within`."""
    origin = [span.start for span in within] if within else [0] * len(box)
    return tuple(slice(span.start - at, span.stop - at, span.step) for span, at in zip(box, origin, strict=True))


def view_of(array: Array, held: Box | None, box: Box) -> Array:
    """A box of an array's last axes. These hold the box `held`, or else are whole."""
    index: Any = (..., *slices(box, held))
    view: Array = array[index]
    return view


def overlap(one: range, other: range) -> range:
    """The indices that both hold."""
    step, start = math.lcm(one.step, other.step), max(one.start, other.start)
    sparse, dense = (one, other) if one.step > other.step else (other, one)
    candidates = range(start + (sparse.start - start) % sparse.step, min(one.stop, other.stop), sparse.step)
    first = next((index for index in candidates[: step // sparse.step] if index in dense), None)
    return range(start, start) if first is None else range(first, candidates.stop, step)


def cut(box: Box, cell: Sequence[int], *, from_corner: bool = False) -> Iterator[Box]:
    """The parts of a box in each cell of a grid, in C order. The grid starts at the array's corner, or at the box's."""
    if not box:
        yield ()
        return
    span, side = box[0], cell[0]
    inner = list(cut(box[1:], cell[1:], from_corner=from_corner))
    for start in range(span.start - (0 if from_corner else span.start % side), span.stop, side):
        part = range(max(start, span.start), min(start + side, span.stop))
        for rest in inner:
            yield (part, *rest)


def pieces(box: Box, values: int, unit: Sequence[int] | None = None) -> Iterator[Box]:
    """Cut a box between cells of `unit` into pieces of about `values` values, or of one cell."""
    cell = list(unit or [1] * len(box))
    size = math.prod(min(side, len(span)) for side, span in zip(cell, box, strict=True))
    if size == 0:
        return iter(())
    for axis in reversed(range(len(box))):
        length = len(box[axis])
        across = size // min(cell[axis], length)
        if across * length > values:
            cell[axis] *= max(1, values // size)
            break
        cell[axis], size = box[axis].stop, across * length
    return cut(box, cell)


def piece_extents(
    extents: Sequence[int], positions: float, halos: Sequence[int], multiples: Sequence[int]
) -> tuple[int, ...]:
    """For a box of (batch, *space): at most `positions`, unless one of each space axis's `multiples` is more."""
    batch, *space = extents
    if (image := math.prod(space)) <= positions:
        return (even_size(max(batch, 1), int(positions // max(image, 1))), *space)
    piece, costs = list(space), CUT_COSTS[-len(space) :]
    while (excess := math.prod(piece) / positions) > 1:
        choices = [axis for axis, size in enumerate(piece) if size > multiples[axis]]
        if not choices:
            break
        axis = max(choices, key=lambda axis: piece[axis] / (halos[axis] + costs[axis]))
        step = multiples[axis]
        most = min(math.ceil(piece[axis] / min(excess, 2)), round_up(piece[axis], step) - step)
        piece[axis] = even_size(space[axis], most, step)
    return (1, *piece)
