"""`hpcwino transform`."""

import argparse

import numpy as np

from hpcwino.cli.operation import add_how, build_conv, given_options
from hpcwino.cli.run import AXES_HELP
from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.inputs import lay_out, open_sources
from hpcwino.driver.options import parse_options
from hpcwino.driver.units import format_shape
from hpcwino.storage.address import parse_address
from hpcwino.storage.hdf5.bank import read_bank


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("filters", help="a dataset or .npy file of shape (N, M/groups, *taps), or another bank")
    parser.add_argument("bank", help="the new file")
    parser.add_argument("--like", metavar="DATASET", help="the data to plan for (default: large images)")
    parser.add_argument("--axes", help=f"of --like: {AXES_HELP}")
    add_how(parser)


def main(arguments: argparse.Namespace) -> int:
    options = parse_options({"axes": arguments.axes, "dtype": arguments.dtype})
    bank = parse_address(arguments.bank)
    if bank.name:
        raise ValueError(f"a filter bank is a whole file: write {bank.file}, not {bank}.")
    conv = build_conv(arguments.filters, given_options(arguments, "filters"), Ranks())
    if arguments.like:
        task = lay_out(open_sources(Ranks(), arguments.like, conv, options), conv, options)
        conv.save(bank.file, task.source_axes.operation_shape(task.source_shape), task.plan.dtype)
    else:
        conv.save(bank.file, dtype=options.dtype or np.float32)
    stored = read_bank(bank.file)
    how = "the plan is direct" if stored.transformed is None else f"transformed in {stored.transformed.dtype}"
    print(f"{bank.file}: filters of {format_shape(conv.filters.shape)}; {how}.")
    return 0
