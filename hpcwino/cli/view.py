"""`hpcwino view`."""

import argparse
from pathlib import Path

from hpcwino.cli.verify import add_result
from hpcwino.results.finished import open_finished
from hpcwino.results.preview import draw


def indices(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="the picture to write: .png, .svg or .pdf")
    add("--index", type=indices, metavar="I,J,...", help="along the other axes (default: the middle, in channel 0)")


def main(arguments: argparse.Namespace) -> int:
    if not arguments.output.suffix:
        raise ValueError(f"-o {arguments.output} needs a suffix that names the format, such as .png.")
    draw(open_finished(arguments.result, arguments.source), arguments.output, arguments.index)
    print(arguments.output)
    return 0
