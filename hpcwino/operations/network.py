"""Network: a trained, fully convolutional ONNX model, on the kernels of Conv.

A model is read (onnx/model), turned into layers at one input size (onnx/lowering), fused (graph/fusion), given its
memory for one region (graph/arena) and run (graph/execution).
"""

import copy
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from hpcwino.engine.machine import Machine
from hpcwino.operations import arguments
from hpcwino.operations.base import BaseOperation, checked_dtype, with_batch
from hpcwino.operations.protocol import Recipe
from hpcwino.planning.boxes import Shape
from hpcwino.planning.recent import Recent
from hpcwino.planning.steps import parse_steps

if TYPE_CHECKING:
    from hpcwino.graph.plan import NetworkPlan


class Network(BaseOperation["NetworkPlan"]):
    """Agrees with ONNX Runtime on the whole input, which is (batch, channel, *space) or (channel, *space).

    `block` (output values) and `halo` (input values) are one number, or one for each space axis.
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
        threads: int | None = None,
        _geometry: int | None = None,  # for `verify`: see graph.front_end.GEOMETRY
    ) -> None:
        # Imported late, so that programs without a network start sooner.
        from hpcwino.graph.front_end import GEOMETRY
        from hpcwino.graph.plan import NetworkState
        from hpcwino.onnx.lowering import Lowering
        from hpcwino.onnx.model import read_model

        super().__init__(threads)
        if not isinstance(path, str | os.PathLike | bytes):
            raise TypeError(
                f"path must name an ONNX file, not a {type(path).__name__}. Export it with torch.onnx.export."
            )
        self._pre, self._post = pre, post
        steps = parse_steps(pre, "pre"), parse_steps(post)
        self._model = read_model(path)
        self._lowering = Lowering(self._model, *steps, _geometry or GEOMETRY)
        self._state = NetworkState(self._lowering, {})
        self._set_blocks(block, halo)

    @property
    def space_axes(self) -> int:
        return len(self._model.exported_space)

    @property
    def channels(self) -> int:
        return self._model.channels

    def in_blocks(self, block: Any = None, halo: Any = None) -> "Network":
        """This network for a run in blocks. Refuses one that blocks would change, unless both are given."""
        network = copy.copy(self)
        network._thread_limit = copy.copy(self._thread_limit)
        network._set_blocks(self._block if block is None else block, self._halo if halo is None else halo)
        network._require_patches()
        return network

    def recipe(self) -> Recipe:
        options = {"pre": self._pre, "post": self._post, "block": self._block, "halo": self._halo}
        model = np.frombuffer(self._model.content, np.uint8)
        return Recipe("network", arguments.as_json(options), {"model": model})

    def _set_blocks(self, block: Any, halo: Any) -> None:
        self._block, self._halo = self._per_axis(block, "block", least=1), self._per_axis(halo, "halo", least=0)
        self._plans = Recent(8)
        lowering = self._lowering
        if lowering.obstacles and (self._block or self._halo):
            self._require_patches()
        elif self._halo and not lowering.fixed_sizes and any(map(int.__lt__, self._halo, lowering.halo)):
            raise ValueError(
                f"the halo {list(self._halo)} would leave seams: this model needs {list(lowering.halo)}. "
                "Leave it out, and that one is used."
            )

    def _per_axis(self, value: Any, name: str, least: int) -> Shape | None:
        if value is None:
            return None
        return arguments.per_axis(
            value, name, self.space_axes, lambda entry, _: arguments.whole_number(entry, name, least)
        )

    def _require_patches(self) -> None:
        obstacles = self._lowering.obstacles
        if obstacles and not (self._block and self._halo):
            more = f" (and {len(obstacles) - 1} more nodes are alike)" * (len(obstacles) > 1)
            raise ValueError(
                f"blocks cannot equal the whole image: the model's {obstacles[0]}{more}. To run it on a "
                "fixed grid of patches, as in its training, give both --block and --halo (in Python, "
                "block= and halo=), so that block + 2 × halo is the training patch."
            )

    def _new_plan(self, shape: Shape, data_dtype: DTypeLike, machine: Machine) -> "NetworkPlan":
        from hpcwino.graph.patches import PatchPlan
        from hpcwino.graph.plan import NetworkPlan

        shape = with_batch(shape, self.channels, self.space_axes, "the model takes")
        common = self._thread_limit, self._state, shape, checked_dtype(shape, data_dtype, self.space_axes), machine
        lowering, space = self._lowering, shape[2:]
        causes = [fixed.reason] if (fixed := lowering.size_against(space)) else lowering.obstacles
        if self._block and self._halo and causes:
            sample = tuple(map(min, space, lowering.nearest_space(space)))
            return PatchPlan(*common, self._block, self._halo, sample, causes[0])
        return NetworkPlan(*common, self._block)
