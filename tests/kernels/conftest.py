import numpy as np
import pytest

from hpcwino.kernels import available_isas
from hpcwino.operations import threads
from hpcwino.operations.scratch import scratch


@pytest.fixture(params=available_isas())
def isa(request, monkeypatch):
    monkeypatch.setenv("HPCWINO_ISA", request.param)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture(autouse=True)
def eager_threads_and_dirty_scratch(monkeypatch):
    """Small cases use all the threads that they ask for, and stale scratch shows as NaN."""
    monkeypatch.setattr(threads, "CYCLES_PER_THREAD", 1)
    scratch(1)[: 4 << 20] = 0xFF
