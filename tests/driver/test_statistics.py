"""Statistics equal NumPy's, however they are shared out."""

import itertools
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hpcwino.operations import statistics
from hpcwino.operations.protocol import Statistic
from hpcwino.operations.statistics.scan import Scan
from hpcwino.planning.boxes import slices

KINDS = [(kind, None) for kind in ("sum", "mean", "std", "min", "max")] + [("percentile", q) for q in (0, 37.5, 100)]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in ("moments", "percentiles"):
        monkeypatch.setattr(f"hpcwino.operations.statistics.{module}.PIECE_VALUES", 100)
    monkeypatch.setattr("hpcwino.operations.statistics.moments.TILE_VALUES", 20)
    monkeypatch.setattr("hpcwino.operations.statistics.moments.PARTIAL_VALUES", 100)


def on_ranks(count, wanted, x, **settings):
    barrier, parts = threading.Barrier(count, timeout=60), {}

    def rank(number):
        def total(make):
            parts[number] = make()
            barrier.wait()
            result = sum(parts.values())
            barrier.wait()
            return result

        scan = Scan(
            lambda box: x[slices(box)].copy(), x.shape, x.dtype, rank=number, ranks=count, total=total, **settings
        )
        return statistics.compute(wanted, scan, "nyx")

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(rank, range(count)))[-1]


@pytest.mark.parametrize(("letters", "dtype"), [*itertools.product([None, "n", "yx", "nx"], [np.float32, np.float64])])
def test_they_match_numpy_with_the_same_bits_on_any_ranks_threads_and_memory(letters, dtype):
    chance = np.random.default_rng(0)
    x = chance.normal(size=(5, 13, 31)).astype(dtype)
    x[1] += 1e4
    x[chance.random(x.shape) < 0.1] = x[2] = x[:, 3, 4] = np.nan
    wanted = {f"{kind}{q}": Statistic("x", kind, letters, q) for kind, q in KINDS}
    shared = on_ranks(3, wanted, x, threads=2, memory=3200)
    for name, each in wanted.items():
        axes = letters and tuple(map("nyx".index, letters))
        with warnings.catch_warnings(action="ignore"):
            arguments = [] if each.percent is None else [each.percent]
            expected = getattr(np, f"nan{each.kind}")(np.float64(x), *arguments, axis=axes, keepdims=True)
        found = statistics.of_array(each, x, "nyx", np.dtype(dtype))
        np.testing.assert_allclose(
            found, expected.astype(dtype), rtol=2e-7 if dtype == np.float32 else 1e-12, strict=True
        )
        np.testing.assert_array_equal(shared[name], found, strict=True)
