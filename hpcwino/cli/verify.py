"""`hpcwino verify`."""

import argparse
import math
import sys

from hpcwino.driver.errors import RunFailed, describe
from hpcwino.results.finished import open_finished
from hpcwino.results.verify import verify


def add_result(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", help="a file that `hpcwino run` wrote, with or without :/path")
    parser.add_argument("--source", metavar="FILE", help="where the source is now, if it has moved")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--seams", action="store_const", dest="coverage", const="seams", help="check every seam and edge")
    add("--all", action="store_const", dest="coverage", const="all", help="check every value")
    parser.add_argument("--seed", type=int, default=0, help="chooses other samples")


def main(arguments: argparse.Namespace) -> int:
    result = open_finished(arguments.result, arguments.source)
    try:
        verdict = verify(result, arguments.coverage or "samples", arguments.seed)
    except OSError as error:  # an unreadable chunk is a finding, not bad usage
        raise RunFailed(describe(error)) from None
    address, total = result.address, sum(math.prod(each.output.shape) for each in (result, *result.rest))
    print(f"{address}: recomputed {verdict.checked:,} values of {total:,}: {verdict.coverage}.")
    if not verdict.wrong:
        print("All are within the bound.")
        return 0
    for place, found, exact, low, high, dataset in verdict.faults:
        print(f"{dataset or ''}{list(place)} is {found:.9g}; expected {exact:.9g}, from {low:.9g} to {high:.9g}")
    hint = " The source's size or time is not as it was in the run." if result.source_has_changed else ""
    print(f"error: {verdict.wrong:,} of them are outside the bound.{hint}", file=sys.stderr)
    return 1
