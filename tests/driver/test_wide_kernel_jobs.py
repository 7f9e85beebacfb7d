"""Jobs whose kernels take the FFT, a box or passes."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import assert_same_bits, cli, launch, noise, read, succeed, write

import hpcwino

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def sky():
    x = noise(900, 1100) + 3
    x[noise(900, 1100, seed=1) > 2.3] = np.nan
    x[::170, ::230], x[300:480, 500:700] = 1e8, 0
    return x


@pytest.mark.parametrize(
    ("kernel", "options", "algorithm"),
    [
        ("psf.npy", {"missing": "interpolate", "boundary": "missing,wrap"}, "fft"),
        ("box:70,45", {"missing": "renormalize", "boundary": "wrap"}, "box"),
        ("gaussian:12", {"missing": "interpolate", "stride": 3}, "separable"),
    ],
)
def test_ranks_and_memory_change_no_bit_and_verify_agrees(kernel, options, algorithm, monkeypatch):
    write("in.h5", x := sky())
    np.save("psf.npy", psf := np.abs(noise(41, 37)))
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    launch(3, "run", "in.h5", "out.h5", "--kernel", kernel, *words, "--memory", "24M", "--report", "run.json")
    report = json.loads(Path("run.json").read_text())
    assert report["plan"]["algorithm"] == algorithm and report["blocks"]["total"] >= 3
    assert_same_bits(read("out.h5"), hpcwino.Kernel(psf if kernel == "psf.npy" else kernel, **options)(x))
    monkeypatch.setattr("hpcwino.results.verify.BUDGET_SECONDS", 0.3)
    succeed("verify", "out.h5")
    with h5py.File("out.h5", "r+") as file:
        file["data"][...] *= 1.01
    assert cli("verify", "out.h5").status == 1


@pytest.mark.parametrize("shape", [(60, 70), (3, 60, 70)])
def test_a_bank_gives_a_channel_for_each_kernel(shape):
    write("in.h5", x := noise(*shape))
    bank = hpcwino.KernelBank(noise(2, 21, 21))
    hpcwino.run("in.h5", "out.h5", bank)
    assert_same_bits(read("out.h5"), bank(x))
    succeed("verify", "out.h5")
