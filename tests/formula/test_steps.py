"""The table of element-wise steps and the channel layers, on graphs that are built by hand."""

import dataclasses

import numpy as np
import pytest

from hpcwino.engine.constants import REGISTERS, StepCode
from hpcwino.engine.machine import this_machine
from hpcwino.graph.execution import Executor
from hpcwino.graph.fusion import fuse
from hpcwino.graph.layers import ChannelReduce, Channels, Fused, Graph, Pointwise, Tensor
from hpcwino.planning.steps import STEPS, SWAPPED, Step, power
from hpcwino.planning.windows import AxisMap

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 2, -2, 3, -3, 2**23 + 1, 1e-30, -1e30, np.inf, -np.inf, np.nan]
EXACT = {*SWAPPED, "take", "where", "fmin", "fmax", "not", "isnan", "sqrt", "round", "round_down", "round_up", "trunc"}
EXACT -= {"pow", "pow_into"}


def tensor_like(array):
    return Tensor(array.shape[1], array.shape[2:], (AxisMap(0, 1),) * (array.ndim - 2))


def run(graph, *inputs):
    graph = fuse(graph)
    executor = Executor(graph, graph.output.whole, this_machine(), inputs[0].dtype)
    outputs = [np.full((len(inputs[0]), *each.shape[1:]), 7, inputs[0].dtype) for each in graph.outputs]
    arena = np.full(len(inputs[0]) * executor.layout.arena_values, np.nan, inputs[0].dtype)
    executor.run(inputs, outputs, arena, 2)
    return outputs


def stepped(steps_with, x, *others):
    first, *more = map(tensor_like, (x, *others))
    y = dataclasses.replace(first)
    return run(Graph(first, y, [Pointwise("steps", first, y, steps_with(*more))], tuple(more)), x, *others)[0]


def test_the_table_has_a_row_for_each_code():
    assert sorted(Step(name).code for name in STEPS) == list(StepCode)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_step_is_as_numpy_has_it(isa, dtype):
    random = np.random.default_rng(0)
    pairs = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))
    x, other = np.hstack([pairs, random.normal(size=(2, 1200)) * [[4], [2]]]).astype(dtype)[:, None, None]
    for name, kind in STEPS.items():
        operand = other.astype(np.float64) if kind.takes_value else 0.0
        if name == "where":
            found, operand = stepped(lambda each: (Step("where", (each, 5.0)),), x, other), (operand, 5.0)
        elif kind.takes_value:
            found = stepped(lambda each, name=name: (Step(name, each),), x, other)
        else:
            found = stepped(lambda name=name: (Step(name),), x)
        expected, eps = kind.in_numpy(x.astype(np.float64), operand).astype(dtype), np.finfo(dtype).eps
        if name == "floor":  # its operand is a finite number
            found, expected = found[other == other], expected[other == other]
        least = 4 * eps if name in ("gelu", "hardswish") else np.finfo(dtype).tiny
        ulps = 6 + np.abs(np.nan_to_num(np.log2(np.abs(expected)), posinf=0, neginf=0)) * name.startswith("pow")
        is_close = np.isclose(found, expected, *(0, 0) if name in EXACT else (ulps * eps, least), equal_nan=True)
        assert is_close.all(), (name, found[~is_close], expected[~is_close])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_reaches_from_the_subnormal_numbers_to_infinity(isa, dtype):
    limits = np.finfo(dtype)
    x = np.linspace(np.log(limits.smallest_subnormal) - 2, np.log(limits.max) + 2, 4001, dtype=dtype)[None, None]
    expected = np.exp(x.astype(np.longdouble)).astype(dtype)
    found = stepped(lambda: (Step("exp"),), x)
    np.testing.assert_allclose(found, expected, rtol=2 * limits.eps, atol=limits.smallest_subnormal)


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 0.5, -1, -2, 0, 2.2])
def test_constant_powers(exponent):
    x = np.random.default_rng(1).normal(size=(1, 1, 99))
    np.testing.assert_allclose(stepped(lambda: power(exponent), x), x**exponent, rtol=1e-14)


def test_a_web_of_steps_is_one_pass_with_several_outputs():
    x = np.random.default_rng(2).normal(size=(2, 6, 5, 37))
    first = tensor_like(x)
    even, back, product, gate, y, z = (dataclasses.replace(first, channels=3) for _ in range(6))
    layers = [
        Channels("even", first, even, range(0, 6, 2)),
        Channels("back", first, back, range(2, -1, -1)),
        Pointwise("product", even, product, (Step("mul", back),)),
        Pointwise("gate", product, gate, (Step("greater", np.array([0.0, 0.1, 0.2])),)),
        Pointwise("y", gate, y, (Step("where", (product, even)), Step("sub", product))),
        Pointwise("z", back, z),
    ]
    graph = Graph(first, y, layers, more_outputs=(z,))
    assert [type(layer) for layer in fuse(graph).layers] == [Fused, Fused]
    values = x[:, ::2] * x[:, 2::-1]
    expected = np.where(values > np.array([0.0, 0.1, 0.2])[:, None, None], values, x[:, ::2]) - values
    np.testing.assert_array_equal(run(graph, x), [expected, x[:, 2::-1]])


def test_more_live_values_than_registers():
    x = np.random.default_rng(3).normal(size=(1, 1, 50))
    first = tensor_like(x)
    *terms, y = (dataclasses.replace(first) for _ in range(3 * REGISTERS + 1))
    layers = [Pointwise("term", first, term, (Step("mul", float(n)),)) for n, term in enumerate(terms)]
    layers.append(Pointwise("sum", first, y, tuple(Step("add", term) for term in terms)))
    np.testing.assert_allclose(run(Graph(first, y, layers), x)[0], x * (1 + sum(range(len(terms)))))


@pytest.mark.parametrize(
    ("kind", "reduce"),
    [("add", np.sum), ("minimum", np.min), ("maximum", np.max), ("fmax", np.nanmax), ("argmax", np.argmax)],
)
@pytest.mark.parametrize("width", [1, 64, 1061])
def test_channels_are_reduced_as_in_numpy(isa, kind, reduce, width):
    x = np.random.default_rng(4).choice([-np.inf, -1, 0, 2, 2, 3, np.nan], (2, 5, 3, width)).astype(np.float32)
    first = tensor_like(x)
    y = dataclasses.replace(first, channels=1)
    (found,) = run(Graph(first, y, [ChannelReduce(kind, first, y, kind)]), x)
    np.testing.assert_array_equal(found, reduce(x, 1, keepdims=True))
