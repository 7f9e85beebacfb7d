"""Named kernels. Convolving with each equals the SciPy filter of the same name."""

import functools
import math
from typing import NamedTuple

import numpy as np

from hpcwino.operations.lines import Doubles, OuterProduct, is_kept_as_lines

NAMES = ("gaussian", "box", "laplace", "sobel")
MAX_LINE_TAPS = 1 << 18
GAUSSIAN_RADIUS = 4.0  # in standard deviations, as SciPy's default


def is_kernel_name(text: str) -> bool:
    return text.partition(":")[0] in NAMES


class Name(NamedTuple):
    """A named kernel for a given number of space axes."""

    text: str
    axes: int


def named_axes(text: str) -> int:
    """Two, unless the name itself speaks of a third."""
    return 3 if text.count(",") == 2 or text == "sobel:z" else 2


def named_kernel(text: str, space_axes: int, zeros: tuple[int, int] = (1, 0)) -> Doubles | OuterProduct:
    """The weights of "gaussian:S", "box:W", "laplace" or "sobel:x". S and W may list one value per axis.

    A box of even width gets `zeros` before and after its taps, to give it a centre.
    """
    name, _, argument = text.partition(":")
    if name == "gaussian":
        sigmas = _sizes(text, space_axes, "a standard deviation of 0 or more, as in 'gaussian:1.5'")
        _check_taps(text, 2 * GAUSSIAN_RADIUS * max(sigmas) + 1)
        return _product([_gaussian(sigma) for sigma in sigmas])
    if name == "box":
        expected = "a whole width of 1 or more, as in 'box:5'"
        widths = _sizes(text, space_axes, expected)
        if any(width < 1 or width % 1 for width in widths):
            raise ValueError(f"the kernel {text!r} needs {expected}.")
        _check_taps(text, max(widths))
        return _product([np.pad(np.full(int(width), 1 / width), 0 if width % 2 else zeros) for width in widths])
    if text == "laplace":
        differences = (_along(axis, [1, -2, 1], [0, 1, 0], space_axes) for axis in range(space_axes))
        return functools.reduce(np.add, differences)
    letters = list("zyx"[-space_axes:])
    if name == "sobel":
        if argument not in letters:
            raise ValueError(f"the kernel {text!r} needs an axis, one of {', '.join(letters)}, as in 'sobel:x'.")
        return _along(letters.index(argument), [1, 0, -1], [1, 2, 1], space_axes)
    raise ValueError(f"unknown kernel {text!r}. The named kernels are gaussian:S, box:W, laplace and sobel:x.")


def _sizes(text: str, space_axes: int, expected: str) -> list[float]:
    try:
        sizes = [float(word) for word in text.partition(":")[2].split(",")]
    except ValueError:
        sizes = []
    if len(sizes) not in (1, space_axes) or not all(0 <= size < math.inf for size in sizes):
        raise ValueError(f"the kernel {text!r} needs {expected}, or one for each of the {space_axes} axes.")
    return sizes * (space_axes // len(sizes))


def _check_taps(text: str, taps: float) -> None:
    if taps > MAX_LINE_TAPS:
        raise ValueError(
            f"the kernel {text!r} would have {taps:.3g} taps along one axis; the limit is {MAX_LINE_TAPS}. "
            "Sizes count values of the array: choose a smaller one, or coarsen the data first."
        )


def _gaussian(sigma: float) -> Doubles:
    radius = int(GAUSSIAN_RADIUS * sigma + 0.5)
    if radius == 0:
        return np.ones(1)
    weights: Doubles = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return weights / float(weights.sum())


def _along(axis: int, line: list[int], across: list[int], space_axes: int) -> Doubles:
    lines = (np.array(line if other == axis else across, np.float64) for other in range(space_axes))
    return OuterProduct(tuple(lines)).expanded()


def _product(lines: list[Doubles]) -> Doubles | OuterProduct:
    product = OuterProduct(tuple(lines))
    return product if is_kept_as_lines(product.shape) else product.expanded()
