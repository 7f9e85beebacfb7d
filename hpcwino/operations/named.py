"""Named kernels. Convolving with each equals the SciPy filter of the same name."""

import functools
import math
from typing import NamedTuple

import numpy as np

from hpcwino.operations.lines import Doubles, OuterProduct, is_kept_as_lines

NAMES = ("gaussian", "box", "laplace", "sobel")
MAX_LINE_TAPS = 1 << 18
MAX_ORDER = 16
NO_WIDTH = 1e-15  # SciPy leaves an axis alone up to this standard deviation, whatever the order
GAUSSIAN_RADIUS = 4.0  # in standard deviations, as SciPy's default


def is_kernel_name(text: str) -> bool:
    return text.partition(":")[0] in NAMES


class Name(NamedTuple):
    """A named kernel for a given number of space axes."""

    text: str
    axes: int


def named_axes(text: str) -> int:
    """Two, unless the name itself speaks of a third."""
    return 3 if any(part.count(",") == 2 for part in text.split(":")) or text == "sobel:z" else 2


def named_kernel(text: str, space_axes: int, zeros: tuple[int, int] = (1, 0)) -> Doubles | OuterProduct:
    """The weights of "gaussian:S", "box:W", "laplace" or "sobel:x". S and W may list one value per axis.

    "gaussian:S:order=N" is a derivative.
    A box of even width gets `zeros` before and after its taps, to give it a centre.
    """
    name, _, argument = text.partition(":")
    if name == "gaussian":
        argument, has_orders, listed = argument.partition(":order=")
        sigmas = _sizes(text, argument, space_axes, "a standard deviation of 0 or more, as in 'gaussian:1.5'")
        expected = f"a whole order from 0 to {MAX_ORDER}, as in 'gaussian:1.5:order=1'"
        orders = _sizes(text, listed if has_orders else "0", space_axes, expected)
        if any(order > MAX_ORDER or order % 1 for order in orders):
            raise ValueError(f"the kernel {text!r} needs {expected}.")
        _check_taps(text, 2 * GAUSSIAN_RADIUS * max(sigmas) + 1)
        return _product([_gaussian(sigma, int(order)) for sigma, order in zip(sigmas, orders, strict=True)])
    if name == "box":
        expected = "a whole width of 1 or more, as in 'box:5'"
        widths = _sizes(text, argument, space_axes, expected)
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


def _sizes(text: str, listed: str, space_axes: int, expected: str) -> list[float]:
    try:
        sizes = [float(word) for word in listed.split(",")]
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


def _gaussian(sigma: float, order: int) -> Doubles:
    if sigma <= NO_WIDTH:
        return np.ones(1)
    radius = int(GAUSSIAN_RADIUS * sigma + 0.5)
    places = np.arange(-radius, radius + 1) / sigma
    weights: Doubles = np.exp(-0.5 * places**2)
    # Each derivative of a Gaussian is itself times one of Hermite's polynomials.
    before, hermite = np.zeros_like(places), np.ones_like(places)
    for degree in range(order):
        before, hermite = hermite, places * hermite - degree * before
    return weights / float(weights.sum()) * (hermite * (-1 / sigma) ** order) + 0


def _along(axis: int, line: list[int], across: list[int], space_axes: int) -> Doubles:
    lines = (np.array(line if other == axis else across, np.float64) for other in range(space_axes))
    return OuterProduct(tuple(lines)).expanded()


def _product(lines: list[Doubles]) -> Doubles | OuterProduct:
    if not is_kept_as_lines([len(line) for line in lines]):
        return OuterProduct(tuple(lines)).expanded()
    longest, scale = max(lines, key=len), math.prod(line[0] for line in lines if len(line) == 1)
    longest *= scale  # a line of one tap is never applied
    return OuterProduct(tuple(line if len(line) > 1 else np.ones(1) for line in lines))
