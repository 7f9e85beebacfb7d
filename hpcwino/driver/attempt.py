"""One attempt at a job, on all ranks: take over what is saved, compute the rest, and publish the result."""

import errno
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hpcwino.driver.checkpoints import CheckpointRelay
from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.cluster.signals import StopRequest
from hpcwino.driver.errors import RunFailed, describe
from hpcwino.driver.existing import check_replaceable
from hpcwino.driver.job import Job
from hpcwino.driver.loop import work_through
from hpcwino.driver.partition.fragments import fragment_room
from hpcwino.driver.partition.grid import Share
from hpcwino.driver.reporting.clock import Clock
from hpcwino.driver.reporting.progress import Progress
from hpcwino.storage.caches import forget, refresh
from hpcwino.storage.changes import SourceChanged
from hpcwino.storage.files import remove
from hpcwino.storage.ledger import Checkpoint, Ledger, remaining
from hpcwino.storage.output import Output
from hpcwino.storage.shared_file import SharedFile
from hpcwino.storage.spool import Spooled
from hpcwino.storage.workers import Workers
from hpcwino.storage.workspace import LostClaim, Saved, Workspace

LEAST_CODEC_ROOM = 2**24  # for the chunks that further threads decode


class Attempt:
    def __init__(self, job: Job, ranks: Ranks, workspace: Workspace, stop: StopRequest, clock: Clock) -> None:
        self.job, self._ranks, self._workspace, self._stop, self._clock = job, ranks, workspace, stop, clock
        self._shows_progress = ranks.rank == 0 and not job.options.quiet
        self._ledger: Ledger | None = None
        self.computed: Share = []  # by this rank
        self.counts: Counter[str] = Counter()  # of the whole job
        spare = job.resources.memory - job.schedule.block_memory - job.schedule.cache_bytes
        self._room = fragment_room(spare)
        self._codec_room = max(spare - (0 if job.schedule.layout.compression else self._room), LEAST_CODEC_ROOM)
        blocks = zip(job.schedule.layouts, job.block_shapes(), strict=True)
        self._layouts = [replace(layout, block=block) for layout, block in blocks]

    def carry_out(self) -> int:
        """Returns the signal that stopped it, or 0."""
        ranks, clock, workspace = self._ranks, self._clock, self._workspace
        saved, taken_over = self._sound_work()
        inherited = saved.checkpoints if saved else []
        try:
            output = ranks.from_leader(lambda: self._begin(saved))
            relay = CheckpointRelay(
                ranks, workspace.spool(ranks.rank), self._ledger, inherited, self.job.options.io_threads
            )
            share = self.job.shares(ranks.size)[ranks.rank]
            clock.seconds["setup"] = clock.elapsed()
            self._compute(share, output, relay)
            left = sum(map(len, share)) - sum(map(len, self.computed))
            most_left, signal = map(int, ranks.spread([left, self._stop.signal])[-1])
            with clock.phase("finish"):
                self.counts = ranks.from_leader(lambda: self._check_and_count(relay))
                if most_left or (signal and self.job.schedule.layout.compression):
                    return signal
                return self._finish(output, [*taken_over, *relay.own], relay.checkpoints)
        finally:
            if self._ledger:
                self._ledger.close()

    def _sound_work(self) -> tuple[Saved | None, list[Checkpoint]]:
        """The saved work, less what no longer matches its checksums, which joins the job's remaining blocks.

        Also returns the checkpoints that this rank has checked, and whose spools it stores in the end.
        """
        ranks, schedule, workspace = self._ranks, self.job.schedule, self._workspace
        if not (saved := schedule.found.saved):
            return None, []
        checkpoints, output = sorted(saved.checkpoints), ranks.from_leader(partial(self._open, saved.result))
        start, stop = (len(checkpoints) * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))

        def damaged() -> set[int]:
            for path in {one.spool for one in checkpoints[start:stop]}:
                forget(workspace.folder / path)
            with closing(Progress("checking saved blocks", stop - start, shown=self._shows_progress)) as progress:
                found = set()
                for number in range(start, stop):
                    if not output.holds(checkpoints[number], workspace.folder):
                        found.add(number)
                    progress.advance()
                    workspace.renew()
            return found

        findings = ranks.exchange({0: ranks.everywhere(damaged)})
        lost: set[int] = ranks.from_leader(lambda: set().union(*findings))
        saved = saved._replace(checkpoints=[one for number, one in enumerate(checkpoints) if number not in lost])
        left = remaining(saved.checkpoints, schedule.grid.blocks)
        self.job = replace(self.job, schedule=replace(schedule, remaining=left))
        return saved, [checkpoints[number] for number in range(start, stop) if number not in lost]

    def _open(self, result: SharedFile) -> Output:
        output = self._workspace.format.open(result, self._layouts)
        forget(result.path)  # what was read ahead is for other nodes to write
        return output

    def _begin(self, saved: Saved | None) -> Output:
        job, workspace = self.job, self._workspace

        def create(path: Path) -> None:
            workspace.format.create(path, self._layouts, job.metadata(), job.record(), job.arrays())

        if saved:
            result, self._ledger = workspace.resume(saved, self._ranks.size)
        else:
            with ExitStack() as on_failure:
                on_failure.callback(workspace.remove)
                result, self._ledger = workspace.begin(create, job.record(), self._ranks.size)
                on_failure.pop_all()
        return self._open(result)

    def _compute(self, share: Share, output: Output, relay: CheckpointRelay) -> None:
        """Until the share ends, a signal comes or a rank fails."""
        job, ranks, workspace = self.job, self._ranks, self._workspace
        before = 1 - sum(map(len, job.schedule.remaining)) / job.schedule.grid.blocks
        progress = Progress("computing", sum(map(len, share)), shown=self._shows_progress, done_before=before)

        def keep_up() -> None:
            workspace.renew()
            relay.exchange()

        spool, threaded = workspace.folder / relay.spool, job.options.io_threads
        failure = None
        try:
            if share and not self._stop.signal:
                with (
                    closing(progress),
                    closing(Workers(job.resources.threads if threaded else 1, self._codec_room)) as workers,
                    closing(output.writer(spool, self._room, workers, threaded)) as writer,
                    closing(work_through(job, share, writer, relay, self._clock, workers)) as blocks,
                ):
                    for _ in blocks:
                        progress.advance()
                        keep_up()
                        relay.check()
                        workspace.check_claim()
                        if self._stop.signal or ranks.is_halted():
                            break
        except Exception as error:
            if isinstance(error, SourceChanged):
                relay.revoke()
                forget(workspace.result)  # another node may redo what this one wrote
            failure = f"{f'rank {ranks.rank}: ' if ranks.size > 1 else ''}{explain(error, workspace)}"
        self.computed = [range(*span) for checkpoint in relay.own for span in checkpoint.blocks]
        with self._clock.phase("idle"):
            keep_up()
            ranks.meanwhile = keep_up
            try:
                ranks.settle(failure)
            except RunFailed:
                ranks.from_leader(lambda: workspace.check_claim(thoroughly=True))  # if so, that is the cause
                raise
            finally:
                ranks.meanwhile = workspace.renew
                relay.flush()

    def _check_and_count(self, relay: CheckpointRelay) -> Counter[str]:
        """Returns the counts of all finished blocks, also those of earlier attempts."""
        relay.check()
        self._workspace.check_claim(thoroughly=True)
        try:
            self.job.source.check_unchanged()
            for stamp in self.job.files:
                if not stamp.holds():
                    raise SourceChanged(f"{stamp.path} changed while the job ran.")
        except SourceChanged:
            if self._ledger:
                self._ledger.revoke()
            raise
        counts: Counter[str] = Counter()
        for checkpoint in relay.checkpoints:
            counts.update(checkpoint.counts)
        return counts

    def _finish(self, output: Output, own: list[Checkpoint], checkpoints: list[Checkpoint]) -> int:
        """Give the result its name. Returns the signal that prevented this, or 0. Rank 0 has all `checkpoints`."""
        ranks, workspace = self._ranks, self._workspace
        spooled = ranks.everywhere(lambda: Spooled(one.stretch(workspace.folder) for one in own))
        progress = Progress("storing chunks", len(spooled.rows), shown=self._shows_progress)

        def goes_on() -> bool:
            progress.advance()
            workspace.renew()
            return not self._stop.signal

        try:
            if not (result := output.assemble(ranks, spooled, workspace.draft, self._room, goes_on)):
                return int(ranks.spread([self._stop.signal])[-1, 0])
            ranks.from_leader(lambda: self._publish(output, result, checkpoints))
        finally:
            progress.close()
            if ranks.rank == 0:
                remove(workspace.draft)  # it may be what has filled the disk
        ranks.everywhere(lambda: _remove(spooled.paths))
        ranks.from_leader(workspace.remove)
        # With those names, a node forgets its own idea of the result's size and time.
        refresh(workspace.folder, workspace.partial)
        return 0

    def _publish(self, output: Output, result: SharedFile, checkpoints: list[Checkpoint]) -> None:
        workspace, overwrite = self._workspace, self.job.options.overwrite
        workspace.check_claim(thoroughly=True)
        checksums = np.zeros((self.job.schedule.grid.blocks, len(self._layouts)), np.uint32)
        for checkpoint in checkpoints:
            checksums[checkpoint.numbers] = np.reshape(checkpoint.checksums, (-1, len(self._layouts)))
        result = output.amend(result, self.counts, checksums)
        if overwrite:  # the name may mean another file by now
            refresh(workspace.target)
            check_replaceable(workspace.target, str(self.job.target.name))
        result.publish(workspace.target, replace=overwrite)


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def explain(error: Exception, workspace: Workspace) -> str:
    """Why an attempt failed, and what to do."""
    reason = describe(error)
    if isinstance(error, OverflowError | LostClaim):
        return reason
    if isinstance(error, SourceChanged):
        return f"{reason} This run's blocks are discarded. Once the source is at rest, run it again with --overwrite."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        reason = f"cannot write {workspace.partial}: {os.strerror(error.errno)}"
    return f"{reason.rstrip('.')}. Sound blocks are kept: once this is put right, run the same command."
