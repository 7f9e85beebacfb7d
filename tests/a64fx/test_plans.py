"""Plans for the A64FX, made on any machine."""

import json

import h5py
import numpy as np
import pytest

import hpcwino
from hpcwino.cli import main
from hpcwino.engine import available_isas, probe, sectors
from hpcwino.engine.machine import MACHINES

A64FX = MACHINES["a64fx"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("channels", [64, 100])
def test_a_team_keeps_its_q_group_in_the_l2(dtype, channels):
    op = hpcwino.Conv(np.random.default_rng(0).standard_normal((channels, channels, 3, 3)), threads=12)
    facts = op.plan((1, channels, 500, 500), dtype, A64FX).facts()
    teams, blocks = 12 // facts["team_threads"], facts["block_bytes"]
    assert facts["groups"]["channels"] == channels and teams * sum(blocks.values()) <= 7 << 20
    points = np.prod(facts["points"])
    assert blocks["tiles"] / points % 512 == blocks["sums"] / points % 512 == 256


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
    assert plan["team_threads"] > 1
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
        (["--machine", "fugaku", "--dry-run"], "must be a64fx or epyc-9654"),
    ],
)
def test_bad_options_are_refused_before_any_file(job, options, words, tmp_path, capsys):
    assert main([*job, *options]) == 2
    assert words in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.h5", "w.npy"]


@pytest.mark.parametrize("machine", MACHINES)
def test_ranks_that_split_a_cache_are_told_so(job, machine, capsys):
    cores, planned = MACHINES[machine].cache_cores, [*job, "--dry-run", "--machine", machine]
    assert main(planned) == 0 and "warning" not in capsys.readouterr().err
    assert main([*planned, "--threads", "1"]) == 0 and f"one rank of {cores} threads" in capsys.readouterr().err
