"""Kernel: one kernel over the last axes of any stack; and a bank of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hpcwino.algorithms import best_plan
from hpcwino.algorithms.plan import ConvPlan, Holes, Problem
from hpcwino.algorithms.separable import is_better_turned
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
from hpcwino.planning.windows import BOUNDARIES, ConvShape, Window, windows_over

MISSING = ("propagate", "renormalize", "interpolate")
NEGLIGIBLE_WEIGHT = 0.01  # of the taps whose sign is not the sum's, over the sum, in a weighted mean


class Kernel(BaseOperation[ConvPlan]):
    """Like scipy.ndimage.convolve or, with flip=False, correlate, over the data's last axes.

    `kernel` has 1 to 3 axes, or is a name: "gaussian:S", "gaussian:S:order=N", "box:W", "laplace" or "sobel:x". Those
    have two axes, or three if they list three sizes.
    """

    channels = None

    def __init__(
        self,
        kernel: ArrayLike | str | Name | OuterProduct,
        *,
        stride: Any = 1,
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
        self._strides = arguments.per_axis(stride, "stride", self.space_axes, arguments.whole_number)
        self._options: dict[str, Any] = {
            "padding": arguments.padding(padding, self.space_axes),
            "boundary": arguments.boundaries(boundary, self.space_axes, (*BOUNDARIES, "missing")),
            "flip": flip,
            "missing": arguments.choice(missing, "missing", MISSING),
            "post": post,
        }
        if max(self._strides) > 1:  # only then, as format 1 knew none
            self._options["stride"] = self._strides
        if missing == "propagate" and "missing" in self._options["boundary"]:
            raise ValueError(
                "boundary='missing' makes holes of the values beyond the edge, so it needs missing='renormalize' "
                "or missing='interpolate'."
            )
        if missing != "propagate" and not self._is_a_mean():
            least, most = self._range()
            raise ValueError(
                f"missing={missing!r} takes a weighted mean, so the weights must be finite, not all zero, and of one "
                f"sign but for {NEGLIGIBLE_WEIGHT:.0%} of their sum. They range from {least:g} to {most:g}, "
                f"and sum to {self._sum():g}."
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
        return not self._steps and self._is_a_mean() and math.isclose(self._sum(), 1, rel_tol=1e-5)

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

    def _is_a_mean(self) -> bool:
        with np.errstate(all="ignore"):
            size = math.prod(float(np.abs(factor).sum(dtype=np.float64)) for factor in self._factors())
        return 0 < size < math.inf and size <= (1 + 2 * NEGLIGIBLE_WEIGHT) * abs(self._sum())

    def _new_plan(self, shape: Shape, data_dtype: DTypeLike, machine: Machine) -> ConvPlan:
        problem = self._problem(shape, data_dtype, machine)
        return best_plan(problem, self._weights_for(problem))

    def _problem(self, shape: Shape, data_dtype: DTypeLike, machine: Machine) -> Problem:
        axes, taps, options = self.space_axes, self._taps, self._options
        if len(shape) < axes:
            raise ValueError(f"the data has the shape {shape}, but the kernel of shape {taps} has more axes.")
        dtype = checked_dtype(shape, data_dtype, axes)
        # SciPy's centre of an even kernel is the later of the two middle taps, before any flip.
        centre = tuple((size - options["flip"]) // 2 for size in taps)
        padding = options["padding"]
        if padding == "same":
            padding = tuple((tap, size - 1 - tap) for tap, size in zip(centre, taps, strict=True))
        outside = tuple(mode == "missing" for mode in options["boundary"])
        windows = [
            Window(taps=size, stride=stride, boundary="constant" if mode == "missing" else mode)
            for size, stride, mode in zip(taps, self._strides, options["boundary"], strict=True)
        ]
        batch = math.prod(shape[:-axes])
        layer = ConvShape(batch, 1, 1, 1, windows_over(shape[-axes:], padding, windows), dtype.itemsize)
        holes = None
        if options["missing"] != "propagate":
            unused = 3 - axes
            holes = Holes((0,) * unused + centre, options["missing"] == "interpolate", (False,) * unused + outside)
        return Problem(self._thread_limit, layer, axes, dtype, machine, self._steps, holes)

    def _weights_for(self, problem: Problem) -> Weights:
        return kernel_weights([np.flip(f) if self._options["flip"] else f for f in self._factors()], problem)


def kernel_weights(factors: Sequence[Array], problem: Problem) -> Weights:
    """From a kernel, or from its lines. It is taken as lines wherever that saves time."""
    dtype, first = problem.dtype, factors[0]
    with np.errstate(over="ignore"):
        if len(factors) == 1 and is_better_turned(problem):
            factors = [first.ravel() if side > 1 else np.ones(1) for side in first.shape]
        elif len(factors) == 1 and lines_save_time(rounded := first.astype(dtype), problem.layer):
            factors = product.lines if (product := factorise(rounded, dtype)) else factors
    return Weights.of_kernel([np.ones(1)] * (3 - len(factors)) * (len(factors) > 1) + list(factors), dtype)


class KernelBank(BaseOperation[ConvPlan]):
    """Several kernels of one shape, (N, *taps), with the keywords of `Kernel`. Gives (..., N, *space)."""

    channels = None

    def __init__(self, kernels: ArrayLike, *, threads: int | None = None, **options: Any) -> None:
        super().__init__(threads)
        self._kernels = arguments.weights_array(kernels, "the kernels")
        if not 2 <= self._kernels.ndim <= 4:
            raise ValueError(
                f"the kernels have the shape {self._kernels.shape}, but must be (N, *taps) with 1 to 3 tap axes."
            )
        self._members = [Kernel(kernel, **options) for kernel in self._kernels]

    @property
    def kernels(self) -> Array:
        return arguments.read_only(self._kernels)

    @property
    def space_axes(self) -> int:
        return self._kernels.ndim - 1

    @property
    def keeps_units(self) -> bool:
        return all(member.keeps_units for member in self._members)

    def has_channel_axis(self, output: str) -> bool:
        return True

    def recipe(self) -> Recipe:
        return Recipe("kernel", self._members[0].recipe().options, {"kernels": self.kernels})

    def _output_shape(self, shape: Shape, planned: Shape) -> Shape:
        return shape[: -self.space_axes] + planned[1:]

    def _new_plan(self, shape: Shape, data_dtype: DTypeLike, machine: Machine) -> ConvPlan:
        first = self._members[0]
        problem = first._problem(shape, data_dtype, machine)._replace(thread_limit=self._thread_limit)
        members = [member._weights_for(problem) for member in self._members]
        kernels = np.flip(self._kernels, tuple(range(1, self._kernels.ndim)) if first._options["flip"] else ())
        problem = problem._replace(layer=problem.layer._replace(filters=len(members)))
        return best_plan(problem, Weights.of_bank(kernels, members, problem.dtype))
