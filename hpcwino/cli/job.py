"""`hpcwino job`."""

import argparse
import os
import sys
from dataclasses import replace

from hpcwino.cli.batch import add_site_options, count, parse_run, site_for
from hpcwino.scaling.scripts import run_script
from hpcwino.scaling.submit import bound_if_it_fits, local_cores
from hpcwino.storage.address import parse_address


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ranks", type=count, required=True, metavar="N", help="in all")
    add_site_options(parser)


def main(arguments: argparse.Namespace) -> int:
    job, ranks = parse_run(arguments.run_arguments), arguments.ranks
    site = site_for(arguments, job)
    if site.scheduler == "local" and arguments.time:
        print("warning: this script is for no scheduler, so --time does nothing. See --scheduler.", file=sys.stderr)
    if site.scheduler == "local" and not site.threads:
        site = replace(site, threads=max(1, local_cores() // ranks))
    folder = parse_address(job.target).file.parent
    script = run_script(bound_if_it_fits(site, ranks), ranks, arguments.run_arguments, folder)
    sys.stdout.buffer.write(os.fsencode(script))  # paths keep their bytes
    return 0
