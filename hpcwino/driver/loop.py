"""One rank's blocks: while one is computed, the next is read and earlier ones are written and synced."""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from hpcwino.driver.clock import Clock
from hpcwino.driver.job import Job
from hpcwino.operations.protocol import Array, Counts
from hpcwino.planning.machine import use_all_cores
from hpcwino.storage.boxes import Buffer, shape_of
from hpcwino.storage.ledger import Entry, Ledger
from hpcwino.storage.reader import Reader
from hpcwino.storage.writers import Writer

T = TypeVar("T")

# A kill loses the blocks since the last sync: a fifth of the time so far, within these bounds.
SYNC_SECONDS = (0.05, 30.0)
SYNC_SHARE = 0.2


class Helper:
    """Does tasks in order: on a thread of its own if that is allowed, else at once."""

    def __init__(self, threaded: bool) -> None:
        self._pool = ThreadPoolExecutor(1, initializer=use_all_cores) if threaded else None

    def start(self, task: Callable[..., T], *arguments: Any) -> Future[T]:
        if self._pool:
            return self._pool.submit(task, *arguments)
        future: Future[T] = Future()
        future.set_result(task(*arguments))
        return future

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()


class Keeper:
    """Writes blocks, and enters them in the ledger once they are synced."""

    def __init__(self, job: Job, writer: Writer, ledger: Ledger, clock: Clock) -> None:
        self._job, self._writer, self._ledger, self._clock = job, writer, ledger, clock
        self._syncer = Helper(job.options.io_threads)
        self._syncing: Future[None] | None = None
        self._written: list[Entry] = []
        self._began = self._synced = time.monotonic()
        self._trusted = True

    def write(self, block: int, out: Array, counts: Counts) -> None:
        axes, box = self._job.task.axes, self._job.schedule.grid.box(block)
        with self._clock.phase("write"):
            place = self._writer.write(box, axes.as_stored(out, shape_of(axes.of_batch(box))))
        self._written.append((block, counts, place))
        now = time.monotonic()
        interval = min(max(SYNC_SHARE * (now - self._began), SYNC_SECONDS[0]), SYNC_SECONDS[1])
        if now - self._synced >= interval and (self._syncing is None or self._syncing.done()):
            self._synced = now
            self._start_sync()

    def _start_sync(self) -> Future[None]:
        if self._syncing:
            self._syncing.result()
        entries, self._written = self._written, []
        self._syncing = self._syncer.start(self._sync, entries)
        return self._syncing

    def _sync(self, entries: list[Entry]) -> None:
        # After one failed sync, the next may succeed though the data is lost.
        if entries and self._trusted:
            with self._clock.phase("sync"):
                self._trusted = False
                self._writer.sync()
                self._trusted = True
                self._ledger.mark(entries)

    def close(self) -> None:
        with contextlib.closing(self._writer), contextlib.closing(self._syncer), self._clock.phase("wait"):
            self._start_sync().result()


def work_through(
    job: Job,
    share: Sequence[range],
    writer: Writer,
    ledger: Ledger,
    clock: Clock,
    reading_by: type[Reader] = Reader,
) -> Iterator[int]:
    """Compute each block and yield its number. However this ends, the computed blocks are made safe."""
    task, grid, threaded = job.task, job.schedule.grid, job.options.io_threads
    slots = range(2 if threaded else 1)
    inputs, outputs = (itertools.cycle([Buffer(task.plan.dtype) for _ in slots]) for _ in range(2))
    reads: deque[Future[Array]] = deque()
    writes: deque[Future[None]] = deque()

    def read(block: int, buffer: Buffer) -> Array:
        box = grid.box(block)
        with clock.phase("read"):
            x = buffer.shaped(task.input_shape(box))
            stored = task.source_axes.as_stored(x, shape_of(task.axes.of_batch(box)))
            for source_box, place in task.reads(box):
                reader.read(source_box, stored[place])
        return x

    def finish_writes(keep: int = 0) -> None:
        while len(writes) > keep:
            writes.popleft().result()

    with contextlib.ExitStack() as stack:
        keeper = stack.enter_context(contextlib.closing(Keeper(job, writer, ledger, clock)))
        reader = stack.enter_context(reading_by(job.source, job.schedule.cache_bytes))
        reading, writing = (stack.enter_context(contextlib.closing(Helper(threaded))) for _ in range(2))
        stack.callback(clock.phase("wait")(finish_writes))
        for block, following in itertools.pairwise(itertools.chain(*share, [-1])):
            box = grid.box(block)
            with clock.phase("wait"):
                x = (reads.popleft() if reads else reading.start(read, block, next(inputs))).result()
                if following >= 0 and threaded:
                    reads.append(reading.start(read, following, next(inputs)))
                elif following >= 0:
                    for source_box, _ in task.reads(grid.box(following)):
                        reader.expect(source_box)
                finish_writes(keep=len(slots) - 1)
            with clock.phase("compute"):
                out = next(outputs).shaped(task.axes.operation_shape(shape_of(box)))
                counts = task.plan.apply(x, task.axes.of_space(box), out)
            with clock.phase("wait"):
                writes.append(writing.start(keeper.write, block, out, counts))
            yield block
