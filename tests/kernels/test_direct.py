"""The direct sum's routes: in place or staged, packed or scattered, to the output or through scratch."""

import numpy as np
import pytest
from support.convolution import ORDINARY, apply_counting, apply_in_blocks, spread_out, worst_error
from support.layers import BOUNDARIES, pick

from hpcwino import Conv, Kernel
from hpcwino.engine.constants import Route


def wide_layer(rng):
    axes = pick(rng, 1, 2, 2, 3)
    taps = [pick(rng, 1, 2, 3, 3, 5, 8) for _ in range(axes)]
    groups, channels, filters = pick(rng, (1, 1, 1), (3, 1, 1), (2, 1, 2), (1, 5, 33), (2, 3, 9))
    if channels > 1 and rng.random() < 0.7:
        taps = [1] * axes
    options = {
        "stride": [*(pick(rng, 1, 1, 2, 3) for _ in range(axes - 1)), 1],
        "dilation": [pick(rng, 1, 1, 2) for _ in range(axes)],
        "padding": pick(rng, "same", "same", "valid", 2),
        "groups": groups,
        "boundary": [pick(rng, *BOUNDARIES) for _ in range(axes)],
    }
    sizes = [int(rng.integers(2 * size, 2 * size + 14)) for size in taps[:-1]] + [int(rng.integers(230, 330))]
    dtype = pick(rng, np.float32, np.float64)
    x = rng.standard_normal((pick(rng, 1, 2), groups * channels, *sizes)).astype(dtype)
    weights = rng.standard_normal((groups * filters, channels, *taps)).astype(dtype)
    return x, weights, rng.standard_normal(len(weights)).astype(dtype), options


@pytest.mark.parametrize("seed", range(60))
def test_wide_rows_in_place_give_the_bits_of_staged_ones(seed, isa):
    rng = np.random.default_rng(seed)
    x, filters, bias, options = wide_layer(rng)
    op = Conv(filters, bias, algorithm="direct", threads=pick(rng, 1, 3), **options)
    y, _ = apply_counting(op, x)
    assert worst_error(y, x, filters, bias, **options) <= ORDINARY
    np.testing.assert_array_equal(op(spread_out(x)), y)
    np.testing.assert_array_equal(apply_in_blocks(op, x, 200), y)
    logs, counts = apply_counting(Conv(filters, bias, algorithm="direct", post="log", **options), x)
    assert counts.spoiled_by_log == np.count_nonzero(y <= 0)
    np.testing.assert_allclose(logs[y > 0], np.log(y[y > 0]), rtol=1e-6)


@pytest.mark.parametrize("kind", ["dense", "sparse", "separable"])
@pytest.mark.parametrize("taps", [(5, 6), (34, 33), (4, 5, 6), (5, 1, 7), (1100,)])
def test_kernels_over_wide_rows(taps, kind, rng, isa, routes, monkeypatch):
    monkeypatch.setattr("hpcwino.algorithms.fft.FEWEST_TAPS", 10**6)
    kernel = rng.standard_normal(taps).astype(np.float32)
    if kind == "sparse":
        kernel *= rng.random(taps) < 0.5
    elif kind == "separable":
        kernel = np.prod(np.meshgrid(*(rng.integers(1, 9, size) for size in taps), indexing="ij"), axis=0)
    x = rng.standard_normal((1, 1, *(size + 9 for size in taps[:-1]), taps[-1] + 230), np.float32)
    op = Kernel(kernel, flip=False, padding=2, boundary="reflect", threads=1)
    y, _ = apply_counting(op, x)
    assert worst_error(y, x, kernel[None, None], padding=2, boundary="reflect") <= ORDINARY
    assert Route.IN_PLACE in routes
    routes.clear()
    np.testing.assert_array_equal(op(spread_out(x)), y)
    assert routes == {Route.STAGED}


@pytest.mark.parametrize(("channels", "side", "taps"), [(3000, 9, 3), (700, 3, 1), (150, 14, 1), (1200, 5, 5)])
def test_many_terms_are_summed_in_the_same_order_however_they_are_packed(channels, side, taps, rng, isa, routes):
    x = rng.standard_normal((3, channels, side, side), np.float32)
    filters = rng.standard_normal((34, channels, taps, taps), np.float32)
    y, _ = apply_counting(Conv(filters, algorithm="direct"), x)
    assert worst_error(y, x, filters) <= ORDINARY
    assert Route.PACKED_TERMS in routes
    np.testing.assert_array_equal(Conv(filters[:9], algorithm="direct")(x), y[:, :9])


def test_nothing_is_written_around_a_view(rng, isa):
    x = rng.standard_normal((2, 6, 7, 240), np.float32)
    for filters, groups in (((6, 1, 3, 3), 6), ((6, 6, 1, 1), 1), ((6, 6, 3, 3), 1)):
        op = Conv(rng.standard_normal(filters), groups=groups, algorithm="direct")
        for width in (3, 13, 240):
            frame = np.full((2, 8, 9, width + 2), 7, np.float32)
            op(x[..., :width], out=frame[:, 1:-1, 1:-1, 1:-1])
            np.testing.assert_array_equal(frame[:, 1:-1, 1:-1, 1:-1], op(x[..., :width]))
            frame[:, 1:-1, 1:-1, 1:-1] = 7
            assert (frame == 7).all()


@pytest.mark.parametrize(("filters", "dilation"), [((32, 16, 31, 31), 6), ((64, 64, 15, 15), 8), ((32, 16, 1024), 8)])
def test_wide_halos_do_not_blow_scratch_up(filters, dilation):
    space = (2000,) * 2 if len(filters) == 4 else (100_000,)
    plan = Conv(np.ones(filters), dilation=dilation, algorithm="direct").plan((1, filters[1], *space))
    assert plan.memory(1, space, 1)[0] < 64 << 20
