"""The accuracy guard: strict enough for any data, lenient enough for real data."""

from pathlib import Path

import numpy as np
import pytest
from support.convolution import ORDINARY, apply_counting, worst_error
from support.layers import make_hostile
from support.spikes import BANKS, strained_error

from hpcwino import Conv

REAL_DATA = Path(__file__).parents[3] / "shared" / "data"
TILES = [((3, 3), 2), ((3, 3), 4), ((3, 3), 6), ((5, 5), 4), ((3,), 6), ((3, 3, 3), 4)]


@pytest.mark.parametrize(("taps", "side"), TILES)
@pytest.mark.parametrize("channels", [1, 8, 64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_spikes_stay_within_the_bound(taps, side, channels, dtype, rng):
    error, redone = strained_error(rng, taps, side, channels, dtype, "gaussian", 220)
    assert error <= 1
    assert 0 < redone < 1


@pytest.mark.parametrize("bank", BANKS)
def test_spikes_over_many_channels(bank, rng, isa):
    assert strained_error(rng, (3, 3), 6, 200, np.float32, bank, 100)[0] <= 1


def test_the_sweep_would_catch_a_missing_guard(rng, monkeypatch):
    monkeypatch.setattr("hpcwino.planning.guard.PEAK_ERROR", 1e-3)
    assert strained_error(rng, (3, 3), 6, 32, np.float32, "gaussian", 100)[0] > 10


def thin_out(rng, filters, kind):
    count, channels = filters.shape[:2]
    masks = {
        "block-diagonal": (np.arange(count)[:, None] // 8 == np.arange(channels) // 8)[..., None, None],
        "identity": np.eye(count, channels)[..., None, None] * [[0, 0, 0], [0, 1, 0], [0, 0, 0]],
        "pruned taps": rng.random(filters.shape) < 0.8,
        "pruned kernels": rng.random((count, channels, 1, 1)) < 0.98,
        "one narrow filter": ((np.arange(count)[:, None] > 0) | (np.arange(channels) < 24))[..., None, None],
        "faint kernels": np.where(rng.random((count, channels, 1, 1)) < 0.02, 1e-5, 1),
        "scaled channels": 10 ** rng.uniform(-6, 0, (channels, 1, 1)),
        "dead channels and filters": (rng.random((count, 1, 1, 1)) < 0.8) & (rng.random((channels, 1, 1)) < 0.8),
        "cross": np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]]),
    }
    return (filters * masks[kind]).astype(np.float32)


@pytest.mark.parametrize("algorithm", ["auto", "winograd:6"])
@pytest.mark.parametrize(
    "kind",
    [
        *(
            "block-diagonal",
            "identity",
            "pruned taps",
            "pruned kernels",
            "one narrow filter",
            "faint kernels",
        ),
        *("scaled channels", "dead channels and filters", "cross"),
    ],
)
def test_sparse_banks_keep_the_promise(kind, algorithm, rng):
    filters = thin_out(rng, rng.standard_normal((32, 32, 3, 3)), kind)
    x = rng.standard_normal((64, 32, 12, 12), np.float32)
    for image in range(32):
        make_hostile(rng, x[image : image + 1])
        # One loud channel hides a blank patch of the others from any guard that only adds channels up.
        x[32 + image, :, :6] = 0
        x[32 + image, image] = 1e3 * rng.standard_normal((12, 12))
    assert worst_error(Conv(filters, algorithm=algorithm)(x), x, filters) <= 1


@pytest.mark.parametrize("shape", [(2, 32, 60, 60), (1, 128, 30, 30), (1, 32, 16, 16, 16), (2, 128, 600)])
def test_ordinary_data_takes_the_winograd_path(shape, rng, isa):
    x = np.maximum(rng.standard_normal(shape, np.float32), 0)
    filters = rng.standard_normal((shape[1], shape[1], *[3] * (len(shape) - 2)))
    y, counts = apply_counting(Conv(filters), x)
    assert counts.redone_tiles < 0.02 * counts.tiles
    assert worst_error(y, x, filters) <= ORDINARY


