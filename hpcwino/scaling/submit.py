"""Writing a study's scripts, and starting them one after another.

Points never run side by side: they would share the file system, and each would hold an output on it.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from hpcwino.batch.scripts import quote, script
from hpcwino.batch.site import Site
from hpcwino.engine import STARTING_CORES
from hpcwino.engine.cores import usable_cores
from hpcwino.scaling.study import Study, load_study

SUBMITTERS = {"local": "bash", "slurm": "sbatch", "pjm": "pjsub", "pbs": "qsub"}


def with_this_installation(site: Site) -> Site:
    """A site that does not say where hpcwino is gets the one that is running, and that one's MPI."""
    # Fugaku's login nodes are x86, so their Python is never the job's.
    if site.program or site.modules or site.setup or site.scheduler == "pjm":
        return site
    site = replace(site, program=f"{quote(sys.executable)} -m hpcwino")
    mpiexec = Path(sys.executable).with_name("mpiexec")
    if site.launcher or sys.prefix == "/usr" or not mpiexec.exists():
        return site
    if site.scheduler != "slurm":
        return replace(site, launcher=quote(mpiexec))
    return replace(site, launcher="srun --mpi=pmi2") if any(metadata.distributions(name="mpich")) else site


def local_cores() -> int:
    """Launchers bind ranks to whole cores, so hardware threads do not count."""
    paths = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings") for cpu in STARTING_CORES]
    return min(usable_cores(), len({path.read_text() if path.exists() else path for path in paths}))


def bound_if_it_fits(site: Site, ranks: int) -> Site:
    can_bind = hasattr(os, "sched_setaffinity")
    fits = site.scheduler != "local" or (can_bind and ranks * (site.threads or 1) <= local_cores())
    return site if fits else replace(site, bind=False)


def write_study(study: Study) -> None:
    """Scripts that the user may have edited are written again only when the study has changed."""
    scripts = {ranks: _point_script(study, ranks) for ranks in study.ranks}
    is_unchanged = (study.path / "study.json").exists() and load_study(study.path) == study
    study.path.mkdir(parents=True, exist_ok=True)
    study.save()
    for ranks, text in scripts.items():
        path = study.script(ranks)
        if not (is_unchanged and path.exists()):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8", errors="surrogateescape")
            path.chmod(path.stat().st_mode | 0o100)


def _point_script(study: Study, ranks: int) -> str:
    site = bound_if_it_fits(study.site, ranks)
    return script(
        replace(site, stripes=None) if study.experiment.compute_only else site,
        ranks,
        "point",
        study.name,
        study.scratch_folder(ranks),
        Path(study.experiment.folder),
        study=quote(study.path),
        point=quote(study.point_folder(ranks)),
        repeats=str(study.repeats),
    )


def require_submitter(site: Site) -> None:
    if not shutil.which(SUBMITTERS[site.scheduler]):
        raise ValueError(
            f"--submit needs {SUBMITTERS[site.scheduler]}, which is not on the PATH. Run this on the "
            "cluster's login node, or leave out --submit to write the scripts only."
        )


def submit(study: Study) -> Iterator[str]:
    """Run or queue the points that lack a run, and say what happens."""
    scheduler = study.site.scheduler
    previous = ""
    for ranks in filter(study.unmeasured, study.ranks):
        command = [SUBMITTERS[scheduler], *_in_turn(study, previous), study.script(ranks).name]
        if scheduler == "local":
            yield f"ranks-{ranks}: running"
            job = subprocess.Popen(command, cwd=study.point_folder(ranks), stdin=subprocess.DEVNULL)
            try:
                job.wait()
            finally:
                job.wait()  # after Ctrl-C, the script still has its output to delete
            continue
        answer = subprocess.run(command, cwd=study.point_folder(ranks), capture_output=True, text=True)
        if answer.returncode:
            reason = (answer.stderr or answer.stdout).strip()
            raise OSError(f"{command[0]} refused {study.script(ranks)}: {reason}")
        previous = answer.stdout.strip()
        yield f"ranks-{ranks}: {previous}"


def _in_turn(study: Study, previous: str) -> list[str]:
    """The options that make a job wait for the study's earlier ones, however those end."""
    return {
        "local": [],
        "slurm": ["--dependency=singleton"],
        "pjm": ["--step", "--sparam", f"jnam={study.name}"],
        "pbs": ["-W", f"depend=afterany:{previous}"] if previous else [],
    }[study.site.scheduler]
