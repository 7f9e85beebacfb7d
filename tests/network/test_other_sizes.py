"""A network keeps its shape and its meaning at sizes other than that of its export, or is refused there."""

import numpy as np
import pytest
import torch
from support.jobs import read, refusal, succeed, write
from support.onnx_models import ModelWriter, assert_close, by_hand, noise, onnx_runtime, poisoned_call
from support.torch_models import export, in_pytorch, trained
from torch import nn
from torch.nn import functional as fn

from hpcwino import Network
from hpcwino.graph import front_end

both_exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


class Then(nn.Module):
    """A convolution, and then `rest`."""

    def __init__(self, rest):
        super().__init__()
        self.first, self.rest = nn.Conv2d(1, 4, 3, padding=1), rest

    def forward(self, x):
        return self.rest(self.first(x))


class Strided(nn.Module):
    """As MONAI's UNet: no skip connection has the full resolution."""

    def __init__(self, tail):
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(channels, 4, 3, 2, 1) for channels in (1, 4, 4))
        self.up = nn.ModuleList(nn.ConvTranspose2d(channels, 4, 3, 2, 1, 1) for channels in (4, 8, 8))
        self.tail = tail

    def forward(self, x):
        half = self.down[0](x).relu()
        quarter = self.down[1](half).relu()
        y = self.up[1](torch.cat([quarter, self.up[0](self.down[2](quarter))], 1))
        return self.tail(self.up[2](torch.cat([half, y], 1)))


@pytest.fixture
def written(tmp_path):
    def write_model(model, side=64, *, dynamo=False, dynamic=False):
        model = trained(model if isinstance(model, nn.Module) else Then(model))
        shape = (1 + dynamic, 1, side, side)
        return export(model, shape, tmp_path / "net.onnx", dynamo=dynamo, dynamic=dynamic), model

    return write_model


def mirrored_to(multiple, x):
    return np.pad(x, [(0, 0), (0, 0), *((0, -size % multiple) for size in x.shape[2:])], "reflect")


@pytest.mark.parametrize(
    ("side", "options"), [(16, {}), (15, {}), (16, {"dynamic": True}), (16, {"dynamo": True})], ids=str
)
def test_strided_unet_gives_the_inputs_shape(written, side, options):
    path, model = written(Strided(nn.Identity()), side, **options)
    network = Network(path)
    for rows in range(1, 26):
        x = noise((1, 1, rows, 23))
        holds_together = rows % 8 in (0, 7)
        expected = in_pytorch(model, x if holds_together else mirrored_to(8, x))[..., :rows, :23]
        assert_close(network(x), expected)
    assert_close(poisoned_call(network.in_blocks(8), x), expected)


