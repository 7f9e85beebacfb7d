"""What `verify` reads and computes follows its budget, and wide kernels are stored and verified as lines."""

import hashlib
import math
import random
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import cli, noise, succeed, write

import hpcwino
from hpcwino.driver import identity
from hpcwino.planning.boxes import cut
from hpcwino.planning.windows import BOUNDARIES
from hpcwino.results import costs as verify_costs
from hpcwino.results import reference, verify
from hpcwino.storage.hdf5.reader import Hdf5Reader

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def spoil(place):
    with h5py.File("out.h5", "r+") as file:
        file["data"][place] += 0.01


@pytest.mark.parametrize("chunks", [(1, 200, 200), (90, 20, 20), (8, 100, 100)])
def test_samples_decode_no_more_than_the_budget_allows(chunks, monkeypatch):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=noise(90, 200, 200), chunks=chunks, compression="lzf")
    succeed("run", "in.h5", "out.h5", "--kernel", "box:31,1,1", "--axes", "zyx")
    met, read = [], Hdf5Reader.read

    def counted(reader, box, *rest):
        if reader._source.is_compressed:
            met.extend(cut(box, chunks))
        return read(reader, box, *rest)

    monkeypatch.setattr(Hdf5Reader, "read", counted)
    monkeypatch.setattr(verify_costs, "LEAST_CACHE", 0)
    monkeypatch.setattr(verify, "BUDGET_SECONDS", 0.25)
    assert "samples of" in succeed("verify", "out.h5").out
    assert len(met) * math.prod(chunks) * 4 * verify_costs.DECODED_BYTE_SECONDS < 0.25
    spoil(np.s_[:, 0])
    spoil(np.s_[:, -1])
    spoil(np.s_[:, :, ::199])
    assert cli("verify", "out.h5").status == 1


def test_a_wide_gaussian_is_stored_and_verified_as_its_lines():
    write("in.h5", noise(64, 64))
    tracemalloc.start()
    try:
        succeed("run", "in.h5", "out.h5", "--kernel", "gaussian:700")
        assert "every value" in succeed("verify", "out.h5").out
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    assert Path("out.h5").stat().st_size < 400_000
    spoil((3, 60))
    assert cli("verify", "out.h5").status == 1


@pytest.mark.parametrize("kernel", ["gaussian:40,20", "box:30,40,50", np.outer(noise(200), np.ones(200))])
def test_lines_have_the_digest_of_the_whole_kernel_that_format_1_stored(kernel):
    operation = hpcwino.Kernel(kernel)
    assert "kernel" not in operation.recipe().arrays
    whole = operation.kernel
    digest = identity._array_digest(operation.recipe().expanded["kernel"])
    assert digest == (whole.shape, whole.dtype.str, hashlib.sha256(whole.tobytes()).hexdigest())


@pytest.mark.parametrize("seed", range(20))
def test_the_reference_of_lines_is_the_direct_sum(seed, monkeypatch):
    chance, rng = random.Random(seed), np.random.default_rng(seed)
    taps, missing = chance.choice([(6, 9), (5, 1, 8), (4, 5, 6)]), chance.choice(["propagate", "renormalize"])
    kernel = np.float64(-2)
    for size in taps:
        kernel = np.multiply.outer(kernel, (rng.random(size) - (missing == "propagate") / 2) * (np.arange(size) != 1))
    options = {
        "boundary": [chance.choice(BOUNDARIES) for _ in taps],
        "padding": chance.choice(["same", [(9, 5)] * len(taps)]),
        "flip": chance.random() < 0.5,
    }
    operation = hpcwino.Kernel(kernel, missing=missing, **options)
    x = rng.standard_normal((2, 1, *(chance.randint(1, 20) for _ in taps)))
    x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    monkeypatch.setattr(reference, "WINDOW_VALUES", chance.choice([500, 10**6]))
    arguments = (operation.recipe(), x.shape[2:], x.dtype)
    lines, direct = reference.REFERENCES["kernel"](*arguments, {}), reference.DirectSum(*arguments)
    assert isinstance(lines, reference.LineSum)
    region = tuple(range(size // 3, size) for size in operation.plan(x.shape).output_shape[2:])
    found, expected = (each.expect(lambda indices: x[:, :, *np.ix_(*indices)], region) for each in (lines, direct))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-13, atol=1e-14)
