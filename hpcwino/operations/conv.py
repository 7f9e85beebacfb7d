"""Conv: a bank of filters over the channels of 1-D, 2-D or 3-D data."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hpcwino.operations import arguments
from hpcwino.operations.base import BaseOperation, checked_dtype
from hpcwino.operations.direct_plan import DirectPlan, PanelPlan, SweepPlan
from hpcwino.operations.filter_forms import FilterForms
from hpcwino.operations.post import parse_steps
from hpcwino.operations.protocol import Array, Recipe, Shape
from hpcwino.operations.recent import Recent
from hpcwino.operations.window_plan import Setting, WindowPlan, space_axes
from hpcwino.operations.winograd_plan import StoredFilters, WinogradPlan
from hpcwino.planning.algorithm import named_tile, tiles_worth_trying, uses_sweeps
from hpcwino.planning.geometry import Axis, Layer
from hpcwino.planning.guard import first_safe_tile
from hpcwino.planning.machine import Machine, this_machine
from hpcwino.planning.sweeps import whole_sweep
from hpcwino.planning.transforms import Tile

if TYPE_CHECKING:
    from hpcwino.storage.bank import Bank

# The side of the data that a bank is planned for by default, for 1, 2 and 3 space axes.
LARGE_SIDES = {1: 1 << 22, 2: 4200, 3: 420}


class Conv(BaseOperation):
    """Like torch.nn.functional.conv1d, conv2d or conv3d, except that padding defaults to "same".

    `filters` is (N, M / groups, *taps). The data is (batch, M, *space) or (M, *space).
    """

    keeps_units = False
    accuracy_margin = 1.0  # by which the chosen tile must be more accurate than a lone layer needs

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
        self._windows = tuple(Axis(1, 0, 0, *values) for values in zip(*columns, strict=True))
        side = arguments.tile_side(algorithm)
        self._tile = None if side is None else named_tile((Axis(),) * (3 - axes) + self._windows, side)
        self._stored: StoredFilters | None = None
        self._forms: Recent[FilterForms] = Recent(2)
        self._plans: Recent[WindowPlan] = Recent(16)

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

    def plan(self, shape: Shape, dtype: DTypeLike = np.float32, machine: Machine | None = None) -> WindowPlan:
        """The plan for data of this shape and type. One for another `machine` can be shown, but not run."""
        key = (tuple(shape), np.dtype(dtype), machine or this_machine())
        return self._plans.get(key, lambda: self._new_plan(*key))

    def plan_piece(
        self,
        shape: Shape,
        dtype: np.dtype[Any],
        padding: arguments.Padding,
        like: WindowPlan | None,
        machine: Machine | None = None,
    ) -> WindowPlan:
        """The plan for data with a padding of its own; by the algorithm of `like`, if that is given."""
        tiles = None if like is None else (like.tile,) if isinstance(like, WinogradPlan) else ()
        key = (shape, dtype, machine or this_machine(), padding, tiles)
        return self._plans.get(key, lambda: self._new_plan(*key))

    def recipe(self) -> Recipe:
        arrays = {"filters": self.filters} | ({} if self.bias is None else {"bias": self.bias})
        return Recipe("conv", {name: arguments.as_json(value) for name, value in self._options.items()}, arrays)

    def save(self, path: str | os.PathLike[str], like: Shape | None = None, dtype: DTypeLike = np.float32) -> None:
        """Write a filter bank, with the filters transformed for data of the shape `like` (default: large)."""
        from hpcwino.storage.bank import Bank, write_bank

        large = (1, self.channels, *[LARGE_SIDES[self.space_axes]] * self.space_axes)
        plan = self.plan(large if like is None else like, dtype)
        facts, transformed = {"algorithm": "direct"}, None
        if isinstance(plan, WinogradPlan):
            facts, transformed = {"algorithm": "winograd", **plan.placement}, plan.transformed_filters()
        write_bank(path, Bank(self.filters, self.bias, self.recipe().options, facts, transformed))

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> "Conv":
        """Read a filter bank. `options`, which may include `bias`, override the stored ones."""
        from hpcwino.storage.bank import read_bank

        return cls.from_bank(read_bank(path), **options)

    @classmethod
    def from_bank(cls, bank: "Bank", **options: Any) -> "Conv":
        conv = cls(bank.filters, **{"bias": bank.bias, **bank.options, **options})
        placement = {name: value for name, value in bank.plan.items() if name != "algorithm"}
        same_weights = conv._options["flip"] == bank.options.get("flip", False)
        conv._stored = (placement, bank.transformed) if same_weights else ({}, None)
        return conv

    def _new_plan(
        self,
        shape: Shape,
        data_dtype: DTypeLike,
        machine: Machine,
        padding: arguments.Padding | None = None,
        allowed_tiles: tuple[Tile, ...] | None = None,
    ) -> WindowPlan:
        setting = self._setting(shape, data_dtype, machine, padding or self._options["padding"])
        layer = setting.layer
        forms = self._forms.get(setting.dtype, lambda: self._new_forms(setting.dtype))
        if allowed_tiles is not None:
            tiles = list(allowed_tiles)
        elif self._options["algorithm"] == "auto":
            tiles = tiles_worth_trying(layer, machine)
        else:
            tiles = [self._tile] if self._tile and layer.taps > 1 else []
        forced = self._tile is not None
        if tile := tiles and first_safe_tile(tiles, forms.profile, forced, self.accuracy_margin):
            return WinogradPlan(setting, tile, self._options["blocking"], forms, self._stored, self.accuracy_margin)
        plan: DirectPlan
        if uses_sweeps(layer, machine):
            sweep = whole_sweep(layer)
            weights = forms.weights.reshape(len(self.filters), -1).take(sweep.weights, axis=1)
            plan = SweepPlan(setting, [sweep], weights, forms.bias)
        else:
            plan = PanelPlan(setting, forms)
        plan.reason = "Winograd could not keep the accuracy promise with these filters" if tiles else ""
        plan.has_bank = self._stored is not None
        return plan

    def _setting(self, shape: Shape, data_dtype: DTypeLike, machine: Machine, padding: arguments.Padding) -> Setting:
        axes, channels = self.space_axes, self.channels
        if len(shape) not in (axes + 1, axes + 2):
            raise ValueError(
                f"the data has the shape {shape}, but filters of the shape {self.filters.shape} take "
                f"(batch, {channels}, *space) or ({channels}, *space), with {axes} space axes."
            )
        shape = tuple(arguments.whole_number(size, "a size in the shape", 0, 2**62) for size in shape)
        if shape[-axes - 1] != channels:
            hint = " If the channels come last, move them: numpy.moveaxis copies nothing." * (shape[-1] == channels)
            raise ValueError(
                f"the data of shape {shape} has {shape[-axes - 1]} channels (axis {len(shape) - axes - 1}), "
                f"but the filters take {channels}.{hint}"
            )
        dtype = checked_dtype(shape, data_dtype, axes)
        layer = Layer(
            batch=shape[0] if len(shape) == axes + 2 else 1,
            groups=self._groups,
            channels=channels // self._groups,
            filters=len(self.filters) // self._groups,
            axes=space_axes(shape[-axes:], padding, self._windows),
            itemsize=dtype.itemsize,
        )
        return Setting(self._thread_limit, layer, axes, dtype, machine, self._steps)

    def _new_forms(self, dtype: np.dtype[Any]) -> FilterForms:
        flipped_axes = tuple(range(2, self.filters.ndim)) if self._options["flip"] else ()
        return FilterForms(np.flip(self.filters, flipped_axes), self.bias, self._groups, dtype)
