"""Copies between axis orders."""

import tracemalloc

import numpy as np
import pytest
from support.layers import pick

from hpcwino import Conv
from hpcwino.engine.transposing import copy_transposed
from hpcwino.operations import base
from hpcwino.storage.boxes import copy_values


@pytest.mark.parametrize("seed", range(30))
def test_any_two_axes_change_places(seed, isa):
    rng = np.random.default_rng(seed)
    shape = [*rng.integers(1, 4, rng.integers(4)), rng.integers(4, 40), rng.integers(16, 300)]
    values = rng.integers(0, 999, shape).astype(pick(rng, np.float32, np.float64, np.uint16, ">f4"))
    source = values.swapaxes(-1, -2).copy().swapaxes(-1, -2)
    frame = np.full([size + 1 for size in shape], np.nan, pick(rng, np.float32, np.float64))
    target, order = frame[tuple(map(slice, shape))], rng.permutation(len(shape))
    assert copy_transposed(target.transpose(order), source.transpose(order), pick(rng, 1, 3))
    np.testing.assert_array_equal(target, values)
    assert np.isnan(frame).sum() == frame.size - target.size


def test_what_the_engine_cannot_copy_is_left_alone():
    source = np.ones((40, 40), np.float32)
    for target in (np.zeros((40, 40), np.float32), np.zeros((40, 40), np.float16).T, np.zeros((40, 80))[:, ::2]):
        assert not copy_transposed(target, source)
        assert not target.any()


@pytest.mark.parametrize("copy_bytes", [1 << 15, 1 << 24])
def test_channels_last_gives_the_same_bits(copy_bytes, rng, isa, monkeypatch):
    monkeypatch.setattr(base, "COPY_BYTES", copy_bytes)
    last, op = rng.standard_normal((2, 40, 37, 18), np.float32), Conv(rng.standard_normal((18, 18, 3, 3)))
    out = np.full_like(last, np.nan)
    op(np.moveaxis(last, -1, 1), out=np.moveaxis(out, -1, 1))
    np.testing.assert_array_equal(np.moveaxis(out, -1, 1), op(np.moveaxis(last, -1, 1).copy()))


def test_a_block_is_converted_in_bounded_memory(rng):
    source = rng.standard_normal((64, 256, 256), np.float32).transpose(1, 2, 0)
    target = np.empty(source.shape)
    tracemalloc.start()
    try:
        copy_values(target, source)
        assert tracemalloc.get_traced_memory()[1] < target.nbytes / 4
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(target, source)
