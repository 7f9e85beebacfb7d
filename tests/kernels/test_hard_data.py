"""The accuracy promise on sparse and spiky data. benchmarks/accuracy.py makes the same checks on far more cases."""

import numpy as np
import pytest
from support.convolution import apply_counting, worst_error
from support.hard_data import BANKS, DATA, conv_on, hard_error, hot_pixels, masked, on_faint_taps, tiles_for

from hpcwino import Conv
from hpcwino.engine.constants import Route
from hpcwino.planning.bank_profile import FEW_VALUES, profile_bank


def counts_of(mean):
    return lambda rng, shape, filters: rng.poisson(mean, shape)


def sparse_hot_pixels(rng, shape, filters):
    return np.where(rng.random(shape) < 0.002, 1e7, rng.standard_normal(shape))


@pytest.mark.parametrize(
    ("bank", "taps", "data", "dtype"),
    [
        ("normal", 7, counts_of(0.004), np.float32),
        ("normal", 7, counts_of(0.004), np.float64),
        ("normal", 7, sparse_hot_pixels, np.float32),
        ("normal", 5, on_faint_taps, np.float32),
        ("gaussian", 7, counts_of(0.005), np.float32),
        ("gabor", 7, counts_of(0.005), np.float32),
        ("gabor", 3, masked, np.float32),
        ("smallest taps zeroed", 3, counts_of(0.03), np.float32),
        ("smallest taps zeroed", 3, sparse_hot_pixels, np.float32),
        ("smallest taps zeroed", 7, hot_pixels, np.float32),
    ],
)
def test_both_algorithms_keep_the_bound_on_detector_data(bank, taps, data, dtype, rng):
    filters = BANKS[bank](rng, (32, 16, taps, taps)).astype(dtype)
    x = data(rng, (3, 16, 70, 70), filters).astype(dtype)
    for algorithm in ("auto", f"winograd:{10 - taps}", "winograd:2"):  # with so few channels, the first may be direct
        assert worst_error(Conv(filters, algorithm=algorithm)(x), x, filters) <= 1


@pytest.mark.parametrize("bank", BANKS)
@pytest.mark.parametrize(("taps", "channels"), [((3,), 300), ((3, 3), 2), ((3, 3), 40), ((5, 5), 9), ((3, 3, 3), 12)])
def test_a_sample_of_the_sweep(bank, taps, channels, rng):
    passed = 0
    for data in DATA:
        filters = BANKS[bank](rng, (8, channels, *taps)).astype(rng.choice(["float32", "float64"]))
        tiles = tiles_for(taps)
        error, count = hard_error(rng, filters, tiles[rng.integers(len(tiles))], data, 20_000)
        assert error <= 1, data
        passed += count
    assert passed or channels == 2


@pytest.mark.parametrize("bank", BANKS)
@pytest.mark.parametrize("shape", [(16, 1, 7, 7), (8, 5, 3, 3), (8, 200, 3, 3), (4, 6, 3, 3, 3)])
def test_the_support_of_few_values_is_a_lower_bound_even_at_the_faintest_weights(bank, shape, rng):
    weights = np.abs(BANKS[bank](rng, shape)).reshape(*shape[:2], -1)
    profile = profile_bank(weights[None])
    supports, errors = (np.outer(shares, profile.tap_shares).ravel() for shares in profile.channel_shares[0].T)
    weights = weights.reshape(len(weights), -1) / weights.sum(axis=(1, 2))[:, None]
    # The shares are scaled so that the largest error share is 1.
    weights /= np.sqrt((weights.reshape(*shape[:2], -1) ** 2).mean(axis=2)).max()
    positive = 0
    for kernel in weights:
        for count in range(1, FEW_VALUES + 1):
            places = np.argsort(kernel / supports)[:count] if count % 2 else rng.permutation(len(kernel))[:count]
            x = rng.uniform(0.8, 1, len(places)) / errors[places]
            bound = (profile.bounds @ [supports[places] @ x, -np.linalg.norm(errors[places] * x)]).max()
            assert bound <= kernel[places] @ x + 1e-14  # the terms are about 1, and rounded
            positive += bound > 0
    assert positive or bank != "normal"


@pytest.mark.parametrize("active", [0.005, 0.05, 0.1, 0.15])
def test_tiles_have_the_same_bits_whether_or_not_they_are_screened(active, rng, isa, routes):
    """One thread meets long stretches of failures, and screens. One Q group of all tiles cannot."""
    filters, bias = rng.standard_normal((24, 24, 3, 3), np.float32), np.array([-0.0, 1] * 12)
    x = (rng.standard_normal((2, 24, 90, 100)) * (rng.random((2, 24, 90, 100)) < active)).astype(np.float32)
    x[0, :, 30:50], x[1, :, :, 40:48] = 0, 1
    tile = tiles_for((3, 3))[14]
    y, counts = apply_counting(conv_on(tile, filters, bias=bias, threads=1, post="abs,log"), x)
    assert Route.SCREENED in routes
    routes.clear()
    whole, whole_counts = apply_counting(
        conv_on(tile, filters, bias=bias, threads=1, post="abs,log", blocking=(counts.tiles, 24, 24)), x
    )
    assert 0 < counts.redone_tiles < counts.tiles
    assert Route.SCREENED not in routes
    assert counts == whole_counts
    assert y.tobytes() == whole.tobytes()


def test_tiny_values_in_a_channel_that_one_filter_ignores_are_not_taken_for_zeros(rng):
    filters = rng.standard_normal((48, 32, 3, 3), np.float32)
    filters[0, 0] = 0
    x = np.zeros((1, 32, 40, 40), np.float32)
    x[0, 0] = 1e-25 * rng.poisson(0.05, (40, 40))
    y, counts = apply_counting(Conv(filters), x)
    assert counts.redone_tiles > 0
    assert worst_error(y, x, filters) <= 1
