"""Picks and loads the compiled engine for this CPU."""

import functools
import importlib
import importlib.util
import os
from typing import Any

import numpy as np

# Read before any engine loads: under OMP_PROC_BIND, loading OpenMP pins this thread to one core.
STARTING_CORES = sorted(
    os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
)

probe = importlib.import_module("hpcwino.kernels.probe")


@functools.cache
def available_isas() -> tuple[str, ...]:
    """The ISAs that were built and that this CPU runs, the fastest first."""
    return tuple(isa for isa in probe.supported_isas() if importlib.util.find_spec(_module(isa, "float32")))


def current_isa() -> str:
    forced: str = probe.forced_isa()
    if not forced:
        return available_isas()[0]
    if forced not in available_isas():
        choices = ", ".join(available_isas())
        raise ValueError(f"HPCWINO_ISA is {forced!r}, but this CPU and build can run only: {choices}.")
    return forced


@functools.cache
def load_engine(isa: str, dtype: np.dtype[Any]) -> Any:
    """The module compiled from pyx/engine.pyx for one ISA and precision."""
    return importlib.import_module(_module(isa, dtype.name))


def _module(isa: str, precision: str) -> str:
    return f"hpcwino.kernels.{isa}_{precision}"
