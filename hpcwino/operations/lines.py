"""A separable kernel as one line for each axis."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

MOST_DENSE_TAPS = 1 << 14  # a larger product is kept as its lines
MAX_EXPANDED_TAPS = 1 << 25
SLAB_TAPS = 1 << 16
# How far a kernel may be from the product of its lines, relative to each weight: a few roundings.
SEPARABLE_ROUNDINGS = 8


class OuterProduct(NamedTuple):
    """All lines but one sum to 1 in size, which keeps the values between them within the input's range."""

    lines: tuple[Doubles, ...]

    @classmethod
    def from_arrays(cls, arrays: dict[str, Doubles]) -> "OuterProduct":
        return cls(tuple(arrays[f"line{axis}"] for axis in range(len(arrays))))

    def arrays(self) -> dict[str, Doubles]:
        return {f"line{axis}": line for axis, line in enumerate(self.lines)}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.lines))

    @property
    def dtype(self) -> np.dtype[np.float64]:
        return np.dtype(np.float64)

    def expanded(self) -> Doubles:
        if (taps := math.prod(self.shape)) > MAX_EXPANDED_TAPS:
            raise ValueError(
                f"as one array, this kernel would have {taps:.3g} taps; the limit is {MAX_EXPANDED_TAPS}. "
                "Its lines are in recipe().arrays."
            )
        return functools.reduce(np.multiply.outer, self.lines)

    def slabs(self) -> Iterator[Doubles]:
        """The rows of the product, a few at a time."""
        *outer, row = self.lines
        scales, count = OuterProduct(tuple(outer)).expanded().ravel(), max(1, SLAB_TAPS // len(row))
        return (scales[first : first + count, None] * row for first in range(0, len(scales), count))


def is_kept_as_lines(shape: Sequence[int]) -> bool:
    return math.prod(shape) > max(MOST_DENSE_TAPS, sum(shape))


def factorise(kernel: NDArray[np.floating], precision: np.dtype[Any]) -> OuterProduct | None:
    """The lines of a kernel of 2 or 3 axes, if their product has the same zeros and is close in this precision."""
    pivot: Any = np.unravel_index(
        max(kernel.argmax(), kernel.argmin(), key=lambda at: abs(kernel.flat[at])), kernel.shape
    )
    largest = float(kernel[pivot])
    if not 0 < abs(largest) < math.inf:
        return None
    lines = [
        kernel[(*pivot[:axis], slice(None), *pivot[axis + 1 :])].astype(np.float64) / largest
        for axis in range(kernel.ndim)
    ]
    if math.prod(map(np.count_nonzero, lines)) != np.count_nonzero(kernel):
        return None
    sizes = [np.abs(line).sum() for line in lines]
    lines = [line / size for line, size in zip(lines, sizes, strict=True)]
    last = max((axis for axis, line in enumerate(lines) if len(line) > 1), default=0)
    tolerance = SEPARABLE_ROUNDINGS * float(np.finfo(precision).eps)
    with np.errstate(all="ignore"):
        lines[last] *= largest * np.prod(sizes)
        product, rows = OuterProduct(tuple(lines)), kernel.reshape(-1, kernel.shape[-1])
        for slab in product.slabs():
            exact, rows = rows[: len(slab)].astype(np.float64), rows[len(slab) :]
            if not (np.abs(slab - exact) <= tolerance * np.abs(exact)).all():
                return None
    return product
