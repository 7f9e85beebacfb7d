"""Strides, derivatives, holes and banks, on every route that small kernels take."""

import numpy as np
import pytest
from scipy import ndimage
from support.convolution import ORDINARY, apply_in_blocks, share_of_promise
from support.kernels import expected
from support.layers import pick
from support.random_kernels import random_case, random_kernel

from hpcwino import Kernel
from hpcwino.algorithms import separable
from hpcwino.operations.kernel import KernelBank
from hpcwino.results.reference import REFERENCES


def assert_verifies(op, x, y):
    space = x.shape[1:]
    reference = REFERENCES["kernel"](op.recipe(), space, x.dtype, {})
    found = reference.expect(
        lambda indices: x[:, None][(..., *np.ix_(*indices))].astype(float), tuple(map(range, y.shape[2:]))
    )
    np.testing.assert_array_equal(np.isnan(found.low), np.isnan(y))
    assert not ((y < found.low) | (y > found.high)).any()


@pytest.mark.parametrize("seed", range(90))
def test_random_options(seed, isa, monkeypatch):
    rng = np.random.default_rng(seed)
    x, taps, options = random_case(rng)
    kernels = [random_kernel(rng, taps, options["missing"] != "propagate") for _ in range(pick(rng, 1, 1, 2, 7))]
    if seed % 3 == 0:
        monkeypatch.setattr(separable, "MOST_SWEPT_TAPS", 0)
    op = Kernel(kernels[0], **options) if len(kernels) == 1 else KernelBank(kernels, **options)
    y = op(x)[:, None] if len(kernels) == 1 else op(x)
    for number, kernel in enumerate(kernels):
        assert share_of_promise(y[:, number], *expected(x, kernel, **options)) < ORDINARY
    np.testing.assert_array_equal(apply_in_blocks(op, x[:, None], 13), y)
    assert_verifies(op, x, y)


@pytest.mark.parametrize(
    ("sigmas", "orders"), [((1, 3, 3), (0, 0, 2)), ((2, 1.5), (1, 3)), ((0, 2), (1, 1)), ((0.1, 20, 20), (2, 0, 1))]
)
def test_derivatives_are_scipys(sigmas, orders, rng):
    x, name = rng.standard_normal((9, 20, 33)[-len(sigmas) :]), "gaussian:{}:order={}"
    found = Kernel(name.format(*(",".join(map(str, each)) for each in (sigmas, orders))))(x)
    np.testing.assert_allclose(found, ndimage.gaussian_filter(x, sigmas, order=orders), atol=1e-13)


@pytest.mark.parametrize("name", ["gaussian:1:order=", "gaussian:1:order=-1", "gaussian:1:order=0.5", "box:3:order=1"])
def test_bad_orders_are_refused(name):
    with pytest.raises(ValueError, match=repr(name)):
        Kernel(name)


def test_a_stride_costs_only_its_outputs():
    whole, strided = (Kernel(np.arange(49.0).reshape(7, 7) + 1, stride=s).plan((64, 64)) for s in (1, 4))
    assert whole.work(1, (64, 64)).executed_flops == 16 * strided.work(1, (16, 16)).executed_flops


def test_interpolate_is_astropys(rng):
    convolution = pytest.importorskip("astropy.convolution")
    x, kernel = rng.standard_normal((30, 40)), rng.random((5, 7))
    x[rng.random(x.shape) < 0.2] = np.nan
    kernel[0, 0] = -0.01
    found = Kernel(kernel / kernel.sum(), boundary="constant", missing="interpolate")(x)
    np.testing.assert_allclose(found, convolution.convolve(x, kernel), atol=1e-13)


def test_a_missing_boundary_is_xarrays_rolling_mean(rng):
    xarray = pytest.importorskip("xarray")
    x = rng.standard_normal((30, 40))
    x[rng.random(x.shape) < 0.2] = np.nan
    rolling = xarray.DataArray(x, dims=("y", "x")).rolling(y=5, x=7, center=True, min_periods=1)
    np.testing.assert_allclose(
        Kernel("box:5,7", boundary="missing", missing="interpolate")(x), rolling.mean(), atol=1e-13
    )


def test_a_missing_boundary_needs_a_mean():
    with pytest.raises(ValueError, match="needs missing='renormalize'"):
        Kernel("box:3", boundary="missing")
