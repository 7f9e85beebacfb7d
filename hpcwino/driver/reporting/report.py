"""The figures of one run, as JSON values."""

import json
import math
import os
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hpcwino.algorithms.plan import Counts, Work
from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.cluster.resources import peak_resident_bytes
from hpcwino.driver.job import Job
from hpcwino.driver.partition.grid import BlockSums
from hpcwino.driver.reporting.clock import PHASES, Clock
from hpcwino.planning.grid import Grid
from hpcwino.storage.files import check_folder
from hpcwino.storage.formats import FORMATS
from hpcwino.storage.marks import format_of
from hpcwino.storage.workspace import Workspace
from hpcwino.version import VERSION

Report = dict[str, Any]


def versions(mpi: str | None) -> dict[str, str | None]:
    own = {"hpcwino": VERSION, "python": platform.python_version(), "numpy": np.__version__}
    return {**own, **{name: number for each in FORMATS for name, number in each.versions().items()}, "mpi": mpi}


def work_of(job: Job, share: Sequence[range], grid: Grid | None = None) -> dict[str, int]:
    def total(field: str) -> int:
        return BlockSums(grid or job.schedule.grid, lambda sides: getattr(job.task.work(sides), field)).over(share)

    return {field: total(field) for field in Work._fields}


def halo_share(job: Job) -> float:
    """The part of the arithmetic that blocks repeat, against one block over each whole image."""
    task, grid = job.task, job.schedule.grid
    if (share := task.plan.halo_share(task.axes.of_space(grid.extents))) is not None:
        return share
    sides = zip(task.axes.letters, grid.extents, grid.shape, strict=True)
    seamless = Grid(grid.shape, tuple(side if letter == "n" else length for letter, side, length in sides))
    least, actual = (work_of(job, [range(g.blocks)], g)["executed_flops"] for g in (seamless, grid))
    return max(0.0, 1 - least / actual) if actual else 0.0


def warnings_of(job: Job) -> list[str]:
    misplaced = job.resources.misplaced
    about_teams = [misplaced] if misplaced and job.task.work(job.schedule.grid.extents).q_groups else []
    return [*job.resources.warnings, *about_teams, *job.schedule.warnings]


def build_report(
    job: Job, ranks: Ranks, status: str, computed: Sequence[range], counts: Mapping[str, int], clock: Clock
) -> Report:
    """A collective. `computed` is this rank's blocks; `counts` are the whole job's."""
    clock.seconds["total"] = clock.elapsed()
    own = {
        **clock.seconds,
        **work_of(job, computed),
        "blocks": sum(map(len, computed)),
        "values": BlockSums(job.schedule.grid, math.prod).over(computed),
        "peak": peak_resident_bytes(),
    }
    rows = dict(zip(own, ranks.spread([*own.values()]).T.tolist(), strict=True))
    spread = {key: {"min": low, "mean": total / ranks.size, "max": high} for key, (low, total, high) in rows.items()}
    totals = {key: round(total) for key, (_, total, _) in rows.items()}
    record, schedule, resources = job.record(), job.schedule, job.resources
    part = totals["values"] / math.prod(schedule.grid.shape)
    return {
        **format_of("report"),
        "status": status,
        "source": {key: value for key, value in record["source"].items() if key not in ("files", "relative_file")},
        "output": {"file": os.path.abspath(job.target.file), **record["output"]},
        "operation": record["operation"],
        "plan": {**record["plan"], "sector_mode": job.sectors.mode, "sector_caches": [*job.sectors.caches]},
        "blocks": {
            "extents": schedule.grid.extents,
            "total": schedule.grid.blocks,
            "reused": schedule.grid.blocks - sum(map(len, schedule.remaining)),
            "computed": totals["blocks"],
            "per_rank": spread["blocks"],
        },
        "ranks": job.options.ranks or ranks.size,
        "threads": resources.most_threads,
        "nodes": resources.nodes,
        "cores": resources.cores,
        "oversubscribed": resources.oversubscribed,
        "io_threads": job.options.io_threads,
        "host": platform.node(),
        "machine": platform.machine(),
        "versions": versions(ranks.library),
        "phases": {phase: spread[phase] for phase in PHASES},
        "memory": {"limit": resources.memory, "peak_resident": spread["peak"]},
        "work": {
            **{field: totals[field] for field in Work._fields},
            "halo_share": halo_share(job),
            "source_bytes": round(part * math.prod(job.source.shape) * job.source.dtype.itemsize),
            "output_bytes": totals["values"] * schedule.layout.dtype.itemsize,
        },
        "counts": {name: counts.get(name, 0) for name in (*Counts._fields, "masked")},
        "warnings": warnings_of(job),
    }


def check_report_path(path: Path, workspace: Workspace) -> None:
    """A report may replace only an earlier report."""
    if path.resolve() in (workspace.target.resolve(), workspace.partial.resolve()) or path.is_dir():
        raise ValueError(f"--report {path} names the target or a folder; expected a new file such as run.json.")
    if not path.exists():
        check_folder(path)
    elif path.is_file():
        with open(path, "rb") as stream:
            start = stream.read(64)
        if start and b'"hpcwino_format": "report"' not in start:
            raise FileExistsError(f"--report {path} exists and is not a report of hpcwino. Choose another name.")


def write_report(path: Path, report: Report, *, keep_measured: bool) -> None:
    if keep_measured and path.is_file() and '"status": "done"' in path.read_text():
        return
    path.write_text(json.dumps(report, indent=2) + "\n")
