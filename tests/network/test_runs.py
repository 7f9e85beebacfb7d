"""Networks over datasets: on real ranks, with restart, compression, the memory limit and verify."""

import itertools
import json
import re
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import assert_same_bits, cli, launch, read, real_file, refusal, succeed, write
from support.onnx_models import ModelWriter, assert_close, noise, onnx_runtime
from support.torch_models import in_pytorch

import hpcwino
from hpcwino.graph.plan import NetworkPlan
from hpcwino.results import verify
from hpcwino.storage.hdf5.result import Hdf5Target

pytestmark = pytest.mark.usefixtures("in_tmp_path")

MANY_JOBS = """
import json, sys
import hpcwino
for source, target, model, block in json.loads(sys.argv[1]):
    hpcwino.run(source, target, hpcwino.Network(model), block=block, quiet=True)
"""


def test_exports_match_onnx_runtime_with_the_same_bits_on_one_and_three_ranks(exported):
    names = ["dncnn", "espcn", "unet2d", "unet2d linear", "unet3d", "unet3d linear"]
    jobs, results = [], []
    for number, (name, dynamo, block) in enumerate(itertools.product(names, (False, True), (None, 20))):
        path, _, shape = exported(name, dynamo=dynamo, dynamic=True)
        write(f"{number}.h5", x := noise(shape))
        succeed("run", f"{number}.h5", "one.h5", "--model", path, "--overwrite", *["--block", block] * bool(block))
        assert_close(result := read("one.h5"), onnx_runtime(path, x))
        jobs.append([f"{number}.h5", f"three-{number}.h5", str(path), block])
        results.append(result)
    launch(3, json.dumps(jobs), program=("-c", MANY_JOBS))
    for job, result in zip(jobs, results, strict=True):
        assert_same_bits(read(job[1]), result)


def test_memory_limit_sets_the_grid_and_holds(exported):
    path, model, _ = exported("unet2d")
    write("in.h5", x := noise((1101, 1203)))
    job = ["--model", path, "--memory", "48M", "--report", "run.json"]
    summary = launch(3, "run", "in.h5", "three.h5", *job, "--compress", "gzip").out
    report = json.loads(Path("run.json").read_text())
    whole = hpcwino.Network(path).plan((1, *x.shape)).scratch_bytes(1, x.shape)
    assert report["memory"]["peak_resident"]["max"] < (48 + 150) << 20 < whole
    assert 0 < report["work"]["halo_share"] < 0.3
    assert f"{report['work']['halo_share']:.1%} of the work is on halos" in summary
    succeed("run", "in.h5", "one.h5", *job, "--threads", 2)
    assert_same_bits(read("three.h5"), read("one.h5"))
    assert_close(read("one.h5"), in_pytorch(model, np.pad(x, [(0, 3), (0, 1)], "reflect")[None, None])[0, :, :-3, :-1])
    needed = re.search(r"--memory (\d+M) or more", refusal("run", "in.h5", "no.h5", "--model", path, "--memory", "1M"))
    assert "99999 ranks share" in succeed("run", "in.h5", "no.h5", "--model", path, "--dry-run", "--ranks", 99999).err
    assert "mostly halo" in succeed("run", "in.h5", "no.h5", "--model", path, "--memory", needed[1], "--dry-run").err


@pytest.mark.parametrize(
    ("name", "options"),
    [("unet2d", ["--block", 32, "--compress", "zstd"]), ("groupnorm", ["--block", 12, "--halo", 2])],
)
def test_stopped_job_continues_on_other_ranks(exported, name, options, monkeypatch):
    path, _, shape = exported(name)
    write("in.h5", noise(shape))
    job = ["--model", path, *options]
    succeed("run", "in.h5", "unbroken.h5", *job)
    apply, calls = NetworkPlan.apply, itertools.count()

    def apply_and_stop(*arguments):
        if next(calls) == 2:
            signal.raise_signal(signal.SIGUSR1)
        return apply(*arguments)

    monkeypatch.setattr(NetworkPlan, "apply", apply_and_stop)
    with pytest.raises(hpcwino.Stopped, match="75"):
        cli("run", "in.h5", "out.h5", *job)
    assert "other options" in refusal("run", "in.h5", "out.h5", *job, "--pre", "mul:2")
    launch(3, "run", "in.h5", "out.h5", *job, "--report", "run.json")
    blocks = json.loads(Path("run.json").read_text())["blocks"]
    assert 0 < blocks["reused"] < blocks["total"]
    assert_same_bits(read("out.h5"), read("unbroken.h5"))


