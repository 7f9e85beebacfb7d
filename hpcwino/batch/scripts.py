"""Job scripts: a scheduler's template, the environment's, perhaps one that prepares the launch, and a body.

A template's line is left out when one of its fields is None. So a field that is "" or None is a switch.
"""

import re
import shlex
import string
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from hpcwino.batch.site import Site

SUBMIT_FOLDERS = {"local": None, "slurm": None, "pjm": None, "pbs": '"$PBS_O_WORKDIR"'}
RANK_PACKAGES = (
    "hpcwino",
    "numpy",
    "h5py",
    "hdf5plugin",
    "imagecodecs",
    "isal",
    "mpi4py",
    "onnx",
    "google",
    "ml_dtypes",
)


def quote(text: str | Path) -> str:
    return shlex.quote(str(text))


def run_script(site: Site, ranks: int, arguments: Sequence[str], output: Path) -> str:
    """One `hpcwino run`, in the folder where it is submitted, that writes into the folder `output`."""
    return script(site, ranks, "run", "hpcwino", output, None, arguments=shlex.join(arguments))


def script(site: Site, ranks: int, body: str, name: str, output: Path, folder: Path | None, **body_fields: str) -> str:
    """The fields of the body are shell text."""
    threads = site.threads or 1
    chunks = site.nodes(ranks)
    chunk_ranks = min(ranks, site.ranks_per_node or 1)
    launcher = site.launcher or ("srun" if site.scheduler == "slurm" else "mpiexec")
    is_srun = re.search(r"(^|[\s/'\"])srun($|[\s'\"])", launcher) is not None
    fields: dict[str, object] = {
        "name": name,
        "account": site.account or None,
        "queue": site.queue_for(ranks) or None,
        "time": site.time,
        "warning_seconds": site.warning_seconds,
        "ranks": ranks,
        "threads": threads,
        "nodes": chunks if site.ranks_per_node else None,
        # PJM derives a rank's cores from this, so it must not shrink with the job.
        "ranks_per_node": site.ranks_per_node and (site.ranks_per_node if site.scheduler == "pjm" else chunk_ranks),
        "whole_nodes": _switch(site.ranks_per_node is not None),
        "chunks": chunks,
        "chunk_ranks": chunk_ranks,
        "chunk_cores": chunk_ranks * threads,
        "volumes": ":".join(site.volumes) or None,
        "directives": site.directives,
        "modules": shlex.join(" ".join(site.modules).split()) or None,
        "setup": site.setup,
        "folder": quote(folder) if folder else SUBMIT_FOLDERS[site.scheduler],
        "bound": _switch(site.bind),
        "srun": _switch(is_srun),
        "timer": _switch(not is_srun),
        "launcher": launcher,
        "placement": _open_mpi_placement(launcher, threads, site.bind),
        "packages": ",".join(RANK_PACKAGES),
        "a64fx": _switch(site.a64fx),
        "stripes": site.stripes,
        "output_folder": quote(f"./{output}" if str(output).startswith("-") else output),
        "launch": _srun(site, launcher, ranks) if is_srun else _mpiexec(site, launcher, ranks),
        "program": site.program or "hpcwino",
    }
    preparation = ["llio"] if site.scheduler == "pjm" else [] if is_srun else ["mpiexec"]
    return "".join(_fill(part, fields | body_fields) for part in (site.scheduler, "environment", *preparation, body))


def _switch(is_on: bool) -> str | None:
    return "" if is_on else None


def _srun(site: Site, launcher: str, ranks: int) -> str:
    # Since Slurm 22.05 srun does not inherit --cpus-per-task.
    return (
        f"{launcher} --ntasks={ranks} --cpus-per-task={site.threads or 1} "
        f"--cpu-bind={'cores' if site.bind else 'none'} --kill-on-bad-exit"
    )


def _open_mpi_placement(launcher: str, threads: int, bind: bool) -> str:
    """Open MPI refuses options that repeat or contradict those in the site's launcher."""
    if bind:
        return (
            "" if re.search(r"-map-by|-rankfile|-bind-to[ =]+(?!core| )", launcher) else f"--map-by slot:PE={threads}"
        )
    options = {"oversubscribe": "--oversubscribe", "-bind-to": "--bind-to none"}
    return " ".join(option for name, option in options.items() if name not in launcher.lower())


def _mpiexec(site: Site, launcher: str, ranks: int) -> str:
    launch = (launcher if site.scheduler == "pjm" else '"${launcher[@]}"') + f" -n {ranks}"
    if site.scheduler == "local":
        return launch
    # The timer stands after the launcher, since not every launcher passes SIGUSR1 on.
    seconds = f"$(({site.seconds} - {site.warning_seconds} - SECONDS))"
    return f"{launch} timeout --foreground --preserve-status --signal=USR1 {seconds}"


def _fill(template: str, fields: dict[str, object]) -> str:
    """A list repeats its line."""
    text = resources.files("hpcwino.batch").joinpath("templates", f"{template}.in").read_text()
    lines = []
    for line in text.splitlines(keepends=True):
        values = {key: fields[key] for _, key, _, _ in string.Formatter().parse(line) if key}
        if None in values.values():
            continue
        rows = [{key: item} for key, value in values.items() if isinstance(value, list) for item in value]
        is_repeated = any(isinstance(value, list) for value in values.values())
        lines += [line.format_map(values | row) for row in (rows if is_repeated else [{}])]
    return "".join(lines)
