"""What Conv and Kernel take, and what they refuse."""

import gc
import multiprocessing
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hpcwino import Conv, Kernel

FILTERS = np.random.default_rng(0).standard_normal((16, 16, 3, 3))
IMAGES = np.random.default_rng(1).integers(0, 100, (3, 16, 50, 45))


@pytest.mark.parametrize("dtype", ["u1", ">i2", "i8", "f2", ">f4", "g"])
@pytest.mark.parametrize("copy_bytes", [16 << 20, 20_000])
@pytest.mark.parametrize("op", [Conv(FILTERS, boundary="wrap"), Kernel("gaussian:2", boundary="reflect")])
def test_any_real_type_gives_the_bits_of_float32(op, dtype, copy_bytes, monkeypatch):
    monkeypatch.setattr("hpcwino.operations.base.COPY_BYTES", copy_bytes)
    expected = op(IMAGES.astype(np.float32))
    out = np.full(expected.shape[::-1], np.nan, np.float32).T
    np.testing.assert_array_equal(op(IMAGES.astype(dtype), out=out), expected, strict=True)


def test_float64_of_either_order_stays_float64():
    op = Conv(FILTERS)
    np.testing.assert_array_equal(op(IMAGES.astype(">f8")), op(IMAGES.astype(np.float64)), strict=True)
    assert op(IMAGES.astype(">f8")).dtype == np.float64


def test_lists_unaligned_data_and_missing_or_empty_batches():
    op, x = Conv(FILTERS, algorithm="direct"), IMAGES.astype(np.float32)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    np.testing.assert_array_equal(op(unaligned), op(x))
    np.testing.assert_array_equal(op(IMAGES[1].tolist()), op(x)[1], strict=True)
    assert op(x[:0]).shape == (0, 16, 50, 45)
    assert Kernel("laplace")(x[:, :0]).shape == (3, 0, 50, 45)


def test_the_filters_are_copied():
    filters = FILTERS.copy()
    op = Conv(filters)
    filters[:] = 0
    np.testing.assert_array_equal(op(IMAGES), Conv(FILTERS)(IMAGES))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"filters": np.ones((3, 3))}, ValueError, r"\(3, 3\)"),
        ({"filters": FILTERS.astype(complex)}, TypeError, "complex128"),
        ({"filters": FILTERS[:0]}, ValueError, "empty"),
        ({"bias": np.ones(3)}, ValueError, "16 filters"),
        ({"stride": 0}, ValueError, "stride.*0"),
        ({"stride": 1.5}, TypeError, "stride.*1.5"),
        ({"dilation": (1, 2, 3)}, ValueError, "dilation has 3 entries"),
        ({"padding": "full"}, ValueError, "'full'"),
        ({"padding": -1}, ValueError, "padding.*-1"),
        ({"groups": 3}, ValueError, "groups is 3"),
        ({"boundary": "mirror"}, ValueError, "reflect.*'mirror'"),
        ({"flip": "no"}, TypeError, "flip"),
        ({"post": "relu,exp"}, ValueError, "'exp'"),
        ({"post": "mul"}, ValueError, "needs a finite number"),
        ({"algorithm": "fourier"}, ValueError, "'fourier'"),
        ({"algorithm": "winograd:9"}, ValueError, "2, 3, 4, 5, 6, 7"),
        ({"blocking": (4, 4)}, ValueError, r"\(4, 4\)"),
        ({"blocking": (4, 0, 4)}, ValueError, "blocking.*0"),
        ({"threads": 0}, ValueError, "threads"),
    ],
)
def test_bad_options_are_named(options, error, words):
    with pytest.raises(error, match=words):
        Conv(**{"filters": FILTERS, **options})


@pytest.mark.parametrize(
    ("x", "out", "error", "words"),
    [
        (np.ones((2, 9, 9, 16)), None, ValueError, "9 channels.*take 16.*come last"),
        (np.ones((9, 9)), None, ValueError, r"\(9, 9\)"),
        (np.ones((16, 0, 9)), None, ValueError, "empty"),
        (np.ones((16, 2, 9)), None, ValueError, "2 values.*spans 3"),
        (np.full((16, 9, 9), "a"), None, TypeError, "real numbers"),
        (np.ones((16, 9, 9)), np.ones((16, 9, 9)), ValueError, r"\(16, 7, 7\)"),
        (np.ones((16, 9, 9)), np.ones((16, 7, 7), np.float32), TypeError, "float32.*float64"),
        (np.ones((16, 9, 9)), np.broadcast_to(1.0, (16, 7, 7)), ValueError, "read-only"),
    ],
)
def test_bad_arrays_are_named(x, out, error, words):
    with pytest.raises(error, match=words):
        Conv(FILTERS, padding="valid")(x, out=out)


def test_an_overlapping_out_is_refused():
    x = IMAGES.astype(np.float32)
    with pytest.raises(ValueError, match="overlaps"):
        Conv(FILTERS)(x[:2], out=x[1:])


def test_an_unknown_isa_is_named(monkeypatch):
    monkeypatch.setenv("HPCWINO_ISA", "mmx")
    with pytest.raises(ValueError, match=r"'mmx'.*portable|'mmx'.*avx"):
        Conv(FILTERS)(IMAGES)


def test_python_threads_may_share_an_operation():
    op = Conv(FILTERS, threads=2)
    crops = [IMAGES[..., : 20 + size] for size in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for crop, y in zip(crops, pool.map(op, crops), strict=True):
            np.testing.assert_array_equal(y, Conv(FILTERS)(crop))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_used_operation_pickles_and_works_in_a_forked_child():
    op = Conv(FILTERS, threads=2)
    expected = op(IMAGES)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(op))(IMAGES), expected)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(op, (IMAGES,)).get(60), expected)


@pytest.mark.parametrize("algorithm", ["auto", "direct"])
def test_scratch_does_not_grow_with_the_image(algorithm):
    op = Conv(np.tile(FILTERS, (2, 2, 1, 1)), algorithm=algorithm, threads=2)
    small, huge = (op.plan((1, 32, side, side)).scratch_bytes(1, (side, side)) for side in (12_000, 1_200_000))
    assert huge < 1.3 * small


def test_a_dropped_operation_frees_its_filters_at_once(rng):
    op = Conv(rng.standard_normal((32, 32, 3, 3)))
    op(np.ones((1, 32, 20, 20), np.float32))
    transformed = weakref.ref(op.plan((1, 32, 20, 20)).transformed_filters())
    assert transformed() is not None
    gc.disable()
    try:
        del op
        assert transformed() is None
    finally:
        gc.enable()
