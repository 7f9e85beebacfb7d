"""`hpcwino job`."""

import argparse
import os
import sys
from dataclasses import replace

from hpcwino.batch.scripts import run_script
from hpcwino.cli.batch import add_site_options, count, parse_run, site_for
from hpcwino.cli.preflight import check_run
from hpcwino.scaling.submit import bound_if_it_fits, local_cores
from hpcwino.storage.address import parse_address


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ranks", type=count, required=True, metavar="N", help="in all")
    add_site_options(parser)


def main(arguments: argparse.Namespace) -> int:
    job, ranks = parse_run(arguments.run_arguments), arguments.ranks
    site = site_for(arguments, job)
    if site.scheduler == "local" and not site.threads:
        site = replace(site, threads=max(1, local_cores() // ranks))
    obstacle = check_run(job, site)
    folder = parse_address(job.target).file.parent
    script = run_script(bound_if_it_fits(site, ranks), ranks, arguments.run_arguments, folder)
    if obstacle:
        print(f"warning: the job could be checked only in part: {obstacle}.", file=sys.stderr)
    if site.scheduler == "local" and arguments.time:
        print("warning: this script is for no scheduler, so --time does nothing. See --scheduler.", file=sys.stderr)
    sys.stdout.buffer.write(os.fsencode(script))  # paths keep their bytes
    return 0
