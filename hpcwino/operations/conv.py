"""Conv: a bank of filters over the channels of 1-D, 2-D or 3-D data."""

import functools
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hpcwino.algorithms import ALGORITHMS, best_plan, direct, fft, parts
from hpcwino.algorithms.plan import ConvPlan, Problem
from hpcwino.algorithms.weights import StoredFilters, Weights
from hpcwino.algorithms.winograd import WinogradPlan
from hpcwino.engine.machine import Machine
from hpcwino.operations import arguments
from hpcwino.operations.base import BaseOperation, checked_dtype, with_batch
from hpcwino.operations.protocol import Recipe
from hpcwino.operations.splitting import splits_of
from hpcwino.planning.boxes import Array, Shape
from hpcwino.planning.recent import Recent
from hpcwino.planning.steps import parse_steps
from hpcwino.planning.transforms import named_tile
from hpcwino.planning.windows import ConvShape, Window, windows_over

if TYPE_CHECKING:
    from hpcwino.storage.hdf5.bank import Bank

# The side of the data that a bank is planned for by default, for 1, 2 and 3 space axes.
LARGE_SIDES = {1: 1 << 22, 2: 4200, 3: 420}


class Conv(BaseOperation[ConvPlan]):
    """Like torch.nn.functional.conv1d, conv2d or conv3d, except that padding defaults to "same".

    `filters` is (N, M / groups, *taps). The data is (batch, M, *space) or (M, *space).
    """

    keeps_units = False

    def __init__(
        self,
        filters: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Any = 1,
        padding: Any = "same",
        dilation: Any = 1,
        groups: int = 1,
        boundary: Any = "constant",
        flip: bool = False,
        post: str = "",
        algorithm: str = "auto",
        blocking: Any = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__(threads)
        self._filters = arguments.weights_array(filters, "the filters")
        self._bias = None if bias is None else arguments.weights_array(bias, "the bias")
        shape = self.filters.shape
        if not 3 <= len(shape) <= 5:
            raise ValueError(
                f"the filters have the shape {shape}, but must be (N, channels, *taps) with 1 to 3 tap axes."
            )
        if self.bias is not None and self.bias.shape != shape[:1]:
            raise ValueError(f"the bias has the shape {self.bias.shape}, but there are {shape[0]} filters.")
        self._groups = arguments.whole_number(groups, "groups")
        if shape[0] % self._groups:
            raise ValueError(f"groups is {groups}, which does not divide the {shape[0]} filters.")
        axes = self.space_axes
        self._steps = parse_steps(post)
        self._options: dict[str, Any] = {
            "stride": arguments.per_axis(stride, "stride", axes, arguments.whole_number),
            "padding": arguments.padding(padding, axes),
            "dilation": arguments.per_axis(dilation, "dilation", axes, arguments.whole_number),
            "groups": self._groups,
            "boundary": arguments.boundaries(boundary, axes),
            "flip": arguments.flag(flip, "flip"),
            "post": post,
            "algorithm": algorithm,
            "blocking": arguments.blocking(blocking),
        }
        columns = (shape[2:], *(self._options[name] for name in ("stride", "dilation", "boundary")))
        self._windows = tuple(Window(1, 0, 0, *values) for values in zip(*columns, strict=True))
        side = arguments.tile_side(algorithm)
        self._tile = None if side is None else named_tile((Window(),) * (3 - axes) + self._windows, side)
        self._stored: StoredFilters | None = None
        self._weights: Recent[Weights] = Recent(2)

    @property
    def filters(self) -> Array:
        return arguments.read_only(self._filters)

    @property
    def bias(self) -> Array | None:
        return None if self._bias is None else arguments.read_only(self._bias)

    @property
    def space_axes(self) -> int:
        return self._filters.ndim - 2

    @property
    def channels(self) -> int:
        return int(self._filters.shape[1]) * self._groups

    def recipe(self) -> Recipe:
        arrays = {"filters": self.filters} | ({} if self.bias is None else {"bias": self.bias})
        return Recipe("conv", arguments.as_json(self._options), arrays)

    def save(self, path: str | os.PathLike[str], like: Shape | None = None, dtype: DTypeLike = np.float32) -> None:
        """Write a filter bank, with the filters transformed for data of the shape `like` (default: large)."""
        from hpcwino.storage.hdf5.bank import Bank, write_bank

        large = (1, self.channels, *[LARGE_SIDES[self.space_axes]] * self.space_axes)
        plan = self.plan(large if like is None else like, dtype)
        facts, transformed = {"algorithm": "direct"}, None
        if isinstance(plan, WinogradPlan):
            facts, transformed = {"algorithm": "winograd", **plan.filter_form}, plan.transformed_filters()
        write_bank(path, Bank(self.filters, self.bias, self.recipe().options, facts, transformed))

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> "Conv":
        """Read a filter bank. `options`, which may include `bias`, override the stored ones."""
        from hpcwino.storage.hdf5.bank import read_bank

        return cls.from_bank(read_bank(path), **options)

    @classmethod
    def from_bank(cls, bank: "Bank", **options: Any) -> "Conv":
        conv = cls(bank.filters, **{"bias": bank.bias, **bank.options, **options})
        placement = {name: value for name, value in bank.plan.items() if name != "algorithm"}
        same_weights = conv._options["flip"] == bank.options.get("flip", False)
        conv._stored = (placement, bank.transformed) if same_weights else ({}, None)
        return conv

    def _new_plan(self, shape: Shape, data_dtype: DTypeLike, machine: Machine) -> ConvPlan:
        axes, channels, groups, options = self.space_axes, self.channels, self._groups, self._options
        if len(shape) in (axes + 1, axes + 2) and shape[-axes - 1] != channels:
            hint = " If the channels come last, move them: numpy.moveaxis copies nothing." * (shape[-1] == channels)
            raise ValueError(
                f"the data of shape {shape} has {shape[-axes - 1]} channels (axis {len(shape) - axes - 1}), "
                f"but the filters take {channels}.{hint}"
            )
        batch, _, *space = with_batch(shape, channels, axes, f"filters of the shape {self.filters.shape} take")
        dtype = checked_dtype(shape, data_dtype, axes)
        windows = windows_over(tuple(space), options["padding"], self._windows)
        layer = ConvShape(batch, groups, channels // groups, len(self.filters) // groups, windows, dtype.itemsize)
        problem = Problem(self._thread_limit, layer, axes, dtype, machine, self._steps, blocking=options["blocking"])
        if options["algorithm"] != "auto":
            problem = problem._replace(tiles=(self._tile,) if self._tile else (), is_forced=bool(self._tile))
        weights = self._weights.get(dtype, lambda: self._new_weights(dtype))
        if options["algorithm"] == "fft":
            return best_plan(problem, weights, [fft.forced_offer, direct.offer])
        splits = splits_of(problem, weights) if options["algorithm"] == "auto" else ()
        return best_plan(
            problem, weights, [*ALGORITHMS, *(functools.partial(parts.offer_for, each) for each in splits)]
        )

    def _new_weights(self, dtype: np.dtype[Any]) -> Weights:
        flipped_axes = tuple(range(2, self.filters.ndim)) if self._options["flip"] else ()
        weights = Weights(np.flip(self.filters, flipped_axes), self.bias, self._groups, dtype)
        weights.stored = self._stored
        return weights
