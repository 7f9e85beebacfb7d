"""Picks and loads the compiled engine for this CPU."""

import functools
import importlib
import importlib.util
from types import SimpleNamespace
from typing import Any, NoReturn, cast

import numpy as np

from hpcwino.engine.affinity import process_cores, unbound
from hpcwino.engine.interface import Engine

STARTING_CORES = process_cores()

probe = importlib.import_module("hpcwino.engine.probe")


@functools.cache
def available_isas() -> tuple[str, ...]:
    """The ISAs that were built and that this CPU runs, the fastest first."""
    return tuple(isa for isa in probe.supported_isas() if importlib.util.find_spec(_module(isa, "float32")))


def current_isa() -> str:
    forced: str = probe.setting(b"HPCWINO_ISA")
    if not forced:
        return available_isas()[0]
    if forced not in available_isas():
        choices = ", ".join(available_isas())
        raise ValueError(f"HPCWINO_ISA is {forced!r}, but this CPU and build can run only: {choices}.")
    return forced


@functools.cache
def load_engine(isa: str, dtype: np.dtype[Any]) -> Engine:
    """The module compiled from pyx/engine.pyx for one ISA and precision."""
    if isa not in available_isas():
        return cast(Engine, _ForeignEngine(isa, load_engine(available_isas()[0], dtype)))
    with unbound():
        return cast(Engine, importlib.import_module(_module(isa, dtype.name)))


class _ForeignEngine:
    """For a plan made for another CPU. A local engine estimates its programs' scratch; nothing runs."""

    def __init__(self, isa: str, local: Engine) -> None:
        self._isa, self._local = isa, local

    def __getattr__(self, name: str) -> Any:
        if not name.endswith("Program"):
            self._refuse()

        def sizes(*arguments: Any) -> SimpleNamespace:
            program = getattr(self._local, name)(*arguments)
            return SimpleNamespace(tasks=program.tasks, scratch_bytes=program.scratch_bytes, run=self._refuse)

        return sizes

    def _refuse(self, *_: Any) -> NoReturn:
        raise ValueError(f"this plan is for {self._isa}, which cannot run here. It can only be shown.")


def _module(isa: str, precision: str) -> str:
    return f"hpcwino.engine.{isa}_{precision}"
