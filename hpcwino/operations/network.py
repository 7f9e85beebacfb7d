"""Network: a trained, fully convolutional ONNX model, on the kernels of Conv.

A model is read (onnx/model), turned into layers at one input size (onnx/lowering), fused (graph/fusion), given its
memory for one region (graph/arena) and run (graph/execution).
"""

import copy
import numbers
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hpcwino.engine.machine import Machine
from hpcwino.operations import arguments
from hpcwino.operations.base import BaseOperation, check_out, checked_dtype, with_batch
from hpcwino.operations.protocol import Recipe
from hpcwino.planning.boxes import Array, Shape
from hpcwino.planning.recent import Recent
from hpcwino.planning.steps import parse_steps

if TYPE_CHECKING:
    from hpcwino.graph.plan import ModelPlan
    from hpcwino.onnx.lowering import Lowering

DEFAULT_OVERLAP = 0.25


class Network(BaseOperation["ModelPlan"]):
    """Agrees with ONNX Runtime on the whole input, which is (batch, channel, *space) or (channel, *space).

    `block` (output values), `halo` and `patch` (input values) and `boundary` are one for all space axes, or one each.
    """

    keeps_units = False

    def __init__(
        self,
        path: str | os.PathLike[str] | bytes,
        *,
        pre: str = "",
        post: str = "",
        block: Any = None,
        halo: Any = None,
        patch: Any = None,
        overlap: float | None = None,
        boundary: Any = None,
        threads: int | None = None,
        _geometry: int | None = None,  # for `verify`: see graph.front_end.GEOMETRY
    ) -> None:
        # Imported late, so that programs without a network start sooner.
        from hpcwino.graph.front_end import GEOMETRY
        from hpcwino.graph.plan import NetworkState
        from hpcwino.onnx.lowering import lowering_of
        from hpcwino.onnx.model import read_model

        super().__init__(threads)
        if not isinstance(path, str | os.PathLike | bytes):
            raise TypeError(
                f"path must name an ONNX file, not a {type(path).__name__}. Export it with torch.onnx.export."
            )
        self._pre, self._post = pre, post
        self._steps = parse_steps(pre, "pre"), parse_steps(post)
        self._lowering = lowering_of(read_model(path), _geometry or GEOMETRY)
        self._model = self._lowering.model
        self._boundary = None if boundary is None else arguments.boundaries(boundary, self.space_axes)
        if self._boundary:
            self._lowering = self._lowering.with_boundary(self._boundary)
        self._state = NetworkState(self._lowering.with_steps(*self._steps), {})
        self._state_without_steps = NetworkState(self._lowering, self._state.weights)
        self._set_blocks(block, halo, patch, overlap)

    @property
    def lowering(self) -> "Lowering":
        return self._lowering

    @property
    def space_axes(self) -> int:
        return len(self._model.exported_space)

    @property
    def channels(self) -> int:
        return self._model.channels

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(each.name for each in self._lowering.model_outputs if each.channels)

    def has_channel_axis(self, output: str) -> bool:
        return all(each.place != "none" for each in self._lowering.model_outputs if each.name == output)

    def in_blocks(self, block: Any = None, halo: Any = None, **patches: Any) -> "Network":
        """For a run in blocks, perhaps with `patch` and `overlap`. Refuses a model that blocks would change."""
        network = copy.copy(self)
        network._thread_limit = copy.copy(self._thread_limit)
        given = {"block": block, "halo": halo, **patches}
        own = {"block": self._block, "halo": self._halo, "patch": self._patch, "overlap": self._overlap}
        network._set_blocks(**own | {name: value for name, value in given.items() if value is not None})
        network._require_patches()
        return network

    def recipe(self) -> Recipe:
        options: dict[str, Any] = {"pre": self._pre, "post": self._post, "block": self._block, "halo": self._halo}
        # Only if given, as format 1 knew none of these.
        more = {"patch": self._patch, "overlap": self._overlap, "boundary": self._boundary}
        options |= {name: value for name, value in more.items() if value is not None}
        return Recipe("network", arguments.as_json(options), {"model": np.frombuffer(self._model.content, np.uint8)})

    def __call__(self, x: ArrayLike, out: Any = None) -> Any:
        """A model with several outputs gives a tuple, with None for those that are not images on the finest grid.

        Data that has its channels where the model's file has them gives results that do so too.
        """
        x, outputs, place = arguments.data_array(x), self._lowering.model_outputs, self._model.channel_place
        if place == "first" and [each.place for each in outputs] == ["first"]:
            return super().__call__(x, out)
        given, axis = x, -self.space_axes - 1
        if place == "last" and x.ndim > self.space_axes and x.shape[-1] == self.channels:
            x = np.moveaxis(x, -1, axis)
        elif place == "none" and self.space_axes <= x.ndim <= self.space_axes + 1:
            x = np.expand_dims(x, axis)
        rest, results = super().__call__(x), list[Array | None]()
        for output in outputs:
            y, rest = np.split(rest, [output.channels], axis)
            if output.place == "none":
                y = y.squeeze(axis)
            elif output.place == "last" and (place == "first" or x is not given):
                y = np.moveaxis(y, axis, -1)
            results.append(y if output.channels else None)
        targets = [None] * len(outputs) if out is None else [out] if len(outputs) == 1 else list(out)
        if len(targets) != len(outputs):
            raise ValueError(f"out must hold an array for each of the model's {len(outputs)} outputs.")
        delivered = tuple(
            y if y is None else self._delivered(y, target, given) for y, target in zip(results, targets, strict=True)
        )
        return delivered if len(outputs) > 1 else delivered[0]

    def _delivered(self, y: Array, out: Array | None, x: Array) -> Array:
        if out is None and y.flags.c_contiguous:
            return y
        out = np.empty(y.shape, y.dtype) if out is None else out
        check_out(out, y.shape, y.dtype, x)
        self._copy(out, y)
        return out

    def _set_blocks(self, block: Any, halo: Any, patch: Any, overlap: Any) -> None:
        self._block, self._halo = self._per_axis(block, "block", least=1), self._per_axis(halo, "halo", least=0)
        self._patch, self._overlap = self._per_axis(patch, "patch", least=1), _checked_overlap(overlap, patch)
        self._plans = Recent(8)
        lowering = self._lowering
        if self._patch and self._halo:
            raise ValueError("--halo and --patch are two ways to run on patches. Give one of them.")
        if lowering.obstacles and (self._block or self._halo):
            self._require_patches()
        elif not self._block and not lowering.fixed_sizes and self._halo_is_short:
            raise ValueError(
                f"the halo {list(self._halo or ())} would leave seams: this model needs {list(lowering.halo)}. "
                "Leave it out, and that one is used; or give --block too, for a result that is not exact."
            )

    @property
    def _halo_is_short(self) -> bool:
        return self._halo is not None and any(map(int.__lt__, self._halo, self._lowering.halo))

    def _per_axis(self, value: Any, name: str, least: int) -> Shape | None:
        if value is None:
            return None
        return arguments.per_axis(
            value, name, self.space_axes, lambda entry, _: arguments.whole_number(entry, name, least)
        )

    def _require_patches(self) -> None:
        obstacles = self._lowering.obstacles
        if obstacles and not self._patch and not (self._block and self._halo):
            more = f" (and {len(obstacles) - 1} more nodes are alike)" * (len(obstacles) > 1)
            raise ValueError(
                f"blocks cannot equal the whole image: the model's {obstacles[0]}{more}. Give the size of its "
                "training patches as --patch (in Python, patch=), and they are blended as in MONAI. For a fixed grid "
                "without blending, give both --block and --halo, so that block + 2 × halo is that size."
            )

    def _new_plan(self, shape: Shape, data_dtype: DTypeLike, machine: Machine) -> "ModelPlan":
        from hpcwino.graph.patches import PatchPlan
        from hpcwino.graph.plan import NetworkPlan
        from hpcwino.graph.sliding import MOST_TOGETHER, SlidingPlan

        shape = with_batch(shape, self.channels, self.space_axes, "the model takes")
        dtype, lowering, space = checked_dtype(shape, data_dtype, self.space_axes), self._lowering, shape[2:]
        if self._patch and self._overlap is not None:
            patches = (MOST_TOGETHER, self.channels, *self._patch)
            inner = NetworkPlan(self._thread_limit, self._state_without_steps, patches, dtype, machine, None)
            return SlidingPlan(inner, shape, self._overlap, self._block, *self._steps)
        common = self._thread_limit, self._state, shape, dtype, machine
        causes = [fixed.reason] if (fixed := lowering.size_against(space)) else lowering.obstacles
        if not causes and self._halo_is_short:
            causes = [f"the halo is less than the model's {list(lowering.halo)}; the result is not exact"]
        if self._block and self._halo and causes:
            sample = tuple(map(min, space, lowering.nearest_space(space)))
            return PatchPlan(*common, self._block, self._halo, sample, causes[0])
        return NetworkPlan(*common, self._block)


def _checked_overlap(overlap: Any, patch: Any) -> float | None:
    if overlap is None:
        return None if patch is None else DEFAULT_OVERLAP
    if patch is None:
        raise ValueError("--overlap goes with --patch.")
    if not isinstance(overlap, numbers.Real) or not 0 <= float(overlap) < 1:
        raise ValueError(f"overlap is a share of the patch, from 0 to below 1, not {overlap!r}.")
    return float(overlap)
