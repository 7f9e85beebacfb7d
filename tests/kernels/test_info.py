import json

import numpy as np
import pytest

from hpcwino import __version__
from hpcwino.cli import main
from hpcwino.scaling import kernel_speed


def test_info_names_the_isa_in_use(isa, capsys):
    assert main(["info", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["isa"], facts["versions"]["hpcwino"], facts["sector_mode"]) == (isa, __version__, "off")
    assert main(["info"]) == 0
    assert f"ISA         {isa} " in capsys.readouterr().out


def test_bench_keeps_executed_and_equivalent_work_apart(monkeypatch, capsys):
    monkeypatch.setattr(kernel_speed, "LAYERS", {"small": ((1, 32, 24, 24), (32, 32, 3, 3), np.float32)})
    monkeypatch.setattr("hpcwino.engine.peaks.ROUNDS", 100)
    assert main(["bench", "--json", "--threads", "1"]) == 0
    (layer,) = json.loads(capsys.readouterr().out)["layers"]
    assert layer["direct_equivalent_gflops"] / layer["executed_gflops"] == pytest.approx(4.5, abs=0.6)
    assert main(["bench", "--threads", "0"]) == 2
