"""hpcwino.torch with PyTorch's own tools."""

import copy
import io
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.profiler import profile

from hpcwino.algorithms import training, weight_gradient
from hpcwino.torch import accelerate, conv, conv_transpose, kernels, operators

ALL_THREE = {"convolve", "input_gradient", "weight_gradient"}


def operators_of(work):
    with profile() as recorded:
        work()
    return {event.name[9:] for event in recorded.events() if event.name.startswith("hpcwino::")}


def operators_of_step(model, x):
    return operators_of(lambda: model(x.requires_grad_()).square().sum().backward())


def small_model():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
        nn.ReLU(inplace=True),
        nn.Conv2d(8, 8, 3, stride=2, bias=False),
        nn.ConvTranspose2d(8, 2, 2, stride=2),
    )


def gradients(model, x):
    return torch.autograd.grad(model(x).square().sum(), list(model.parameters()))


@pytest.mark.parametrize(
    ("function", "x", "weight", "options"),
    [
        (conv, (2, 2, 7), (2, 2, 3), {"padding": 2, "padding_mode": "circular", "dilation": 2}),
        (conv, (1, 2, 5, 4), (2, 1, 3, 2), {"padding": 1, "stride": (2, 1), "groups": 2}),
        (conv, (1, 1, 3, 3, 3), (2, 1, 2, 2, 3), {"padding": "same", "padding_mode": "reflect"}),
        (conv_transpose, (1, 2, 3, 2), (2, 2, 3, 2), {"stride": 2, "padding": (1, 0), "output_padding": 1}),
    ],
)
def test_gradcheck_to_the_second_order(rng, function, x, weight, options):
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in (x, weight, (2,))]

    def layer(*tensors):
        return function(*tensors, always=True, **options)

    assert torch.autograd.gradcheck(layer, tensors)
    assert torch.autograd.gradgradcheck(layer, tensors, fast_mode=True)


@pytest.mark.parametrize("name", [*sorted(ALL_THREE), "channel_sums"])
def test_opcheck(rng, name):
    x, weight, bias, gradient = (
        torch.randn(shape, requires_grad=True) for shape in ((2, 4, 7, 6), (4, 4, 3, 3), (4,), (2, 4, 4, 6))
    )
    options = [2, 1], [1, 1], [1, 1], [1, 1], 1, "zeros", True
    arguments = {
        "convolve": (x, weight, bias, *options),
        "input_gradient": (gradient, weight, bias, x.shape, *options),
        "weight_gradient": (x, gradient, weight.shape, *options),
        "channel_sums": (x,),
    }
    assert set(torch.library.opcheck(getattr(operators, name), arguments[name]).values()) == {"SUCCESS"}


def test_the_operators_refuse_tensors_that_do_not_fit():
    x, weight, options = torch.ones(1, 2, 5), torch.ones(3, 2, 3), ([1], [0], [0], [1], 1, "zeros", True)
    for call in (
        lambda: operators.convolve(x, weight[:, :1], None, *options),
        lambda: operators.convolve(x, weight.double(), None, *options),
        lambda: operators.convolve(x, weight, torch.ones(2), *options),
        lambda: operators.input_gradient(torch.ones(1, 3, 2), weight, None, x.shape, *options),
        lambda: operators.weight_gradient(x, torch.ones(1, 3, 2), weight.shape, *options),
    ):
        with pytest.raises((ValueError, TypeError), match=r"fit|bias|holds"):
            call()


