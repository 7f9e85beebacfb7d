"""Each operator against ONNX Runtime, with seeded attributes: whole, in blocks, and the float64 reference."""

import numpy as np
import pytest
from scipy import special
from support.onnx_models import ModelWriter, assert_close, noise, onnx_runtime, poisoned_call, reference_of

from hpcwino import Network
from hpcwino.engine import available_isas
from hpcwino.onnx.evaluator import evaluate
from hpcwino.onnx.model import read_model

pytestmark = pytest.mark.usefixtures("canaries")

CHANNELS = 4


def draw(rng, low, high, count):
    return rng.integers(low, np.add(high, 1), count).tolist()


def filters_and_window(rng, axes):
    taps = draw(rng, 1, 4, axes)
    window = {
        "strides": draw(rng, 1, 3, axes),
        "dilations": draw(rng, 1, 2, axes),
        "group": int(rng.choice([1, 2])),
    }
    return rng.standard_normal((CHANNELS, CHANNELS // window["group"], *taps)), window


def conv(model, rng, axes):
    filters, window = filters_and_window(rng, axes)
    if rng.random() < 0.3:
        window |= {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]), "dilations": [1] * axes}
    else:
        window["pads"] = draw(rng, 0, 3, 2 * axes)
    model.Conv("x", filters, rng.standard_normal(CHANNELS), **window)


def conv_transpose(model, rng, axes):
    filters, window = filters_and_window(rng, axes)
    extra = draw(rng, 0, np.subtract(window["strides"], 1), axes)
    y = model.ConvTranspose(
        "x",
        filters,
        rng.standard_normal(CHANNELS),
        pads=draw(rng, 0, 2, 2 * axes),
        output_padding=extra,
        **window,
    )
    model.LeakyRelu(batch_norm(model, rng, axes, y))


def pool(model, rng, axes):
    taps = draw(rng, 1, 3, axes)
    window = {"kernel_shape": taps, "strides": draw(rng, 1, 3, axes), "ceil_mode": int(rng.integers(2))}
    window["pads"] = draw(rng, 0, np.subtract(taps * 2, 1), 2 * axes)
    if rng.random() < 0.5:
        model.MaxPool("x", dilations=draw(rng, 1, 2, axes), **window)
    else:
        model.AveragePool("x", count_include_pad=int(rng.integers(2)), **window)


