"""A study's report: text for the terminal, a CSV, SVG figures, and one page that needs no other file."""

import shlex
from html import escape
from importlib import resources
from string import Template

from hpcwino.scaling import figures, tables
from hpcwino.scaling.charts import Chart
from hpcwino.scaling.projection import Projection, project
from hpcwino.scaling.series import Series


def write_report(series: Series, least_efficiency: float, bandwidth: float | None) -> str:
    """Write the files into the study's folder, and give the text."""
    folder = series.study.path
    verdict = tables.verdict(series, least_efficiency)
    table, remarks = tables.measured_table(series), tables.remarks(series)
    text = [f"{figures.kind(series)}. {tables.dates(series)}", str(table), "\n".join([verdict, *remarks])]
    sections = [
        _section("Measurements", _table(table, notes_below=True), *map(_paragraph, [_method(series), *remarks]))
    ]
    if series.measured:
        projection = project(series, bandwidth)
        drawn = {name: chart.svg() for name, chart in _charts(series, least_efficiency, projection).items()}
        for name, svg in drawn.items():
            (folder / f"{name}.svg").write_text(svg, encoding="utf-8")
        statement = tables.model_statement(series, projection)
        model = tables.projected_table(series, projection)
        text += [f"Projection. {statement}", str(model)]
        sections.insert(0, _pair(drawn["speedup"], drawn["efficiency"]))
        sections += [
            _section(
                "Where the time goes",
                _pair(drawn["phases"], drawn["imbalance"]),
                _pair(drawn["roofline"], _roofline_text(series)),
            ),
            _section("Projection (a model)", _paragraph(statement), _pair(drawn["projection"], _table(model))),
        ]
    sections.append(_section("The job and the machine", _facts(series)))
    page = Template(_template("report.html")).substitute(
        title=escape(figures.kind(series)),
        study=escape(folder.name),
        dates=escape(tables.dates(series)),
        verdict=escape(verdict),
        sections="\n".join(sections),
    )
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
    tables.write_csv(series, folder / "report.csv")
    return "\n\n".join(text)


def _charts(series: Series, least_efficiency: float, projection: Projection) -> dict[str, Chart]:
    return {
        "speedup": figures.speedup(series),
        "efficiency": figures.efficiency(series, least_efficiency),
        "phases": figures.phases(series),
        "imbalance": figures.imbalance(series),
        "roofline": figures.roofline(series),
        "projection": figures.projected(series, projection),
    }


def _method(series: Series) -> str:
    if series.study.experiment.compute_only:
        timed = "the slowest rank's time in the kernels, without reading or writing"
    else:
        timed = "from opening the input to the synced output, without the start of Python and MPI"
    repeats = series.study.repeats
    return (
        f"Each point is {f'the median of {repeats} runs' if repeats > 1 else 'one run'}. A run's time is "
        f"{timed}. Node-hours are those of one run. Imbalance is the slowest rank's time in the kernels "
        "over the mean."
    )


def _roofline_text(series: Series) -> str:
    saving = "Here the two are equal. A separable kernel counts as its lines."
    if series.saves_arithmetic:
        saving = "Winograd's method needs fewer, so this rate can lie above the roof. Its transforms are not counted."
    return Template(_template("roofline.html")).substitute(saving=escape(saving))


def _facts(series: Series) -> str:
    experiment = series.study.experiment
    shape = " × ".join(f"{length:,}" for length in experiment.shape)
    if experiment.growing_axis is not None:
        shape += f" per rank, growing along axis {experiment.growing_axis}"
    facts = {
        "Arguments of run": [shlex.join(experiment.arguments)],
        "Input": [f"{shape}, generated" if experiment.generated else shape],
        "Scheduler": [series.study.site.scheduler],
    }
    for run in series.runs:
        for name, value in run.facts.items():
            facts.setdefault(name, []).append(value)
    # Where the runs disagree, as after an upgrade in mid-study, every value is shown.
    items = (
        f"<dt>{escape(name)}</dt><dd>{'<br>'.join(map(escape, dict.fromkeys(values)))}</dd>"
        for name, values in facts.items()
    )
    return "<dl>\n" + "\n".join(items) + "\n</dl>"


def _template(name: str) -> str:
    return resources.files("hpcwino.scaling").joinpath("templates", name).read_text(encoding="utf-8")


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _section(title: str, *parts: str) -> str:
    return "\n".join([f"<section><h2>{title}</h2>", *parts, "</section>"])


def _pair(left: str, right: str) -> str:
    return f'<div class="pair">\n{left}{right}</div>'


def _table(table: tables.Table, notes_below: bool = False) -> str:
    """Where the numbers fill the page's width, a row's words get a line of their own."""
    lines = []
    for tag, cells in [("th", table.heads), *(("td", row) for row in table.rows)]:
        numbers, words = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[:-1]), escape(cells[-1])
        if not notes_below:
            lines.append(f'<tr>{numbers}<{tag} class="words">{words}</{tag}></tr>')
        elif words and tag == "td":
            note = f'<td></td><td class="words note" colspan="{len(cells) - 2}">{words}</td>'
            lines.append(f'<tr class="noted">{numbers}</tr><tr>{note}</tr>')
        else:
            lines.append(f"<tr>{numbers}</tr>")
    return "\n".join(['<div class="table"><table>', *lines, "</table></div>"])