def test_a_model_keeps_its_parameters_its_keys_and_its_results(rng):
    plain, x = small_model(), torch.randn(2, 3, 13, 12)
    model = copy.deepcopy(plain)
    parameters = list(model.parameters())
    assert accelerate(accelerate(model), always=True) is model
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert (list(model.state_dict()), str(model)) == (list(plain.state_dict()), str(plain))
    torch.testing.assert_close(gradients(model, x), gradients(plain, x), rtol=1e-4, atol=1e-4)
    assert operators_of_step(model, x) >= ALL_THREE
    assert operators_of_step(torch.fx.symbolic_trace(model), x) >= ALL_THREE
    assert model[3](torch.ones(8, 3, 3), output_size=(7, 6)).shape == (2, 7, 6)


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        (lambda: nn.Conv2d(32, 32, 3, padding=1), (2, 32, 208, 208), ALL_THREE),
        (lambda: nn.Conv3d(32, 32, 3, padding=1), (1, 32, 16, 16, 16), ALL_THREE),
        (lambda: nn.Conv2d(64, 64, 1), (4, 64, 224, 224), ALL_THREE - {"weight_gradient"}),
        (
            lambda: nn.ConvTranspose2d(64, 64, 2, 2),
            (4, 64, 112, 112),
            {*ALL_THREE, "channel_sums"} - {"weight_gradient"},
        ),
        (lambda: nn.Conv2d(8, 64, 3).to(memory_format=torch.channels_last), (4, 8, 224, 224), set()),
        (lambda: nn.Conv2d(32, 32, 3), (1, 32, 8, 8), set()),
        (lambda: nn.Conv2d(32, 32, 3), (2, 32, 64, 64), set()),
        (lambda: nn.Conv2d(64, 64, 3, stride=3, dilation=2), (1, 64, 480, 480), set()),
    ],
)
def test_only_what_gains_leaves_pytorch(rng, layer, shape, expected):
    plain, x = layer(), torch.randn(shape)
    model = accelerate(copy.deepcopy(plain))
    assert operators_of_step(model, x) == expected
    for ours, theirs in zip(gradients(model, x), gradients(plain, x), strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_what_hpcwino_cannot_take_stays_with_pytorch(rng):
    plain, x = small_model(), torch.randn(2, 3, 9, 9)
    model = accelerate(copy.deepcopy(plain), always=True)
    with torch.autocast("cpu"):
        assert torch.equal(model(x), plain(x))
    assert model(x[:0]).shape == plain(x[:0]).shape
    assert torch.equal(torch.vmap(model)(x), torch.vmap(plain)(x))
    assert torch.equal(torch.func.jvp(model, (x,), (x,))[1], torch.func.jvp(plain, (x,), (x,))[1])
    assert torch.equal(model.bfloat16()(x.bfloat16()), plain.bfloat16()(x.bfloat16()))
    assert model.to("meta")(x.to("meta", torch.bfloat16)).is_meta


@pytest.mark.parametrize(
    "options", [{"stride": 0}, {"padding": -1}, {"groups": 2}, {"dilation": 9}, {"padding": "same", "stride": 2}]
)
def test_a_wrong_call_gets_pytorchs_error(options):
    x, weight = torch.ones(1, 2, 6, 6), torch.ones(2, 2, 3, 3)
    with pytest.raises(RuntimeError) as theirs:
        nn.functional.conv2d(x, weight, **options)
    with pytest.raises(RuntimeError) as ours:
        conv(x, weight, always=True, **options)
    assert str(ours.value) == str(theirs.value)


class Standardized(nn.Conv2d):
    def forward(self, x):
        return self._conv_forward(x, self.weight - self.weight.mean(), self.bias)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: Standardized(3, 4, 3),
        lambda: nn.LazyConv2d(4, 3),
        lambda: parametrizations.weight_norm(nn.Conv2d(3, 4, 3)),
        lambda: parametrizations.spectral_norm(nn.ConvTranspose2d(3, 4, 3)),
    ],
)
def test_subclasses_keep_their_ways(layer):
    x, outputs = torch.ones(1, 3, 6, 6).cumsum(2), []
    for change in (lambda model: model, lambda model: accelerate(model, always=True)):
        torch.manual_seed(1)
        model = change(layer())
        outputs.append(model(x))
    torch.testing.assert_close(*outputs)
    assert operators_of_step(model, x) >= ALL_THREE
    if parametrize.is_parametrized(model):
        parametrize.remove_parametrizations(model, "weight")
    assert operators_of_step(copy.deepcopy(model), x) >= ALL_THREE


def test_a_saved_model_loads_in_a_new_process(rng, tmp_path):
    model, x = accelerate(small_model(), always=True), torch.randn(1, 3, 9, 9)
    torch.save((model, x, model(x)), tmp_path / "model.pt")
    program = "import sys, torch; m, x, y = torch.load(sys.argv[1], weights_only=False); assert torch.equal(m(x), y)"
    subprocess.run([sys.executable, "-c", program, tmp_path / "model.pt"], check=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("convert", [lambda model, _: torch.jit.script(model), torch.jit.trace])
def test_torchscript_holds_pytorchs_operators(rng, convert):
    plain, x, file = small_model(), torch.randn(1, 3, 9, 9), io.BytesIO()
    torch.jit.save(convert(accelerate(copy.deepcopy(plain), always=True), x), file)
    assert torch.equal(torch.jit.load(io.BytesIO(file.getvalue()))(x), plain(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export_holds_standard_operators(rng, tmp_path, dynamo):
    model, x, path = accelerate(small_model(), always=True).eval(), torch.randn(1, 3, 9, 9), tmp_path / "model.onnx"
    torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=dynamo, verbose=False)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    np.testing.assert_allclose(found, model(x).detach(), atol=1e-5)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("always", [False, True])
def test_compile_makes_one_graph_for_all_sizes(rng, backend, always):
    torch.compiler.reset()
    model = accelerate(small_model() if always else nn.Sequential(nn.Conv2d(32, 32, 3), nn.ReLU()), always=always)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for side in (13, 16) if always else (208, 212):
        x = torch.randn(2, model[0].in_channels, side, side, requires_grad=True)
        torch.testing.assert_close(gradients(compiled, x), gradients(model, x), rtol=1e-4, atol=1e-3)
    assert operators_of_step(compiled, x) >= ALL_THREE


def test_new_weights_are_used_and_cost_no_planning(rng, monkeypatch):
    layer, x = accelerate(nn.Conv2d(32, 32, 3), always=True), torch.randn(2, 32, 64, 64, requires_grad=True)
    layer(x).sum().backward()
    for module, name in ((training, "tiles_worth_trying"), (weight_gradient, "best_tiling")):
        monkeypatch.delattr(module, name)
    layer.weight.data.mul_(-2)  # which no version counter sees
    torch.testing.assert_close(layer(x), nn.functional.conv2d(x, layer.weight, layer.bias), rtol=1e-3, atol=1e-3)
    layer(x).sum().backward()


def test_a_large_result_is_an_ordinary_tensor(rng):
    x, weight = torch.randn(1, 1, 512, 512, requires_grad=True), torch.randn(4, 1, 3, 3)
    ours, theirs = conv(x, weight, padding=1, always=True).relu_(), nn.functional.conv2d(x, weight, padding=1).relu_()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (ours, theirs)), rtol=0, atol=1e-3)


def test_tensors_are_read_in_place_and_stay_resizable(rng):
    x = torch.randn(2, 4, 9, 9)[:, 1:, :, 2:]
    view = kernels._array(x)
    assert view.ctypes.data == x.data_ptr() and np.array_equal(view, x.tolist())
    conv(x, torch.ones(2, 3, 3, 3), always=True)
    assert x.untyped_storage().resizable()
