"""What scripts pass to each launcher, and what they stage on Fugaku."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.batch import JOB, make_job

from hpcwino.batch.scripts import run_script
from hpcwino.batch.site import load_site
from hpcwino.scaling.submit import bound_if_it_fits, local_cores

OPEN_MPIS = os.environ.get("HPCWINO_TEST_OPEN_MPI", "").split()


def write_job(settings, scheduler, ranks=2):
    Path("site.toml").write_text(settings)
    script = run_script(bound_if_it_fits(load_site(Path("site.toml"), scheduler=scheduler), ranks), ranks, JOB, Path())
    Path("job.sh").write_text(script)
    return script


def run_job(**variables):
    settings = os.environ | {"PBS_O_WORKDIR": os.getcwd(), **variables}
    return subprocess.check_output(["bash", "job.sh"], env=settings, text=True, timeout=120)


@pytest.mark.parametrize("scheduler", ["local", "pbs", "slurm"])
@pytest.mark.parametrize(
    ("version", "options", "bind", "added"),
    [
        ("mpiexec (Open MPI) 5.0.8", "", "true", "--map-by slot:PE=1"),
        ("mpiexec (OpenRTE) 4.1.6", "--bind-to core", "true", "--map-by slot:PE=1"),
        ("mpiexec (Open MPI) 5.0.8", "--map-by numa", "true", ""),
        ("mpiexec (Open MPI) 5.0.8", "--oversubscribe", "false", "--bind-to none"),
        ("HYDRA build details:", "", "true", ""),
    ],
)
def test_each_mpiexec_gets_only_its_own_options(mock_program, scheduler, version, options, bind, added):
    mock_program("mpiexec", f'[[ $* == *--version ]] && echo "{version}" || printf "%s " "$@"')
    script = write_job(f'launcher = "mpiexec {options}"\nthreads = 1\nbind = {bind}', scheduler, ranks=1)
    launch, _, rest = run_job().partition("-n 1 ")
    assert launch.split() == [*options.split(), *added.split()]
    assert rest.startswith("timeout") == (scheduler != "local")
    assert "_MCA_" not in script and "--signal=USR1@" not in script


@pytest.mark.parametrize("launcher", ["srun", "/opt/slurm/bin/srun --mpi=pmix", "env A=1 srun"])
def test_srun_gets_its_options(launcher):
    script = write_job(f'launcher = "{launcher}"', "slurm")
    assert f"exec {launcher} --ntasks=2 --cpus-per-task=1 " in script
    assert "--signal=USR1@120" in script and "timeout" not in script


@pytest.mark.skipif(not OPEN_MPIS or local_cores() < 2, reason="needs two cores, and HPCWINO_TEST_OPEN_MPI")
@pytest.mark.parametrize("mpiexec", OPEN_MPIS)
@pytest.mark.parametrize(
    ("scheduler", "ranks", "threads", "cores"),
    [("local", 2, 1, 2), ("pbs", 2, 1, 2), ("pbs", 1, 2, 1), ("local", 2, 999, 1)],
)
def test_a_real_open_mpi_binds_the_ranks(mock_program, mpiexec, scheduler, ranks, threads, cores):
    mock_program("cores", "grep Cpus_allowed_list /proc/self/status")
    write_job(f'launcher = "{mpiexec}"\nprogram = "cores"\nthreads = {threads}', scheduler, ranks)
    lines = run_job().splitlines()
    assert (len(lines), len(set(lines))) == (ranks, cores)
    assert threads == 1 or not lines[0].split()[1].isdecimal()


def test_fugaku_stages_the_modules_of_a_real_run_before_python_starts(mock_program, tmp_path):
    make_job(tmp_path)
    mock_program("llio_transfer", '[ ! -e started ] && printf "%s\\n" "$@" >>staged')
    mock_program("mpiexec", "touch started")
    write_job(f'program = "{sys.executable} -m hpcwino"', "pjm")
    checkout = Path(__file__).resolve().parents[2]
    assert run_job(PYTHONPATH=str(checkout)) == ""
    staged = Path("staged").read_text().splitlines()
    assert len(set(staged)) == len(staged) and not any(name.startswith(("/usr/", str(tmp_path))) for name in staged)

    listing = "print(*(getattr(module, '__file__', None) or '' for module in sys.modules.values()), sep='\\n')"
    program = f"import sys, hpcwino.cli; hpcwino.cli.main(sys.argv[1:]); {listing}"
    loaded = subprocess.check_output([sys.executable, "-c", program, "run", *JOB, "--quiet"], text=True).split("\n")
    shared = {os.path.realpath(name) for name in loaded if name} - set(staged)
    # What is left are the hooks of pip and setuptools.
    assert len([name for name in shared if not name.startswith("/usr/")]) <= 3


def test_staging_keeps_to_llios_limit_and_may_fail(mock_program):
    Path("modules/numpy").mkdir(parents=True)
    for number in range(16_400):
        Path(f"modules/numpy/{number}.py").touch()
    mock_program("llio_transfer", 'echo "$#" >>staged; exit 1')
    mock_program("mpiexec", "echo started")
    write_job("threads = 12", "pjm")
    assert run_job(PYTHONPATH="modules").endswith("second-layer storage.\nstarted\n")
    assert sum(map(int, Path("staged").read_text().split())) == 16_384