def test_ordinary_data_keeps_a_tenth_at_padded_corners(rng):
    """There a window holds four pixels, and the largest tiles err most."""
    x, filters = np.maximum(rng.standard_normal((100, 64, 14, 14), np.float32), 0), rng.standard_normal((16, 64, 3, 3))
    assert worst_error(Conv(filters)(x), x, filters) <= ORDINARY


@pytest.mark.parametrize("failures", [1, 5, 40])
@pytest.mark.parametrize("dilation", [1, 2])
def test_failed_tiles_have_the_same_bits_however_they_are_packed_and_shared(failures, dilation, rng, isa):
    x, filters = rng.standard_normal((1, 12, 27, 29), np.float32), rng.standard_normal((40, 12, 3, 3))
    x.flat[rng.choice(x.size, failures, replace=False)] = 1e8
    options = {"algorithm": "winograd:4", "dilation": dilation, "post": "relu,log"}
    y, counts = apply_counting(Conv(filters, threads=1, **options), x)
    assert 0 < counts.redone_tiles < counts.tiles
    assert counts.spoiled_by_log == np.isinf(y).sum()
    for threads, blocking in ((2, (99, 8, 12)), (5, (32, 16, 5)), (2, (8, 40, 12))):
        shared, shared_counts = apply_counting(Conv(filters, threads=threads, blocking=blocking, **options), x)
        np.testing.assert_array_equal(shared, y)
        assert shared_counts == counts


def test_a_stretch_of_failed_q_groups_ends_with_the_verdicts_of_any_other_blocking(rng, isa):
    x = rng.standard_normal((1, 16, 120, 200), np.float32)
    x[0, 0, 20:80:3, ::3] = np.inf
    filters = rng.standard_normal((16, 16, 3, 3), np.float32)
    y, counts = apply_counting(Conv(filters, algorithm="winograd:4", threads=1), x)
    other, other_counts = apply_counting(Conv(filters, algorithm="winograd:4", blocking=(100, 8, 16)), x)
    assert 0 < counts.redone_tiles == other_counts.redone_tiles < counts.tiles
    np.testing.assert_array_equal(y, other)
    assert worst_error(y, x, filters) <= ORDINARY


def test_tiles_of_zeros_are_exact_and_not_redone(rng):
    y, counts = apply_counting(Conv(rng.standard_normal((32, 32, 3, 3))), np.zeros((1, 32, 30, 30), np.float32))
    assert counts.tiles > counts.redone_tiles == 0
    assert not y.any()


@pytest.mark.skipif(not REAL_DATA.is_dir(), reason="needs the real files")
def test_trained_filters_on_real_frames():
    h5py, onnx = pytest.importorskip("h5py"), pytest.importorskip("onnx")
    weights = [
        onnx.numpy_helper.to_array(t) for t in onnx.load(REAL_DATA / "espcn_super_resolution.onnx").graph.initializer
    ]
    with h5py.File(REAL_DATA / "k11-18014-imaging.h5") as file:
        x = file["entry/detector/detector"][::100][:, None]
    tiles = 0
    for filters, bias in zip(weights[::2], weights[1::2], strict=True):
        y, counts = apply_counting(Conv(filters, bias), x.astype(np.float32))
        assert worst_error(y, x, filters, bias) <= ORDINARY
        assert counts.redone_tiles <= 0.05 * counts.tiles  # the first and the last layer may be direct, with no tiles
        tiles += counts.tiles
        x = np.maximum(y, 0)
    assert tiles > 1000


@pytest.mark.parametrize(("taps", "side", "dtype"), [(4, 6, np.float64), (2, 8, np.float32)])
def test_equal_kernels_over_many_runs_of_channels(taps, side, dtype, rng):
    """On flat data every run makes the same errors."""
    assert max(strained_error(rng, (taps,), side, 750, dtype, "alike", 60)[0] for _ in range(4)) <= 0.6
