"""Operators on pixels and channels, in the reshapes and transposes that exporters wrap them in."""

import numpy as np
import pytest
from onnx import TensorProto, load_from_string
from support.onnx_models import ModelWriter, assert_close, noise, onnx_runtime, poisoned_call, reference_of

from hpcwino import Network
from hpcwino.onnx.evaluator import evaluate
from hpcwino.onnx.model import read_model

END = 2**62


def as_float(m, x):
    return m.Cast(x, to=TensorProto.FLOAT)


def last(m, x="x"):
    return m.Transpose(x, perm=[0, 2, 3, 1])


def first(m, x):
    return m.Transpose(x, perm=[0, 3, 1, 2])


def in_groups(m):
    return m.Reshape("x", [0, 2, 3, 8, 12])


def back(m, x):
    return m.Reshape(x, [0, -1, 8, 12])


def shuffled(m):
    return back(m, m.Transpose(in_groups(m), perm=[0, 2, 1, 3, 4]))


def other(m):
    return m.Tanh(m.Gather("x", [1, 2, 3, 4, 5, 0], axis=1))


def vector(m):
    return m.Flatten(m.GlobalAveragePool("x"))


def gated(m, gate):
    return m.Mul("x", m.Unsqueeze(gate, [2, 3]))


ACTIVATIONS = "Abs Ceil Celu Erf Exp Floor Gelu HardSigmoid HardSwish Mish Neg Round Selu Sign Softplus Softsign"
# Each gets an input of (batch, 6, 8, 12).
CASES = {
    **{name: lambda m, name=name: getattr(m, name)("x") for name in [*ACTIVATIONS.split(), "ThresholdedRelu"]},
    **{name: lambda m, name=name: getattr(m, name)(other(m), "x", 0.1) for name in ("Min", "Max", "Sum", "Mean")},
    **{
        name: lambda m, name=name: as_float(m, m.Xor(getattr(m, name)("x", other(m)), getattr(m, name)(0.5, "x")))
        for name in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    },
    **{
        name: lambda m, name=name: m.Add(getattr(m, name)("x", [1]), getattr(m, name)(last(m), [1, 2, 3]))
        for name in ("ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax", "ReduceL1", "ReduceL2", "ReduceSumSquare")
    },
    "tanh Gelu": lambda m: m.Gelu("x", approximate="tanh"),
    "powers": lambda m: m.Add(m.Pow(m.Sqrt(m.Abs("x")), other(m)), m.Mul(m.Pow("x", 3.0), m.Pow(2.0, "x"))),
    "reciprocal": lambda m: m.Reciprocal(m.Add(m.Abs("x"), 1.0)),
    "where": lambda m: m.Where(m.And(m.Not(m.IsNaN("x")), m.Greater("x", 0.0)), other(m), noise((6, 1, 1))),
    "where by channel": lambda m: m.Where(noise((6, 1, 1)) > 0, 1.0, "x"),
    "casts": lambda m: as_float(m, m.Div(m.Cast(m.Mul("x", 9.0), to=TensorProto.INT64), 3)),
    "cast to a mask": lambda m: as_float(m, m.Cast(m.Relu("x"), to=TensorProto.BOOL)),
    "one hot": lambda m: as_float(m, m.Equal(m.ArgMax("x", axis=1), np.arange(6).reshape(6, 1, 1))),
    "last argmin": lambda m: as_float(m, m.ArgMin(m.Relu("x"), axis=1, select_last_index=1)),
    "slice": lambda m: m.Slice("x", [-1, 1], [0, END], [1, 3], [-2, 3]),
    "split": lambda m: m.Mul(*m.Split("x", axis=1, num_outputs=2, results=2)),
    "uneven split": lambda m: m.Mul(*m.Split("x", [1, 5], axis=1, results=2)),
    "gather": lambda m: m.Unsqueeze(m.Gather("x", -2, axis=1), [1]),
    "pad": lambda m: m.Pad("x", [0, 2, 1, 0, 0, -1, 0, 1], 1.5),
    "mirror channels": lambda m: m.Pad("x", [0, 2, 0, 0, 0, 1, 0, 0], mode="reflect"),
    "tile": lambda m: m.Tile("x", [1, 2, 1, 1]),
    "channel shuffle": lambda m: m.Sub(shuffled(m), "x"),
    "shuffle into filters": lambda m: m.Conv(m.PRelu(shuffled(m), noise((6, 1, 1))), noise((2, 6, 3, 3))),
    "shuffle into groups": lambda m: m.Conv(shuffled(m), noise((2, 3, 3, 3)), group=2),
    "maxout": lambda m: m.ReduceMax(in_groups(m), [1], keepdims=0),
    "softmax in groups": lambda m: back(m, m.Softmax(in_groups(m), axis=1)),
    "log softmax": lambda m: first(m, m.LogSoftmax(last(m))),
    "stack and average": lambda m: m.ReduceMean(
        m.Concat(m.Unsqueeze("x", [0]), m.Unsqueeze(other(m), [0]), axis=0), [0], keepdims=0
    ),
    "stack last": lambda m: m.ReduceSum(
        m.Mul(m.Concat(m.Unsqueeze("x", [4]), m.Unsqueeze(other(m), [4]), axis=4), [0.5, -2]), [4], keepdims=0
    ),
    "layer norm": lambda m: first(m, m.LayerNormalization(last(m), noise(6), noise(6, 1))),
    "layer norm of all": lambda m: m.LayerNormalization("x", np.ones((6, 8, 12)) * noise((6, 1, 1)), axis=1),
    "rows of pixels": lambda m: first(
        m, m.Reshape(m.Gemm(m.Reshape(last(m), [-1, 6]), noise((4, 6)), noise(4), transB=1, alpha=0.5), [-1, 8, 12, 4])
    ),
    "matrix on the left": lambda m: back(m, m.MatMul(noise((3, 6)), m.Reshape("x", [0, 6, -1]))),
    "matrix in groups": lambda m: first(
        m, m.Reshape(m.MatMul(m.Reshape(last(m), [0, 0, 0, 2, 3]), noise((3, 2))), [0, 0, 0, 4])
    ),
    "pooled vector": lambda m: gated(m, m.Softmax(m.Gemm(vector(m), noise((6, 6)), vector(m), beta=2.0))),
    "space to depth": lambda m: m.SpaceToDepth("x", blocksize=2),
    "unshuffle rows": lambda m: m.Reshape(
        m.Transpose(m.Reshape("x", [0, 6, 4, 2, 4, 3]), perm=[0, 3, 1, 5, 2, 4]), [0, 36, 4, 4]
    ),
    "unshuffle by slices": lambda m: m.Concat(
        *(m.Slice("x", start, [END, END], [2, 3], [2, 2]) for start in ([0, 0], [1, 0], [0, 1], [1, 1])), axis=1
    ),
    "pool by reshape": lambda m: m.ReduceMean(m.Reshape("x", [0, 6, 4, 2, 6, 2]), [3, 5], keepdims=0),
    "shuffle last": lambda m: first(
        m, m.Reshape(m.Transpose(m.Reshape(last(m), [0, 8, 12, 2, 3]), perm=[0, 1, 3, 2, 4]), [0, 16, 36, 1])
    ),
    "enlarge by tile": lambda m: m.Reshape(m.Tile(m.Unsqueeze("x", [3, 5]), [1, 1, 1, 2, 1, 3]), [0, 6, 16, 36]),
    "resize last": lambda m: first(m, m.Resize(last(m), None, [1.0, 2, 2, 1])),
    "cubic": lambda m: m.Resize("x", None, [1, 1, 2, 1.5], mode="cubic"),
    "cubic of Keras": lambda m: m.Resize(
        "x", None, [1.0, 1, 2, 2], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1
    ),
}


