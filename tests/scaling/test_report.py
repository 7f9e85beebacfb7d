import csv
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from support.studies import made_up_run, made_up_study

from hpcwino.cli import main
from hpcwino.scaling.charts import BLUE, HEIGHT, WIDTH
from hpcwino.scaling.projection import project
from hpcwino.scaling.series import load_series

TIMES = {4: [100, 90, 400], 8: [50, 51, 49], 16: [31.25] * 3, 32: [25] * 3}
FIGURES = {"speedup", "efficiency", "phases", "imbalance", "roofline", "projection"}


def report(study, capsys, *options, status=0):
    assert main(["report", str(study.path), *options]) == status
    with (study.path / "report.csv").open(newline="") as file:
        return capsys.readouterr().out, {int(row["ranks"]): row for row in csv.DictReader(file)}


def column(rows, name):
    return pytest.approx([float(row[name]) for row in rows.values()])


class Page(HTMLParser):
    def __init__(self, study):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed((study.path / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_strong_series_figures(tmp_path, capsys):
    text, rows = report(made_up_study(tmp_path, TIMES), capsys)
    assert column(rows, "seconds") == [100, 50, 31.25, 25]
    assert column(rows, "seconds_min") == [90, 49, 31.25, 25]
    assert column(rows, "seconds_max") == [400, 51, 31.25, 25]
    assert column(rows, "speedup") == [1, 2, 3.2, 4]
    assert column(rows, "efficiency") == [1, 1, 0.8, 0.5]
    assert column(rows, "imbalance") == [1.1] * 4
    assert column(rows, "node_hours") == [100 / 3600, 100 / 3600, 125 / 3600, 200 / 3600]
    assert column(rows, "executed_flops_per_second") == [2e12, 4e12, 6.4e12, 8e12]
    assert column(rows, "direct_equivalent_flops_per_second") == [1e13, 2e13, 3.2e13, 4e13]
    assert "at least 70%: 16 ranks of 12 threads on 4 nodes (80.0% against 4 ranks)" in text
    assert "All 12 runs gave the same output" in text


def test_weak_series_figures(tmp_path, capsys):
    study = made_up_study(tmp_path, {1: [10], 2: [10], 8: [20]}, mode="weak", repeats=1)
    study.save_run(2, 1, made_up_run(10, 2, checksum="another dataset"))
    _, rows = report(study, capsys)
    assert column(rows, "efficiency") == [1, 1, 0.5]
    assert column(rows, "speedup") == [1, 2, 4]


@pytest.mark.parametrize(("least", "ranks"), [("0.9", 8), ("50%", 32), ("75", 16)])
def test_chosen_efficiency(tmp_path, capsys, least, ranks):
    text, _ = report(made_up_study(tmp_path, TIMES), capsys, "--efficiency", least)
    assert f"%: {ranks} ranks" in text


def test_faulty_points_are_marked_and_never_named(tmp_path, capsys):
    study = made_up_study(tmp_path, {1: [], 2: [], 4: [100] * 3, 8: [50], 16: [25] * 3})
    study.record(2, 1, "status").write_text("1\n")
    study.record(2, 1, "log").write_text("error: the disk is full.\nlauncher noise\n")
    study.save_run(16, 2, made_up_run(25, 16, oversubscribed=True))
    text, rows = report(study, capsys)
    marks = ["missing", "1 of 3 failed; 2 of 3 missing", "ok", "2 of 3 missing", "oversubscribed"]
    assert [row["status"] for row in rows.values()] == marks
    assert rows[1]["seconds"] == ""
    for shown in (text, Page(study).text):
        assert "%: 8 ranks" in shown
        assert "status 1. error: the disk is full." in shown
        assert marks[1] in shown


def test_a_differing_result_fails_the_report(tmp_path, capsys):
    study = made_up_study(tmp_path, TIMES)
    study.save_run(16, 3, made_up_run(30, 16, checksum="b"))
    text, rows = report(study, capsys, status=1)
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "RESULT DIFFERS", "ok"]
    assert "Largest size" not in text


def test_a_study_that_has_not_run(tmp_path, capsys):
    text, rows = report(made_up_study(tmp_path, {1: [], 2: []}), capsys)
    assert "No run has finished" in text
    assert [row["status"] for row in rows.values()] == ["missing"] * 2


def test_the_page_stands_alone_and_keeps_text_as_text(tmp_path, capsys):
    hostile = "<script>alert(1)</script>$title.h5"
    study = made_up_study(tmp_path / "=<img src=x>", TIMES, arguments=[hostile], repeats=4)
    study.record(4, 4, "status").write_text("1")
    study.record(4, 4, "log").write_text("error: <iframe>")
    report(study, capsys)
    page = Page(study)
    assert page.tags.count("svg") == len(FIGURES)
    assert not {"script", "img", "iframe", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert hostile in page.text
    assert "a model, not a measurement" in page.text


@pytest.mark.parametrize("mode", ["strong", "weak"])
@pytest.mark.parametrize("times", [TIMES, {3: [1.5]}, {1: [], 2: [9e4], 65536: [1.001]}])
def test_figures_stay_on_their_canvas(tmp_path, capsys, times, mode):
    report(made_up_study(tmp_path, times, mode), capsys)
    assert {path.stem for path in tmp_path.glob("*.svg")} == FIGURES
    for path in tmp_path.glob("*.svg"):
        root = ElementTree.parse(path).getroot()
        places = [(dot.get("cx"), dot.get("cy")) for dot in root.findall("{*}circle")]
        places += [at.split(",") for line in root.findall("{*}polyline") for at in line.get("points").split()]
        assert all(0 <= float(x) <= WIDTH and 0 <= float(y) <= HEIGHT for x, y in places)


def test_dots_stand_at_their_values(tmp_path, capsys):
    report(made_up_study(tmp_path, TIMES), capsys)
    root = ElementTree.parse(tmp_path / "efficiency.svg").getroot()
    labels = [text for text in root.findall("{*}text") if text.get("text-anchor") == "end"]
    at = {label.text: float(label.get("y")) - 4 for label in labels}
    heights = [float(dot.get("cy")) for dot in root.findall("{*}circle") if dot.get("fill") == BLUE]
    percents = [100 * (height - at["0"]) / (at["100"] - at["0"]) for height in heights[:4]]
    assert percents == pytest.approx([100, 100, 80, 50], abs=0.1)


def test_strong_projection(tmp_path):
    study = made_up_study(tmp_path, {4: [1025]}, repeats=1)
    model = {estimate.nodes: estimate for estimate in project(load_series(study), 1e11).estimates}
    assert model[2] == (2, 8, 1 + 512, "the ranks")
    assert model[4096] == (4096, 16384, 1 + 10, "the file system")
    study.save_run(4, 1, made_up_run(1025, 4, q_groups=64))
    assert project(load_series(study), 1e11).estimates[-1][2:] == (1 + 64, "the dataset's size")


def test_weak_projection(tmp_path):
    series = load_series(made_up_study(tmp_path, {4: [101]}, "weak"))
    seconds = {estimate.nodes: estimate.seconds for estimate in project(series, 1e12).estimates}
    assert (seconds[2], seconds[64], seconds[4096]) == (101, 101, 1 + 4096)


def test_storing_compressed_chunks_grows_with_a_weak_series(tmp_path):
    study = made_up_study(tmp_path, {4: [101]}, "weak")
    study.save_run(4, 1, made_up_run(101, 4, compressed=True))
    last = project(load_series(study), 1e15).estimates[-1]
    assert (last.seconds, last.limit) == (0.75 + 0.25 * 4096 + 100, "set-up and finish")


def test_the_bandwidth_is_named_as_stated_or_assumed(tmp_path, capsys):
    study = made_up_study(tmp_path, TIMES)
    assert "an assumed file-system bandwidth of 100 GB/s" in report(study, capsys)[0]
    assert "a stated file-system bandwidth of 1,500 GB/s" in report(study, capsys, "--bandwidth", "1.5T")[0]


@pytest.mark.parametrize("name", ["study.json", "ranks-8/run-2.json"])
def test_newer_and_damaged_files_are_refused(tmp_path, capsys, name):
    made_up_study(tmp_path, TIMES)
    fields = json.loads((tmp_path / name).read_text())
    lacking = {key: value for key, value in fields.items() if key not in ("site", "seconds")}
    for text, message in [
        (json.dumps(fields | {"hpcwino_format_version": 2}), "format 2.*Upgrade"),
        (json.dumps(lacking), "damaged"),
        ("{", "damaged"),
    ]:
        (tmp_path / name).write_text(text)
        assert main(["report", str(tmp_path)]) == 2
        assert re.search(f"{name}.*{message}", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "not a study"), (["--bandwidth", "100"], "with a unit"), (["--efficiency", "0"], "such as 0.8")],
)
def test_bad_input(tmp_path, capsys, options, message):
    assert main(["report", str(tmp_path), *options]) == 2
    assert message in capsys.readouterr().err
