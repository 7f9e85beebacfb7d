"""Kernel against scipy.ndimage."""

import functools

import numpy as np
import pytest
from support.convolution import ORDINARY, PROMISE, apply_in_blocks
from support.layers import BOUNDARIES, make_hostile, pick

from hpcwino import Kernel
from hpcwino.operations.named import named_kernel

ndimage = pytest.importorskip("scipy.ndimage")

SCIPY_MODES = dict(zip(BOUNDARIES, ["constant", "nearest", "mirror", "reflect", "wrap"], strict=True))


def scipy_result(x, kernel, boundary, flip=True):
    """SciPy takes one mode for all axes and mishandles halos wider than the array, so NumPy pads first."""
    x = x.astype(np.float64)
    for axis, (mode, taps) in enumerate(zip(boundary, kernel.shape, strict=True), x.ndim - kernel.ndim):
        x = np.pad(x, [(taps, taps) if a == axis else (0, 0) for a in range(x.ndim)], mode)
    weights = kernel.astype(np.float64)[(None,) * (x.ndim - kernel.ndim)]
    y = (ndimage.convolve if flip else ndimage.correlate)(x, weights, mode="constant")
    return y[(..., *(slice(taps, -taps) for taps in kernel.shape))]


def random_case(rng):
    axes = pick(rng, 1, 2, 2, 3)
    taps = rng.integers(1, (300, 16, 7)[axes - 1], axes)
    if rng.random() < 0.5:
        kernel = functools.reduce(np.multiply.outer, [rng.integers(-3, 6, n) / 4 for n in taps])
    else:
        kernel = rng.standard_normal(taps) * (rng.random(taps) < pick(rng, 1, 0.6))
    shape = (*rng.integers(1, 4, 2), *rng.integers(1, (3000, 50, 12)[axes - 1], axes))
    x = rng.standard_normal(shape).astype(pick(rng, np.float32, np.float64))
    return x, kernel, [pick(rng, *BOUNDARIES) for _ in range(axes)], pick(rng, True, False)


@pytest.mark.parametrize("seed", range(80))
def test_random_kernel_agrees_with_scipy(seed, isa):
    rng = np.random.default_rng(seed)
    x, kernel, boundary, flip = random_case(rng)
    if seed % 2:
        make_hostile(rng, x)
    op = Kernel(kernel, boundary=boundary, flip=flip, threads=pick(rng, 1, 2, 3))
    y, exact = op(x), scipy_result(x, kernel, boundary, flip)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(y[~finite], exact[~finite])
    bound = ORDINARY * PROMISE[x.dtype] * scipy_result(np.abs(x), np.abs(kernel), boundary, flip)
    assert (np.abs(y[finite] - exact[finite]) <= bound[finite]).all()
    stack = x.reshape(-1, 1, *x.shape[2:])
    np.testing.assert_array_equal(apply_in_blocks(op, stack, max(5, x.shape[-1] // 3)).reshape(y.shape), y)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("flip", [True, False])
def test_boundaries_and_even_kernels_are_scipys(boundary, flip, rng):
    x, kernel = rng.standard_normal((17, 23)), rng.standard_normal((4, 6))
    expected = (ndimage.convolve if flip else ndimage.correlate)(x, kernel, mode=SCIPY_MODES[boundary])
    np.testing.assert_allclose(Kernel(kernel, boundary=boundary, flip=flip)(x), expected, atol=1e-13)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "scipy_filter"),
    [
        ("gaussian:1.3", lambda x: ndimage.gaussian_filter(x, 1.3)),
        ("gaussian:0", lambda x: ndimage.gaussian_filter(x, 0)),
        ("box:5", lambda x: ndimage.uniform_filter(x, 5)),
        ("box:4", lambda x: ndimage.uniform_filter(x, 4)),
        ("laplace", ndimage.laplace),
        ("sobel:x", ndimage.sobel),
    ],
)
def test_named_kernels_are_scipys_filters(name, scipy_filter, axes, rng):
    x = rng.standard_normal((12, 19, 40)[-axes:])
    np.testing.assert_allclose(Kernel(named_kernel(name, axes))(x), scipy_filter(x), atol=1e-13)


def test_named_kernels_by_axis(rng):
    x = rng.standard_normal((30, 40))
    np.testing.assert_allclose(Kernel("sobel:y")(x), ndimage.sobel(x, 0), atol=1e-13)
    np.testing.assert_allclose(Kernel("gaussian:1,2.5")(x), ndimage.gaussian_filter(x, (1, 2.5)), atol=1e-13)


@pytest.mark.parametrize("name", ["gaussian", "gaussian:-1", "gaussian:1e9", "box:2.5", "sobel:w", "blur:3"])
def test_bad_names_are_refused(name):
    with pytest.raises(ValueError, match=repr(name)):
        Kernel(name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_take_the_separable_route_and_near_products_do_not(dtype):
    kernel = named_kernel("gaussian:4", 2).astype(dtype)
    assert Kernel(kernel).plan((99, 99), dtype).facts()["algorithm"] == "separable"
    kernel[0, 0] *= 1.001
    assert Kernel(kernel).plan((99, 99), dtype).facts()["algorithm"] in ("direct", "fft")


@pytest.mark.parametrize("kernel", [-3 * named_kernel("gaussian:2", 2), np.arange(12.0).reshape(3, 4)])
@pytest.mark.parametrize("boundary", [["edge", "wrap"], ["constant", "reflect"]])
def test_renormalize_is_a_weighted_mean_of_what_is_there(kernel, boundary, rng, isa):
    x = rng.standard_normal((2, 40, 70)) + 5
    holes = rng.random(x.shape) < 0.3
    x[holes] = np.nan
    present = kernel.sum() - scipy_result(holes, kernel, boundary)
    expected = scipy_result(np.nan_to_num(x), kernel, boundary) / present * kernel.sum()
    expected[holes] = np.nan
    np.testing.assert_allclose(Kernel(kernel, boundary=boundary, missing="renormalize")(x), expected, rtol=1e-12)


def test_renormalize_refuses_both_signs():
    with pytest.raises(ValueError, match="one sign"):
        Kernel("laplace", missing="renormalize")


def test_valid_padding_and_a_strided_out(rng):
    x, kernel = rng.standard_normal((2, 3, 9, 11)), rng.standard_normal((3, 3))
    out = np.full((3, 2, 9, 7), np.nan).transpose(1, 0, 3, 2)
    assert Kernel(kernel, padding="valid")(x, out=out) is out
    np.testing.assert_allclose(out, ndimage.convolve(x, kernel[None, None])[..., 1:-1, 1:-1], atol=1e-13)


def test_a_name_that_speaks_of_three_axes_has_them(rng):
    x = rng.standard_normal((20, 21, 22))
    np.testing.assert_allclose(Kernel("gaussian:1,2,1.5")(x), ndimage.gaussian_filter(x, (1, 2, 1.5)), atol=1e-12)
    np.testing.assert_allclose(Kernel("sobel:z")(x), ndimage.sobel(x, 0), atol=1e-12)
