"""Boxes, whose cost does not follow their size."""

import numpy as np
import pytest
from scipy import ndimage
from support.convolution import apply_counting, apply_in_blocks, share_of_promise
from support.kernels import expected
from support.layers import make_hostile, pick
from support.random_kernels import random_case

from hpcwino import Kernel
from hpcwino.algorithms import box


@pytest.mark.parametrize("seed", range(60))
def test_random_boxes(seed, isa, monkeypatch):
    rng = np.random.default_rng([6, seed])
    x, taps, options = random_case(rng)
    options["stride"], x = 1, x[:, None]
    if seed % 2:
        make_hostile(rng, x)
    kernel = np.pad(np.full(taps, pick(rng, 1, -0.3)), pick(rng, 0, 0, (1, 0), (0, 2)))
    monkeypatch.setattr(box, "box_cycles", lambda *_: 1.0)
    monkeypatch.setattr(box, "ROW_BYTES", pick(rng, 64, 8192))
    y, _ = apply_counting(Kernel(kernel, threads=1, **options), x)
    assert share_of_promise(y, *expected(x, kernel, **options)) < 0.1
    np.testing.assert_array_equal(apply_in_blocks(Kernel(kernel, threads=3, **options), x, 11), y)


@pytest.mark.parametrize("widths", [(31, 31), (64, 501), (1, 1000), (300, 1), (40, 33, 50)])
def test_wide_boxes_are_scipys(widths, rng, isa):
    x = rng.standard_normal((3, 200, 1100) if len(widths) == 2 else (60, 50, 200))
    op = Kernel(f"box:{','.join(map(str, widths))}", post="mul:2")
    facts = op.plan(x.shape, x.dtype).facts()
    assert "box" in facts.get("passes", [facts["algorithm"]])
    np.testing.assert_allclose(op(x), 2 * ndimage.uniform_filter(x, (1, *widths)[-3:]), rtol=0, atol=1e-14)


def test_work_hardly_grows_with_the_width():
    narrow, wide = (Kernel(f"box:{n}").plan((4000, 4000)).work(1, (4000, 4000)).executed_flops for n in (31, 501))
    assert wide < 2 * narrow
