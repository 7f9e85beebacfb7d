"""The logarithms' errors and special values, on every ISA that runs here."""

import mpmath
import numpy as np
import pytest

import hpcwino
from hpcwino.engine import available_isas

NAMES = ["log", "log2", "log10", "log1p"]
EXACT = {
    "log": mpmath.log,
    "log2": lambda x: mpmath.log(x, 2),
    "log10": mpmath.log10,
    "log1p": mpmath.log1p,
}

pytestmark = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(autouse=True, params=available_isas())
def on_each_isa(request, monkeypatch):
    monkeypatch.setenv("HPCWINO_ISA", request.param)


def worst_float32_error(name, x):
    """In ULP of the exact result. Where that is not finite, only the same value will do."""
    found = getattr(hpcwino, name)(x)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.float64))
        finite = np.isfinite(exact)
        assert np.array_equal(found[~finite], exact[~finite], equal_nan=True)
        ulp = np.maximum((exact.view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64) * 2.0**-23, 2.0**-149)
        return np.max(np.abs(found - exact) / ulp, where=finite, initial=0)


def float32_range(first, stop, step=1):
    return np.arange(first, stop, step, dtype=np.int64).astype(np.uint32).view(np.float32)


def any_bits(dtype, count):
    return np.frombuffer(np.random.default_rng(1).bytes(count * np.dtype(dtype).itemsize), dtype)


def test_float32_is_within_2_ulp(name):
    near_one = float32_range(0x3F300000, 0x3FC00000, 61)  # where the table's constants cancel most
    if name == "log1p":
        near_one = np.concatenate(
            [float32_range(0x3C000000, 0x3FC00000, 401), -float32_range(0x3C000000, 0x3F800000, 401)]
        )
    assert worst_float32_error(name, near_one) <= 2
    assert worst_float32_error(name, float32_range(0, 2**32, 40009)) <= 2


@pytest.mark.slow
def test_every_float32_is_within_2_ulp(name):
    block = 2**16
    offsets = np.arange(block, dtype=np.uint32)
    blocks = ((offsets + np.uint32(first)).view(np.float32) for first in range(0, 2**32, block))
    worst = np.max([worst_float32_error(name, x) for x in blocks])
    print(f"{name}: {worst:.3f} ULP")
    assert worst <= 2


@pytest.mark.parametrize("count", [400, pytest.param(50_000, marks=pytest.mark.slow)])
def test_float64_is_within_2_ulp(name, count):
    rng = np.random.default_rng(0)
    one = 0 if name == "log1p" else 1
    tiny = rng.uniform(-1, 1, count) * 2.0 ** -rng.integers(0, 60, count)
    near_pole = one - 1 + 2.0 ** -rng.uniform(0, 53, count // 4)
    subnormal = 2.0 ** -rng.uniform(1022, 1074, count // 4)
    anywhere = np.abs(any_bits(np.float64, count))
    near_one = [one + rng.uniform(-0.1, 0.1, count), one + rng.uniform(-0.6, 3, count), one + tiny]
    x = np.concatenate([*near_one, near_pole, subnormal, anywhere, [np.finfo(np.float64).max]])
    x = x[np.isfinite(x)]
    found = getattr(hpcwino, name)(x)
    with mpmath.workprec(100):
        exact = [EXACT[name](mpmath.mpf(value)) for value in x.tolist()]
        errors = [abs(e - y) / np.spacing(abs(float(e))) for e, y in zip(exact, found.tolist(), strict=True)]
    print(f"{name}: {float(max(errors)):.3f} ULP")
    assert all(error <= 2 for error in errors)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("copies", [1, 200])
def test_special_values_are_numpys(name, dtype, copies):
    limits = np.finfo(dtype)
    values = [0.0, -0.0, -1, -1 - limits.eps, -2, limits.min, np.inf, -np.inf, np.nan, -np.nan]
    values += [limits.smallest_subnormal, -limits.smallest_subnormal] if name == "log1p" else [1, -limits.tiny]
    for value in values:
        x = np.full(copies, value, dtype)
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x)
        found = getattr(hpcwino, name)(x)
        assert np.array_equal(found, expected, equal_nan=True), value
        assert np.isnan(found[0]) or (np.signbit(found) == np.signbit(expected)).all(), value


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bits_do_not_depend_on_neighbours_or_lane(name, dtype):
    rng = np.random.default_rng(2)
    function = getattr(hpcwino, name)
    x = np.concatenate([rng.uniform(0.2, 3, 3000), 2.0 ** rng.uniform(-63, 63, 3000)]).astype(dtype)
    x = np.concatenate([x, np.sort(np.abs(any_bits(dtype, 3000)))[:2900]])
    expected = function(x)
    for shift, share, intruder in [(1, 0.5, 0), (3, 0.001, 0), (5, 0.2, np.nan), (7, 0.001, -5)]:
        kept = rng.random(x.size) >= share
        mixed = np.where(kept, x, dtype(intruder))[shift:]
        assert np.array_equal(function(mixed)[kept[shift:]], expected[shift:][kept[shift:]])
        assert np.array_equal(mixed, np.where(kept, x, dtype(intruder))[shift:], equal_nan=True)
    for count in range(140):
        out = np.full(count + 1, 7, dtype)
        function(x[:count], out=out[:count])
        assert np.array_equal(out, [*expected[:count], 7])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_zeros_among_ordinary_values(name, dtype):
    x = np.maximum(np.random.default_rng(3).standard_normal(9000), 0).astype(dtype)
    with np.errstate(divide="ignore"):
        expected = getattr(np, name)(x.astype(np.float64))
    np.testing.assert_allclose(getattr(hpcwino, name)(x, out=x), expected, rtol=3 * np.finfo(dtype).eps)
