"""The figures of a report."""

from collections.abc import Callable, Sequence
from statistics import median

from hpcwino.driver.units import counted
from hpcwino.scaling import charts
from hpcwino.scaling.charts import BLUE, GREEN, GREY, INK, ORANGE, PINK, RED, SKY, Axis, Chart, Dot, number
from hpcwino.scaling.projection import Projection
from hpcwino.scaling.series import Point, Series

# These add up to a rank's time. Reading, writing and syncing run beside them, and show only as waiting.
PHASES = {
    "setup": ("set-up", GREY),
    "compute": ("compute", BLUE),
    "wait": ("wait for I/O", ORANGE),
    "idle": ("wait for ranks", SKY),
    "finish": ("finish", GREEN),
}


def kind(series: Series) -> str:
    experiment = series.study.experiment
    scope = "compute only" if experiment.compute_only else "end to end"
    return f"{experiment.mode.capitalize()} scaling, {scope}"


def speedup(series: Series) -> Chart:
    def values(point: Point) -> list[float]:
        return [series.speedup(point.ranks, seconds) for seconds in (point.seconds, *point.spread)]

    ranks = series.study.ranks
    ideal = [(count, count / series.baseline.ranks) for count in (ranks[0], ranks[-1])]
    heights = [y for _, y in ideal] + [y for point in series.measured for y in values(point)]
    name = "Scaled speed-up" if series.study.experiment.mode == "weak" else "Speed-up"
    y = charts.log_axis(f"{name} over {counted(series.baseline.ranks, 'rank')}", heights, base=2)
    chart = Chart(name, kind(series), _rank_axis(series), y)
    chart.line("ideal", ideal, GREY, "5 4")
    return _with_points(chart, series, values)


def efficiency(series: Series, least: float) -> Chart:
    def values(point: Point) -> list[float]:
        return [100 * series.efficiency(point.ranks, seconds) for seconds in (point.seconds, *point.spread)]

    x = _rank_axis(series)
    most = max(105, *(y for point in series.measured for y in values(point)))
    chart = Chart("Parallel efficiency", kind(series), x, charts.linear_axis("Efficiency (%)", most))
    chart.line("ideal", [(x.low, 100), (x.high, 100)], GREY, "5 4")
    chart.line(f"{100 * least:g}%", [(x.low, 100 * least), (x.high, 100 * least)], ORANGE, "2 3")
    return _with_points(chart, series, values)


def imbalance(series: Series) -> Chart:
    def values(point: Point) -> list[float]:
        return [100 * (ratio - 1) for ratio in (median(point.imbalances), *point.imbalances)]

    most = max(5, *(1.05 * y for point in series.measured for y in values(point)))
    y = charts.linear_axis("Slowest rank over the mean (%)", most)
    chart = Chart("Imbalance", f"{kind(series)}; time in the kernels", _rank_axis(series), y)
    return _with_points(chart, series, values)


def phases(series: Series) -> Chart:
    """Shares rather than seconds, so that the short runs of a strong series stay legible."""
    names = [name for name in PHASES if name in phase_names(series)]
    points = dict(enumerate(series.points))
    labels = {float(at): f"{point.ranks:,}" + "*" * bool(point.marks) for at, point in points.items()}
    x = Axis(_rank_axis(series).label, -0.6, len(points) - 0.4, labels)
    y = Axis("Share of the mean rank's time (%)", 0, 108, {float(n): str(n) for n in range(0, 101, 25)})
    note = "; * marked in the table" * any(point.marks for point in series.points)
    chart = Chart("Time by phase", kind(series) + note, x, y)
    totals = {at: sum(map(point.phase, names)) for at, point in points.items() if point.runs}
    tops = dict.fromkeys(totals, 0.0)
    for name in names:
        spans = {at: (top, top + 100 * points[at].phase(name) / totals[at]) for at, top in tops.items()}
        label, colour = PHASES[name]
        chart.bars(label, spans, colour)
        tops = {at: top for at, (_, top) in spans.items()}
    for at in totals:
        chart.caption(f"{number(points[at].seconds)} s", at, 100)
    return chart


