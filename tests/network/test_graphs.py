"""Graphs without a model file, and the arena in which their tensors lie."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import torch
from support.onnx_models import assert_close, noise
from support.torch_models import in_pytorch

from hpcwino import Network
from hpcwino.engine.machine import this_machine
from hpcwino.engine.threads import ThreadLimit
from hpcwino.graph.execution import Executor
from hpcwino.graph.front_end import FrontEnd, Lowered
from hpcwino.graph.layers import Convolution, Graph, Pointwise, Tensor
from hpcwino.graph.plan import NetworkPlan, NetworkState
from hpcwino.planning.boxes import cut, view_of, whole
from hpcwino.planning.steps import Step
from hpcwino.planning.windows import AxisMap, Window

FILTERS, BIAS, GAINS = noise((16, 16, 3, 3), 1) / 12, noise(16, 2), noise(16, 3)


class ByHand(FrontEnd):
    """A convolution, and the steps that `steps_with` gives for the input's tensor."""

    def __init__(self, steps_with):
        self._steps_with = steps_with

    @property
    def halo(self):
        return self.lower((9, 9)).graph.halo

    def lower(self, space):
        x = Tensor(16, space, (AxisMap(0, 1),) * 2)
        filtered, stepped, y = (dataclasses.replace(x) for _ in range(3))
        windows = tuple(Window(size, 1, 1, taps=3) for size in space)
        layers = [
            Convolution("filter", x, filtered, FILTERS, np.ones(16), BIAS, windows, groups=1),
            Pointwise("steps", filtered, stepped, self._steps_with(x)),
            Pointwise("post", stepped, y),
        ]
        return Lowered(Graph(x, y, layers), space, (0, 0), [])


def plan_by_hand(steps_with, x):
    return NetworkPlan(ThreadLimit(1), NetworkState(ByHand(steps_with), {}), x.shape, x.dtype, this_machine(), None)


def in_blocks(plan, x, extents):
    out = np.full(plan.output_shapes["y"], np.nan, x.dtype)
    for region in cut(whole(out.shape[2:]), extents):
        inputs = view_of(x, None, tuple(span for (span,) in plan.reads(region)["x"]))
        plan.compute({"x": inputs}, region, {"y": view_of(out, None, region)})
    return out


@pytest.mark.parametrize("extents", [(41, 50), (16, 23)])
def test_graph_built_by_hand_runs_in_any_blocks(extents, canaries):
    x = noise((2, 16, 41, 50))
    plan = plan_by_hand(lambda image: (Step("relu"), Step("mul", GAINS), Step("sub_from", image)), x)
    filtered = torch.conv2d(*map(torch.tensor, (x, FILTERS, BIAS)), padding=1).relu().numpy()
    assert_close(in_blocks(plan, x, extents), x - filtered * GAINS[:, None, None])
    assert plan.halo == (1, 1)
    assert "network of 1 convolutions" in str(plan)


def test_plans_load_no_front_end():
    script = "import sys, hpcwino.graph.patches; print([name for name in sys.modules if 'onnx' in name])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("name", ["espcn", "unet2d", "unet3d linear", "cropping", "assorted"])
def test_no_layer_writes_beyond_its_tensor(exported, name, canaries):
    path, model, shape = exported(name)
    x = noise(shape)
    for block in None, 19:
        assert_close(Network(path, block=block)(x), in_pytorch(model, x))


def test_canaries_notice_one_value_too_many(exported, monkeypatch, request):
    def overrun(inputs, out, threads):
        np.lib.stride_tricks.as_strided(out[-1, -1, -1], (out.shape[-1] + 1,))[...] = 0

    monkeypatch.setattr(Executor, "_convolution", lambda *_: overrun)
    request.getfixturevalue("canaries")
    with pytest.raises(AssertionError, match="beyond its tensor"):
        Network(exported("dncnn")[0])(noise((1, 1, 16, 16)))
