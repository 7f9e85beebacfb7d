"""Where each tensor of a region lies: in the caller's arrays, inside another tensor, or in one arena."""

import math
from collections.abc import Sequence

import numpy as np

from hpcwino.graph.layers import Channels, Concat, Fused, Graph, Layer, Pointwise, Softmax, Standardise, Tensor
from hpcwino.planning.boxes import Array, Region, shape_of, volume


class ArenaLayout:
    """Sizes, offsets and the cache `line` count values, for one batch entry."""

    def __init__(self, graph: Graph, boxes: dict[Tensor, Region], line: int = 16) -> None:
        self._graph, self._boxes, self._line = graph, boxes, line
        self._last_read = {each: time for time, layer in enumerate(graph.layers) for each in layer.sources}
        self._hosts = self._find_hosts()
        self._offsets = self._pack()
        self.arena_values = max((offset + self._size(each) for each, offset in self._offsets.items()), default=0)

    def arrays(self, inputs: Sequence[Array], outputs: Sequence[Array], arena: Array) -> dict[Tensor, Array]:
        """A view of each tensor's box."""
        arrays = dict(zip((*self._graph.inputs, *self._graph.outputs), (*inputs, *outputs), strict=True))
        batch = len(outputs[0])
        for tensor, offset in self._offsets.items():
            box, entries = self._boxes[tensor], 1 if tensor.is_shared else batch
            planes = arena[batch * offset :][: entries * self._size(tensor)].reshape(entries, tensor.channels, -1)
            arrays[tensor] = np.reshape(planes[..., : volume(box)], (entries, tensor.channels, *shape_of(box)))
        for tensor, (host, channel) in self._hosts.items():
            arrays[tensor] = arrays[host][:, channel : channel + tensor.channels]
        return arrays

    def is_inside(self, tensor: Tensor, host: Tensor, channel: int) -> bool:
        return self._hosts.get(tensor) == (host, channel)

    def _size(self, tensor: Tensor) -> int:
        # An odd number of lines keeps the channels of one pixel in different cache sets.
        return tensor.channels * (math.ceil(volume(self._boxes[tensor]) / self._line) | 1) * self._line

    def _find_hosts(self) -> dict[Tensor, tuple[Tensor, int]]:
        """The tensors that lie inside a later one, and from which channel on; the last first."""
        layers, boxes = self._graph.layers, self._boxes
        joined = {layer.result for layer in layers if isinstance(layer, Concat)}
        hosts: dict[Tensor, tuple[Tensor, int]] = {}
        for time, layer in reversed(list(enumerate(layers))):
            result, channel = layer.result, 0
            for source in layer.sources:
                is_free = source not in self._graph.inputs and source not in hosts and boxes[source] == boxes[result]
                is_free &= source.is_shared == result.is_shared
                if isinstance(layer, Concat):
                    if is_free:
                        hosts[source] = (result, channel)
                    channel += source.channels
                # The parts of a joined tensor may be read again after it has been.
                elif (
                    _may_overwrite(layer, source)
                    and is_free
                    and source not in joined
                    and self._last_read[source] == time
                    and source.channels == result.channels
                ):
                    hosts[source] = (result, 0)
                    break
        return hosts

    def _pack(self) -> dict[Tensor, int]:
        """The largest first, each at the lowest offset that is free for all of its life."""
        lives: dict[Tensor, range] = {}
        for time, layer in enumerate(self._graph.layers):
            owner, last = layer.result, self._last_read.get(layer.result, time)
            while owner in self._hosts:
                owner = self._hosts[owner][0]
            life = lives.get(owner, range(time, time))
            lives[owner] = range(life.start, max(life.stop, last + 1))
            if owner.is_shared:  # it is kept for the next batch entries
                lives[owner] = range(len(self._graph.layers))
        for output in self._graph.outputs:
            del lives[output]
        offsets: dict[Tensor, int] = {}
        for tensor in sorted(lives, key=self._size, reverse=True):
            life, offset = lives[tensor], 0
            for other in sorted(offsets, key=offsets.__getitem__):
                meets = lives[other].start < life.stop and life.start < lives[other].stop
                if meets and offsets[other] < offset + self._size(tensor):
                    offset = max(offset, offsets[other] + self._size(other))
            offsets[tensor] = offset
        return offsets


def _may_overwrite(layer: Layer, source: Tensor) -> bool:
    """Only if each value of the source is read for the result's value in the same place alone."""
    if source.is_shared:  # earlier layers read it again, for the next batch entries
        return False
    if isinstance(layer, Fused):
        return not any(isinstance(member, Channels) and member.source is source for member in layer.members)
    return isinstance(layer, Pointwise | Softmax | Standardise)
