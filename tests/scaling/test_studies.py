import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.batch import JOB, csv_rows, make_job
from support.onnx_models import ModelWriter

from hpcwino import Conv, Network
from hpcwino.cli import main
from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.planning.boxes import slices, whole
from hpcwino.scaling.checksum import checksum
from hpcwino.scaling.generated import fill, generate
from hpcwino.scaling.series import load_series
from hpcwino.scaling.study import load_study
from hpcwino.scaling.submit import local_cores

ONCE = ["--repeats", "1", "--submit"]


def scale(*options, job=JOB, study="study"):
    return main(["scale", study, *options, "--", *job])


def runs_of(study="study"):
    return {point.ranks: point.runs for point in load_series(load_study(Path(study))).points}


def checksum_of(y):
    return f"{checksum(y, whole(y.shape)):016x}"


def noise(shape):
    fill(whole(shape), values := np.full(shape, np.nan, np.float32))
    return values


def leftovers(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".h5", ".partial") or "-ranks-" in path.name]


def test_a_strong_study_of_the_users_job(tmp_path, capsys):
    x, filters = make_job(tmp_path)
    Path("out.h5").write_text("the user's own")
    study = "a b $(false) 'c'"
    assert scale("--ranks", "1,2,3", "--repeats", "2", "--submit", study=study) == 0
    runs = runs_of(study)
    assert [run.checksum for point in runs.values() for run in point] == [checksum_of(Conv(filters)(x))] * 6
    assert {run.direct_flops for point in runs.values() for run in point} == {2 * 9 * 16 * x.size}
    assert [runs[ranks][0].oversubscribed for ranks in (1, 3)] == [False, local_cores() < 3]
    assert runs[2][0].file_bytes == 2 * x.nbytes
    assert Path("out.h5").read_text() == "the user's own"
    assert {path.name for path in leftovers(tmp_path)} == {"in.h5", "out.h5"}
    assert main(["report", study]) == 0
    assert "All 6 runs gave the same output" in capsys.readouterr().out
    assert float(csv_rows(study)[1]["efficiency"]) == 1
    assert f"NumPy {np.__version__}" in Path(study, "report.html").read_text()


@pytest.mark.parametrize("scope", [[], ["--compute-only"]])
def test_a_weak_study_of_the_users_job_takes_its_first_part(tmp_path, scope):
    x, filters = make_job(tmp_path, (5, 16, 30, 40))
    assert scale("--mode", "weak", "--ranks", "1,2", *scope, *ONCE, job=[*JOB, "--compress", "gzip"]) == 0
    for ranks, [run] in runs_of().items():
        assert run.checksum == checksum_of(Conv(filters)(x[: 2 * ranks]))


@pytest.mark.parametrize(("mode", "batches"), [("strong", (3, 3)), ("weak", (3, 6))])
@pytest.mark.parametrize("scope", [[], ["--compute-only"]])
def test_generated_datasets(tmp_path, mode, batches, scope):
    _, filters = make_job(tmp_path)
    assert scale("--mode", mode, "--ranks", "1,2", "--shape", "3,16,50,40", *scope, *ONCE, job=JOB[2:]) == 0
    for batch, [run] in zip(batches, runs_of().values(), strict=True):
        assert run.checksum == checksum_of(Conv(filters)(noise((batch, 16, 50, 40))))
        assert (run.seconds == run.phases["compute"]["max"]) == bool(scope)
    assert leftovers(tmp_path / "study") == []
    assert main(["report", "study"]) == 0


def test_a_network_on_fixed_patches(capsys):
    model = ModelWriter(2, [None, None])
    model.InstanceNormalization(model.Conv("x", noise((2, 2, 3, 3)), pads=[1] * 4), np.ones(2), np.zeros(2))
    Path("net.onnx").write_bytes(model.content())
    options, job = ["--ranks", "2", "--shape", "1,2,40,40", "--compute-only", *ONCE], ["--model", "net.onnx"]
    assert scale(*options, job=job) == 2
    assert "--block" in capsys.readouterr().err
    assert scale(*options, job=[*job, "--block", "16,16", "--halo", "2"]) == 0
    assert runs_of()[2][0].checksum == checksum_of(Network("net.onnx", block=16, halo=2)(noise((1, 2, 40, 40))))
    assert main(["report", "study"]) == 0