def resize(model, rng, axes):
    options = {
        "mode": rng.choice(["nearest", "linear"]) if axes > 1 else "nearest",
        "coordinate_transformation_mode": rng.choice(["half_pixel", "pytorch_half_pixel", "asymmetric"]),
        "nearest_mode": rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    # Beside powers of two, ONNX Runtime's float32 positions break the ties of nearest resizing by chance.
    scales = [0.5, 1, 2, 2, 4] + [0.75, 1.5, 3] * (options["mode"] == "linear")
    model.Resize("x", None, [1.0, 1.0, *rng.choice(scales, axes)], **options)


def pad(model, rng, axes):
    mode = rng.choice(["constant", "edge", "reflect", "wrap"])
    before, after = (draw(rng, -2 if mode == "constant" else 0, 3, axes) for _ in range(2))
    model.Pad("x", [0, 0, *before, 0, 0, *after], rng.choice([0.0, 2.5]), mode=mode)


def pad_and_conv(model, rng, axes):
    widths = [0, 0, *draw(rng, 0, 2, axes)] * 2
    y = model.Pad("x", widths, mode=rng.choice(["constant", "edge", "reflect"]))
    model.Conv(y, rng.standard_normal((3, CHANNELS, *draw(rng, 3, 5, axes))), strides=draw(rng, 1, 2, axes))


def batch_norm(model, rng, axes, x="x"):
    return model.BatchNormalization(x, *rng.standard_normal((3, CHANNELS)), rng.uniform(0.5, 2, CHANNELS), epsilon=0.01)


def tangle(model, rng, axes):
    """A random graph of element-wise steps, convolutions and joins, in which any tensor may be read again."""
    tensors = ["x"]

    def constant():
        return rng.uniform(0.5, 2, (rng.choice([1, CHANNELS]), *[1] * axes))

    def any_tensor():
        return tensors[-1] if rng.random() < 0.6 else str(rng.choice(tensors))

    def convolved(x, channels=CHANNELS, filters=CHANNELS):
        weights = rng.standard_normal((filters, channels, *[3] * axes)) / np.sqrt(channels * 3**axes)
        return model.Conv(x, weights, pads=[1] * 2 * axes)

    def joined(x):
        inner = model.Concat(x, any_tensor(), axis=1)
        return convolved(model.Tanh(model.Concat(any_tensor(), inner, x, axis=1)), 4 * CHANNELS)

    steps = [
        *(model.Relu, model.Sigmoid, model.Tanh, model.Identity, convolved, convolved, joined, joined),
        lambda x: model.LeakyRelu(x, alpha=0.2),
        lambda x: model.Elu(x, alpha=0.7),
        lambda x: model.PRelu(x, constant()),
        lambda x: model.Clip(x, rng.choice([None, -0.5]), rng.choice([None, 1.0])),
        lambda x: model.Log(model.Add(model.Sigmoid(x), 0.1)),
        lambda x: model.Softmax(x, axis=1),
        lambda x: batch_norm(model, rng, axes, x),
        lambda x: rng.choice([model.Add, model.Sub, model.Mul])(x, any_tensor()),
        lambda x: rng.choice([model.Add, model.Sub, model.Mul, model.Div])(x, constant()),
        lambda x: rng.choice([model.Add, model.Sub, model.Mul])(constant(), x),
        lambda x: model.Div(rng.choice([x, model.name_of(constant())]), model.Add(model.Sigmoid(any_tensor()), 1.0)),
        lambda x: model.Mul(model.Sigmoid(convolved(any_tensor(), filters=1)), x),
    ]
    for _ in range(12):
        tensors.append(rng.choice(steps)(any_tensor()))
    model.Concat(tensors[-1], any_tensor(), any_tensor(), axis=1)


def check(content, x, rng):
    expected = onnx_runtime(content, x)
    network = Network(content, threads=2)
    assert_close(poisoned_call(network, x), expected)
    assert_close(evaluate(read_model(content), x)[0], expected)
    assert_close(reference := reference_of(network, x), expected)
    assert_close(network(x.astype(np.float64)), reference, 1e-12)
    thin = rng.integers(x.ndim - 2)  # along this axis, the last block is one or two values thick
    block = [size // 2 + 1 for size in expected.shape[2:]]
    block[thin] = max((expected.shape[2 + thin] - 1) // 2, 1)
    assert_close(poisoned_call(network.in_blocks(block), x), expected)
    region = tuple(range(*sorted(rng.choice(size + 1, 2, replace=False).tolist())) for size in expected.shape[2:])
    plan, index = network.plan(x.shape), (..., *(slice(part.start, part.stop) for part in region))
    out = np.full_like(expected[index], np.nan)
    plan.apply(x[..., *(slice(part.start, part.stop) for (part,) in plan.needs(region))], region, out)
    for part in out, reference_of(network, x, region):
        assert np.abs(part - expected[index]).max() <= 1e-4 * np.ptp(expected)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("write", [conv, conv_transpose, pool, resize, pad, pad_and_conv, tangle])
def test_operator_matches_onnx_runtime(write, seed, monkeypatch):
    monkeypatch.setenv("HPCWINO_ISA", available_isas()[seed % len(available_isas())])
    rng = np.random.default_rng(seed)
    axes = int(rng.choice([1, 2, 2, 3]))
    model = ModelWriter(CHANNELS, [None] * axes)
    write(model, rng, axes)
    check(model.content(), noise((2, CHANNELS, *draw(rng, 8, 11, axes - 1), *draw(rng, 8, 40, 1)), seed), rng)


@pytest.mark.parametrize(
    "padding", [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [14, 20]}]
)
def test_conv_transpose_with_derived_padding(padding):
    model = ModelWriter(2, [7, 9])
    model.ConvTranspose("x", noise((2, 3, 3, 5)), strides=[2, 2], **padding)
    check(model.content(), noise((2, 2, 7, 9)), np.random.default_rng(0))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("factor", [1, 2, 3])
def test_depth_to_space(mode, factor):
    model = ModelWriter(2 * factor**2, [None, None])
    model.DepthToSpace("x", blocksize=factor, mode=mode)
    check(model.content(), noise((2, 2 * factor**2, 5, 19)), np.random.default_rng(factor))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_to_an_odd_size(mode):
    model = ModelWriter(3, [None, None])
    model.Resize(
        "x",
        None,
        None,
        [25, 37],
        axes=[2, 3],
        mode=mode,
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric" if mode == "nearest" else "half_pixel",
    )
    check(model.content(), noise((1, 3, 12, 18)), np.random.default_rng(0))


@pytest.mark.parametrize("isa", available_isas())
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("operator", "exact"),
    [
        ("Sigmoid", special.expit),
        ("Tanh", np.tanh),
        ("Elu", lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x)),
    ],
)
def test_activations_are_within_4_ulp(operator, exact, dtype, isa, monkeypatch):
    monkeypatch.setenv("HPCWINO_ISA", isa)
    model = ModelWriter(1, [None])
    getattr(model, operator)("x")
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 20001), np.linspace(0, 100, 50001), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    expected = exact(x.astype(np.longdouble)).astype(np.float64)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(Network(model.content())(x[None])[0], expected, 4 * limits.eps, limits.tiny)


