import functools
import threading

import numpy as np
import pytest
from support import torch_models
from support.torch_models import UNet
from support.watching import POISON, WatchedProgram

from hpcwino.algorithms.program import ProgramPlan
from hpcwino.graph.arena import ArenaLayout
from hpcwino.graph.execution import Executor

CANARY_VALUES = 1024  # at each end of an arena

# For each: the model, the shape that it is exported at, and another shape that its pooling allows.
MODELS = {
    "dncnn": (lambda: torch_models.dncnn(32, 5), (1, 1, 16, 16), (2, 1, 45, 67)),
    "espcn": (lambda: torch_models.espcn(32), (1, 1, 16, 16), (2, 1, 23, 37)),
    "unet2d": (lambda: UNet(2, (16, 32, 32)), (2, 1, 16, 16), (2, 1, 76, 92)),
    "unet2d linear": (lambda: UNet(2, (16, 32, 32), "to_skip"), (2, 1, 16, 16), (2, 1, 76, 92)),
    "unet3d": (lambda: UNet(3, (16, 16)), (2, 1, 8, 8, 8), (1, 1, 22, 24, 30)),
    "unet3d linear": (lambda: UNet(3, (16, 16), "linear"), (2, 1, 8, 8, 8), (1, 1, 22, 24, 30)),
    "groupnorm": (
        lambda: UNet(3, (4, 8), "nearest", torch_models.group_norm),
        (2, 1, 8, 8, 8),
        (1, 1, 12, 20, 26),
    ),
    "cropping": (torch_models.CroppingUNet, (2, 1, 28, 28), (2, 1, 46, 60)),
    "assorted": (torch_models.Assorted, (2, 1, 16, 16), (2, 1, 26, 38)),
}


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Gives a model's ONNX file, the PyTorch model, and a shape of data for it."""

    @functools.cache
    def export(name, *, dynamo=False, dynamic=False):
        make, export_shape, shape = MODELS[name]
        model, path = make(), tmp_path_factory.mktemp("model") / "net.onnx"
        return torch_models.export(model, export_shape, path, dynamo=dynamo, dynamic=dynamic), model, shape

    return export


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    """Neither the arena nor the engine's scratch holds anything of an earlier run."""
    run, make = Executor.run, ProgramPlan._checked_program

    def run_poisoned(executor, x, out, arena, threads):
        arena.view(np.uint8)[...] = POISON
        return run(executor, x, out, arena, threads)

    monkeypatch.setattr(Executor, "run", run_poisoned)
    monkeypatch.setattr(ProgramPlan, "_checked_program", lambda *arguments: WatchedProgram(make(*arguments), set()))


@pytest.fixture
def canaries(monkeypatch):
    """After each layer, all of the arena beyond its result must be as before: gaps, other tensors and both ends."""
    carve, prepare, current = ArenaLayout.arrays, Executor._prepare, threading.local()

    def carve_between_canaries(layout, x, out, arena):
        current.bytes = np.full((arena.size + 2 * CANARY_VALUES) * arena.itemsize, POISON, np.uint8)
        return carve(layout, x, out, current.bytes.view(arena.dtype)[CANARY_VALUES:-CANARY_VALUES])

    def prepare_watched(executor, layer, box):
        action = prepare(executor, layer, box)

        def watched(inputs, out, threads):
            before, old = current.bytes.copy(), out.copy()
            counts = action(inputs, out, threads)
            result, out[...] = out.copy(), old
            assert np.array_equal(current.bytes, before), f"{layer.name} wrote beyond its tensor"
            out[...] = result
            return counts

        return watched

    monkeypatch.setattr(ArenaLayout, "arrays", carve_between_canaries)
    monkeypatch.setattr(Executor, "_prepare", prepare_watched)
