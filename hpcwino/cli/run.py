"""`hpcwino run`."""

import argparse
import re
from typing import Any

from hpcwino.cli.operation import add_beyond_filters, add_choice, add_how, build_operation, weight_files
from hpcwino.driver.cluster.farm import check_one_job
from hpcwino.driver.cluster.ranks import connect
from hpcwino.driver.cluster.signals import StopRequest
from hpcwino.driver.options import OPTION_NAMES
from hpcwino.driver.reporting.clock import Clock
from hpcwino.driver.run import run_on
from hpcwino.engine.machine import MACHINES

AXES_HELP = "a letter per axis: n batch (may repeat), c channel, z y x space; such as nyxc"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Or argparse takes the value in `--nodata -1,-2` or `--nodata -1e30` for an option.
    parser._negative_number_matcher = re.compile(r"-(\.?\d|inf$)")
    parser.add_argument(
        "source", help="file.h5:/path, or a file with one dataset; may be a pattern, and end in a slice"
    )
    parser.add_argument("target", help="a new file, as file.h5:/path; the path defaults to /data")
    add_choice(parser)
    add_beyond_filters(add_how(parser))

    add = parser.add_argument_group("input and output").add_argument
    add("--axes", help=AXES_HELP)
    add("--nodata", metavar="A,B,...", help="stored values that mean missing, in place of the file's own; or none")
    add("--region", metavar="A:B,...", help="compute only this part of the output, with real halos")
    add(
        "--out-dtype",
        metavar="TYPE",
        help="float16, float32, float64, or integers such as uint8 (default: as computed)",
    )
    add("--keep-bits", metavar="N", help="round to this many bits of mantissa, so that compression works")
    add("--compress", metavar="{gzip,zstd}", help="compress the output, on all ranks")
    add("--chunks", metavar="A,B,...", help="the output's chunks, one side per axis")
    add("--copy", action="append", metavar="/NAME", help="also copy this dataset or group; may be repeated")
    add("--overwrite", action="store_true", help="replace an earlier hpcwino result at the same dataset path")

    add = parser.add_argument_group("resources").add_argument
    add("--threads", metavar="N", help="per rank (default: OMP_NUM_THREADS, else the rank's share of cores)")
    add("--memory", metavar="SIZE", help="per rank, such as 512M (default: a share of the node's, up to 4G)")
    add(
        "--sector",
        metavar="{auto,pragma,tags,off}",
        help="how to use the A64FX's sector cache (default: auto)",
    )
    add("--no-io-threads", dest="io_threads", action="store_false", help="start no thread besides OpenMP's")

    add = parser.add_argument_group("reporting").add_argument
    add("--dry-run", action="store_true", help="show the plan and each rank's Q groups, and write nothing")
    add("--ranks", metavar="N", help="with --dry-run: plan for this many ranks")
    add(
        "--machine",
        metavar=f"{{{','.join(MACHINES)}}}",
        help="with --dry-run: plan for this CPU, with a rank on each core group",
    )
    add("--report", metavar="FILE", help="write the run's figures as JSON")
    add("--quiet", action="store_true", help="print only warnings and errors")


def run_keywords(job: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(job, name, None) for name in OPTION_NAMES} | {"inputs": weight_files(job)}


def main(arguments: argparse.Namespace) -> int:
    clock = Clock()
    with StopRequest(ends_process=True) as stop, connect() as ranks:
        check_one_job(ranks, vars(arguments))  # before rank 0 reads the weights for all
        operation = build_operation(arguments, ranks)
        run_on(ranks, arguments.source, arguments.target, operation, run_keywords(arguments), stop, clock)
    return 0
