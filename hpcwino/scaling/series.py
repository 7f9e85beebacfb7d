"""From a study's records to its figures: medians, speed-up and efficiency, and what went wrong."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median

from hpcwino.scaling.facts import algorithm_of
from hpcwino.scaling.study import Measurement, Study


@dataclass(frozen=True)
class Point:
    ranks: int
    runs: list[Measurement]
    failures: list[str]  # why, for each run that failed
    missing: int  # runs that have not ended
    differs: bool  # from the result that it should share with other runs

    def median(self, value: Callable[[Measurement], float]) -> float:
        return median(map(value, self.runs))

    def phase(self, name: str, statistic: str = "mean") -> float:
        return self.median(lambda run: run.phases[name][statistic] if name in run.phases else 0.0)

    @property
    def seconds(self) -> float:
        return self.median(lambda run: run.seconds)

    @property
    def spread(self) -> tuple[float, float]:
        return min(run.seconds for run in self.runs), max(run.seconds for run in self.runs)

    @property
    def nodes(self) -> int:
        return max(run.nodes for run in self.runs)

    @property
    def imbalances(self) -> list[float]:
        """Per run, the slowest rank's time in the kernels over the mean."""
        return [run.phases["compute"]["max"] / run.phases["compute"]["mean"] for run in self.runs]

    @property
    def oversubscribed(self) -> bool:
        return any(run.oversubscribed for run in self.runs)

    @property
    def is_sound(self) -> bool:
        """Whether its time is evidence of scaling."""
        return bool(self.runs) and not self.oversubscribed and not self.differs

    @property
    def marks(self) -> list[str]:
        counts = {"failed": len(self.failures), "missing": self.missing}
        repeats = len(self.runs) + sum(counts.values())
        marks = [word if n == repeats else f"{n} of {repeats} {word}" for word, n in counts.items() if n]
        return marks + ["oversubscribed"] * self.oversubscribed + ["RESULT DIFFERS"] * self.differs


@dataclass(frozen=True)
class Series:
    study: Study
    points: list[Point]

    @property
    def measured(self) -> list[Point]:
        return [point for point in self.points if point.runs]

    @property
    def trusted(self) -> list[Point]:
        """The sound points or, where there are none, all that were measured."""
        return [point for point in self.points if point.is_sound] or self.measured

    @property
    def baseline(self) -> Point:
        return self.trusted[0]

    @property
    def runs(self) -> list[Measurement]:
        return [run for point in self.points for run in point.runs]

    @property
    def saves_arithmetic(self) -> bool:
        """Whether the direct-equivalent rate says more than the executed one."""
        return any(run.direct_flops > run.executed_flops for run in self.runs)

    def speedup(self, ranks: int, seconds: float) -> float:
        """Over the baseline. In a weak series it counts the extra work done."""
        work = ranks / self.baseline.ranks if self.study.experiment.mode == "weak" else 1.0
        return work * self.baseline.seconds / seconds

    def efficiency(self, ranks: int, seconds: float) -> float:
        return self.speedup(ranks, seconds) * self.baseline.ranks / ranks

    def largest_efficient(self, least: float) -> Point | None:
        sound = (point for point in reversed(self.points) if point.is_sound)
        return next((point for point in sound if self.efficiency(point.ranks, point.seconds) >= least), None)


def load_series(study: Study) -> Series:
    points = []
    expected = None
    for ranks in study.ranks:
        lacking = study.unmeasured(ranks)
        runs = [_without_dense_sum(study.load_run(ranks, n)) for n in range(1, study.repeats + 1) if n not in lacking]
        failures = [_failure(study, ranks, n) for n in lacking if study.record(ranks, n, "status").exists()]
        # Each point of a weak series has its own dataset, so only its repeats can be compared.
        if runs and (expected is None or study.experiment.mode == "weak"):
            expected = runs[0].checksum
        differs = any(run.checksum != expected for run in runs)
        points.append(Point(ranks, runs, failures, len(lacking) - len(failures), differs))
    return Series(study, points)


def _without_dense_sum(run: Measurement) -> Measurement:
    """Some records count a separable or sparse kernel's dense sum, which no program would compute."""
    is_direct = algorithm_of(run.facts) in ("separable", "direct")
    return replace(run, direct_flops=run.executed_flops) if is_direct else run


def _failure(study: Study, ranks: int, repeat: int) -> str:
    status = study.record(ranks, repeat, "status").read_text().strip()
    log = study.record(ranks, repeat, "log")
    last: deque[str] = deque(maxlen=200)
    if log.exists():
        with log.open(encoding="utf-8", errors="replace") as lines:
            last.extend(filter(None, map(str.strip, lines)))
    reason = next((line for line in last if line.startswith("error: ")), last[-1] if last else "")
    if status == "75":
        reason = "It met its time limit. Give `hpcwino scale` a longer --time, and submit again."
    elif study.site.scheduler == "pjm" and not reason.startswith("error: "):
        reason += f" On Fugaku the ranks' messages are in {study.experiment.folder}/output.JOBID/0/."
    return f"{log.relative_to(study.path)}, status {status}. {reason.strip()}".strip()
