"""Small models in the manner of published ones, through calls, runs and verify."""

from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import torch
from support import published_kinds
from support.jobs import cli, read, real_file, succeed, write
from support.onnx_models import ModelWriter, assert_close, noise, onnx_runtime, poisoned_call
from support.torch_models import export, in_pytorch, trained
from torch import nn

from hpcwino import Network
from hpcwino.onnx import value_nodes
from hpcwino.results.network_reading import check_reading

pytestmark = pytest.mark.usefixtures("in_tmp_path")
both_exporters = pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])

# For each: the model, the shape that it is exported at, and another.
KINDS = {
    "real-esrgan": (lambda: published_kinds.RealEsrgan(4, 2, 1), (1, 3, 8, 8), (2, 3, 14, 22)),
    "nafnet": (lambda: published_kinds.NafBlock(4), (2, 4, 8, 8), (1, 4, 13, 22)),
    "convnext": (lambda: published_kinds.ConvNextBlock(6), (1, 6, 8, 8), (2, 6, 13, 22)),
    "volumetric": (published_kinds.Volumetric, (1, 1, 4, 4, 4), (2, 1, 5, 6, 11)),
    "unshuffle": (lambda: nn.Sequential(nn.PixelUnshuffle(3), nn.Conv2d(9, 2, 1)), (1, 1, 6, 6), (1, 1, 9, 27)),
}


@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": False, "opset_version": 13},
        {"dynamo": False, "dynamic": True},
        pytest.param({"dynamo": True}, marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", KINDS)
def test_model_matches_pytorch_at_another_size(name, options):
    make, export_shape, shape = KINDS[name]
    torch.manual_seed(0)
    network = Network(export(model := trained(make()), export_shape, "net.onnx", **options))
    assert_close(poisoned_call(network, x := noise(shape)), expected := in_pytorch(model, x))
    if not network.lowering.obstacles:
        assert_close(network.in_blocks(9)(x), expected)
    check_reading(network.lowering.model.content)


def test_keras_model_runs_on_data_with_the_channels_last():
    Path("care.onnx").write_bytes(published_kinds.keras_care([None, None], width=4))
    write("in.h5", x := noise((2, 24, 44, 1)))
    succeed("run", "in.h5", "out.h5", "--model", "care.onnx", "--axes", "nyxc", "--block", 16)
    assert_close(read("out.h5"), onnx_runtime("care.onnx", x))
    succeed("verify", "out.h5")


@both_exporters
def test_several_outputs_give_a_tuple_and_datasets(dynamo):
    torch.manual_seed(0)
    model, x = trained(published_kinds.Styled()), noise((2, 1, 20, 28))
    export(model, (1, 1, 8, 8), "net.onnx", dynamo=dynamo, output_names=["flows", "style", "cells/p"])
    expected = [each.detach().numpy() for each in model(torch.from_numpy(x))]
    flows, style, cells = Network("net.onnx")(x)
    assert style is None
    write("in.h5", x)
    summary = succeed("run", "in.h5", "out.h5:/net", "--model", "net.onnx", "--patch", "20,28").out
    assert "left out" in summary and "'style'" in summary
    for found, name, wanted in (flows, "flows", expected[0]), (cells, "cells_p", expected[2]):
        assert_close(found, wanted)
        assert_close(read("out.h5", f"net/{name}"), wanted)
    succeed("verify", "out.h5:/net", "--all")


def test_outputs_that_are_left_out_do_not_keep_blocks_from_being_exact():
    model, x = ModelWriter(1, [None, None]), noise((1, 1, 20, 30))
    y = model.Conv("x", noise((2, 1, 3, 3)))
    content = model.content(model.GlobalMaxPool(y), model.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]), y)
    with pytest.raises(ValueError, match="out must hold an array for each of the model's 3"):
        Network(content)(x, out=[x])
    out = np.full((1, 2, 18, 28), np.nan, np.float32)
    pooled, coarse, fine = Network(content).in_blocks(7)(x, out=[None, None, out])
    assert pooled is coarse is None and fine is out
    assert_close(out, onnx_runtime(model.content(y), x))