def check(content, x, expected=None):
    expected = onnx_runtime(content, x) if expected is None else expected
    network = Network(content)
    assert_close(poisoned_call(network, x), expected)
    assert_close(evaluate(read_model(content), x)[0], expected)
    if not network.lowering.obstacles:
        assert_close(network.in_blocks((3, 7))(x), expected)
    return network


@pytest.mark.parametrize("name", CASES)
def test_operator_matches_onnx_runtime(name, canaries):
    CASES[name](model := ModelWriter(6, [8, 12]))
    x = noise((2, 6, 8, 12))
    assert_close(reference_of(network := check(model.content(), x), x), network(x))


@pytest.mark.parametrize(
    "name", ["channel shuffle", "rows of pixels", "unshuffle rows", "shuffle last", "pool by reshape"]
)
def test_reshape_to_the_exported_size_holds_at_another(name):
    CASES[name](model := ModelWriter(6, [8, 12]))
    x = noise((1, 6, 16, 36))
    rows = [[onnx_runtime(model.content(), part) for part in np.split(row, 3, 3)] for row in np.split(x, 2, 2)]
    assert_close(Network(model.content())(x), np.block(rows))


def test_channels_last_model_takes_data_in_either_order():
    model = ModelWriter(3, [None, None], opset=11, channels_last=True)
    y = model.Conv(first(model, model.Mul("x", noise(3))), noise((2, 3, 3, 3)))
    modes = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    model.Softmax(last(model, model.Resize(y, np.zeros(0), [1, 1, 2, 1.5], **modes)), axis=3)
    network = check(model.content(), x := noise((2, 9, 12, 3)))
    np.testing.assert_array_equal(network(np.moveaxis(x, 3, 1)), np.moveaxis(network(x), 3, 1))
    np.testing.assert_array_equal(network(x[0]), network(x)[0])


