"""A whole job, from its checks to its file."""

import contextlib
import errno
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from hpcwino.driver.clock import Clock
from hpcwino.driver.errors import RunFailed, Stopped, describe
from hpcwino.driver.farm import check_one_job
from hpcwino.driver.grid import Share, share_out
from hpcwino.driver.job import Job, prepare
from hpcwino.driver.loop import work_through
from hpcwino.driver.options import Options, parse_options
from hpcwino.driver.progress import Progress
from hpcwino.driver.ranks import Ranks
from hpcwino.driver.report import Report, build_report, check_report_path, write_report
from hpcwino.driver.resources import as_on_a64fx, survey
from hpcwino.driver.signals import StopRequest
from hpcwino.driver.summary import log_warning, plan_text, stop_text, summary_text
from hpcwino.kernels.sectors import use_sectors
from hpcwino.operations.network import Network
from hpcwino.operations.protocol import Counts, Operation
from hpcwino.storage.address import Address, parse_address
from hpcwino.storage.files import PathLike, publish
from hpcwino.storage.result import Heritage, create_result, data_offset
from hpcwino.storage.source import Source, describe_source
from hpcwino.storage.spool import SpoolWriter, assemble
from hpcwino.storage.workspace import Workspace
from hpcwino.storage.writers import InPlaceWriter, Writer, fills_pages

T = TypeVar("T")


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
    look_up: Callable[[Address], Source] = describe_source,
) -> Iterator[tuple[Job, Workspace]]:
    """A job that has passed its checks. A scaling study's `look_up` gives only a part of the source."""
    if not hasattr(operation, "recipe"):
        raise TypeError(f"op must be a Conv, a Kernel or a Network, not {type(operation).__name__}.")
    options = ranks.everywhere(lambda: parse_options(keywords))
    check_one_job(ranks, {"source": source, "target": target, **vars(options)})
    operation = ranks.everywhere(lambda: in_blocks(operation, options))
    addresses = ranks.from_leader(lambda: (parse_address(source), parse_address(target)))
    workspace = ranks.everywhere(lambda: Workspace(addresses[1].file))
    if report := options.report:
        ranks.from_leader(lambda: check_report_path(report, workspace))
    resources = survey(ranks, options.threads or operation.threads, options.memory)
    if options.machine:
        resources = as_on_a64fx(resources, options.threads or operation.threads, options.memory)
    threads, operation.threads = operation.threads, resources.threads
    undo = contextlib.ExitStack()
    try:
        mode = "off" if options.machine else options.sector
        sectors = ranks.everywhere(lambda: undo.enter_context(use_sectors(mode, resources.shares_cores)))
        if sectors.mode == "pragma":  # Fujitsu's library allows no threads but OpenMP's
            options = replace(options, io_threads=False)
        described = ranks.from_leader(lambda: look_up(addresses[0]))
        job = prepare(ranks, described, addresses[1], operation, options, resources, workspace)
        yield replace(job, sectors=sectors), workspace
    finally:
        undo.close()
        operation.threads = threads
        workspace.unlock()


def in_blocks(operation: Operation, options: Options) -> Operation:
    if isinstance(operation, Network):
        return operation.in_blocks(options.block, options.halo)
    if options.block or options.halo:
        raise ValueError("--block and --halo go with a network. Other results are the same in any blocks.")
    return operation