def test_noise_is_uniform_and_the_same_in_any_box(tmp_path):
    shape, box = (3, 20, 300, 310), (range(1, 3), range(20), range(7, 200), range(300, 310))
    generate(Ranks(), tmp_path / "noise.h5", shape, "float32", with_values=True)
    with h5py.File(tmp_path / "noise.h5") as file:
        values = file["data"][...]
    fill(box, part := np.empty((2, 20, 193, 10)))
    np.testing.assert_array_equal(part, values[slices(box)])
    np.testing.assert_allclose(np.histogram(values, 10, (0, 1))[0], values.size / 10, rtol=0.02)
    for axis in range(4):
        assert abs(np.corrcoef(values.ravel(), np.roll(values, 1, axis).ravel())[0, 1]) < 0.05


def test_a_study_is_continued_and_a_changed_result_is_caught(tmp_path, capsys):
    _, filters = make_job(tmp_path)
    assert scale("--ranks", "1", *ONCE) == 0
    first = runs_of()[1]
    filters[3, 4, 1, 1] += 1e-3
    np.save("w.npy", filters)
    assert scale("--ranks", "2", *ONCE) == 1
    assert runs_of()[1] == first
    assert "differs from that of the study's first run at 2 ranks" in capsys.readouterr().out


def test_a_failed_point_is_marked_and_cleaned_up(tmp_path, capsys):
    make_job(tmp_path)
    assert scale("--ranks", "2", *ONCE, job=[*JOB, "--post", "mul:1e9", "--out-dtype", "float16"]) == 1
    assert "overflows float16" in capsys.readouterr().out
    assert leftovers(tmp_path) == [tmp_path / "in.h5"]
    assert main(["report", "study"]) == 0
    assert csv_rows("study")[2]["status"] == "failed"


@pytest.mark.parametrize(
    ("scheduler", "program", "first", "second"),
    [
        ("slurm", "sbatch", "--dependency=singleton job.sh", "--dependency=singleton job.sh"),
        ("pjm", "pjsub", "--step --sparam jnam={name} job.sh", "--step --sparam jnam={name} job.sh"),
        ("pbs", "qsub", "job.sh", "-W depend=afterany:17.server job.sh"),
    ],
)
def test_points_are_queued_one_after_another(tmp_path, mock_program, scheduler, program, first, second):
    make_job(tmp_path)
    mock_program(program, 'echo "$*" >asked; echo 17.server')
    assert scale("--scheduler", scheduler, "--ranks", "8,4", "--submit") == 0
    name = json.loads(Path("study/study.json").read_text())["name"]
    asked = [Path(f"study/ranks-{ranks}/asked").read_text().strip() for ranks in (4, 8)]
    assert asked == [first.format(name=name), second.format(name=name)]


def test_a_schedulers_refusal_is_passed_on(tmp_path, mock_program, capsys):
    make_job(tmp_path)
    mock_program("pjsub", "echo 'no such group' >&2; exit 1")
    assert scale("--scheduler", "pjm", "--ranks", "4", "--submit") == 2
    assert "no such group" in capsys.readouterr().err


def test_edited_scripts_are_kept_and_another_study_is_refused(tmp_path, capsys):
    make_job(tmp_path)
    assert scale("--ranks", "1") == 0
    Path("study/ranks-1/job.sh").write_text("edited")
    assert scale("--ranks", "1") == 0
    assert scale("--ranks", "1", "--mode", "weak") == 2
    assert "its mode is 'strong', not 'weak'" in capsys.readouterr().err
    assert Path("study/ranks-1/job.sh").read_text() == "edited"
    assert scale("--ranks", "1", study=".") == 2
    assert "holds other files" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "job", "message"),
    [
        (["--ranks", "1,0"], JOB, "positive whole number"),
        ([], ["absent.h5", *JOB[1:]], "absent.h5"),
        ([], [JOB[0], "absent/out.h5", *JOB[2:]], "absent"),
        ([], [*JOB, "--post", "sine"], "sine"),
        ([], [*JOB, "--chunks", "1,1"], "--chunks"),
        ([], [*JOB, "--dry-run"], "nothing to measure"),
        (["--threads", "2"], [*JOB, "--threads", "3"], "given twice"),
        (["--shape", "2,5,30,30"], JOB[2:], "5 channels"),
        (["--shape", "2,16,30,30"], JOB, "leave out the source"),
        (["--mode", "weak", "--ranks", "64"], JOB, "no axis"),
        (["--site", "absent.toml"], JOB, "absent.toml"),
    ],
)
def test_bad_input_is_refused_before_any_file_is_made(tmp_path, capsys, options, job, message):
    make_job(tmp_path)
    assert scale(*["--ranks", "1"] * ("--ranks" not in options), *options, job=job) == 2
    assert message in capsys.readouterr().err
    assert not Path("study").exists()