@pytest.mark.parametrize(
    ("tail", "outputs"),
    [
        (nn.Upsample(scale_factor=2), lambda size: 2 * size),
        (nn.Conv2d(4, 2, 3, 2, 1), lambda size: (size + 1) // 2),
        (nn.Conv2d(4, 2, 3), lambda size: size - 2),
    ],
    ids=["enlarging", "strided", "unpadded"],
)
def test_no_output_stems_from_the_mirrored_values(written, tail, outputs):
    path, model = written(Strided(tail), 16)
    for rows in range(17, 23):
        x = noise((1, 1, rows, 16))
        assert_close(Network(path)(x), in_pytorch(model, mirrored_to(8, x))[:, :, : outputs(rows)])


def plus_enlarged(pool):
    return lambda h: h + fn.interpolate(pool(h), size=h.shape[2:], mode="bilinear")


class Pyramid(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def forward(self, h):
        return plus_enlarged(self.pool)(h)


class InlinePyramid(nn.Module):
    def forward(self, h):
        return h + fn.interpolate(fn.adaptive_avg_pool2d(h, 32), size=h.shape[2:])


SIZE_BOUND = {
    "adaptive average": plus_enlarged(lambda h: fn.adaptive_avg_pool2d(h, 2)),
    "adaptive maximum": plus_enlarged(lambda h: fn.adaptive_max_pool2d(h, 8)),
    "adaptive module": Then(Pyramid(nn.AdaptiveAvgPool2d(32))),
    "adaptive, small window": Then(InlinePyramid()),
    "adaptive rows": lambda h: h * fn.adaptive_avg_pool2d(h, (None, 1)),
    "whole window": lambda h: h + fn.avg_pool2d(h, 64),
    "window from the shape": plus_enlarged(lambda h: fn.avg_pool2d(h, int(h.shape[2]) // 2)),
    "literal size": lambda h: fn.interpolate(fn.interpolate(h, size=(32, 32)), size=h.shape[2:]),
    "odd factor": lambda h: fn.interpolate(h, scale_factor=0.7, mode="bilinear", recompute_scale_factor=True),
    "literal crop": lambda h: h[:, :, :32, -32:],
    "longest crop": lambda h: h[:, :, :70],
}
FROM_DYNAMO = ["adaptive average", "adaptive maximum", "adaptive module", "adaptive, small window", "whole window"]


@pytest.mark.parametrize(
    ("name", "dynamo"), [*((name, False) for name in SIZE_BOUND), *((name, True) for name in FROM_DYNAMO)]
)
def test_model_with_a_constant_of_its_size_runs_there_and_nowhere_else(written, name, dynamo):
    path, model = written(SIZE_BOUND[name], dynamo=dynamo)
    network, x = Network(path), noise((2, 1, 64, 64))
    for each in network, network.in_blocks(24):
        assert_close(poisoned_call(each, x), in_pytorch(model, x))
    for side in 48, 256:
        with pytest.raises(ValueError, match=r"only at the size \(64, .*node.*Export it.*--block and --halo"):
            network(noise((1, 1, side, side)))


def test_model_of_one_size_runs_on_patches_of_that_size(written, in_tmp_path):
    path, model = written(SIZE_BOUND["adaptive average"])
    write("in.h5", x := noise((1, 1, 100, 131)))
    job = "run", "in.h5", "out.h5", "--model", path
    assert "adaptive pooling" in refusal(*job)
    assert "not at (56, 56)" in refusal(*job, "--block", 40, "--halo", 8)
    succeed(*job, "--block", 48, "--halo", 8)
    assert_close(read("out.h5"), by_hand(lambda patch: in_pytorch(model, patch), x, 48, 8))
    succeed("verify", "out.h5", "--all")


def test_adaptive_pooling_under_dynamic_sizes_is_refused(written):
    path, _ = written(SIZE_BOUND["adaptive average"], dynamo=True, dynamic=True)
    with pytest.raises(ValueError, match=r"adaptive pooling.*Export it without dynamic sizes"):
        Network(path)


def test_whole_window_runs_at_its_size_under_dynamic_sizes(written):
    path, model = written(SIZE_BOUND["whole window"], dynamic=True)
    assert_close(Network(path)(x := noise((1, 1, 64, 64))), in_pytorch(model, x))


FREE = {
    "fixed window": (plus_enlarged(lambda h: fn.avg_pool2d(h, 8)), False),
    "pooling module": (Then(Pyramid(nn.AvgPool2d(32))), True),
    "global pooling": (lambda h: fn.interpolate(h.mean((2, 3), keepdim=True), size=h.shape[2:]) * h, False),
    "margins": (lambda h: h[:, :, 1:-3, 2 : h.shape[3] - 2], False),
}


@pytest.mark.parametrize("name", FREE)
def test_constant_with_one_meaning_holds_at_other_sizes(written, name):
    path, model = written(FREE[name][0], dynamo=FREE[name][1])
    assert_close(Network(path)(x := noise((2, 1, 32, 160))), in_pytorch(model, x))


def test_patches_follow_a_join_that_starts_with_global_pooling(written):
    path, model = written(FREE["global pooling"][0])
    x = noise((1, 1, 40, 50))
    assert_close(Network(path, block=16, halo=4)(x), by_hand(lambda patch: in_pytorch(model, patch), x, 16, 4))


@both_exporters
def test_sizes_are_computed_in_the_graphs_types(written, dynamo):
    path, _ = written(SIZE_BOUND["odd factor"], dynamo=dynamo, dynamic=True)
    network = Network(path)
    assert network.plan((1, 1, 100, 100)).output_shape[2:] == (70, 70)
    for side in range(10, 110, 10):
        assert_close(network(x := noise((1, 1, side, side + 3))), onnx_runtime(path, x))


def test_weights_are_rounded_as_the_graph_says():
    model = ModelWriter(1, [None])
    model.Add("x", model.Cast(model.Cast([2049.0], to=10), to=1))
    assert Network(model.content())(np.zeros((1, 1))).item() == 2048


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm, nn.utils.spectral_norm])
def test_normalised_weights_are_worked_out(written, wrap):
    path, model = written(Then(wrap(nn.Conv2d(4, 4, 3, padding=1))), 8)
    assert_close(Network(path)(x := noise((1, 1, 20, 30))), in_pytorch(model, x))


def batch_of(model):
    return model.Shape("x", end=1)


def grouped(model, there, back):
    return model.Reshape(model.InstanceNormalization(model.Reshape("x", there), np.ones(2), np.zeros(2)), back)


ON_THE_BATCH = {
    "first": lambda model: model.Slice("x", [0], [1], [0]),
    "last": lambda model: model.Slice("x", [-1], [2**62], [-4]),
    "at most eight": lambda model: model.Slice("x", [0, 1], [8, -1], [0, 2]),
    "all but one": lambda model: model.Slice("x", [0], model.Max(model.Sub(batch_of(model), [1]), [1]), [0]),
    "gather": lambda model: model.Gather("x", [0]),
    "reshape": lambda model: grouped(model, [1, 2, -1], model.Shape("x")),
    "resize": lambda model: model.Resize("x", None, [2.0, 1, 2, 2]),
    "mean": lambda model: model.Div("x", model.Cast(batch_of(model), to=1)),
    "margin": lambda model: model.Slice("x", batch_of(model), [2**62], [2]),
}


@pytest.mark.parametrize("name", ON_THE_BATCH)
def test_use_of_the_batch_axis_is_refused(name):
    ON_THE_BATCH[name](model := ModelWriter(2, [8, 8]))
    with pytest.raises(ValueError, match=rf"node '{model.nodes[-1].name[:4]}.*(batch|not supported on images)"):
        Network(model.content())


def test_slices_of_the_whole_batch_run():
    model = ModelWriter(2, [None, None])
    model.Slice(model.Slice("x", [0, 1], [2**63 - 1, -1], [0, 2]), [0], batch_of(model), [0])
    assert_close(Network(model.content())(x := noise((3, 2, 6, 7))), onnx_runtime(model.content(), x))


def test_reshape_that_is_no_group_norm_is_refused():
    grouped(model := ModelWriter(4, [8, 6]), [0, 2, -1], [0, 4, 6, 8])
    with pytest.raises(ValueError, match="reshapes an image"):
        Network(model.content())


def test_filters_that_depend_on_the_size_are_refused():
    model = ModelWriter(1, [None])
    model.Conv("x", model.Div(np.ones((1, 1, 3)), model.Cast(model.Shape("x", start=2), to=1)))
    with pytest.raises(ValueError, match="filters that depend on the image's size"):
        Network(model.content())(noise((1, 20)))


def test_result_that_kept_the_added_outputs_still_verifies_and_counts_as_finished(written, in_tmp_path, monkeypatch):
    path, _ = written(Strided(nn.Identity()), 16)
    write("in.h5", noise((18, 23)))
    job = "run", "in.h5", "out.h5", "--model", path
    with monkeypatch.context() as earlier:
        earlier.setattr(front_end, "GEOMETRY", 1)
        succeed(*job)
    succeed(*job)
    assert read("out.h5").shape == (4, 19, 24)
    succeed("verify", "out.h5", "--all")