def phase_names(series: Series) -> list[str]:
    return list(dict.fromkeys(name for point in series.measured for run in point.runs for name in run.phases))


def roofline(series: Series) -> Chart:
    ends = list({point.ranks: point for point in (series.trusted[0], series.trusted[-1])}.values())
    roofs = [(p.median(lambda run: run.fma_peak), p.median(lambda run: run.memory_bandwidth)) for p in ends]
    executed, direct = [], []
    for point in series.trusted:
        run, seconds = point.runs[0], point.phase("compute", "max")
        note = counted(point.ranks, "rank") if point in ends else ""
        executed.append(Dot(run.executed_flops / run.array_bytes, run.executed_flops / seconds / 1e9, note=note))
        direct.append(Dot(run.direct_flops / run.array_bytes, run.direct_flops / seconds / 1e9, is_hollow=True))
    places = [dot.x for dot in executed + direct] + [peak / bandwidth for peak, bandwidth in roofs]
    x = charts.log_axis("FLOP per byte of input and output", [min(places) / 4, max(places) * 4])
    lines = [[(at, min(peak, at * rate) / 1e9) for at in (x.low, peak / rate, x.high)] for peak, rate in roofs]
    heights = [dot.y for dot in executed + direct] + [y for line in lines for _, y in line]
    chart = Chart("Roofline", "The kernels under the measured peaks", x, charts.log_axis("GFLOP/s", heights))
    for point, line, colour in zip(ends, lines, (GREY, INK), strict=False):
        chart.line(f"peaks of {counted(point.ranks, 'rank')}", line, colour)
    chart.dots("direct-equivalent", direct if series.saves_arithmetic else [], ORANGE)
    chart.dots("executed", executed, BLUE)
    return chart


def projected(series: Series, projection: Projection) -> Chart:
    measured = [Dot(p.ranks, p.seconds, p.spread, not p.is_sound) for p in series.trusted]
    model = [(estimate.ranks, estimate.seconds) for estimate in projection.estimates]
    ranks = sorted({*(point.ranks for point in series.trusted), *(count for count, _ in model)})
    x = charts.rank_axis(f"{_rank_axis(series).label}, {projection.ranks_per_node} to a node", ranks)
    base = series.baseline
    ideal = [(count, base.seconds * series.efficiency(count, base.seconds)) for count in (base.ranks, ranks[-1])]
    y = charts.log_axis("Seconds", [y for _, y in model + ideal] + [y for dot in measured for y in dot.spread])
    chart = Chart("Projection: a model, not a measurement", f"{kind(series)}; {file_system(projection)}", x, y)
    chart.line("ideal", ideal, GREY, "2 3")
    chart.line("modelled", model, RED, "5 4")
    chart.dots("measured", measured, BLUE)
    return chart


def file_system(projection: Projection) -> str:
    origin = "a stated" if projection.is_stated else "an assumed"
    return f"{origin} file-system bandwidth of {projection.bandwidth / 1e9:,g} GB/s"


def _rank_axis(series: Series) -> Axis:
    return charts.rank_axis(f"Ranks of {counted(series.study.experiment.threads, 'thread')}", series.study.ranks)


def _with_points(chart: Chart, series: Series, values: Callable[[Point], Sequence[float]]) -> Chart:
    """`values` gives a point's median first, and then its spread."""

    def dots(points: list[Point]) -> list[Dot]:
        return [Dot(point.ranks, values(point)[0], values(point), not point.is_sound) for point in points]

    sound = dots([point for point in series.points if point.is_sound])
    chart.line("", [(dot.x, dot.y) for dot in sound], BLUE)
    chart.dots("median and range", sound, BLUE)
    chart.dots("oversubscribed", dots([p for p in series.points if p.oversubscribed and not p.differs]), PINK)
    chart.dots("result differs", dots([point for point in series.points if point.differs]), RED)
    chart.crosses("failed or missing", [point.ranks for point in series.points if not point.runs])
    return chart
