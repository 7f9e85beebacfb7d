"""Kernel: one kernel over the last axes of any stack."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hpcwino.algorithms import best_plan
from hpcwino.algorithms.plan import ConvPlan, Holes, Problem
from hpcwino.algorithms.weights import Weights
from hpcwino.engine.machine import Machine
from hpcwino.operations import arguments
from hpcwino.operations.base import BaseOperation, checked_dtype
from hpcwino.operations.lines import MAX_EXPANDED_TAPS, OuterProduct, factorise, is_kept_as_lines
from hpcwino.operations.named import Name, named_axes, named_kernel
from hpcwino.operations.protocol import Recipe
from hpcwino.planning.boxes import Array, Shape
from hpcwino.planning.precision import FLOAT64
from hpcwino.planning.steps import parse_steps
from hpcwino.planning.sweeps import lines_save_time
from hpcwino.planning.windows import ConvShape, Window, windows_over


class Kernel(BaseOperation[ConvPlan]):
    """Like scipy.ndimage.convolve or, with flip=False, correlate, over the data's last axes.

    `kernel` has 1 to 3 axes, or is a name: "gaussian:S", "box:W", "laplace" or "sobel:x". Those have two
    axes, or three if they list three sizes.
    """

    channels = None

    def __init__(
        self,
        kernel: ArrayLike | str | Name | OuterProduct,
        *,
        padding: Any = "same",
        boundary: Any = "symmetric",
        flip: bool = True,
        missing: str = "propagate",
        post: str = "",
        threads: int | None = None,
    ) -> None:
        super().__init__(threads)
        flip = arguments.flag(flip, "flip")
        if isinstance(kernel, str):
            kernel = Name(kernel, named_axes(kernel))
        if isinstance(kernel, Name):
            # SciPy's even box reaches further back than forward, so its centring zero must come last when applied.
            is_centred = isinstance(padding, str) and padding == "same"
            kernel = named_kernel(*kernel, (int(flip), int(not flip)) if is_centred else (0, 0))
        self._given = kernel if isinstance(kernel, OuterProduct) else arguments.weights_array(kernel, "the kernel")
        self._taps: Shape = self._given.shape
        if not 1 <= len(self._taps) <= 3:
            raise ValueError(f"the kernel has the shape {self._taps}, but must have 1 to 3 axes.")
        self._weights = self._given
        if not isinstance(self._given, OuterProduct) and is_kept_as_lines(self._taps):
            self._weights = factorise(self._given, FLOAT64) or self._given
        self._steps = parse_steps(post)
        self._options: dict[str, Any] = {
            "padding": arguments.padding(padding, self.space_axes),
            "boundary": arguments.boundaries(boundary, self.space_axes),
            "flip": flip,
            "missing": arguments.choice(missing, "missing", ("propagate", "renormalize")),
            "post": post,
        }
        if missing == "renormalize" and not self._has_one_sign():
            least, most = self._range()
            raise ValueError(
                "missing='renormalize' takes a weighted mean, so the weights must be finite, of one sign "
                f"and not all zero, but they range from {least:g} to {most:g}."
            )

    @property
    def kernel(self) -> Array:
        """A large named kernel is built on each use."""
        return arguments.read_only(self._given.expanded() if isinstance(self._given, OuterProduct) else self._given)

    @property
    def space_axes(self) -> int:
        return len(self._taps)

    @property
    def keeps_units(self) -> bool:
        return not self._steps and self._has_one_sign() and math.isclose(self._sum(), 1, rel_tol=1e-5)

    def recipe(self) -> Recipe:
        options = arguments.as_json(self._options)
        if not isinstance(self._weights, OuterProduct):
            return Recipe("kernel", options, {"kernel": self.kernel})
        lines = {name: arguments.read_only(line) for name, line in self._weights.arrays().items()}
        is_expandable = not isinstance(self._given, OuterProduct) or math.prod(self._taps) <= MAX_EXPANDED_TAPS
        return Recipe("kernel", options, lines, {"kernel": self._given} if is_expandable else None)

    def _output_shape(self, shape: Shape, planned: Shape) -> Shape:
        return shape[: -len(self._taps)] + planned[2:]

    def _factors(self) -> tuple[Array, ...]:
        """Arrays whose outer product is the kernel."""
        return self._weights.lines if isinstance(self._weights, OuterProduct) else (self._weights,)

    def _sum(self) -> float:
        return math.prod(float(factor.sum(dtype=np.float64)) for factor in self._factors())

    def _range(self) -> tuple[float, float]:
        ends = OuterProduct(tuple(np.array([factor.min(), factor.max()]) for factor in self._factors())).expanded()
        return float(ends.min()), float(ends.max())

    def _has_one_sign(self) -> bool:
        """And finite, and not all zero."""
        least, most = self._range()
        return (least < 0) != (most > 0) and math.isfinite(most - least)

    def _new_plan(self, shape: Shape, data_dtype: DTypeLike, machine: Machine) -> ConvPlan:
        axes, taps, flip = self.space_axes, self._taps, self._options["flip"]
        if len(shape) < axes:
            raise ValueError(f"the data has the shape {shape}, but the kernel of shape {taps} has more axes.")
        dtype = checked_dtype(shape, data_dtype, axes)
        # SciPy's centre of an even kernel is the later of the two middle taps, before any flip.
        centre = tuple((size - flip) // 2 for size in taps)
        padding = self._options["padding"]
        if padding == "same":
            padding = tuple((tap, size - 1 - tap) for tap, size in zip(centre, taps, strict=True))
        windows = tuple(Window(taps=n, boundary=mode) for n, mode in zip(taps, self._options["boundary"], strict=True))
        batch = math.prod(shape[:-axes])
        layer = ConvShape(batch, 1, 1, 1, windows_over(shape[-axes:], padding, windows), dtype.itemsize)
        holes = Holes((0,) * (3 - axes) + centre, self._sum()) if self._options["missing"] == "renormalize" else None
        factors = [np.flip(factor) if flip else factor for factor in self._factors()]
        with np.errstate(over="ignore"):
            if len(factors) == 1 and lines_save_time(rounded := factors[0].astype(dtype)):
                factors = list(product.lines) if (product := factorise(rounded, dtype)) else factors
        weights = Weights.of_kernel([np.ones(1)] * (3 - axes) * (len(factors) > 1) + factors, dtype)
        return best_plan(Problem(self._thread_limit, layer, axes, dtype, machine, self._steps, holes), weights)
