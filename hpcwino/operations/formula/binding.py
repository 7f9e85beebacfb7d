"""A formula on axes with known letters: its kernels and operations, and its plans."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcwino.engine.machine import Machine
from hpcwino.engine.threads import ThreadLimit
from hpcwino.formula.letters import letters_of
from hpcwino.formula.lowering import Lowering, Stage
from hpcwino.formula.values import SOURCE, Called, Expression, Filtered, Value
from hpcwino.operations.base import BaseOperation
from hpcwino.operations.formula.kernels import kernel_of, shared_passes
from hpcwino.operations.formula.plan import FormulaPlan
from hpcwino.operations.formula.things import Things
from hpcwino.operations.kernel import KernelBank
from hpcwino.planning.axes import SPACE_LETTERS
from hpcwino.planning.boxes import Shape
from hpcwino.planning.recent import Recent


class Binding:
    def __init__(
        self,
        expression: Expression,
        things: Things,
        letters: Mapping[str, str],
        defaults: Mapping[str, Any],
        thread_limit: ThreadLimit,
    ) -> None:
        self.letters, self._expression, self._thread_limit = dict(letters), expression, thread_limit
        self._things, self._defaults = things, defaults
        self._space = "".join(letter for letter in SPACE_LETTERS if letter in letters[SOURCE])
        self._copies: dict[tuple[str, bool], Any] = {}
        self._plans: Recent[FormulaPlan] = Recent(4)
        self.stages: dict[Value, Stage] = {}  # as the text has them
        own = letters_of(expression, letters, self._add_stage)
        self.with_channels = {name for name, value in expression.results.items() if "c" in own[value]}
        kernels = {value: stage.operation for value, stage in self.stages.items() if isinstance(value, Filtered)}
        self._chains = {value: [stage] for value, stage in self.stages.items()}
        for value, chain in shared_passes(kernels, len(self._space)).items():
            self._chains[value] = [Stage(_with_limit(kernel, thread_limit), True) for kernel in chain]

    def plan(self, shapes: Mapping[str, Shape], dtype: np.dtype[Any], machine: Machine) -> FormulaPlan:
        def make() -> FormulaPlan:
            graph = self.lowering(shapes, dtype, machine).graph
            return FormulaPlan(graph, shapes, list(self._expression.results), dtype, machine, self._thread_limit)

        return self._plans.get((*shapes.items(), dtype, machine), make)

    def lowering(
        self, shapes: Mapping[str, Shape], dtype: np.dtype[Any], machine: Machine, *, shares_passes: bool = True
    ) -> Lowering:
        chains = self._chains if shares_passes else {value: [stage] for value, stage in self.stages.items()}
        return Lowering(
            self._expression, shapes, chains, lambda each, shape: each.plan_for({SOURCE: shape}, dtype, machine)
        )

    def _add_stage(self, value: Value, letters: set[str]) -> bool:
        """Returns whether its result has a channel axis."""
        with value.place.blamed():
            if isinstance(value, Filtered):
                operation: Any = kernel_of(value, self._things.data, self._space, self._defaults)
            else:
                assert isinstance(value, Called)
                operation = self._own_copy(value.name, "c" in letters)
        self.stages[value] = Stage(operation, operation.channels is None)
        if operation.channels is None:
            return "c" in letters or isinstance(operation, KernelBank)
        return isinstance(value, Called) and operation.has_channel_axis(value.output)

    def _own_copy(self, name: str, has_channels: bool) -> Any:
        """Which runs on the formula's threads, and leaves the user's as it is."""
        if (name, has_channels) not in self._copies:
            operation: Any = self._things.operations[name]
            if operation.space_axes not in (None, len(self._space)):
                raise ValueError(
                    f"{name} has {operation.space_axes} space axes, but x has the axes {self.letters[SOURCE]}. "
                    "To name them otherwise, use --axes (axes= in Python)."
                )
            if isinstance(operation, BaseOperation):
                own = _with_limit(copy.copy(operation), self._thread_limit)
            else:  # another formula
                own = operation.on_axes({SOURCE: "n" + "c" * has_channels + self._space}, self._thread_limit)
            self._copies[name, has_channels] = own
        return self._copies[name, has_channels]


def _with_limit(operation: BaseOperation[Any], thread_limit: ThreadLimit) -> BaseOperation[Any]:
    operation._thread_limit, operation._plans = thread_limit, Recent(16)
    return operation
