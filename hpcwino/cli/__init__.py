"""The command line.

A subcommand is a module of this package, named in COMMANDS, with `add_arguments(parser)` and
`main(arguments) -> int`. Only the one asked for is imported. A ValueError, TypeError or OSError that
it raises is printed as one message, with status 2.
"""

import argparse
import importlib
import itertools
import os
import sys
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from hpcwino.driver.cluster.launcher import announced_rank
from hpcwino.driver.errors import RunFailed, describe
from hpcwino.version import VERSION

COMMANDS = {
    "run": "apply filters, a kernel, a network or a formula to a dataset",
    "transform": "store filters, transformed, as a filter bank",
    "verify": "recompute samples of a result in float64 from its source",
    "view": "draw the input and the output of a result side by side",
    "info": "show versions, ISA, caches, threads, MPI and sector mode",
    "bench": "time the kernels against this machine's peak",
    "job": "print a job script for one run",
    "scale": "write and submit the jobs of a scaling study",
    "measure": "make one run of a scaling study, as its jobs do",
    "report": "tabulate and draw a scaling study",
}
FOR_RANK_0 = ("transform", "view", "info", "bench")  # under a launcher, the others do nothing
LISTS = ("pre", "post", "nodata")
TEXTS = ("--formula", "--region")  # their values may start with a minus sign
FAILED, BAD_INPUT, INTERRUPTED, CUT_OFF = 1, 2, 130, 141


class Parser(argparse.ArgumentParser):
    """A later option overrides an earlier one. A second list would be meant to add to the first, and is refused."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._given: set[argparse.Action] = set()
        words, rest = [], iter(args)
        for word in rest:
            takes_text = word in TEXTS and word in self._option_string_actions
            words.append("=".join([word, *itertools.islice(rest, 1)]) if takes_text else word)
        return super().parse_known_args(words, namespace)

    def _get_values(self, action: argparse.Action, arg_strings: list[str]) -> Any:
        if action in self._given and action.dest in LISTS:
            self.error(f"{action.option_strings[0]} is given twice. Give it once, with its values joined by commas")
        self._given.add(action)
        return super()._get_values(action, arg_strings)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def complain(error: BaseException) -> None:
    """Print an error that every rank has, once."""
    if not announced_rank():
        print(f"error: {describe(error)}", file=sys.stderr, flush=True)
    else:
        time.sleep(0.5)  # a launcher may kill rank 0, before it has spoken, when another rank exits


def _parse(parser: Parser, words: list[str]) -> argparse.Namespace:
    try:
        return parser.parse_args(words)
    except ValueError as error:
        if words[:1] == ["run"]:
            from hpcwino.driver.cluster.farm import refuse_on_all

            refuse_on_all(error)
        raise


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = Parser(prog="hpcwino", description="Fast, accurate convolution of big HDF5 datasets.")
    parser.add_argument("--version", action="version", version=f"hpcwino {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f"hpcwino.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    try:
        arguments = _parse(parser, words)
        status: int = 0 if words[0] in FOR_RANK_0 and announced_rank() else arguments.main(arguments)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail too
        return CUT_OFF
    except (ValueError, TypeError, OSError) as error:
        complain(error)
        return BAD_INPUT
    except RunFailed as error:
        complain(error)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return status
