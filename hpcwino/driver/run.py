"""A whole job, from its checks to its file."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hpcwino.driver.attempt import Attempt, explain
from hpcwino.driver.cluster.farm import check_one_job
from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.cluster.resources import as_on, survey
from hpcwino.driver.cluster.signals import StopRequest
from hpcwino.driver.errors import RunFailed, Stopped
from hpcwino.driver.existing import is_left_over
from hpcwino.driver.first_pass import with_statistics
from hpcwino.driver.inputs import Sources, open_sources
from hpcwino.driver.job import Job
from hpcwino.driver.options import parse_options
from hpcwino.driver.prepare import prepare
from hpcwino.driver.reporting.clock import Clock
from hpcwino.driver.reporting.report import Report, build_report, check_report_path, warnings_of, write_report
from hpcwino.driver.reporting.summary import log_warning, plan_text, stop_text, summary_text
from hpcwino.engine.sectors import use_sectors
from hpcwino.operations.protocol import Operation
from hpcwino.storage.address import parse_address
from hpcwino.storage.files import PathLike
from hpcwino.storage.workspace import Workspace


def run_on(
    ranks: Ranks,
    source: PathLike,
    target: PathLike,
    operation: Operation,
    keywords: dict[str, Any],
    stop: StopRequest,
    clock: Clock,
) -> Report:
    stop.listen()  # some MPI libraries take SIGUSR1 when they start
    with prepared(ranks, source, target, operation, keywords) as (job, workspace):
        return Run(job, ranks, workspace, stop, clock).carry_out()


@contextlib.contextmanager
def prepared(
    ranks: Ranks,
    source: PathLike,
    target: PathLike,
    operation: Operation,
    keywords: dict[str, Any],
    adapt: Callable[[Sources], Sources] = dict,
) -> Iterator[tuple[Job, Workspace]]:
    """A job that has passed its checks. A scaling study's `adapt` gives only a part of the sources."""
    if not hasattr(operation, "recipe"):
        raise TypeError(
            f"op must be a Conv, a Kernel, a Network, a Formula or a Function, not {type(operation).__name__}."
        )
    options = ranks.everywhere(lambda: parse_options(keywords))
    check_one_job(ranks, {"source": source, "target": target, **vars(options)})
    operation = ranks.everywhere(lambda: options.applied_to(operation))
    address = ranks.from_leader(lambda: parse_address(target))
    if operation.fills_group and os.fspath(target).endswith(":/"):
        address = address._replace(name="/")
    workspace = ranks.from_leader(lambda: Workspace(address.file))
    ranks.meanwhile = workspace.renew
    if report := options.report:
        ranks.from_leader(lambda: check_report_path(report, workspace))
    resources = survey(ranks, options.threads or operation.threads, options.memory)
    if options.machine:
        resources = as_on(options.machine, resources, options.threads or operation.threads, options.memory)
    threads, operation.threads = operation.threads, resources.threads
    undo = contextlib.ExitStack()
    try:
        mode = "off" if options.machine else options.sector
        sectors = ranks.everywhere(lambda: undo.enter_context(use_sectors(mode, resources.shares_cores)))
        if sectors.mode == "pragma":  # Fujitsu's library allows no threads but OpenMP's
            options = replace(options, io_threads=False)
        sources = open_sources(ranks, source, operation, options)
        job = prepare(
            ranks, ranks.everywhere(lambda: adapt(sources)), address, operation, options, resources, workspace
        )
        yield replace(job, sectors=sectors), workspace
    finally:
        undo.close()
        operation.threads = threads
        workspace.release()


class Run:
    def __init__(self, job: Job, ranks: Ranks, workspace: Workspace, stop: StopRequest, clock: Clock) -> None:
        self._job, self._ranks, self._workspace, self._stop, self._clock = job, ranks, workspace, stop, clock

    def carry_out(self) -> Report:
        job, ranks = self._job, self._ranks
        self._warn(*(f"warning: {warning}" for warning in warnings_of(job)))
        if job.schedule.found.finished:
            return self._acknowledge()
        if job.options.dry_run:
            report = self._report("planned")
            ranks.from_leader(lambda: print(plan_text(job, report, job.shares(report["ranks"])), flush=True))
            return report
        with self._failing():
            job = with_statistics(job, ranks, self._workspace, self._stop)
            attempt = Attempt(job, ranks, self._workspace, self._stop, self._clock)
            signal = attempt.carry_out()
        self._job = attempt.job
        report = self._report("stopped" if signal else "done", attempt.computed, attempt.counts)
        self._say(lambda: summary_text(attempt.job, report))
        if remedy := log_warning(report):
            self._warn(f"warning: {remedy}")
        if signal:
            self._warn(stop_text(report))
            raise Stopped(signal)
        return report

    def _acknowledge(self) -> Report:
        job, workspace = self._job, self._workspace
        if not job.options.dry_run:
            with self._failing():
                self._ranks.from_leader(
                    lambda: workspace.remove() if is_left_over(workspace, job.fingerprint) else None
                )
        self._say(lambda: f"{job.target} is already the finished result of this job. Nothing to do.")
        return self._report("already done")

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        """From here on, an error is not bad input."""
        try:
            yield
        except RunFailed:
            raise
        except Exception as error:
            raise RunFailed(explain(error, self._workspace)) from error

    def _report(self, status: str, computed: Sequence[range] = (), counts: Mapping[str, int] | None = None) -> Report:
        report = build_report(self._job, self._ranks, status, computed, counts or {}, self._clock)
        if path := self._job.options.report:
            is_kept = status in ("already done", "planned")  # these must not replace a real run's figures
            with self._failing():
                self._ranks.from_leader(lambda: write_report(path, report, keep_measured=is_kept))
        return report

    def _say(self, text: Callable[[], str]) -> None:
        """A collective, like `_warn`, so that all ranks learn if rank 0 cannot print."""
        self._ranks.from_leader(lambda: None if self._job.options.quiet else print(text(), flush=True))

    def _warn(self, *lines: str) -> None:
        self._ranks.from_leader(lambda: print(*lines, sep="\n", file=sys.stderr, flush=True) if lines else None)
