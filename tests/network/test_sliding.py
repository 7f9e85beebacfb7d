"""Overlapping patches with Gaussian weights, against MONAI's sliding window."""

import h5py
import numpy as np
import pytest
import torch
from monai.inferers import sliding_window_inference
from support.jobs import assert_same_bits, cli, launch, read, succeed, write
from support.onnx_models import ModelWriter, assert_close, noise, onnx_runtime, poisoned_call

from hpcwino import Network
from hpcwino.graph.plan import NetworkPlan
from hpcwino.results.network_reference import NetworkReference


def normalised(axes, scale=1):
    model = ModelWriter(2, [None] * axes)
    y = model.Conv("x", noise((16, 2, *[3] * axes)), pads=[1] * 2 * axes)
    y = model.Conv(
        model.Relu(model.InstanceNormalization(y, *noise((2, 16)))), noise((3, 16, *[3] * axes)), pads=[1] * 2 * axes
    )
    if scale != 1:
        model.Resize(y, None, [1.0, 1, *[scale] * axes], mode="linear")
    return model.content()


def in_monai(content, x, patch, overlap=0.25):
    def predict(batch):
        return torch.from_numpy(onnx_runtime(content, batch.numpy()))

    return sliding_window_inference(torch.from_numpy(x), patch, 64, predict, overlap, "gaussian").numpy()


@pytest.mark.parametrize(
    ("space", "patch", "overlap", "scale"),
    [
        ((100,), 16, 0.25, 1),
        ((37, 50), (16, 12), 0.25, 1),
        ((32, 21), 16, 0, 1),
        ((23, 9), 12, 0.8, 1),
        ((16, 5, 29), 8, 0.5, 1),
        ((7, 30), 12, 0.3, 3),
        ((9, 43), 16, 0.3, 0.5),
    ],
)
def test_patches_are_blended_as_in_monai(space, patch, overlap, scale):
    content, x = normalised(len(space), scale), noise((2, 2, *space))
    expected = in_monai(content, 2 * x + 1, patch, overlap)
    network = Network(content, patch=patch, overlap=overlap, pre="mul:2,add:1", post="abs")
    assert_close(whole := poisoned_call(network, x), np.abs(expected))
    plan = network.plan(x.shape)
    region = tuple(range(size // 3, size - 1) for size in expected.shape[2:])
    index = (..., *(slice(part.start, part.stop) for part in region))
    plan.apply(plan.needed(x[1:], region), region, out := np.full_like(whole[1:][index], np.nan))
    assert_same_bits(out, whole[1:][index])
    reference = NetworkReference(network.recipe(), space, x.dtype)
    assert_close(reference.expect(lambda indices: x[:, :, *np.ix_(*indices)], region).exact, expected[index])


@pytest.mark.usefixtures("in_tmp_path")
def test_run_has_the_same_bits_on_any_ranks_and_verifies(tmp_path):
    (tmp_path / "net.onnx").write_bytes(content := normalised(3))
    write("in.h5", x := noise((1, 2, 20, 31, 26)))
    job = "--model", "net.onnx", "--patch", 12, "--overlap", 0.4
    assert "36 patches of 12 × 12 × 12" in succeed("run", "in.h5", "one.h5", *job).out
    launch(3, "run", "in.h5", "three.h5", *job)
    assert_close(read("one.h5"), in_monai(content, x, 12, 0.4))
    assert_same_bits(read("three.h5"), read("one.h5"))
    succeed("verify", "three.h5", "--all")
    with h5py.File("one.h5", "r+") as file:
        file["data"][0, 1, 7, 7, 7] += 0.1
    assert cli("verify", "one.h5", "--all").status


def test_each_patch_is_computed_once(monkeypatch):
    entries, apply = [], NetworkPlan.apply
    monkeypatch.setattr(NetworkPlan, "apply", lambda plan, x, *rest: entries.append(len(x)) or apply(plan, x, *rest))
    Network(normalised(2), patch=16)(noise((2, 52, 40)))
    assert sum(entries) == 4 * 3


def test_model_that_shrinks_its_patches_needs_a_boundary():
    model, x = ModelWriter(1, [None]), noise((1, 1, 40))
    model.Conv("x", noise((1, 1, 3)))
    with pytest.raises(ValueError, match=r"makes 14 values of a patch of 16.*--boundary"):
        Network(model.content(), patch=16)(x)
    padded = ModelWriter(1, [None])
    padded.Conv("x", noise((1, 1, 3)), pads=[1, 1])
    assert_close(Network(model.content(), patch=16, boundary="constant")(x), in_monai(padded.content(), x, 16))
