"""All that a plan knows of where its graph comes from."""

import abc
from collections.abc import Mapping
from typing import NamedTuple

from hpcwino.graph.layers import Graph, Tensor
from hpcwino.planning.boxes import Shape

# The version of the rules for sizes and patches, which a result records. Under version 1, the outputs that strides
# add were kept, patches were cut off at the border, and no constant was refused. `verify` still needs that.
GEOMETRY = 2


class Lowered(NamedTuple):
    """The layers for one size of input. The last one has the post steps, even if there are none."""

    graph: Graph
    output_space: Shape  # the start of the graph's output; the rest stems from the padding
    padding: Shape  # added after the input, to reach a size that the pooling allows
    obstacles: list[str]  # why blocks cannot equal the whole image
    parts: tuple[Tensor, ...] = ()  # the outputs, which the graph joins along the channels before the post steps

    def before_post(self, output: int = 0) -> Graph:
        *layers, post = self.graph.layers
        return Graph(self.graph.input, self.parts[output] if self.parts else post.source, layers).pruned()


class FrontEnd(abc.ABC):
    """Builds a graph for each size of input. At all sizes, convolutions of one name have the same filters."""

    geometry = GEOMETRY
    held_bytes = 0  # its own memory, which counts towards a rank's limit
    output_channels: Mapping[str, int] | None = None  # by name, where there may be several outputs
    left_out: tuple[str, ...] = ()  # the names of further outputs, which are not on their grid

    @abc.abstractmethod
    def lower(self, space: Shape) -> Lowered: ...

    @property
    @abc.abstractmethod
    def halo(self) -> Shape:
        """That of the graph for a large image."""
