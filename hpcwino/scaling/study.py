"""A study on disk: study.json, and per rank count a folder with its job script and one record per run."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from hpcwino.batch.site import Site
from hpcwino.storage.files import publish
from hpcwino.storage.marks import is_marked, mark_of


@dataclass(frozen=True)
class Experiment:
    """What is measured. Points of different experiments never share a study."""

    mode: str  # "strong" or "weak"
    compute_only: bool
    arguments: list[str]  # those of `run`
    folder: str  # where their relative paths start
    generated: bool
    shape: list[int]  # of the input; in a weak series, for one rank
    growing_axis: int | None  # the axis that a weak series multiplies by the ranks
    threads: int

    def shape_for(self, ranks: int) -> tuple[int, ...]:
        return tuple(n * ranks if axis == self.growing_axis else n for axis, n in enumerate(self.shape))


@dataclass(frozen=True)
class Measurement:
    """One finished run of one point. Sums are over all ranks."""

    seconds: float
    phases: dict[str, dict[str, float]]  # seconds per phase: "min", "mean" and "max" over the ranks
    nodes: int
    oversubscribed: bool
    peak_memory_bytes: int  # of the largest rank
    q_groups: int
    executed_flops: float
    direct_flops: float
    array_bytes: int  # the input and the output, once each, in the precision computed in
    file_bytes: int  # the same in the types stored, before any compression
    compressed: bool  # the output
    fma_peak: float  # FLOP/s and bytes/s, measured on all ranks at once
    memory_bandwidth: float
    checksum: str
    facts: dict[str, str]  # the machine, the versions and the plan, for people


@dataclass(frozen=True)
class Study:
    path: Path
    name: str  # unique, so that the jobs and scratch folders of two studies never meet
    experiment: Experiment
    site: Site
    ranks: list[int]
    repeats: int
    scratch: str  # the folder in which the points make theirs

    def point_folder(self, ranks: int) -> Path:
        return self.path / f"ranks-{ranks}"

    def script(self, ranks: int) -> Path:
        return self.point_folder(ranks) / "job.sh"

    def scratch_folder(self, ranks: int) -> Path:
        return Path(self.scratch, f"{self.name}-ranks-{ranks}")

    def record(self, ranks: int, repeat: int, suffix: str = "json") -> Path:
        return self.point_folder(ranks) / f"run-{repeat}.{suffix}"

    def unmeasured(self, ranks: int) -> list[int]:
        return [repeat for repeat in range(1, self.repeats + 1) if not self.record(ranks, repeat).exists()]

    def save(self) -> None:
        fields = {key: value for key, value in asdict(self).items() if key != "path"}
        _write(self.path / "study.json", "study", fields)

    def save_run(self, ranks: int, repeat: int, run: Measurement) -> None:
        _write(self.record(ranks, repeat), "study run", asdict(run))

    def load_run(self, ranks: int, repeat: int) -> Measurement:
        path = self.record(ranks, repeat)
        try:
            return Measurement(**_read(path, "study run"))
        except TypeError as error:
            raise ValueError(f"{path} is damaged: {error}. Delete it, and measure it again.") from None


def load_study(path: Path) -> Study:
    file = path / "study.json"
    if not file.is_file():
        raise ValueError(f"{path} is not a study: it has no study.json. `hpcwino scale` makes one.")
    fields = _read(file, "study")
    try:
        fields |= {"experiment": Experiment(**fields["experiment"]), "site": Site(**fields["site"])}
        return Study(path.absolute(), **fields)
    except (TypeError, KeyError) as error:
        raise ValueError(f"{file} is damaged: {error}.") from None


def join_stored(study: Study) -> Study:
    """The study, with the points of the one that is already in its folder."""
    if not study.path.exists() or not any(study.path.iterdir()):
        return study
    if not (study.path / "study.json").exists():
        raise ValueError(f"{study.path} holds other files, and no study. Name a new or empty folder.")
    stored = load_study(study.path)
    old, new = (
        asdict(each.experiment) | {"scheduler": each.site.scheduler, "ranks_per_node": each.site.ranks_per_node}
        for each in (stored, study)
    )
    for key in old:
        if old[key] != new[key]:
            raise ValueError(
                f"{study.path} holds another study: its {key} is {old[key]!r}, not {new[key]!r}. Name a new folder."
            )
    ranks = sorted({*stored.ranks, *study.ranks})
    return replace(study, name=stored.name, ranks=ranks, repeats=max(stored.repeats, study.repeats))


def _write(path: Path, kind: str, fields: dict[str, Any]) -> None:
    unfinished = path.with_suffix(".partial")
    unfinished.write_text(json.dumps(mark_of(kind) | fields, indent=1) + "\n")
    publish(unfinished, path, replace=True)


def _read(path: Path, kind: str) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}.") from None
    if not isinstance(fields, dict) or not is_marked(fields, kind, path):
        raise ValueError(f"{path} is not an hpcwino {kind}.")
    return {key: value for key, value in fields.items() if not key.startswith("hpcwino_")}
