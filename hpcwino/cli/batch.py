"""What `job`, `scale` and `measure` share: the site's options, and the arguments meant for `run`."""

import argparse
import os
from pathlib import Path

from hpcwino.batch.site import SCHEDULERS, Site, load_site
from hpcwino.cli import Parser, run
from hpcwino.cli.run import run_keywords
from hpcwino.driver.options import parse_count, parse_options
from hpcwino.scaling.submit import with_this_installation


def count(text: str) -> int:
    try:
        return parse_count(text, "it")
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None


def counts(text: str) -> list[int]:
    return [count(word) for word in text.split(",")]


def add_site_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("site").add_argument
    add("--site", type=Path, metavar="FILE", help="the site's settings, in TOML (default: $HPCWINO_SITE)")
    add("--scheduler", type=str.lower, choices=SCHEDULERS, help="default: the site's, else local")
    add("--threads", type=count, metavar="N", help="per rank")
    add("--time", metavar="HH:MM:SS", help="the limit of one job")
    parser.add_argument("run_arguments", nargs="+", metavar="-- RUN-ARGUMENTS", help="see `hpcwino run --help`")


def site_for(arguments: argparse.Namespace, job: argparse.Namespace) -> Site:
    threads = parse_options(run_keywords(job)).threads
    if threads and arguments.threads not in (None, threads):
        raise ValueError(f"--threads is given twice, as {arguments.threads} and as {threads}.")
    default = os.environ.get("HPCWINO_SITE")
    site = load_site(
        arguments.site or (Path(default) if default else None),
        scheduler=arguments.scheduler,
        threads=threads or arguments.threads,
        time=arguments.time,
    )
    return with_this_installation(site)


def parse_run(words: list[str], *, generated: bool = False) -> argparse.Namespace:
    parser = Parser(prog="hpcwino run", allow_abbrev=False)
    run.add_arguments(parser)
    if generated and not words[0].startswith("-"):
        raise ValueError(f"--shape generates the input, so leave out the source and the target ({words[0]}).")
    return parser.parse_args(["in.h5", "out.h5"] * generated + words)
