"""Indices are 64-bit."""

import numpy as np
import pytest
from support.convolution import ORDINARY, worst_error

from hpcwino import Conv, Kernel


def far_apart(tmp_path, name, shape, axis):
    """An array whose `axis` spans more than 2³¹ values, in a file of holes."""
    step = 2**31 // (shape[axis] - 1) + 4096
    others = shape[:axis] + shape[axis + 1 :]
    whole = np.memmap(tmp_path / name, np.float32, "w+", shape=(shape[axis], step))
    return np.moveaxis(whole[:, : np.prod(others)].reshape(-1, *others), 0, axis)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("algorithm", "groups"), [("winograd:4", 1), ("direct", 1), ("direct", 8)])
def test_offsets_beyond_two_to_the_31(algorithm, groups, axis, tmp_path, rng):
    x, out = (far_apart(tmp_path, name, (2, 8, 9, 20), axis) for name in "xy")
    x[...] = rng.standard_normal(x.shape)
    x[1, 7, 8, 3] = 1e9
    filters = rng.standard_normal((8, 8 // groups, 3, 3))
    Conv(filters, groups=groups, algorithm=algorithm)(x, out=out)
    assert worst_error(np.array(out), np.array(x), filters, groups=groups) <= ORDINARY


@pytest.mark.slow
@pytest.mark.parametrize("op", [Kernel([1, 2, 3], flip=False), Conv([[[1, 2, 3]]], algorithm="winograd:4")])
def test_a_line_of_more_than_two_to_the_31_values(op):
    x = np.zeros((1, 2**31 + 1000), np.float32)
    x[0, -500] = x[0, 500] = 1
    y = op(x)[0]
    assert y[-501:-498].tolist() == y[499:502].tolist() == [3, 2, 1]
    assert np.count_nonzero(y) == 6
