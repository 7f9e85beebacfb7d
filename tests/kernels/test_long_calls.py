"""Long calls go to the engine in short pieces, between which Python notices Ctrl-C."""

import random

import numpy as np
import pytest

import hpcwino
from hpcwino import Conv, Kernel
from hpcwino.algorithms import program
from hpcwino.operations import logs
from hpcwino.planning.windows import BOUNDARIES


@pytest.fixture
def pieces(monkeypatch):
    """The outputs of each call of the engine."""
    shapes, apply = [], program.ProgramPlan._apply_piece

    def noted(plan, x, region, out):
        shapes.append(out.shape)
        return apply(plan, x, region, out)

    monkeypatch.setattr(program.ProgramPlan, "_apply_piece", noted)
    return shapes


@pytest.mark.parametrize("seed", range(24))
def test_pieces_change_no_bit(seed, pieces, isa):
    chance, rng = random.Random(seed), np.random.default_rng(seed)
    axes = chance.randint(1, 3)

    def each(*choices):
        return [chance.choice(choices) for _ in range(axes)]

    options = {"boundary": each(*BOUNDARIES, "wrap"), "post": chance.choice(["", "log"])}
    if seed % 3 == 0:
        weights, kind = rng.random(each(1, 3, 4, 7)), Kernel
        options["missing"] = chance.choice(["propagate", "renormalize"])
    elif seed % 3 == 1:
        weights, kind = rng.standard_normal((8, 8, *[3] * axes)), Conv
        options |= {"algorithm": "winograd:4", "dilation": each(1, 1, 2)}
    else:
        weights, kind = rng.standard_normal((chance.choice([2, 9]), 8, *each(1, 2, 5))), Conv
        options |= {"stride": each(1, 2, 3), "dilation": each(1, 2)}
    x = rng.standard_normal((2, 8, *[(2000,), (45, 150), (17, 18, 70)][axes - 1]), np.float32)
    x.flat[rng.integers(x.size, size=3)] = np.nan, 1e9, np.inf
    whole = kind(weights, **options, threads=1)(x)
    assert len(pieces) == 1
    operation = kind(weights, **options, threads=1)
    operation.plan(x.shape)._uncut_values = whole.size / chance.choice([20, 100])
    np.testing.assert_array_equal(operation(x), whole)
    assert len(pieces) > 3


@pytest.mark.parametrize(
    ("operation", "shape"),
    [
        (Conv(np.ones((128, 128, 3, 3)), algorithm="direct", threads=1), (1, 128, 2000, 2000)),
        (Conv(np.ones((32, 32, 5, 5, 5)), threads=1), (32, 150, 150, 150)),
        (Kernel(np.tri(101), threads=1), (4000, 4000)),
        (Conv(np.ones((1, 1, 30001)), algorithm="direct", threads=1), (1, 10**7)),
        (Kernel("gaussian:300", threads=1), (4000, 4000)),
    ],
)
def test_an_interrupt_waits_only_for_one_short_piece(operation, shape, monkeypatch):
    def interrupted(plan, x, region, out):
        raise KeyboardInterrupt(plan.work(len(out), out.shape[2:]).direct_flops / plan.machine.lanes(4))

    monkeypatch.setattr(program.ProgramPlan, "_apply_piece", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        operation(np.empty(shape, np.float32))
    assert 2e8 < caught.value.args[0] < 4e9  # operations on vectors, of which a core does 10^10 a second


def test_a_long_logarithm_goes_in_pieces(monkeypatch, rng):
    x = rng.random((50, 101))
    expected = hpcwino.log(x)
    monkeypatch.setattr(logs, "_VALUES_AT_ONCE", 1000)
    np.testing.assert_array_equal(hpcwino.log(x.T), expected.T)
    np.testing.assert_array_equal(hpcwino.log(x, out=x), expected)
