import numpy as np
import pytest
from support.watching import WatchedProgram

from hpcwino.algorithms.program import ProgramPlan
from hpcwino.engine import available_isas, threads


@pytest.fixture(params=available_isas())
def isa(request, monkeypatch):
    monkeypatch.setenv("HPCWINO_ISA", request.param)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture(autouse=True)
def eager_threads(monkeypatch):
    """Small cases use all the threads that they ask for."""
    monkeypatch.setattr(threads, "CYCLES_PER_THREAD", 1)


@pytest.fixture(autouse=True)
def routes(monkeypatch):
    """Those that the engine has taken. Every program runs on poisoned scratch, with canaries between its buffers."""
    taken, make = set(), ProgramPlan._checked_program
    monkeypatch.setattr(ProgramPlan, "_checked_program", lambda *arguments: WatchedProgram(make(*arguments), taken))
    return taken
