"""What the report says of dates and algorithms, and how a browser lays it out."""

import datetime
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.batch import csv_rows
from support.jobs import succeed
from support.studies import made_up_run, made_up_study

from hpcwino.scaling.study import load_study

MEASURING = """<script>
const notes = [...document.querySelectorAll("td")].filter(cell => cell.textContent.includes("oversubscribed"));
const hidden = [...document.querySelectorAll(".table")].map(box => box.scrollWidth - box.clientWidth);
document.title = `${notes.length} notes, ${Math.max(...hidden)} pixels hidden`;
</script>"""


def report_of(folder, **changes):
    study = made_up_study(Path(folder).absolute(), {4: [100]}, repeats=1)
    study.save_run(4, 1, made_up_run(100, 4, **changes))
    succeed("report", folder)
    return Path(folder, "report.html").read_text(encoding="utf-8")


def test_a_real_study_has_its_date_and_counts_a_separable_kernels_lines():
    before = str(datetime.date.today())
    succeed(
        "scale", "s", "--ranks", 1, "--repeats", 1, "--shape", "2,64,64", "--submit", "--", "--kernel", "gaussian:2"
    )
    for shown in (succeed("report", "s").out, Path("s/report.html").read_text(encoding="utf-8")):
        measured, reported = re.search(r"Measured on (\S+)\. Reported on ([\d-]+)", shown).groups()
        assert before <= measured <= reported <= str(datetime.date.today())
        assert "Winograd" not in shown
    assert load_study(Path("s")).load_run(1, 1).direct_flops == 2 * (17 + 17) * 2 * 64 * 64


def test_a_record_with_the_dense_sum_and_no_date():
    page = report_of("s", facts={"Kernels": "avx2, separable"})
    row = csv_rows("s")[4]
    assert row["direct_equivalent_flops_per_second"] == row["executed_flops_per_second"]
    assert "Winograd" not in page and "Reported on" in page and "Measured on" not in page


def test_winograd_is_credited_only_where_it_ran():
    assert "Winograd" in report_of("a", facts={"Kernels": "avx2, winograd, tile 6 × 6"})
    assert "Winograd" not in report_of("b", facts={"Kernels": "avx2, direct"})
    assert "Winograd" not in report_of("c", facts={"Kernels": "avx2, network"}, direct_flops=2e14)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_every_note_whole(tmp_path):
    study = made_up_study(tmp_path / "s", {4: [12_345.0, 23_456.0], 16_384: [1.0123, 1.0456]})
    study.save_run(16_384, 1, made_up_run(1.0123, 16_384, oversubscribed=True))
    succeed("report", "s")
    page = tmp_path / "s/report.html"
    page.write_text(page.read_text(encoding="utf-8") + MEASURING, encoding="utf-8")
    options = ["--headless", "--disable-background-networking", "--disable-component-update", "--window-size=1200,900"]
    options += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["chromium", *options, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    assert "<title>1 notes, 0 pixels hidden" in subprocess.check_output(command, text=True, timeout=120)
