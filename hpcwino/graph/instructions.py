"""Turns element-wise layers into the engine's instructions, which keep the values between them in L1."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcwino.engine.constants import REGISTERS
from hpcwino.graph.layers import Channels, Fused, Pointwise, Tensor
from hpcwino.planning.boxes import Array, slices
from hpcwino.planning.steps import Step


class Instructions:
    """An operand is the number of an array or, below zero, the complement of a register's."""

    def __init__(self, layer: Pointwise | Channels | Fused, dtype: np.dtype[Any]) -> None:
        members = layer.members if isinstance(layer, Fused) else [layer]
        views = [member for member in members if isinstance(member, Channels)]
        chains = [member for member in members if isinstance(member, Pointwise)]
        sources = layer.sources
        self._views = [(sources.index(view.source), _as_slice(view.picked)) for view in views]
        self._constants: list[Array] = []
        places = {tensor: place for place, tensor in enumerate([*sources, *(view.result for view in views)])}

        def place_of(operand: Any) -> int:
            if isinstance(operand, Tensor):
                return places[operand]
            with np.errstate(over="ignore"):
                self._constants.append(np.array(operand, dtype).reshape(1, -1, *[1] * len(layer.result.space)))
            return len(sources) + len(views) + len(self._constants) - 1

        chains = chains or [Pointwise(layer.name, layer.result, layer.result)]
        last_reader = {source: chain for chain in chains for source in chain.sources}
        rows, free = [], set(range(REGISTERS))
        for chain in chains:
            value = places[chain.source]
            free.remove(register := min(free))
            for step in chain.steps or [Step("take", chain.source)]:
                rows.append([step.code, register, value, *map(place_of, step.operands), value][:5])
                value = ~register
            free |= {~places[each] for each in chain.sources if places[each] < 0 and last_reader[each] is chain}
            places[chain.result] = value
        self.rows = np.array(rows, np.intc)

    def arrays(self, inputs: Sequence[Array]) -> list[Array]:
        """From one array for each of the layer's sources."""
        return [*inputs, *(inputs[source][:, picked] for source, picked in self._views), *self._constants]


def _as_slice(picked: range) -> slice:
    (plain,) = slices((picked,))
    return plain if picked.stop >= 0 else slice(picked.start, None, picked.step)
