"""Finds what `hpcwino run` would refuse, before its job has waited in a queue."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from hpcwino.batch.site import Site
from hpcwino.cli.operation import APPLICABLE, build_operation, given_options
from hpcwino.cli.run import run_keywords
from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.cluster.resources import MAX_DEFAULT_BYTES
from hpcwino.driver.existing import check_not_input
from hpcwino.driver.run import prepared
from hpcwino.operations.conv import Conv
from hpcwino.operations.kernel import Kernel
from hpcwino.planning.steps import parse_steps
from hpcwino.storage.address import Address, parse_address
from hpcwino.storage.sources import parse_selection


def check_run(job: argparse.Namespace, site: Site) -> str | None:
    """Returns why the check was only partial. A file may be in the job's folder, or come from an earlier job."""
    keywords, source, target = run_keywords(job), parse_selection(job.source), parse_address(job.target)
    check_not_input([target.file], [source.address.file, *keywords["inputs"]])
    try:
        operation = build_operation(job, Ranks())
    except FileNotFoundError as error:
        _check_without_weights(job)
        return str(error).rstrip(".")
    for each in (source, *(parse_selection(text) for text in operation.sources.values() if isinstance(text, str))):
        if not each.exists():
            return f"{each.address.file} does not exist"
    # This machine's memory, sectors and disk, and what the target holds today, say nothing about the job's.
    keywords |= {"dry_run": True, "report": None, "sector": None, "threads": site.threads or 1}
    keywords["memory"] = keywords["memory"] or MAX_DEFAULT_BYTES
    if site.a64fx:
        keywords["machine"] = "a64fx"
    with tempfile.TemporaryDirectory() as folder:
        stand_in = str(Address(Path(folder, target.file.name), target.name))
        with prepared(Ranks(), job.source, stand_in, operation, keywords):
            return None


def _check_without_weights(job: argparse.Namespace) -> None:
    """A single weight stands in, since it goes with all valid options."""
    kind = next(kind for kind in APPLICABLE if getattr(job, kind) is not None)
    options = given_options(job, kind)
    lists = (options.get(name) for name in ("padding", "boundary", "stride", "dilation"))
    taps = (1,) * min(3, next((len(values) for values in lists if isinstance(values, list)), 2))
    if kind == "kernel":
        Kernel(np.ones(taps), **options)
    elif kind == "filters":
        options.update(bias=None, groups=min(1, options.get("groups", 1)))
        Conv(np.ones((1, 1, *taps)), **options)
    elif kind == "model":
        for name in ("pre", "post"):
            parse_steps(options.get(name, ""), name)
