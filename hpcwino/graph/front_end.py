"""All that a plan knows of where its graph comes from."""

import abc
from typing import NamedTuple

from hpcwino.graph.layers import Graph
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

    @property
    def before_post(self) -> Graph:
        *layers, post = self.graph.layers
        return Graph(self.graph.input, post.source, layers)


class FrontEnd(abc.ABC):
    """Builds a graph for each size of input. At all sizes, convolutions of one name have the same filters."""

    geometry = GEOMETRY
    held_bytes = 0  # its own memory, which counts towards a rank's limit

    @abc.abstractmethod
    def lower(self, space: Shape) -> Lowered: ...

    @property
    @abc.abstractmethod
    def halo(self) -> Shape:
        """That of the graph for a large image."""
