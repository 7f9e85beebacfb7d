"""Plans for the A64FX, made on any machine."""

import itertools
import json

import h5py
import numpy as np
import pytest

import hpcwino
from hpcwino.cli import main
from hpcwino.engine import available_isas, probe, sectors
from hpcwino.engine.machine import MACHINES
from hpcwino.planning.groups import choose_groups
from hpcwino.planning.placement import placement_on

A64FX = MACHINES["a64fx"]
L2_SHARE = 14 * 512 * 1024 / 12
L1_WAY = 16 * 1024


@pytest.mark.parametrize("itemsize", [4, 8])
@pytest.mark.parametrize("points", [4, 8, 16, 36, 64, 216])
def test_blocks_fit_a_cores_l2_and_a_point_fits_an_l1_sector(itemsize, points):
    for channels, filters in itertools.product([3, 32, 64, 100, 256, 1000], repeat=2):
        sizes = (itemsize, points, channels, filters)
        placement = placement_on(A64FX, *sizes, choose_groups("auto", A64FX, *sizes))
        blocks = np.array([placement.filter_block, placement.tile_block, placement.sum_block]) * itemsize
        assert blocks.sum() <= L2_SHARE, placement
        assert blocks.max() / points <= L1_WAY, placement
        assert (blocks[1:] / points % 512 == 256).all(), placement


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with h5py.File("in.h5", "w") as file:
        file["x"] = np.ones((2, 200, 30, 30), np.float32)
    np.save("w.npy", np.random.default_rng(0).standard_normal((40, 200, 3, 3)))
    return ["run", "in.h5", "out.h5", "--filters", "w.npy", "--report", "run.json"]


def test_dry_run_plans_for_an_a64fx(job, tmp_path, capsys):
    assert main([*job, "--dry-run", "--machine", "a64fx", "--ranks", "4"]) == 0
    report = json.loads((tmp_path / "run.json").read_text())
    plan = report["plan"]
    assert (plan["isa"], report["threads"], report["warnings"]) == ("sve512", 12, [])
    assert plan["groups"]["channels"] < 200 and sum(plan["block_bytes"].values()) <= L2_SHARE
    assert "sve512" in capsys.readouterr().out and not (tmp_path / "out.h5").exists()


@pytest.mark.parametrize("operation", [["--kernel", "gaussian:2"], ["--filters", "w.npy", "--algorithm", "direct"]])
def test_dry_run_plans_other_algorithms_for_it(job, operation, capsys):
    assert main([*job[:3], *operation, "--dry-run", "--machine", "a64fx"]) == 0
    assert "sve512" in capsys.readouterr().out


@pytest.mark.skipif("sve512" in available_isas(), reason="here it can run")
@pytest.mark.parametrize("op", [hpcwino.Conv(np.ones((1, 1, 3, 3))), hpcwino.Kernel(np.ones((3, 3)))])
def test_a_plan_for_another_cpu_does_not_run(op):
    x = np.ones((1, 1, 9, 9), np.float32)
    with pytest.raises(ValueError, match="cannot run here"):
        op.plan(x.shape, machine=A64FX).apply(x, (range(9), range(9)), x.copy())


def test_report_names_the_sector_mode(job, tmp_path):
    assert main(job) == 0
    assert json.loads((tmp_path / "run.json").read_text())["plan"]["sector_mode"] == sectors.default_mode()


NOT_AN_A64FX = pytest.mark.skipif(probe.is_a64fx(), reason="this is one")


@pytest.mark.parametrize(
    "options, words",
    [
        pytest.param(["--sector", "tags"], "not an A64FX", marks=NOT_AN_A64FX),
        pytest.param(["--sector", "pragma"], "not an A64FX", marks=NOT_AN_A64FX),
        (["--sector", "on"], "auto, pragma, tags, off"),
        (["--machine", "a64fx"], "--dry-run"),
        (["--machine", "fugaku", "--dry-run"], "must be a64fx"),
    ],
)
def test_bad_options_are_refused_before_any_file(job, options, words, tmp_path, capsys):
    assert main([*job, *options]) == 2
    assert words in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.h5", "w.npy"]
