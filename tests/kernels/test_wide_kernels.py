"""Separable kernels as their lines, and boxes of even width."""

import random
import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

from hpcwino import Kernel
from hpcwino.algorithms import separable
from hpcwino.operations.lines import OuterProduct

SCIPY_MODES = {"constant": "constant", "edge": "nearest", "reflect": "mirror", "symmetric": "reflect", "wrap": "wrap"}


def from_recipe(recipe):
    return Kernel(
        recipe.arrays["kernel"] if "kernel" in recipe.arrays else OuterProduct.from_arrays(recipe.arrays),
        **recipe.options,
    )


@pytest.mark.parametrize("boundary", SCIPY_MODES)
@pytest.mark.parametrize(("sigmas", "shape"), [((700, 700), (64, 64)), ((90, 1, 300), (9, 10, 70)), ((1e4, 0), (8, 9))])
def test_a_wide_gaussian_takes_little_memory(sigmas, shape, boundary, rng):
    x = rng.random(shape)
    tracemalloc.start()
    try:
        found = Kernel(f"gaussian:{','.join(map(str, sigmas))}", boundary=boundary, threads=1)(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(found, ndimage.gaussian_filter(x, sigmas, mode=SCIPY_MODES[boundary]), rtol=1e-12)
    assert peak < 64 << 20


@pytest.mark.parametrize("seed", range(24))
def test_a_pass_for_each_line_equals_the_sweeps(seed, monkeypatch, isa):
    chance, rng = random.Random(seed), np.random.default_rng(seed)
    axes, missing = chance.choice([2, 3]), chance.choice(["propagate", "renormalize"])
    taps = [chance.randint(7, 12), chance.randint(7, 12), chance.choice([1, 2, 3, 8])][:axes]
    chance.shuffle(taps)
    kernel = np.float64(chance.choice([-3, 1]))
    for size in taps:
        line = rng.random(size) + 0.1 - (missing == "propagate") / 2
        line[2:3] = 0 if size > 8 else line[2:3]
        kernel = np.multiply.outer(kernel, line)
    options = {
        "boundary": [chance.choice(list(SCIPY_MODES)) for _ in taps],
        "padding": chance.choice(["same", [(chance.randint(5, 14), chance.randint(6, 9)) for _ in taps]]),
        "flip": chance.random() < 0.5,
        "missing": missing,
        "post": chance.choice(["", "abs,add:1"]),
    }
    x = rng.standard_normal((2, *(chance.randint(1, 30) for _ in taps[1:]), chance.choice([1, 5, 40, 230])))
    x.flat[rng.integers(x.size, size=2)] = np.nan, np.inf
    expected = Kernel(kernel, **options)(x)
    monkeypatch.setattr(separable, "MOST_SWEPT_TAPS", 0)
    in_passes = Kernel(kernel, **options)
    assert isinstance(in_passes.plan(x.shape, x.dtype), separable.PassPlan)
    np.testing.assert_allclose(in_passes(x), expected, rtol=1e-12, atol=1e-12)
    monkeypatch.setattr(separable, "SLAB_VALUES", 10)
    monkeypatch.setattr(separable, "THINNEST_SLAB", 4)
    np.testing.assert_array_equal(Kernel(kernel, **options)(x), in_passes(x))


def test_a_large_product_is_kept_as_lines_and_a_near_product_is_not(rng):
    kernel, x = np.outer(rng.standard_normal(150), rng.standard_normal(131)), rng.standard_normal((20, 30))
    operation = Kernel(kernel, boundary="wrap")
    assert [line.shape for line in operation.recipe().arrays.values()] == [(150,), (131,)]
    np.testing.assert_array_equal(operation.kernel, kernel)
    np.testing.assert_allclose(operation(x), ndimage.convolve(x, kernel, mode="wrap"), atol=1e-10)
    np.testing.assert_array_equal(from_recipe(operation.recipe())(x), operation(x))
    assert operation.plan(x.shape).work(1, x.shape).direct_flops == 2 * (150 + 131) * x.size
    kernel[-1, -1] *= 1 + 1e-9
    assert list(Kernel(kernel).recipe().arrays) == ["kernel"]


@pytest.mark.parametrize("name", ["gaussian:1e6,0", "gaussian:0,0,4e4", "box:1,1e7", "box:1e300", "gaussian:1e308"])
def test_a_line_beyond_the_limit_is_refused(name):
    with pytest.raises(ValueError, match="the limit is 262144"):
        Kernel(name)


@pytest.mark.parametrize("flip", [True, False])
@pytest.mark.parametrize("widths", [(4, 4), (2, 3), (1, 6), (2, 4, 3)])
def test_an_even_box_has_its_width(widths, flip, rng):
    x, name = rng.standard_normal((10,) * len(widths)), f"box:{','.join(map(str, widths))}"
    np.testing.assert_allclose(Kernel(name, flip=flip)(x), ndimage.uniform_filter(x, widths), atol=1e-14)
    for padding in ("valid", 2, [(0, 3)] * len(widths)):
        expected = Kernel(np.ones(widths) / np.prod(widths), padding=padding, flip=flip)(x)
        np.testing.assert_allclose(Kernel(name, padding=padding, flip=flip)(x), expected, atol=1e-14, strict=True)
    assert Kernel(name, padding="valid", flip=flip)(x).shape == tuple(11 - width for width in widths)
