import numpy as np
import pytest
from support.watching import WatchedProgram

from hpcwino.algorithms.program import ProgramPlan
from hpcwino.engine import available_isas, machine, threads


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
def watched_programs(monkeypatch):
    """Every program runs on poisoned scratch, with canaries between its buffers. Gives the routes taken."""
    taken, make = set(), ProgramPlan._checked_program
    monkeypatch.setattr(ProgramPlan, "_checked_program", lambda *arguments: WatchedProgram(make(*arguments), taken))
    return taken


@pytest.fixture
def routes(watched_programs, monkeypatch):
    """Those that the engine has taken. They follow the caches, so plans are made for the same ones on any CPU."""
    real, caches = machine._machine_with, {"line": 64, "l1": 48 << 10, "l2": 1 << 20, "l3": 32 << 20}
    caches |= {"cache_cores": 2, "caches": 1, "owned": 1.0, "bandwidth": 16e9}
    monkeypatch.setattr(machine, "_machine_with", lambda *given: real(*given)._replace(**caches))
    return watched_programs
