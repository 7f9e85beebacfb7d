"""Small kernels over single channels, which are read in place through masks, beside the staged sweeps."""

import numpy as np
import pytest
from support.convolution import ORDINARY, apply_counting, apply_in_blocks, spread_out, worst_error
from support.layers import BOUNDARIES, pick

from hpcwino import Conv, Kernel
from hpcwino.engine.constants import Route
from hpcwino.engine.machine import this_machine


def among_nans(x):
    """The same values, where any load past the end of a row finds NaN."""
    frame = np.full((*x.shape[:-2], x.shape[-2] + 2, x.shape[-1] + 40), np.nan, x.dtype)
    frame[..., 1:-1, 20:-20] = x
    return frame[..., 1:-1, 20:-20]


def depthwise_layer(rng):
    taps, stride = pick(rng, (3, 1), (3, 1), (5, 1), (7, 1), (3, 2), (5, 2))
    depth = pick(rng, [], [], [pick(rng, 1, 2, 3, 5)])
    groups, filters = pick(rng, (1, 1), (7, 1), (4 if depth else 40, 1), (3, 2))
    options = {
        "stride": stride,
        "padding": pick(rng, "same", taps // 2, "valid", [*((2, 3) for _ in depth), (0, 9), (20, 1)]),
        "groups": groups,
        "boundary": [*(pick(rng, *BOUNDARIES) for _ in [*depth, 0]), pick(rng, "constant", "constant", *BOUNDARIES)],
    }
    sides = [*(6 for _ in depth), int(rng.integers(taps, 30)), pick(rng, taps, 14, 16, 17, 33, 56, 128, 191, 448)]
    dtype = pick(rng, np.float32, np.float64)
    x = rng.standard_normal((pick(rng, 1, 5), groups, *sides)).astype(dtype)
    weights = rng.standard_normal((groups * filters, 1, *depth, taps, taps)).astype(dtype)
    return x, weights, rng.standard_normal(len(weights)).astype(dtype), options


@pytest.mark.parametrize("seed", range(120))
def test_depthwise_layers_give_the_same_bits_by_every_route(seed, isa):
    rng = np.random.default_rng(seed)
    x, filters, bias, options = depthwise_layer(rng)
    x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    op = Conv(filters, bias, algorithm="direct", threads=pick(rng, 1, 3), **options)
    y, _ = apply_counting(op, x)
    assert worst_error(y, x, filters, bias, **options) <= ORDINARY
    np.testing.assert_array_equal(op(spread_out(x)), y)
    np.testing.assert_array_equal(op(among_nans(x)), y)
    np.testing.assert_array_equal(op(x[::-1, :, ::-1].copy()[::-1, :, ::-1]), y)
    np.testing.assert_array_equal(apply_in_blocks(op, x, pick(rng, 5, 200)), y)
    rectified = Conv(filters, bias, algorithm="direct", post="relu", **options)
    np.testing.assert_array_equal(rectified(x), np.maximum(y, 0))


@pytest.mark.parametrize("gaps", [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)])
@pytest.mark.parametrize(("batch", "groups"), [(9, 1), (3, 6)])
@pytest.mark.parametrize("side", [3, 5, 14])
def test_narrow_rows_spill_nowhere_outside_the_output(side, batch, groups, gaps, rng, isa, routes):
    x = rng.standard_normal((batch, groups, side, side), np.float32)
    op = Conv(rng.standard_normal((groups, 1, 3, 3), np.float32), groups=groups, algorithm="direct", threads=2)
    frame = np.full((batch + 1, *np.add(x.shape[1:], gaps)), np.nan, np.float32)
    out = op(x, out=frame[:batch, :groups, :side, :side])
    assert Route.STENCIL in routes
    np.testing.assert_array_equal(out, op(spread_out(x)))
    assert np.count_nonzero(~np.isnan(frame)) == out.size


@pytest.mark.parametrize("name", ["laplace", "sobel:x", "sobel:y"])
def test_zero_taps_do_not_spread_a_nan(name, rng, isa, routes):
    x = rng.standard_normal((3, 40, 300), np.float32)
    x[1, 20, 150] = np.nan
    op = Kernel(name)
    np.testing.assert_array_equal(op(x), op(spread_out(x)))
    assert np.count_nonzero(np.isnan(op(x))) == np.count_nonzero(op.kernel)
    assert {Route.STENCIL, Route.STAGED} <= routes


@pytest.mark.parametrize("boundary", ["constant", "symmetric"])
@pytest.mark.parametrize("skew", [0, 5])
@pytest.mark.parametrize("filters", [1, 16], ids=["stencil", "panels"])
def test_streamed_outputs_may_start_anywhere_in_a_cache_line(filters, skew, boundary, rng, isa, routes):
    x = rng.standard_normal((2, 1, 30, 320), np.float32)
    op = Conv(rng.standard_normal((filters, 1, 3, 3), np.float32), boundary=boundary, algorithm="direct")
    # Without an L3, every output is too large for it.
    plan = op.plan(x.shape, x.dtype, this_machine()._replace(l3=0))
    frame = np.full(filters * x.size + 64, np.nan, np.float32)
    out = frame[-frame.ctypes.data % 64 // 4 + skew :][: filters * x.size].reshape(plan.output_shape)
    plan.apply(x, (range(30), range(320)), out)
    assert (Route.STREAMED in routes) == (isa == "avx512" and (filters == 1 or skew == 0))
    np.testing.assert_array_equal(out, op(spread_out(x)))
    assert np.count_nonzero(~np.isnan(frame)) == out.size
