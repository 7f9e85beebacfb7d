import numpy as np
import pytest

from hpcwino.planning.boxes import cut, slices, whole
from hpcwino.scaling.checksum import MODULUS, checksum


def of(values):
    return checksum(values, whole(values.shape))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_any_cutting_gives_the_same_sum(dtype):
    random = np.random.default_rng(1)
    values = random.standard_normal((3, 5, 70, 90)).astype(dtype)
    for _ in range(5):
        boxes = cut(whole(values.shape), [random.integers(n // 3, n) + 1 for n in values.shape])
        assert sum(checksum(values[slices(box)], box) for box in boxes) % MODULUS == of(values)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_wrong_values_and_wrong_places_show(dtype):
    values = np.random.default_rng(2).standard_normal((4, 8, 8)).astype(dtype)
    last_bit, two_signs = values.copy(), values.copy()
    last_bit[3, 7, 7] = np.nextafter(last_bit[3, 7, 7], np.inf)
    two_signs[1, 2, 3:5] *= -1
    arrays = [values, last_bit, two_signs, -values, values[::-1], values.swapaxes(1, 2), np.roll(values, 1)]
    assert len(set(map(of, arrays))) == len(arrays)