def test_group_norm_needs_patches_and_the_output_records_them(exported):
    path, _, shape = exported("groupnorm", dynamo=True)
    write("in.h5", x := noise(shape))
    for sizes in [], ["--block", 8]:
        assert re.search(
            "node.*GroupNorm.*--block and --halo", refusal("run", "in.h5", "out.h5", "--model", path, *sizes)
        )
    with pytest.raises(ValueError, match="GroupNorm"):
        hpcwino.run("in.h5", "out.h5", hpcwino.Network(path))
    summary = succeed("run", "in.h5", "out.h5", "--model", path, "--block", "8,8,12", "--halo", "2,0,2").out
    assert "separate patches of 8 × 8 × 12 with a halo of 2 × 0 × 2" in summary
    assert_same_bits(read("out.h5"), hpcwino.Network(path, block=(8, 8, 12), halo=(2, 0, 2))(x))
    patches = Hdf5Target().read_record(Path("out.h5"))["plan"]["patches"]
    assert (patches["block"], patches["halo"]) == ([8, 8, 12], [2, 0, 2])
    assert "every value" in succeed("verify", "out.h5").out


@pytest.mark.parametrize("name", ["dncnn", "espcn", "unet2d linear", "unet3d", "cropping"])
def test_verify_passes_a_result_and_fails_one_wrong_value_on_a_seam(exported, name):
    path, _, shape = exported(name)
    write("in.h5", (1000 + 300 * noise(shape)).astype(np.int16))
    steps = ["--pre", "add:-1000,mul:0.003", "--post", "abs,log1p"]
    succeed("run", "in.h5", "out.h5", "--model", path, "--block", 16, *steps)
    succeed("verify", "out.h5")
    with h5py.File("out.h5", "a") as file:
        file["data"][0, 0, ..., 15, 16] += 0.01
    outcome = cli("verify", "out.h5")
    assert (outcome.status, "15, 16] is" in outcome.out) == (1, True)


def test_verify_takes_few_samples_where_halos_are_dear(exported, monkeypatch):
    write("in.h5", noise((1, 1, 300, 300)))
    succeed("run", "in.h5", "out.h5", "--model", exported("unet2d")[0], "--block", 100)
    monkeypatch.setattr(verify, "BUDGET_SECONDS", 0.1)
    checked = re.search(r"recomputed ([\d,]+) values of 180,000: samples", succeed("verify", "out.h5").out)
    assert 0 < int(checked[1].replace(",", "")) < 90_000


def test_bad_options_and_operators_are_refused_before_any_file(exported):
    write("in.h5", noise((2, 20, 20)))
    model = ModelWriter(1, [None, None])
    model.Sin("x")
    Path("sin.onnx").write_bytes(model.content())
    run, good = ("run", "in.h5", "out.h5"), exported("dncnn")[0]
    assert "not supported on images: Sin" in refusal(*run, "--model", "sin.onnx")
    assert "absent.onnx" in refusal(*run, "--model", "absent.onnx")
    assert "--stride goes with --filters" in refusal(*run, "--model", good, "--stride", 2)
    assert "--pre goes with --model" in refusal(*run, "--kernel", "box:3", "--pre", "abs")
    assert "--block must be a positive whole number" in refusal(*run, "--model", good, "--block", "0,8")
    with pytest.raises(ValueError, match="go with a network"):
        hpcwino.run("in.h5", "out.h5", hpcwino.Kernel(np.ones((3, 3))), block=8)


def test_real_projections_go_through_run_and_verify(exported):
    path, model, _ = exported("espcn")
    with h5py.File(real_file("k11-18014-imaging.h5")) as file:
        write("in.h5", frames := file["/entry/detector/detector"][::100], chunks=(1, 22, 26))
    succeed("run", "in.h5", "out.h5", "--model", path, "--pre", "mul:2e-5")
    assert_close(read("out.h5"), in_pytorch(model, frames[:, None] * np.float32(2e-5)))
    succeed("verify", "out.h5")
