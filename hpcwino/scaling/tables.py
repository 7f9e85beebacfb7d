"""A series as rows of numbers and as sentences: the same for the terminal, the CSV and the page."""

import csv
import datetime
from pathlib import Path
from statistics import median
from typing import NamedTuple

from hpcwino.driver.units import counted
from hpcwino.scaling.charts import number
from hpcwino.scaling.figures import file_system, phase_names
from hpcwino.scaling.projection import Projection
from hpcwino.scaling.series import Point, Series


class Table(NamedTuple):
    """The last column holds words, and the others numbers."""

    heads: list[str]
    rows: list[list[str]]

    def __str__(self) -> str:
        """A line break in a head starts its second row."""
        heads = [["", *head.split("\n")][-2:] for head in self.heads]
        rows = [*zip(*heads, strict=True), *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in rows)
        return "\n".join(filter(None, lines))


def figures_of(series: Series, point: Point) -> dict[str, float]:
    """By the CSV's column names."""
    figures: dict[str, float] = {"ranks": point.ranks, "threads": series.study.experiment.threads}
    figures["runs"] = len(point.runs)
    if not point.runs:
        return figures
    return figures | {
        "nodes": point.nodes,
        "seconds": point.seconds,
        "seconds_min": point.spread[0],
        "seconds_max": point.spread[1],
        "speedup": series.speedup(point.ranks, point.seconds),
        "efficiency": series.efficiency(point.ranks, point.seconds),
        "imbalance": median(point.imbalances),
        "node_hours": point.nodes * point.seconds / 3600,
        "peak_memory_bytes": max(run.peak_memory_bytes for run in point.runs),
        "executed_flops_per_second": point.runs[0].executed_flops / point.seconds,
        "direct_equivalent_flops_per_second": point.runs[0].direct_flops / point.seconds,
        "fma_peak_flops_per_second": point.median(lambda run: run.fma_peak),
        **{f"phase_{name}_seconds": point.phase(name) for name in phase_names(series)},
    }


def write_csv(series: Series, path: Path) -> None:
    """Only measurements, and none of the user's text."""
    rows = [figures_of(series, point) for point in series.points]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [*max(rows, key=len), "status"])
        writer.writeheader()
        for point, row in zip(series.points, rows, strict=True):
            writer.writerow({**row, "status": "; ".join(point.marks) or "ok"})


def measured_table(series: Series) -> Table:
    heads = ["Ranks", "Nodes", "Median\nseconds", "Range", "Speed-up", "Efficiency", "Imbalance"]
    heads += ["Node-\nhours", "Peak MB\na rank", "Executed\nGFLOP/s", "Direct-equiv.\nGFLOP/s", "Notes"]
    rows = []
    for point in series.points:
        cells = _cells(figures_of(series, point)) if point.runs else ["-"] * (len(heads) - 2)
        rows.append([f"{point.ranks:,}", *cells, "; ".join(point.marks)])
    return Table(heads, rows)


def _cells(figures: dict[str, float]) -> list[str]:
    return [
        f"{figures['nodes']:,}",
        number(figures["seconds"]),
        f"{number(figures['seconds_min'])}-{number(figures['seconds_max'])}" if figures["runs"] > 1 else "-",
        number(figures["speedup"]),
        f"{figures['efficiency']:.1%}",
        f"{figures['imbalance'] - 1:.1%}",
        number(figures["node_hours"]),
        number(figures["peak_memory_bytes"] / 1e6),
        number(figures["executed_flops_per_second"] / 1e9),
        number(figures["direct_equivalent_flops_per_second"] / 1e9),
    ]


def projected_table(series: Series, projection: Projection) -> Table:
    heads = [
        "Nodes",
        "Ranks",
        "Modelled\nseconds",
        "Modelled\nefficiency",
        "Modelled\nnode-hours",
        "Limited by",
    ]
    rows = []
    # Every other size, and always the largest.
    for nodes, ranks, seconds, limit in projection.estimates[::-2][::-1]:
        figures = [
            number(seconds),
            f"{series.efficiency(ranks, seconds):.1%}",
            number(nodes * seconds / 3600),
        ]
        rows.append([f"{nodes:,}", f"{ranks:,}", *figures, limit])
    return Table(heads, rows)


def dates(series: Series) -> str:
    days = sorted({run.facts["Measured on"] for run in series.runs if "Measured on" in run.facts})
    reported = f"Reported on {datetime.date.today()}."
    if not days:
        return reported
    return f"Measured {f'on {days[0]}' if len(days) == 1 else f'from {days[0]} to {days[-1]}'}. {reported}"


def verdict(series: Series, least: float) -> str:
    if not series.measured:
        return "No run has finished."
    if any(point.differs for point in series.points):
        return "The runs do not all give the same result. Do not use this study until the cause is known."
    point = series.largest_efficient(least)
    if point is None:
        return "Every run was oversubscribed, so this study says nothing about scaling."
    size = (
        f"{counted(point.ranks, 'rank')} of {counted(series.study.experiment.threads, 'thread')} "
        f"on {counted(point.nodes, 'node')}"
    )
    efficiency = series.efficiency(point.ranks, point.seconds)
    against = f"{efficiency:.1%} against {counted(series.baseline.ranks, 'rank')}"
    return (
        f"Largest size with an efficiency of at least {100 * least:g}%: {size} "
        f"({'the baseline itself' if point is series.baseline else against})."
    )


def remarks(series: Series) -> list[str]:
    """Whether the results agree, and what is wrong with the runs."""
    notes = []
    is_strong = series.study.experiment.mode == "strong"
    runs = series.runs
    if differing := [f"{point.ranks:,}" for point in series.points if point.differs]:
        first = "the study's first run" if is_strong else "the point's first run"
        notes.append(f"The output's checksum differs from that of {first} at {', '.join(differing)} ranks.")
    elif is_strong and len(runs) > 1:
        notes.append(f"All {len(runs)} runs gave the same output, by a checksum of every value's bits.")
    elif any(len(point.runs) > 1 for point in series.points):
        notes.append("The repeats of each point gave the same output, by a checksum of every value's bits.")
    if any(point.oversubscribed for point in series.points):
        notes.append("Oversubscribed points had more threads than cores, and do not count as evidence.")
    if any(point.missing for point in series.points):
        notes.append("Missing runs were not started, are still queued or running, or were killed.")
    return notes + [f"Failed: {failure}" for point in series.points for failure in point.failures]


def model_statement(series: Series, projection: Projection) -> str:
    experiment = series.study.experiment
    if experiment.compute_only:
        fixed = "Set-up, finish and the ranks' own cost of reading and writing were not timed, and are left out."
    else:
        fixed = f"Set-up and finish took {number(projection.fixed_seconds)} s, which it holds fixed"
        grows = experiment.mode == "weak" and series.baseline.runs[0].compressed
        fixed += ", except that the finish may grow with the compressed chunks." if grows else "."
    advice = "" if projection.is_stated else " (state yours with --bandwidth)"
    return (
        f"This is a model, not a measurement. At {counted(projection.from_ranks, 'rank')} the blocks took "
        f"{number(projection.shared_seconds)} s. The model shares that work evenly, but gives it at least as "
        f"long as its uncompressed bytes need at {file_system(projection)}{advice}. {fixed} It knows nothing "
        "of start-up, of contention or of other users, so it is optimistic."
    )
