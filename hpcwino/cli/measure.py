"""`hpcwino measure`, which a study's scripts start on each rank."""

import argparse
import os
from pathlib import Path

from hpcwino.cli.batch import count, parse_run
from hpcwino.cli.operation import build_operation
from hpcwino.cli.run import run_keywords
from hpcwino.driver.cluster.ranks import connect
from hpcwino.driver.cluster.signals import StopRequest
from hpcwino.scaling.measure import measure
from hpcwino.scaling.study import load_study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=Path)
    parser.add_argument("--ranks", type=count, required=True, help="the point; the launcher must start as many")
    parser.add_argument("--repeat", type=count, required=True, help="counted from 1")


def main(arguments: argparse.Namespace) -> int:
    with StopRequest(ends_process=True) as stop, connect() as ranks:
        stop.listen()  # some MPI libraries take SIGUSR1 when they start
        if ranks.size != arguments.ranks:
            raise ValueError(f"this point is for {arguments.ranks} ranks, but MPI sees {ranks.size}.")
        study = ranks.from_leader(lambda: load_study(arguments.study))
        if ranks.size not in study.ranks:
            raise ValueError(f"{study.path} has no point of {ranks.size} ranks. Add it with `hpcwino scale`.")
        ranks.everywhere(lambda: os.chdir(study.experiment.folder))
        job = parse_run(study.experiment.arguments, generated=study.experiment.generated)
        operation = build_operation(job, ranks)
        run = measure(study, ranks, job.source, job.target, operation, run_keywords(job), stop)
        ranks.from_leader(lambda: study.save_run(ranks.size, arguments.repeat, run))
    return 0