def test_first_espcn_file_runs_as_it_is():
    path = real_file("espcn_super_resolution.onnx")
    weights = [torch.tensor(onnx.numpy_helper.to_array(each)) for each in onnx.load(path).graph.initializer]
    y = torch.from_numpy(x := noise((1, 1, 40, 57)))
    for layer, (filters, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        y = torch.conv2d(y.relu() if layer else y, filters, bias, padding="same")
    write("in.h5", x)
    succeed("run", "in.h5", "out.h5", "--model", path, "--block", 60)
    assert_close(read("out.h5"), torch.pixel_shuffle(y, 3).numpy())
    succeed("verify", "out.h5")


def test_verify_notices_a_misread_operator(monkeypatch):
    model = ModelWriter(1, [None, None])
    model.Softplus(model.Conv("x", noise((2, 1, 3, 3))))
    Path("net.onnx").write_bytes(model.content())
    write("in.h5", noise((20, 20)))
    monkeypatch.setitem(value_nodes.PLAIN_STEPS, "Softplus", "relu")
    succeed("run", "in.h5", "out.h5", "--model", "net.onnx")
    outcome = cli("verify", "out.h5")
    assert outcome.status and "read the model differently" in outcome.err


def test_reading_is_checked_on_an_image_that_long_filters_leave_something_of():
    model = ModelWriter(1, [None])
    model.Conv("x", noise((1, 1, 901)))
    assert Network(model.content()).lowering.consumed == (900,)
    check_reading(model.content())


def test_verify_allows_either_label_at_a_tie_and_no_other():
    model, filters = ModelWriter(1, [None, None]), noise((1, 1, 3, 3))
    y = model.Conv("x", np.concatenate([filters, np.nextafter(filters, 9), filters - 1]), [0.0, 0, -99])
    model.Cast(model.ArgMax(y, axis=1, keepdims=0), to=1)
    Path("net.onnx").write_bytes(model.content())
    write("in.h5", noise((2, 30, 30)))
    succeed("run", "in.h5", "out.h5", "--model", "net.onnx")
    assert read("out.h5").shape == (2, 28, 28)
    succeed("verify", "out.h5", "--all")
    with h5py.File("out.h5", "r+") as file:
        file["data"][1, 5, 5] = 2
    assert cli("verify", "out.h5", "--all").status


@pytest.mark.parametrize("boundary", ["constant", "edge", "reflect", "symmetric", "wrap", "symmetric,wrap"])
def test_boundary_gives_a_network_without_padding_the_inputs_size(boundary):
    model = ModelWriter(1, [None, None])
    model.Conv(model.Relu(model.Conv("x", noise((3, 1, 5, 4)))), noise((2, 3, 3, 3)))
    x = noise((2, 1, 19, 23))
    modes = (boundary.split(",") * 2)[:2]
    padded = np.pad(np.pad(2 * x + 1, [(0, 0), (0, 0), (3, 3), (0, 0)], modes[0]), [(0, 0)] * 3 + [(2, 3)], modes[1])
    for block in None, 7:
        network = Network(model.content(), boundary=boundary, pre="mul:2,add:1", block=block)
        assert_close(poisoned_call(network, x), onnx_runtime(model.content(), padded))


@pytest.mark.parametrize("rows", [30, 31])
def test_boundary_suits_the_original_unet(exported, rows):
    path, model, _ = exported("cropping")
    write("in.h5", x := noise((1, 1, rows, 40)))
    succeed("run", "in.h5", "out.h5", "--model", path, "--boundary", "reflect", "--block", 16)
    padded = np.pad(x, [(0, 0), (0, 0), (6, 6 + rows % 2), (6, 6)], "reflect")
    assert_close(read("out.h5"), in_pytorch(model, padded)[:, :, :rows])
    succeed("verify", "out.h5", "--all")


def test_refused_model_runs_as_the_docs_wrap_it():
    model = ModelWriter(1, [None, None])
    model.Sin(model.Conv("x", noise((3, 1, 3, 3)), pads=[1] * 4))
    Path("other.onnx").write_bytes(model.content())
    write("in.h5", x := noise((2, 1, 40, 50)))
    text = (Path(__file__).parents[2] / "docs/networks.md").read_text()
    exec(text.partition("## Other models")[2].split("```")[1].removeprefix("python"), {})
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "symmetric")
    assert_close(read("out.h5"), onnx_runtime("other.onnx", padded)[..., 1:-1, 1:-1])
