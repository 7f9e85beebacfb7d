"""`hpcwino verify`."""

import argparse
import math
import sys

import numpy as np

from hpcwino.driver.cluster.ranks import Ranks, connect
from hpcwino.driver.errors import RunFailed, describe
from hpcwino.driver.units import counted
from hpcwino.results.checksums import Findings, check_blocks
from hpcwino.results.finished import Finished, open_finished
from hpcwino.results.verify import LISTED_FAULTS, Coverage, Verdict, verify
from hpcwino.storage.address import Address, parse_address
from hpcwino.storage.caches import refresh
from hpcwino.storage.chunks import box_text


def add_result(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", help="a file that `hpcwino run` wrote, with or without :/path")
    parser.add_argument("--source", metavar="FILE", help="where the source is now, if it has moved")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--seams", action="store_const", dest="coverage", const="seams", help="check every seam and edge")
    add("--all", action="store_const", dest="coverage", const="all", help="check every value")
    add("--checksums", action="store_true", help="recompute nothing, so that the source is not needed")
    parser.add_argument("--seed", type=int, default=0, help="chooses other samples")


def main(arguments: argparse.Namespace) -> int:
    with connect() as ranks:
        address = ranks.from_leader(lambda: parse_address(arguments.result))
        ranks.everywhere(lambda: refresh(address.file))
        result = (
            None
            if arguments.checksums
            else ranks.from_leader(lambda: open_finished(arguments.result, arguments.source))
        )
        findings = check_blocks(ranks, address)
        if not result and not findings.blocks:
            ranks.from_leader(lambda: _refuse(address))
        errors = ranks.from_leader(lambda: _tell_blocks(address, findings))
        # An unreadable chunk would only stop the samples with the same message.
        if result and not findings.has_unreadable:
            errors += _recompute(ranks, result, arguments.coverage or "samples", arguments.seed)
        if errors:
            ranks.from_leader(lambda: print("error:", *errors, file=sys.stderr, flush=True))
        return int(bool(errors))


def _refuse(address: Address) -> None:
    raise ValueError(f"{address} has no checksums: it is not a result of `hpcwino run`, or one of format 1.")


def _tell_blocks(address: Address, findings: Findings) -> list[str]:
    if not findings.blocks:
        print(f"{address} has no checksums, so damage between the samples would go unseen.", flush=True)
    elif not findings.damaged:
        print(f"{address}: {counted(findings.blocks, 'block')} read, and all checksums match.", flush=True)
    for dataset, box, error in findings.damaged[:LISTED_FAULTS]:
        print(
            f"{dataset}{box_text(box)} {f'cannot be read: {error}' if error else 'does not match its checksum.'}",
            flush=True,
        )
    count = len(findings.damaged)
    return (
        [f"{count:,} of {findings.blocks:,} blocks {'is' if count == 1 else 'are'} not as computed."] if count else []
    )


def _recompute(ranks: Ranks, result: Finished, coverage: Coverage, seed: int) -> list[str]:
    try:
        own = ranks.everywhere(lambda: verify(result, coverage, seed, np.s_[ranks.rank :: ranks.size]))
    except OSError as error:  # an unreadable chunk is a finding, not bad usage
        raise RunFailed(describe(error)) from error
    verdicts = ranks.exchange({0: own})
    return ranks.from_leader(lambda: _tell_samples(result, verdicts))


def _tell_samples(result: Finished, verdicts: list[Verdict]) -> list[str]:
    checked, wrong = sum(each.checked for each in verdicts), sum(each.wrong for each in verdicts)
    total = sum(math.prod(each.output.shape) for each in (result, *result.rest))
    lines = [f"{result.address}: recomputed {checked:,} values of {total:,}: {verdicts[0].coverage}."]
    for place, found, exact, low, high, dataset in [fault for each in verdicts for fault in each.faults][
        :LISTED_FAULTS
    ]:
        lines.append(f"{dataset or ''}{list(place)} is {found:.9g}; expected {exact:.9g}, from {low:.9g} to {high:.9g}")
    print(*lines, *["All are within the bound."] * (checked and not wrong), sep="\n", flush=True)
    hint = " The source's size or time is not as it was in the run." if result.source_has_changed else ""
    return [f"{wrong:,} of the recomputed values are outside the bound.{hint}"] if wrong else []