class Run:
    def __init__(self, job: Job, ranks: Ranks, workspace: Workspace, stop: StopRequest, clock: Clock) -> None:
        self._job, self._ranks, self._workspace, self._stop, self._clock = job, ranks, workspace, stop, clock
        self._is_talkative = ranks.rank == 0 and not job.options.quiet

    def carry_out(self) -> Report:
        job, ranks, clock, schedule = self._job, self._ranks, self._clock, self._job.schedule
        for warning in (*job.resources.warnings, *schedule.warnings):
            self._warn(f"warning: {warning}")
        if schedule.found.finished:
            return self._acknowledge()
        shares = share_out(job.task.effort(schedule.grid), schedule.remaining, job.options.ranks or ranks.size)
        if job.options.dry_run:
            report = self._report("planned")
            if ranks.rank == 0:
                print(plan_text(job, report, shares), flush=True)
            return report
        ranks.from_leader(self._workspace.lock)
        offset = self._on_leader(self._begin)
        clock.seconds["setup"] = clock.elapsed()
        computed = self._compute(shares[ranks.rank], offset)
        left = sum(map(len, shares[ranks.rank])) - sum(map(len, computed))
        most_left, signal = map(int, ranks.spread([left, self._stop.signal])[-1])
        with clock.phase("finish"):
            counts = Counts(*self._on_leader(self._workspace.ledger.counts))
            signal = signal if most_left else self._on_leader(lambda: self._finish(signal))
        report = self._report("stopped" if signal else "done", computed, counts)
        if self._is_talkative:
            print(summary_text(job, report), flush=True)
        if remedy := log_warning(report):
            self._warn(f"warning: {remedy}")
        if signal:
            self._warn(stop_text(report))
            raise Stopped(signal)
        return report

    def _acknowledge(self) -> Report:
        job = self._job
        if not job.options.dry_run:
            self._on_leader(lambda: self._workspace.tidy(job.fingerprint))
        if self._is_talkative:
            print(f"{job.target} is already the finished result of this job. Nothing to do.", flush=True)
        return self._report("already done")

    def _begin(self) -> int:
        """Returns the offset of an uncompressed result's values."""
        job, workspace, layout = self._job, self._workspace, self._job.schedule.layout
        if job.schedule.found.record:
            workspace.resume()
        else:
            heritage = Heritage(job.source.address, job.task.origins, job.operation.keeps_units, job.options.copy)
            weights = job.operation.recipe().arrays
            try:
                workspace.begin(lambda path: create_result(path, layout, heritage, job.record(), weights))
            except Exception:
                workspace.remove()
                raise
        return 0 if layout.compression else data_offset(workspace.partial, layout)

    def _compute(self, share: Share, offset: int) -> Share:
        """Returns the blocks that were done before any signal."""
        job, ranks, done = self._job, self._ranks, 0
        before = 1 - sum(map(len, job.schedule.remaining)) / job.schedule.grid.blocks
        progress = Progress("computing", sum(map(len, share)), shown=self._is_talkative, done_before=before)
        failure = None
        try:
            if share and not self._stop.signal:
                blocks = work_through(job, share, self._writer(offset), self._workspace.ledger, self._clock)
                done = self._drive(blocks, progress)
        except Exception as error:
            failure = f"{f'rank {ranks.rank}: ' if ranks.size > 1 else ''}{self._explain(error)}"
        with self._clock.phase("idle"):
            ranks.settle(failure)
        return _first(share, done)

    def _drive(self, steps: Iterator[int], progress: Progress) -> int:
        """Take steps until they end, a signal comes or another rank fails. Returns their number."""
        done = 0
        with contextlib.closing(progress), contextlib.closing(steps):  # type: ignore[type-var]
            for _ in steps:
                done += 1
                progress.advance()
                if self._stop.signal or self._ranks.is_halted():
                    break
        return done

    def _writer(self, offset: int) -> Writer:
        job, layout = self._job, self._job.schedule.layout
        if layout.compression:
            return SpoolWriter(self._workspace.folder, layout, job.resources.threads if job.options.io_threads else 1)
        writer = InPlaceWriter(self._workspace.partial, layout, offset)
        # That saves a copy, but the wait needs a thread of its own.
        if job.options.io_threads and fills_pages(layout, offset, job.schedule.grid.extents):
            writer.bypass_cache()
        return writer

    def _finish(self, signal: int) -> int:
        """Give the result its name. Returns the signal that prevented this, or 0."""
        job, workspace, grid = self._job, self._workspace, self._job.schedule.grid
        for stamp in job.files:
            if not stamp.holds():
                raise RunFailed(f"{stamp.path} changed while the job ran. Start afresh with --overwrite.")
        if missing := workspace.ledger.remaining(grid.blocks):
            raise OSError(f"block {missing[0].start} was written, but is not in {workspace.ledger.path}.")
        if not job.schedule.layout.compression:
            publish(workspace.partial, workspace.target, replace=job.options.overwrite)
        elif signal := signal or self._publish_compressed():
            return signal
        workspace.remove()
        return 0

    def _publish_compressed(self) -> int:
        """Returns the signal that prevented this, or 0."""
        workspace, schedule = self._workspace, self._job.schedule
        steps = assemble(workspace.partial, workspace.draft, schedule.layout, workspace.ledger, schedule.grid.box)
        try:
            self._drive(steps, Progress("storing chunks", schedule.grid.blocks, shown=self._is_talkative))
            if signal := self._stop.signal:
                return signal
            publish(workspace.draft, workspace.target, replace=self._job.options.overwrite)
        finally:
            workspace.draft.unlink(missing_ok=True)  # it may be what has filled the disk
        return 0

    def _on_leader(self, action: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return action()
            except RunFailed:
                raise
            except Exception as error:
                raise RunFailed(self._explain(error)) from error

        return self._ranks.from_leader(attempt)

    def _explain(self, error: Exception) -> str:
        reason = describe(error)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            reason = f"cannot write {self._workspace.partial}: {os.strerror(error.errno)}"
        if isinstance(error, OverflowError):
            return reason
        return f"{reason.rstrip('.')}. Finished blocks are kept: once this is put right, run the same command."

    def _report(self, status: str, computed: Sequence[range] = (), counts: Counts | None = None) -> Report:
        report = build_report(self._job, self._ranks, status, computed, counts or Counts(), self._clock)
        if path := self._job.options.report:
            is_kept = status in ("already done", "planned")  # these must not replace a real run's figures
            self._on_leader(lambda: write_report(path, report, keep_measured=is_kept))
        return report

    def _warn(self, text: str) -> None:
        if self._ranks.rank == 0:
            print(text, file=sys.stderr, flush=True)


def _first(share: Share, count: int) -> Share:
    spans = []
    for span in share:
        spans.append(span[:count])
        count -= len(spans[-1])
    return [span for span in spans if span]
