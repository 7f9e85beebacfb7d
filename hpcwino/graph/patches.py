"""The plan of a network that runs on a fixed grid of patches, each as an image of its own."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from hpcwino.algorithms.plan import times
from hpcwino.engine.machine import Machine
from hpcwino.engine.threads import ThreadLimit
from hpcwino.graph.front_end import Lowered
from hpcwino.graph.fusion import fuse
from hpcwino.graph.layers import Graph
from hpcwino.graph.plan import NetworkPlan, NetworkState, RegionGraph
from hpcwino.planning.boxes import Region, Shape, shape_of
from hpcwino.planning.recent import Recent


class PatchPlan(NetworkPlan):
    """A patch is the inputs of one block and a halo around them. At the image's border it moves inward."""

    def __init__(
        self,
        thread_limit: ThreadLimit,
        state: NetworkState,
        shape: Shape,
        dtype: np.dtype[Any],
        machine: Machine,
        block: Shape,
        halo: Shape,
        sample: Shape,
        cause: str,
    ) -> None:
        super().__init__(thread_limit, state, shape, dtype, machine, block, sample)
        self.alignment = self._block = block
        self._halo, self._cause = halo, cause
        self._steps = [Fraction(axis_map.step).limit_denominator(1000) for axis_map in self.axis_maps]
        self._graphs: Recent[tuple[Lowered, Graph]] = Recent(4)
        self._graph_for(self._middle(block))  # refuses a size of patch that the model does not allow

    @property
    def halo(self) -> Shape:
        return self._halo

    def block_extents(self, activation_bytes: int) -> Shape:
        return self._block

    def facts(self) -> dict[str, Any]:
        patches = {"block": list(self._block), "halo": list(self._halo), "because": self._cause}
        return {**super().facts(), "patches": patches}

    def _describe_blocks(self) -> str:
        sizes = f"{times(self._block)} with a halo of {times(self._halo)}"
        return f"separate patches of {sizes}, because {self._cause}"

    def _graph_for(self, region: Region) -> RegionGraph:
        """For a block, or a part of one."""
        blocks = [self._block_at(axis, part.start) for axis, part in enumerate(region)]
        if any(part.stop > block.stop for part, block in zip(region, blocks, strict=True)):
            raise ValueError(f"the region {region} is not inside one block of {times(self._block)}.")
        inputs = [self._patch_of(axis, block) for axis, block in enumerate(blocks)]
        while True:
            lowered, graph = self._graphs_for(shape_of(tuple(inputs)))
            firsts = [int(part.start / step) for part, step in zip(inputs, self._steps, strict=True)]
            short = [axis for axis, size in enumerate(lowered.output_space) if firsts[axis] + size < blocks[axis].stop]
            if not short:
                break
            # The pooling has dropped an odd value that the block needs.
            for axis in short:
                start, stop = inputs[axis].start, inputs[axis].stop
                at_end = stop == self.input_space[axis]
                inputs[axis] = range(start - self._steps[axis].numerator, stop) if at_end else range(start, stop + 1)
        outputs = tuple(
            range(part.start - first, part.stop - first) for part, first in zip(region, firsts, strict=True)
        )
        return RegionGraph(tuple(inputs), graph.input.whole, lowered, graph, outputs)

    def _graphs_for(self, space: Shape) -> tuple[Lowered, Graph]:
        return self._graphs.get(space, lambda: (lowered := self.front_end.lower(space), fuse(lowered.graph)))

    def _block_at(self, axis: int, output: int) -> range:
        start = output - output % self._block[axis]
        return range(start, min(start + self._block[axis], self._space[axis]))

    def _patch_of(self, axis: int, block: range) -> range:
        """Counted from both ends, which allows for networks that shrink the image."""
        step, halo, size = self._steps[axis], self._halo[axis], self.input_space[axis]
        moves_inward = self.front_end.geometry > 1
        end = block.start + self._block[axis] if moves_inward else block.stop
        start, stop = int(block.start * step) - halo, size - math.floor((self._space[axis] - end) * step) + halo
        if moves_inward:
            length = stop - start + start % step.numerator
            start, stop = min(start, size - length), max(stop, length)
        start = max(start, 0)
        return range(start - start % step.numerator, min(stop, size))

    def _middle(self, extents: Shape) -> Region:
        region = []
        for axis, size in enumerate(self._space):
            middle = max(size - self._block[axis], 0) // 2
            choices = (self._block_at(axis, min(middle + offset, size - 1)) for offset in (0, self._block[axis]))
            region.append(max(choices, key=lambda block: len(self._patch_of(axis, block))))
        return tuple(region)
