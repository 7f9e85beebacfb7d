"""Kernel: one kernel over the last axes of any stack."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hpcwino.operations import arguments
from hpcwino.operations.base import BaseOperation, checked_dtype
from hpcwino.operations.direct_plan import Holes, SweepPlan
from hpcwino.operations.named import named_axes, named_kernel
from hpcwino.operations.post import parse_steps
from hpcwino.operations.protocol import Array, Recipe, Shape
from hpcwino.operations.recent import Recent
from hpcwino.operations.window_plan import Setting, space_axes
from hpcwino.planning.geometry import Axis, Layer
from hpcwino.planning.machine import Machine, this_machine
from hpcwino.planning.sweeps import separable_sweeps, whole_sweep


class Kernel(BaseOperation):
    """Like scipy.ndimage.convolve or, with flip=False, correlate, over the data's last axes.

    `kernel` has 1 to 3 axes, or is a name: "gaussian:S", "box:W", "laplace" or "sobel:x". Those have two
    axes, or three if they list three sizes.
    """

    channels = None

    def __init__(
        self,
        kernel: ArrayLike | str,
        *,
        padding: Any = "same",
        boundary: Any = "symmetric",
        flip: bool = True,
        missing: str = "propagate",
        post: str = "",
        threads: int | None = None,
    ) -> None:
        super().__init__(threads)
        values = named_kernel(kernel, named_axes(kernel)) if isinstance(kernel, str) else kernel
        self._kernel = arguments.weights_array(values, "the kernel")
        if not 1 <= self.kernel.ndim <= 3:
            raise ValueError(f"the kernel has the shape {self.kernel.shape}, but must have 1 to 3 axes.")
        self._steps = parse_steps(post)
        self._options: dict[str, Any] = {
            "padding": arguments.padding(padding, self.space_axes),
            "boundary": arguments.boundaries(boundary, self.space_axes),
            "flip": arguments.flag(flip, "flip"),
            "missing": arguments.choice(missing, "missing", ("propagate", "renormalize")),
            "post": post,
        }
        if missing == "renormalize" and (not self._has_one_sign() or not np.isfinite(self.kernel).all()):
            raise ValueError(
                "missing='renormalize' takes a weighted mean, so the weights must be finite, of one sign "
                f"and not all zero, but they range from {self.kernel.min():g} to {self.kernel.max():g}."
            )
        self._plans: Recent[SweepPlan] = Recent(16)

    @property
    def kernel(self) -> Array:
        return arguments.read_only(self._kernel)

    @property
    def space_axes(self) -> int:
        return self._kernel.ndim

    @property
    def keeps_units(self) -> bool:
        return not self._steps and self._has_one_sign() and math.isclose(self.kernel.sum(), 1, rel_tol=1e-5)

    def plan(self, shape: Shape, dtype: DTypeLike = np.float32, machine: Machine | None = None) -> SweepPlan:
        """The plan for data of this shape and type. One for another `machine` can be shown, but not run."""
        key = (tuple(shape), np.dtype(dtype), machine or this_machine())
        return self._plans.get(key, lambda: self._new_plan(*key))

    def recipe(self) -> Recipe:
        options = {name: arguments.as_json(value) for name, value in self._options.items()}
        return Recipe("kernel", options, {"kernel": self.kernel})

    def _output_shape(self, shape: Shape, planned: Shape) -> Shape:
        return shape[: -self.kernel.ndim] + planned[2:]

    def _has_one_sign(self) -> bool:
        return bool((self.kernel > 0).any() != (self.kernel < 0).any())

    def _new_plan(self, shape: Shape, data_dtype: DTypeLike, machine: Machine) -> SweepPlan:
        axes, taps, flip = self.space_axes, self.kernel.shape, self._options["flip"]
        if len(shape) < axes:
            raise ValueError(f"the data has the shape {shape}, but the kernel of shape {taps} has more axes.")
        dtype = checked_dtype(shape, data_dtype, axes)
        # SciPy's centre of an even kernel is the later of the two middle taps, before any flip.
        centre = tuple((size - flip) // 2 for size in taps)
        padding = self._options["padding"]
        if padding == "same":
            padding = tuple((tap, size - 1 - tap) for tap, size in zip(centre, taps, strict=True))
        windows = tuple(Axis(taps=n, boundary=mode) for n, mode in zip(taps, self._options["boundary"], strict=True))
        batch = math.prod(shape[:-axes])
        layer = Layer(batch, 1, 1, 1, space_axes(shape[-axes:], padding, windows), dtype.itemsize)

        kernel = (np.flip(self.kernel) if flip else self.kernel).reshape((1,) * (3 - axes) + taps)
        with np.errstate(over="ignore"):
            if separable := separable_sweeps(layer, kernel.astype(dtype)):
                sweeps, weights = separable
            else:
                sweeps = [whole_sweep(layer, kernel != 0)]
                weights = kernel.ravel()[sweeps[0].weights]
            weights = weights.astype(dtype)
        holes = None
        if self._options["missing"] == "renormalize":
            holes = Holes((0,) * (3 - axes) + centre, float(kernel.sum(dtype=np.float64)))
        setting = Setting(self._thread_limit, layer, axes, dtype, machine, self._steps)
        return SweepPlan(setting, sweeps, weights, np.zeros(1, dtype), holes)
