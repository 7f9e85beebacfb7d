"""One rank's blocks: while one is computed, the next is read and earlier ones are written and synced."""

import contextlib
import itertools
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future

from hpcwino.driver.block import Arrays, BlockInputs, BlockOutputs, Regions
from hpcwino.driver.checkpoints import Checkpointer, CheckpointRelay
from hpcwino.driver.io_thread import IoThread
from hpcwino.driver.job import Job
from hpcwino.driver.reporting.clock import Clock
from hpcwino.storage.workers import ALONE, Workers
from hpcwino.storage.writers import Writer


def work_through(
    job: Job, share: Sequence[range], writer: Writer, relay: CheckpointRelay, clock: Clock, workers: Workers = ALONE
) -> Generator[int, None, None]:
    """Compute each block and yield its number. However this ends, the computed blocks are made safe."""
    task, schedule, grid, threaded = job.task, job.schedule, job.schedule.grid, job.options.io_threads
    slots = range(2 if threaded else 1)
    reads: deque[Future[tuple[Regions, int]]] = deque()
    writes: deque[Future[None]] = deque()

    def read(block: int, slot: BlockInputs) -> tuple[Regions, int]:
        with clock.phase("read"):
            return slot.read(grid.box(block))

    def write(block: int, slot: BlockOutputs, arrays: Arrays, counts: dict[str, int]) -> None:
        with clock.phase("write"):
            parts = slot.stored(grid.box(block), arrays)
        checkpointer.write(block, parts, counts)

    def check_sources() -> None:
        for reader in readers.values():
            reader.check_unchanged()

    def finish_writes(keep: int = 0) -> None:
        while len(writes) > keep:
            writes.popleft().result()

    with contextlib.ExitStack() as stack:
        readers = {
            name: stack.enter_context(job.inputs[name].open(schedule.caches.get(name, 0), workers))
            for name in task.shapes
        }
        inputs = itertools.cycle([BlockInputs(task, readers) for _ in slots])
        outputs = itertools.cycle([BlockOutputs(task, schedule.layout.dtype) for _ in slots])
        checkpointer = Checkpointer(writer, relay, check_sources, clock, threaded)
        stack.callback(checkpointer.close)
        reading, writing = (stack.enter_context(contextlib.closing(IoThread(threaded))) for _ in range(2))
        stack.callback(clock.phase("wait")(finish_writes))
        for block, following in itertools.pairwise(itertools.chain(*share, [-1])):
            with clock.phase("wait"):
                regions, masked = (reads.popleft() if reads else reading.start(read, block, next(inputs))).result()
                if following >= 0 and threaded:
                    reads.append(reading.start(read, following, next(inputs)))
                elif following >= 0:
                    next(inputs).expect(grid.box(following))
                finish_writes(keep=len(slots) - 1)
            with clock.phase("compute"):
                arrays, counts = (slot := next(outputs)).compute(grid.box(block), regions)
            with clock.phase("wait"):
                writes.append(writing.start(write, block, slot, arrays, {**counts._asdict(), "masked": masked}))
            yield block
