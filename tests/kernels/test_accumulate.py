import numpy as np
import pytest

from hpcwino import accumulate


@pytest.mark.parametrize("matrix", [(), (3,), (4, 4), (6, 6), (8, 8), (5, 7, 5)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_agrees_with_einsum_under_any_blocking(matrix, dtype, rng, isa):
    tiles, filters = (rng.standard_normal((count, 11, *matrix)).astype(dtype) for count in (29, 10))
    y = accumulate(tiles, filters)
    exact = np.einsum("im...,jm...->ij...", tiles, filters, dtype=np.float64)
    assert y.dtype == dtype
    np.testing.assert_allclose(y, exact, rtol=0, atol=60 * np.finfo(dtype).eps)
    for blocking in ("square", (3, 3, 3), (50, 7, 4)):
        np.testing.assert_array_equal(accumulate(tiles, filters, blocking=blocking, threads=3), y)


@pytest.mark.parametrize("channels", [1, 50, 100, 128, 200, 256])
def test_channel_groups_may_cut_the_runs_of_a_long_sum(channels, rng, isa):
    tiles, filters = (rng.standard_normal((count, 300, 8), np.float32) for count in (9, 5))
    y = accumulate(tiles, filters, blocking=(9, 5, channels))
    np.testing.assert_array_equal(y, accumulate(tiles, filters, blocking=(9, 5, 300)))
    np.testing.assert_allclose(y, np.einsum("imp,jmp->ijp", tiles, filters, dtype=np.float64), atol=1e-4)


def test_nan_stays_at_its_point(rng):
    tiles, filters = rng.standard_normal((2, 4, 3, 8, 8))
    tiles[1, 2, 3, 4] = filters[2, 0, 7, 7] = np.nan
    np.testing.assert_allclose(accumulate(tiles, filters), np.einsum("im...,jm...->ij...", tiles, filters))


def test_empty_and_mismatched_operands():
    assert accumulate(np.ones((2, 0, 3)), np.ones((4, 0, 3))).tolist() == np.zeros((2, 4, 3)).tolist()
    with pytest.raises(ValueError, match=r"\(2, 3, 4\) and \(2, 5, 4\)"):
        accumulate(np.ones((2, 3, 4)), np.ones((2, 5, 4)))