def test_softmax_survives_large_scores():
    model = ModelWriter(5, [None, None])
    model.Softmax("x", axis=1)
    x = noise((2, 5, 40, 61)) * 1000
    np.testing.assert_allclose(Network(model.content())(x), special.softmax(x.astype(float), 1), atol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_a_hole_spreads_over_its_windows_alone(operator, value):
    model = ModelWriter(1, [None, None])
    getattr(model, operator)("x", kernel_shape=[3, 3], pads=[1] * 4)
    x, expected = np.ones((2, 1, 9, 40), np.float32)
    x[0, 0, 0] = x[0, 4, 20] = expected[0, :2, :2] = expected[0, 3:6, 19:22] = value
    np.testing.assert_allclose(Network(model.content())(x), expected, 1e-6)


@pytest.mark.parametrize("operator", ["GlobalAveragePool", "GlobalMaxPool"])
def test_global_pooling_gates_an_image(operator):
    model = ModelWriter(CHANNELS, [None, None])
    gate = model.Conv(getattr(model, operator)("x"), noise((CHANNELS, CHANNELS, 1, 1)))
    model.Sub(model.Sigmoid(gate), "x")
    x = noise((3, CHANNELS, 41, 67))
    network = Network(model.content())
    for result in network(x), reference_of(network, x):
        assert_close(result, onnx_runtime(model.content(), x))


@pytest.mark.parametrize("groups", [1, 2, CHANNELS])
def test_normalisation_keeps_its_digits_under_a_large_offset(groups):
    model = ModelWriter(CHANNELS, [None, None], opset=21)
    model.GroupNormalization("x", np.full(CHANNELS, 2.0), np.ones(CHANNELS), num_groups=groups)
    x = noise((2, CHANNELS, 50, 91)) + np.arange(1000, 1000 + CHANNELS, dtype=np.float32)[:, None, None]
    grouped = x.astype(float).reshape(2, groups, -1)
    expected = (grouped - grouped.mean(2, keepdims=True)) / np.sqrt(grouped.var(2, keepdims=True) + 1e-5)
    assert_close(Network(model.content())(x), 2 * expected.reshape(x.shape) + 1)
