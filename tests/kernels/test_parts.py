"""A Conv whose kernels are padded with zeros, or separable, in parts."""

import functools

import numpy as np
import pytest
from support.convolution import apply_counting, apply_in_blocks, worst_error
from support.layers import make_hostile, pick, random_layer

from hpcwino import Conv
from hpcwino.algorithms import parts


def with_margins(rng, filters):
    """Two sizes of kernels, anywhere in the window."""
    kept = np.zeros_like(filters)
    for half in np.array_split(np.arange(len(filters)), 2):
        box = [slice(first := rng.integers(n), rng.integers(first, n) + 1) for n in filters.shape[2:]]
        kept[half, :, *box] = filters[half, :, *box]
    return kept


def products(rng, count, taps):
    lines = ([rng.integers(-4, 5, n) if rng.random() < 0.8 else np.ones(n) for n in taps] for _ in range(count))
    return np.array([functools.reduce(np.multiply.outer, each) for each in lines], float)[:, None]


@pytest.mark.parametrize("seed", range(80))
def test_parts_give_what_the_whole_would(seed, isa, monkeypatch):
    rng = np.random.default_rng([7, seed])
    x, filters, bias, options, _ = random_layer(rng)
    if seed % 4:
        filters = with_margins(rng, filters)
    else:
        x, filters = x[:, : options["groups"]], products(rng, len(filters), [(60,), (9, 8), (4, 5, 6)][x.ndim - 3])
        options |= {"dilation": 1, "padding": "same"}
    make_hostile(rng, x)
    x.flat[rng.integers(x.size)] = pick(rng, 1, np.nan, np.inf)
    monkeypatch.setattr(parts, "parts_cycles", lambda *_: -1e12)
    op = Conv(filters, bias, **options)
    y, _ = apply_counting(op, x)
    assert worst_error(y, x, filters, bias, **options) <= 1
    np.testing.assert_array_equal(apply_in_blocks(op, x, 11), y)


def executed(filters, shape, **options):
    return Conv(filters, **options).plan(shape).work(shape[0], shape[2:]).executed_flops


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_zeros_around_kernels_cost_nothing(padding, rng, isa):
    filters = rng.standard_normal((32, 32, 3, 3)).astype(np.float32)
    padded = np.pad(filters, [(0, 0), (0, 0), (1, 1), (1, 1)])
    assert executed(padded, (4, 32, 200, 200)) == executed(filters, (4, 32, 200, 200))
    x = rng.standard_normal((1, 32, 30, 50), np.float32)
    assert worst_error(Conv(padded, padding=padding)(x), x, padded, padding=padding) <= 0.1


def test_separable_kernels_cost_their_lines(rng):
    assert executed(products(rng, 4, (11, 11)), (1, 4, 999, 999), groups=4) <= 2 * 22 * 4 * 999**2


@pytest.mark.parametrize("boundary", ["constant", "wrap"])
def test_nan_under_wide_margins(boundary, rng, monkeypatch):
    monkeypatch.setattr(parts, "parts_cycles", lambda *_: 0)
    filters, x = np.pad(rng.standard_normal((1, 1, 5)), [(0, 0), (0, 0), (300, 700)]), rng.random((1, 1, 20_000))
    x[..., [3, 5000, 5900, 19_700]] = np.nan, np.inf, np.inf, -np.inf
    op = Conv(filters, boundary=boundary)
    assert "in parts" in op.plan(x.shape, x.dtype).facts()["algorithm"]
    assert worst_error(apply_in_blocks(op, x, 5400), x, filters, boundary=boundary) <= 0.1
