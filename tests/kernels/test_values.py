"""Inputs that break other tools, each with its right answer, over enough channels to reach Winograd."""

import numpy as np
import pytest
from support.convolution import apply_counting, apply_in_blocks, worst_error

from hpcwino import Conv, Kernel

ALGORITHMS = ["auto", "direct", "winograd:2", "winograd:4", "winograd:6"]
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def over_channels(values, count):
    return np.repeat(np.asarray(values, np.float32)[None, None], count, axis=1)


def mean_bank(taps, channels=32):
    """Filters that average the channels, and apply `taps` to the result."""
    return np.repeat(over_channels(taps, channels), 8, axis=0) / channels


@every_algorithm
def test_all_ones(algorithm, isa):
    y = Conv(np.ones((144, 144, 3, 3)), algorithm=algorithm)(np.ones((144, 12, 12), np.float32))
    line = np.array([2, *[3] * 10, 2])
    np.testing.assert_allclose(y, np.broadcast_to(144 * np.outer(line, line), y.shape), rtol=3e-5)


@every_algorithm
def test_log_of_one_bright_pixel(algorithm, isa):
    image = np.zeros((26, 26))
    image[9, 9] = 1000
    expected = np.full((26, 26), -np.inf)
    expected[8:11, 8:11] = np.log(1000 / 9)
    op = Conv(mean_bank(np.full((3, 3), 1 / 9)), post="log", algorithm=algorithm)
    y, counts = apply_counting(op, over_channels(image, 32))
    np.testing.assert_allclose(y[0], np.broadcast_to(expected, y.shape[1:]), rtol=1e-6)
    assert counts.spoiled_by_log == 8 * (26 * 26 - 9)
    np.testing.assert_allclose(Kernel("box:3", post="log")(image), expected)


@every_algorithm
@pytest.mark.parametrize("height", [1e6, 2**32 - 1])
def test_a_hot_pixel_leaves_its_neighbours_alone(algorithm, height, rng, isa):
    x, filters = np.ones((1, 32, 20, 20), np.uint32), rng.standard_normal((16, 32, 3, 3))
    x[0, 5, 9, 9] = height
    assert worst_error(Conv(filters, algorithm=algorithm)(x), x, filters) <= 0.1


@every_algorithm
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_value_reaches_only_its_window(algorithm, value, isa):
    line, expected = [1, 1, 1, value, 1, 1, 1, 1], [3, value, value, value, 3, 3]
    y = Conv(mean_bank([1, 1, 1]), padding="valid", algorithm=algorithm)(over_channels(line, 32))
    np.testing.assert_allclose(y[0], [expected] * 8, rtol=1e-6)
    np.testing.assert_array_equal(Kernel([1, 1, 1], padding="valid")(line), expected)


@pytest.mark.parametrize("algorithm", ["direct", "winograd:2", "winograd:4"])
@pytest.mark.parametrize("block", [1, 5])
@pytest.mark.parametrize(
    ("line", "taps", "boundary", "expected"),
    [
        (range(1, 10), [1, -1, 0, 1, -1], "wrap", [2, -7, 2, 2, 2, 2, 2, -7, 2]),
        (range(11), [1] * 5, "constant", [3, 6, 10, 15, 20, 25, 30, 35, 40, 34, 27]),
    ],
)
def test_the_array_has_edges_and_a_block_has_none(line, taps, boundary, expected, block, algorithm):
    op = Conv(mean_bank(taps), boundary=boundary, flip=True, algorithm=algorithm)
    np.testing.assert_allclose(apply_in_blocks(op, over_channels(line, 32), block)[0, 0], expected, atol=1e-4)
    assert apply_in_blocks(Kernel(taps, boundary=boundary), over_channels(line, 1), block)[0, 0].tolist() == expected


def test_integers_do_not_wrap():
    assert (Kernel(np.ones((3, 3)))(np.full((9, 9), 60000, np.uint16)) == 540000).all()
    y = Conv(mean_bank(np.ones((3, 3))), padding="valid")(np.full((32, 20, 20), 60000, np.uint16))
    np.testing.assert_allclose(y, 540000, rtol=3e-5)


@every_algorithm
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e36])
def test_non_finite_and_huge_weights(algorithm, value, rng):
    x, filters = (
        rng.standard_normal((1, 32, 14, 14), np.float32),
        rng.standard_normal((9, 32, 3, 3), np.float32),
    )
    filters[4, 7, 0, 1] = value
    assert worst_error(Conv(filters, algorithm=algorithm)(x), x, filters) <= 0.1


def test_conv_multiplies_by_zero_taps_and_kernel_skips_them():
    line = np.array([1, 2, np.nan, 4, 5])
    np.testing.assert_array_equal(Conv([[[0, 1, 0]]])(line[None])[0], [1, np.nan, np.nan, np.nan, 5])
    np.testing.assert_array_equal(Kernel([0, 1, 0])(line), line)


@pytest.mark.parametrize("algorithm", ["direct", "winograd:4"])
@pytest.mark.parametrize(
    ("post", "steps"),
    [
        ("relu,log1p", lambda y: np.log1p(np.maximum(y, 0))),
        ("leaky:0.1,add:-2", lambda y: np.where(y < 0, y * np.float32(0.1), y) - 2),
        ("square,log10,mul:10", lambda y: np.log10(y * y) * 10),
        ("floor:1e-6,log,mul:-1", lambda y: -np.log(np.maximum(y, np.float32(1e-6)))),
        ("abs,log2", lambda y: np.log2(np.abs(y))),
        ("log1p", np.log1p),
    ],
)
def test_post_steps_and_their_count(post, steps, algorithm, rng, isa):
    x, filters = rng.standard_normal((2, 8, 13, 15), np.float32), rng.standard_normal((7, 8, 3, 3))
    x[0, 0, 5, 5] = np.nan
    plain = Conv(filters, algorithm=algorithm)(x)
    y, counts = apply_counting(Conv(filters, algorithm=algorithm, post=post), x)
    with np.errstate(invalid="ignore"):
        expected = steps(plain)
    np.testing.assert_allclose(y, expected, rtol=1e-6)
    assert counts.spoiled_by_log == (np.isfinite(plain) & ~np.isfinite(expected)).sum()
