"""The FFT keeps all three promises, on each of its routes."""

import itertools

import numpy as np
import pytest
from scipy import ndimage, signal
from support import wide_data
from support.convolution import ORDINARY, apply_counting, apply_in_blocks, apply_region, share_of_promise, worst_error
from support.kernels import expected
from support.layers import make_hostile, pick, random_layer
from support.random_kernels import random_case, random_kernel
from support.wide_data import SCREENINGS, by_fft

from hpcwino import Conv, Kernel
from hpcwino.algorithms import program
from hpcwino.operations.kernel import KernelBank
from hpcwino.planning import fourier


@pytest.fixture
def small_tiles(monkeypatch):
    """So that small arrays have several."""
    monkeypatch.setattr(fourier, "fft_tile_cycles", lambda layer, machine, planes, lengths, rows: lengths**2.5)


def in_any_regions(rng, op, x):
    """Two along each axis, cut anywhere."""
    plan = op.plan(x.shape, x.dtype)
    out = np.full(plan.output_shape, np.nan, plan.dtype)
    cuts = [sorted({0, int(rng.integers(side)), side}) for side in out.shape[2:]]
    for region in itertools.product(*(list(map(range, ends, ends[1:])) for ends in cuts)):
        apply_region(plan, x, region, out)
    return out


@pytest.mark.parametrize("seed", range(60))
def test_random_layers(seed, isa, small_tiles):
    rng = np.random.default_rng([4, seed])
    x, filters, bias, options, _ = random_layer(rng)
    if seed % 3:
        make_hostile(rng, x)
    with by_fft(pick(rng, *SCREENINGS)):
        y, counts = apply_counting(Conv(filters, bias, algorithm="fft", threads=1, **options), x)
        again = in_any_regions(rng, Conv(filters, bias, algorithm="fft", threads=3, **options), x)
    assert counts.tiles
    assert worst_error(y, x, filters, bias, **options) <= (1 if seed % 3 else ORDINARY)
    np.testing.assert_array_equal(again, y)


@pytest.mark.parametrize("seed", range(60))
def test_random_kernels_with_all_options(seed, isa, small_tiles):
    rng = np.random.default_rng([5, seed])
    x, taps, options = random_case(rng)
    if seed % 2:
        make_hostile(rng, x[:, None])
    kernels = [random_kernel(rng, taps, options["missing"] != "propagate") for _ in range(pick(rng, 1, 1, 3))]
    with by_fft(pick(rng, *SCREENINGS)):
        op = Kernel(kernels[0], **options) if len(kernels) == 1 else KernelBank(kernels, **options)
        y, _ = apply_counting(op, x[:, None])
        np.testing.assert_array_equal(in_any_regions(rng, op, x[:, None]), y)
    for number, kernel in enumerate(kernels):
        assert share_of_promise(y[:, number], *expected(x, kernel, **options)) <= 1


@pytest.mark.parametrize("data", wide_data.DATA)
@pytest.mark.parametrize("screening", ["usual", "never"])
def test_hard_data(data, screening, isa):
    rng = np.random.default_rng([len(data), ord(data[0]), len(screening)])
    taps, shape = pick(rng, ((151,), (8, 1500)), ((13, 15), (8, 40, 50)), ((5, 6, 7), (6, 12, 14, 20)))
    kernel = wide_data.KERNELS[pick(rng, *wide_data.KERNELS)](rng, taps)
    assert wide_data.wide_error(rng, kernel, data, shape, pick(rng, np.float32, np.float64), screening)[0] <= 1


@pytest.mark.parametrize(
    ("shape", "taps"), [((70_000,), (4001,)), ((3, 200, 260), (63, 48)), ((40, 50, 60), (15, 12, 17))]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_planner_takes_it_for_wide_kernels(shape, taps, dtype, rng, isa):
    x, kernel = rng.standard_normal(shape).astype(dtype), rng.standard_normal(taps)
    op = Kernel(kernel, padding="valid")
    assert op.plan(shape, dtype).facts()["algorithm"] == "fft"
    exact = signal.fftconvolve(x.astype(float), kernel[(None,) * (x.ndim - kernel.ndim)], "valid")
    np.testing.assert_allclose(op(x), exact, rtol=0, atol=20 * np.finfo(dtype).eps * np.abs(exact).max())


def sky(rng):
    x = rng.standard_normal((300, 300)) + 10
    x.flat[rng.integers(x.size, size=20)] = 1e8
    return x


@pytest.mark.parametrize(
    ("make", "missing"),
    [
        (lambda rng: rng.standard_normal((300, 300)), "propagate"),
        (lambda rng: 1e-20 * rng.standard_normal((300, 300)), "propagate"),
        (sky, "propagate"),
        (lambda rng: rng.poisson(0.002, (300, 300)), "propagate"),
        (lambda rng: np.zeros((300, 300)), "propagate"),
        (lambda rng: np.where(rng.random((300, 300)) < 1e-4, np.inf, 1), "propagate"),
        *(
            (lambda rng: np.where(rng.random((300, 300)) < 0.01, np.nan, 1), mode)
            for mode in ("propagate", "interpolate")
        ),
        (lambda rng: np.where(np.arange(300) < 140, np.nan, rng.random((300, 300))), "renormalize"),
    ],
)
def test_usual_data_needs_no_direct_sum(make, missing, rng):
    op = Kernel(wide_data.KERNELS["moffat"](rng, (51, 51)), missing=missing)
    _, counts = apply_counting(op, make(rng).astype(np.float32)[None, None])
    assert counts.tiles and not counts.redone_tiles


def test_pieces_and_copies_change_no_bit(rng, monkeypatch, small_tiles):
    x, kernel = rng.standard_normal((2, 150, 170), np.float32), rng.standard_normal((9, 12))
    with by_fft():
        whole = Kernel(kernel, boundary="wrap", post="abs,log")(x)
        monkeypatch.setattr(program, "PIECE_CYCLES", 1)
        monkeypatch.setattr("hpcwino.operations.base.COPY_BYTES", 9999)
        op = Kernel(kernel, boundary="wrap", post="abs,log")
        for found in (op(x), op(x.astype(">f4")), apply_in_blocks(op, x[:, None], 77)[:, 0]):
            np.testing.assert_array_equal(found, whole)


@pytest.mark.parametrize(
    ("sigmas", "shape"), [((90, 60), (300, 400)), ((150, 0, 0), (900, 3, 20)), ((80, 0), (2000, 3))]
)
def test_long_lines_take_it(sigmas, shape, rng):
    x, op = rng.standard_normal(shape), Kernel(f"gaussian:{','.join(map(str, sigmas))}")
    facts = op.plan(shape, x.dtype).facts()
    assert set(facts.get("passes", [facts["algorithm"]])) == {"fft"}
    np.testing.assert_allclose(op(x), ndimage.gaussian_filter(x, sigmas), rtol=0, atol=1e-14)


def test_a_bank_shares_its_forward_transforms(rng):
    plan = KernelBank(rng.random((8, 41, 41)), missing="interpolate").plan((500, 500))
    assert plan.facts()["algorithm"] == "fft"


def test_filters_that_it_cannot_serve_are_summed_directly(rng):
    filters = rng.standard_normal((1, 1, 99))
    filters[..., 3] = np.inf
    assert "direct, because the FFT" in str(Conv(filters, algorithm="fft").plan((1, 1, 999)))
