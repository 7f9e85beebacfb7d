"""`hpcwino scale`."""

import argparse
import shlex
import sys
from pathlib import Path

from hpcwino.cli import FAILED
from hpcwino.cli.batch import add_site_options, count, counts, parse_run, site_for
from hpcwino.cli.operation import build_operation
from hpcwino.cli.preflight import check_run
from hpcwino.cli.run import run_keywords
from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.options import MAX_RANKS, parse_count, parse_options
from hpcwino.driver.units import counted
from hpcwino.scaling import tables
from hpcwino.scaling.define import Request, define_study
from hpcwino.scaling.series import load_series
from hpcwino.scaling.submit import require_submitter, submit, write_study

MOST_REPEATS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", type=Path, help="a new folder, or this study's, to continue or extend it")
    add("--mode", choices=("strong", "weak"), default="strong", help="weak: the dataset grows with the ranks")
    add("--ranks", type=counts, required=True, metavar="1,2,4", help="the rank count of each point")
    add("--repeats", type=count, default=3, metavar="N", help="runs of each point (default: 3)")
    add("--shape", type=counts, metavar="A,B,...", help="generate the input; in a weak series, for one rank")
    add("--compute-only", action="store_true", help="time only the kernels, and write no output")
    add("--submit", action="store_true", help="run or queue the points that are not yet measured")
    add_site_options(parser)


def main(arguments: argparse.Namespace) -> int:
    if arguments.repeats > MOST_REPEATS:
        raise ValueError(f"--repeats is {arguments.repeats}, but the limit is {MOST_REPEATS}.")
    parse_count(max(arguments.ranks), "--ranks", most=MAX_RANKS)
    job = parse_run(arguments.run_arguments, generated=bool(arguments.shape))
    request = Request(
        path=arguments.study,
        site=site_for(arguments, job),
        mode=arguments.mode,
        compute_only=arguments.compute_only,
        ranks=sorted(set(arguments.ranks)),
        repeats=arguments.repeats,
        arguments=arguments.run_arguments,
        shape=arguments.shape and tuple(arguments.shape),
    )
    operation, options = build_operation(job, Ranks()), parse_options(run_keywords(job))
    study = define_study(request, job.source, job.target, operation, options)
    if not arguments.shape:
        check_run(job, request.site)
    if arguments.submit:
        require_submitter(study.site)
    write_study(study)
    report = f"`hpcwino report {shlex.quote(str(arguments.study))}`"
    if not arguments.submit:
        scripts = counted(len(study.ranks), "script")
        print(f"Wrote {scripts} as {arguments.study}/ranks-N/job.sh. Add --submit to start, then run {report}.")
        return 0
    for news in submit(study):
        print(news, file=sys.stderr, flush=True)
    if study.site.scheduler != "local":
        print(f"When the jobs have ended, run {report}.")
        return 0
    series = load_series(study)
    print(
        tables.measured_table(series),
        "",
        *tables.remarks(series),
        f"For the figures, run {report}.",
        sep="\n",
    )
    return FAILED if any(point.differs or point.failures or point.missing for point in series.points) else 0