def test_model_may_have_no_channel_axis():
    model = ModelWriter(9, [12])
    as_float(model, model.ArgMax(model.Conv(model.Unsqueeze("x", [1]), noise((4, 1, 3, 3))), axis=1, keepdims=0))
    check(model.content(), noise((2, 9, 12)))


@pytest.mark.parametrize(("opset", "mode"), [(7, "nearest"), (9, "linear"), (10, "nearest")])
def test_older_opset_is_converted(opset, mode):
    model = ModelWriter(2, [None, None], opset)
    y = model.Clip(model.Conv(model.Pad("x", pads=[0, 0, 1, 1] * 2, mode="edge"), noise((2, 2, 3, 3))), min=-1.0)
    if opset == 7:
        model.Upsample(y, scales=[1.0, 1.0, 2.0, 3.0], mode=mode)
    else:
        (model.Upsample if opset == 9 else model.Resize)(y, [1.0, 1, 2, 3], mode=mode)
    check(model.content(), noise((1, 2, 7, 9)))


def test_file_from_before_opsets_runs():
    filters, bias, x = noise((4, 1, 3, 3)), noise(4), noise((1, 1, 4, 4))
    old, new = ModelWriter(1, [4, 4]), ModelWriter(1, [None, None])
    y = old.Reshape(old.Add(old.Conv("x", filters, pads=[1] * 4), bias, broadcast=1, axis=1), shape=[-1, 1, 2, 2, 4, 4])
    old.Reshape(old.Transpose(y, perm=[0, 1, 4, 2, 5, 3]), shape=[-1, 1, 8, 8])
    new.DepthToSpace(new.Conv("x", filters, bias, pads=[1] * 4), blocksize=2)
    proto = load_from_string(old.content())
    proto.ClearField("opset_import")
    proto.ir_version = 1
    network = check(proto.SerializeToString(), x, onnx_runtime(new.content(), x))
    assert_close(network(x := noise((2, 1, 9, 5))), onnx_runtime(new.content(), x))


def test_whole_multiples_divide_exactly():
    model = ModelWriter(1, [None])
    model.Floor(model.Div("x", 41.0))
    np.testing.assert_array_equal(Network(model.content())(41 * np.arange(999, dtype=np.float32)[None])[0], range(999))


def rearranged_at_random(model, rng):
    """Cuts the axes into digits, shuffles them, acts along one, and puts them together in a new way."""
    digits = [("c", 2), ("c", 3), ("y", 4), ("c", 2), ("x", 4), ("c", 3)]
    order = rng.permutation(6)
    y = model.Transpose(model.Reshape("x", [0, *(size for _, size in digits)]), perm=[0, *(order + 1)])
    digits = [digits[place] for place in order]
    axis = int(rng.choice([number for number, (role, _) in enumerate(digits, 1) if role == "c"]))
    size, after = digits[axis - 1][1], [1] * (6 - axis)
    y = rng.choice(
        [
            lambda: model.Softmax(y, axis=axis),
            lambda: model.Sub(y, model.ReduceMax(y, [axis])),
            lambda: model.Mul(model.Gather(y, rng.integers(size, size=size), axis=axis), y),
            lambda: model.Where(model.Less(y, 0.0), noise((size, *after)), y),
            lambda: model.Slice(model.Concat(model.Tanh(y), y, axis=axis), [1], [size + 1], [axis]),
            lambda: model.LayerNormalization(y, [2.0], axis=min(order.tolist().index(at) for at in (2, 4)) + 1),
        ]
    )()
    homes = [role if role != "c" else rng.choice(["c", "c", "yy", "xx"]) for role, _ in digits]
    order = sorted(rng.permutation(6), key=lambda place: ["c", "y", "yy", "x", "xx"].index(homes[place]))
    sizes = [
        np.prod([size for (_, size), home in zip(digits, homes, strict=True) if home[0] == letter], dtype=int)
        for letter in "cyx"
    ]
    model.Reshape(model.Transpose(y, perm=[0, *(int(place) + 1 for place in order)]), [0, *sizes])


@pytest.mark.parametrize("seed", range(40))
def test_any_rearrangement_matches_onnx_runtime(seed):
    rearranged_at_random(model := ModelWriter(6, [8, 12]), np.random.default_rng(seed))
    check(model.content(), noise((2, 6, 8, 12)))
