import numpy as np
import pytest
import torch
from support.watching import POISON

from hpcwino.algorithms import weight_gradient
from hpcwino.engine import threads
from hpcwino.engine.scratch import scratch


@pytest.fixture
def rng():
    torch.manual_seed(2027)
    return np.random.default_rng(2027)


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Unless a test asks for more, which even small cases then use."""
    monkeypatch.setattr(threads, "CYCLES_PER_THREAD", 1)
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def poisoned_scratch(monkeypatch):
    def poisoned(size):
        area = scratch(size)
        area[:size] = POISON
        return area

    monkeypatch.setattr(weight_gradient, "scratch", poisoned)
