import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.batch import JOB, PATIENT, assert_continued_to_the_right_result, make_job, wait_for_both_ranks

from hpcwino.batch.scripts import run_script
from hpcwino.batch.site import SCHEDULERS, load_site
from hpcwino.cli import main
from hpcwino.scaling.submit import local_cores

JOBS = Path(__file__).parents[2] / "jobs"
READY = ["fugaku", "slurm-a64fx", "slurm-x86", "pbs", "laptop"]
HOSTILE = "a b/$(touch hacked)`touch hacked`'\"{x};é\n#SBATCH -x\n.h5"


@pytest.fixture
def write_job(capsys, monkeypatch, tmp_path, mock_program):
    monkeypatch.setenv("PBS_O_WORKDIR", str(tmp_path))

    def write(settings, *options, arguments=JOB):
        Path("site.toml").write_text(settings)
        assert main(["job", "--site", "site.toml", *options, "--", *arguments]) == 0
        Path("job.sh").write_text(script := capsys.readouterr().out)
        return script

    return write


@pytest.mark.parametrize("name", READY)
def test_the_ready_scripts_are_those_of_the_templates(name):
    site = load_site(JOBS / f"{name}.toml")
    arguments = [*JOB[:3], "bank.h5", "--post", "relu,log1p"]
    assert (JOBS / f"{name}.sh").read_text() == run_script(site, 2 * (site.ranks_per_node or 1), arguments, Path())


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_every_script_passes_shellcheck(tmp_path):
    make_job(tmp_path)
    for scheduler in SCHEDULERS:
        assert main(["scale", f"bare {scheduler}", "--scheduler", scheduler, "--ranks", "1,999", "--", *JOB]) == 0
    for name in READY:
        options = ["--site", str(JOBS / f"{name}.toml"), "--ranks", "8", "--repeats", "1"]
        assert main(["scale", name, *options, "--", *JOB]) == 0
    scripts = [*JOBS.glob("*.sh"), JOBS.parent / "tests/slurm/with-slurm", *tmp_path.glob("*/*/job.sh")]
    result = subprocess.run(["shellcheck", *scripts], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("scheduler", "lines"),
    [
        ("pjm", ["-g hp1", '-L "rscgrp=big"', '-L "node=3"', '--mpi "max-proc-per-node=4"', "eco_state=0"]),
        ("slurm", ["--account=hp1", "--partition=big", "--nodes=3", "--ntasks=9", "--signal=USR1@120"]),
        ("pbs", ["-A hp1", "-q big", "select=3:ncpus=24:mpiprocs=4:ompthreads=6", "walltime=30:00:00"]),
    ],
)
def test_settings_reach_the_directives(write_job, scheduler, lines):
    settings = """
        account = "hp1"
        queue = { little = 2, big = 100 }
        ranks_per_node = 4
        modules = ["gcc/13", "openmpi"]
        directives = ["--one", "--two"]
    """
    options = ["--scheduler", scheduler, "--ranks", "9", "--time", "30:00:00"]
    script = write_job(settings, *options, arguments=[*JOB, "--threads", "6"])
    # Schedulers read no directive after the first command.
    header, _, body = script.partition("\n\n")
    assert all(line.startswith("#") for line in header.splitlines())
    assert [line for line in [*lines, " --one\n", " --two"] if line not in header] == []
    assert body.startswith("module load gcc/13 openmpi\n")
    assert "OMP_NUM_THREADS=6\n" in body


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_arguments_stay_text(write_job, mock_program, scheduler):
    mock_program("launch", 'printf "%s\\0" "$@" >launched')
    mock_program("lfs", 'printf "%s\\0" "$@" >striped')
    arguments = [f"in {HOSTILE}:/x", HOSTILE, "--filters", "job.s*", "--post", ""]
    write_job('launcher = "launch"\nstripes = 4', "--scheduler", scheduler, "--ranks", "2", arguments=arguments)
    subprocess.run(["bash", "job.sh"], check=True)
    assert Path("launched").read_text().split("\0")[-8:-1] == ["run", *arguments]
    assert Path("striped").read_text().split("\0")[:-1] == ["setstripe", "-c", "4", "a b"]
    assert not Path("hacked").exists()


@pytest.mark.skipif(local_cores() < 2 or not Path("/proc").exists(), reason="needs two cores and Linux")
def test_local_ranks_get_cores_of_their_own_while_there_are_enough(write_job, mock_program):
    mock_program("cores", 'echo "${OMP_PROC_BIND-} $(grep Cpus_allowed_list /proc/self/status)"')

    def places(threads):
        write_job(f'program = "cores"\nthreads = {threads}', "--ranks", "2")
        return subprocess.check_output(["bash", "job.sh"], text=True).splitlines()

    first, second = places(1)
    assert first != second and first.startswith("close")
    first, second = places(local_cores())
    assert first == second and not first.startswith("close")


@pytest.mark.parametrize("scheduler", ["pjm", "pbs"])
def test_the_timer_warns_each_rank(write_job, mock_program, scheduler):
    mock_program("rank", "trap 'touch warned-$$; kill $!; sleep 0.3; exit 75' USR1; sleep 20 & wait")
    write_job('program = "rank"\ntime = "00:02:02"\nbind = false', "--scheduler", scheduler, "--ranks", "2")
    assert subprocess.run(["bash", "job.sh"]).returncode == 75
    assert len(list(Path().glob("warned-*"))) == 2


@pytest.mark.parametrize("scheduler", ["local", "pjm", "pbs"])
def test_a_signalled_script_continues_when_started_again(write_job, tmp_path, scheduler):
    x, filters = make_job(tmp_path, (6, 16, 150, 200))
    settings = f"program = '''{PATIENT} '''\nthreads = 1\nbind = false"
    write_job(settings, "--scheduler", scheduler, "--ranks", "2", arguments=[*JOB, "--report", "run.json"])
    with subprocess.Popen(["bash", "job.sh"]) as job:
        wait_for_both_ranks(tmp_path)
        os.kill(job.pid, signal.SIGUSR1)
    assert job.returncode == 75
    assert not Path("out.h5").exists()
    subprocess.run(["bash", "job.sh"], check=True)
    assert_continued_to_the_right_result(tmp_path, x, filters)
