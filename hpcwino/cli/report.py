"""hpcwino report"""

import argparse
import re
from pathlib import Path

from hpcwino.cli import FAILED
from hpcwino.scaling.report import write_report
from hpcwino.scaling.series import load_series
from hpcwino.scaling.study import load_study

PREFIXES = {"M": 1e6, "G": 1e9, "T": 1e12}


def efficiency(text: str) -> float:
    value = float(text.removesuffix("%"))
    value /= 100 if text.endswith("%") or value > 1 else 1
    if not 0 < value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not an efficiency such as 0.8 or 80%")
    return value


def bandwidth(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) ?([MGT])(B(/s)?)?", text)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not bytes a second with a unit, such as 80G or 1.5T")
    return float(match[1]) * PREFIXES[match[2]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=Path, help="a folder that `hpcwino scale` made")
    parser.add_argument(
        "--efficiency",
        type=efficiency,
        default=0.7,
        help="name the largest size that is at least this efficient (default: 70%%)",
    )
    parser.add_argument(
        "--bandwidth",
        type=bandwidth,
        help="the file system's bytes a second, for the projection: 500M, 80G, 1.5T (default: 100G, assumed)",
    )


def main(arguments: argparse.Namespace) -> int:
    series = load_series(load_study(arguments.study))
    print(write_report(series, arguments.efficiency, arguments.bandwidth))
    print(f"\nWrote {arguments.study / 'report.html'} and {arguments.study / 'report.csv'}.")
    return FAILED if any(point.differs for point in series.points) else 0
