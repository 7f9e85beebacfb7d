"""The plan of a network that runs on a fixed grid of patches, each as an image of its own."""

from fractions import Fraction
from typing import Any

import numpy as np

from hpcwino.operations.network.fusion import fuse
from hpcwino.operations.network.layers import Graph, extents_of
from hpcwino.operations.network.lowering import Lowered
from hpcwino.operations.network.plan import NetworkPlan, Piece, Shared, times
from hpcwino.operations.protocol import Region, Shape
from hpcwino.operations.recent import Recent
from hpcwino.operations.threads import ThreadLimit
from hpcwino.planning.machine import Machine


class PatchPlan(NetworkPlan):
    """A patch is the inputs of one block and a halo around them, as far as the image reaches."""

    def __init__(
        self,
        thread_limit: ThreadLimit,
        shared: Shared,
        shape: Shape,
        dtype: np.dtype[Any],
        machine: Machine,
        block: Shape,
        halo: Shape,
    ) -> None:
        super().__init__(thread_limit, shared, shape, dtype, machine, block)
        self.alignment = self._block = block
        self._halo = halo
        self._steps = [Fraction(axis_map.step).limit_denominator(1000) for axis_map in self.axis_maps]
        self._graphs: Recent[tuple[Lowered, Graph]] = Recent(4)

    @property
    def halo(self) -> Shape:
        return self._halo

    def facts(self) -> dict[str, Any]:
        patches = {
            "block": list(self._block),
            "halo": list(self._halo),
            "because": self._lowered.obstacles[0],
        }
        return {**super().facts(), "patches": patches}

    def _describe_blocks(self) -> str:
        sizes = f"{times(self._block)} with a halo of {times(self._halo)}"
        return f"separate patches of {sizes}, because {self._lowered.obstacles[0]}"

    def _piece(self, region: Region) -> Piece:
        """For a block, or a part of one."""
        blocks = [self._block_at(axis, part.start) for axis, part in enumerate(region)]
        if any(part.stop > block.stop for part, block in zip(region, blocks, strict=True)):
            raise ValueError(f"the region {region} is not inside one block of {times(self._block)}.")
        inputs = [self._patch_of(axis, block) for axis, block in enumerate(blocks)]
        while True:
            lowered, graph = self._graphs_for(extents_of(tuple(inputs)))
            firsts = [int(part.start / step) for part, step in zip(inputs, self._steps, strict=True)]
            short = [axis for axis, size in enumerate(lowered.output_space) if firsts[axis] + size < blocks[axis].stop]
            if not short:
                break
            # The pooling has dropped an odd value that the block needs.
            for axis in short:
                start, stop = inputs[axis].start, inputs[axis].stop
                at_end = stop == self._input_space[axis]
                inputs[axis] = range(start - self._steps[axis].numerator, stop) if at_end else range(start, stop + 1)
        outputs = tuple(
            range(part.start - first, part.stop - first) for part, first in zip(region, firsts, strict=True)
        )
        return Piece(tuple(inputs), graph.input.whole, lowered, graph, outputs)

    def _graphs_for(self, space: Shape) -> tuple[Lowered, Graph]:
        return self._graphs.get(space, lambda: (lowered := self._shared.lowering.lower(space), fuse(lowered.graph)))

    def _block_at(self, axis: int, output: int) -> range:
        start = output - output % self._block[axis]
        return range(start, min(start + self._block[axis], self._space[axis]))

    def _patch_of(self, axis: int, block: range) -> range:
        """Counted from both ends, which allows for networks that shrink the image."""
        step, halo, size = self._steps[axis], self._halo[axis], self._input_space[axis]
        start = max(int(block.start * step) - halo, 0)
        stop = min(size - int((self._space[axis] - block.stop) * step) + halo, size)
        return range(start - start % step.numerator, stop)

    def _middle(self, extents: Shape) -> Region:
        region = []
        for axis, size in enumerate(self._space):
            middle = max(size - self._block[axis], 0) // 2
            choices = (self._block_at(axis, min(middle + offset, size - 1)) for offset in (0, self._block[axis]))
            region.append(max(choices, key=lambda block: len(self._patch_of(axis, block))))
        return tuple(region)
