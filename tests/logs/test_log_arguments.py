"""What the logarithms take and give."""

import numpy as np
import pytest

import hpcwino


@pytest.fixture
def x():
    return np.random.default_rng(0).uniform(0.1, 9, (30, 700)).astype(np.float32)


def unaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_layout_gives_the_same_bits(x, layout, dtype):
    x = x.astype(dtype)
    expected, laid_out = hpcwino.log(x), LAYOUTS[layout]
    found = hpcwino.log(laid_out(x))
    assert found.dtype == dtype and np.array_equal(found, expected)
    assert np.array_equal(hpcwino.log(x, out=laid_out(np.zeros_like(x))), expected)
    in_place = laid_out(x)
    assert hpcwino.log(in_place, out=in_place) is in_place
    assert np.array_equal(in_place, expected)


@pytest.mark.parametrize("source, target", [(np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), (np.s_[::-1], ...)])
def test_out_may_overlap_x_in_any_way(x, source, target):
    x = x.ravel()
    expected = hpcwino.log(x[source])
    assert np.array_equal(hpcwino.log(x[source], out=x[target]), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.int64, ">u2", bool])
def test_other_types_are_computed_in_float32(dtype):
    x = np.arange(1, 100).astype(dtype)
    found = hpcwino.log1p(x)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, np.log1p(x.astype(np.float64)), rtol=3e-7)


def test_scalars_lists_broadcasts_and_empty_arrays():
    assert type(hpcwino.log2(8.0)) is np.float64 and hpcwino.log2(8.0) == 3
    assert type(hpcwino.log2(np.float32(0.25))) is np.float32
    assert hpcwino.log2([[1, 2], [4, 8]]).tolist() == [[0, 1], [2, 3]]
    assert (hpcwino.log2(np.broadcast_to(4.0, (3, 50))) == 2).all()
    assert hpcwino.log(np.empty((0, 3), np.int8)).shape == hpcwino.log(np.empty((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("dtype, lowest, highest", [(np.float32, -149, 127), (np.float64, -1074, 1023)])
def test_log2_of_a_power_of_two_is_exact(dtype, lowest, highest):
    powers = np.arange(lowest, highest + 1)
    assert np.array_equal(hpcwino.log2(np.ldexp(1.0, powers).astype(dtype)), powers)


def test_out_of_another_precision_is_converted(x):
    assert np.array_equal(hpcwino.log(x, out=np.empty(x.shape)), hpcwino.log(x))


@pytest.mark.parametrize(
    "x, out, error, words",
    [
        ([1j], None, TypeError, "complex128"),
        (["1"], None, TypeError, "real numbers"),
        ([1.0], [0.0], TypeError, "list"),
        ([1.0], np.zeros(1, np.int32), TypeError, "int32"),
        ([1.0], np.zeros(2), ValueError, r"\(2,\).*\(1,\)"),
        ([1.0], np.frombuffer(bytes(8)), ValueError, "read-only"),
    ],
)
def test_bad_arguments_are_named(x, out, error, words):
    with pytest.raises(error, match=words):
        hpcwino.log(x, out=out)
