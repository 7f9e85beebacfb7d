"""A small U-Net trains as it does in PyTorch alone. In float64, since training amplifies any rounding."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import train_unet
from support.train_unet import new_model, train

from hpcwino.torch import accelerate


@pytest.fixture(scope="module")
def in_pytorch():
    model = new_model()
    losses = train(model)
    assert losses[-1] < losses[0] / 3
    return losses, model.state_dict()


def test_it_trains_to_the_same_loss(in_pytorch):
    model = accelerate(new_model(), always=True)
    torch.testing.assert_close((train(model), model.state_dict()), in_pytorch, rtol=1e-9, atol=1e-9)


def test_two_processes_train_it_as_one_does(in_pytorch, tmp_path):
    paths = os.pathsep.join(str(Path(train_unet.__file__).parents[level]) for level in (1, 2))
    environment = os.environ | {"PYTHONPATH": paths, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "support.train_unet"]
    processes = [subprocess.Popen([*command, str(rank), tmp_path], env=environment) for rank in range(2)]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    (first, weights), (second, other_weights) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    torch.testing.assert_close(((first + second) / 2, weights), in_pytorch, rtol=1e-9, atol=1e-9)
