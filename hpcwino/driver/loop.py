"""One rank's blocks: while one is computed, the next is read and earlier ones are written and synced."""

import contextlib
import itertools
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future

from hpcwino.driver.checkpoints import Checkpointer, CheckpointRelay
from hpcwino.driver.io_thread import IoThread
from hpcwino.driver.job import Job
from hpcwino.driver.reporting.clock import Clock
from hpcwino.engine.scratch import Buffer
from hpcwino.planning.boxes import Array, shape_of
from hpcwino.storage.workers import ALONE, Workers
from hpcwino.storage.writers import Writer


def work_through(
    job: Job, share: Sequence[range], writer: Writer, relay: CheckpointRelay, clock: Clock, workers: Workers = ALONE
) -> Generator[int, None, None]:
    """Compute each block and yield its number. However this ends, the computed blocks are made safe."""
    task, grid, threaded = job.task, job.schedule.grid, job.options.io_threads
    slots = range(2 if threaded else 1)
    inputs, outputs = (itertools.cycle([Buffer(task.plan.dtype) for _ in slots]) for _ in range(2))
    reads: deque[Future[tuple[Array, int]]] = deque()
    writes: deque[Future[None]] = deque()

    def read(block: int, buffer: Buffer) -> tuple[Array, int]:
        box = grid.box(block)
        with clock.phase("read"):
            x = buffer.shaped(task.input_shape(box))
            return x, task.read(reader, box, x)

    def write(block: int, out: Array, counts: dict[str, int]) -> None:
        box = grid.box(block)
        checkpointer.write(block, [(box, task.axes.as_stored(out, shape_of(task.axes.of_batch(box))))], counts)

    def finish_writes(keep: int = 0) -> None:
        while len(writes) > keep:
            writes.popleft().result()

    with contextlib.ExitStack() as stack:
        reader = stack.enter_context(job.source.open(job.schedule.cache_bytes, workers))
        checkpointer = Checkpointer(writer, relay, reader.check_unchanged, clock, threaded)
        stack.callback(checkpointer.close)
        reading, writing = (stack.enter_context(contextlib.closing(IoThread(threaded))) for _ in range(2))
        stack.callback(clock.phase("wait")(finish_writes))
        for block, following in itertools.pairwise(itertools.chain(*share, [-1])):
            box = grid.box(block)
            with clock.phase("wait"):
                x, masked = (reads.popleft() if reads else reading.start(read, block, next(inputs))).result()
                if following >= 0 and threaded:
                    reads.append(reading.start(read, following, next(inputs)))
                elif following >= 0:
                    for source_box, _ in task.reads(grid.box(following)):
                        reader.expect(source_box)
                finish_writes(keep=len(slots) - 1)
            with clock.phase("compute"):
                out = next(outputs).shaped(task.axes.operation_shape(shape_of(box)))
                counts = task.plan.compute({task.input_name: x}, task.axes.of_space(box), {task.output_name: out})
            with clock.phase("wait"):
                writes.append(writing.start(write, block, out, {**counts._asdict(), "masked": masked}))
            yield block
