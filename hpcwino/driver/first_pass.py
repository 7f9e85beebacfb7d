"""The statistics that an operation needs of its inputs, before any block."""

import contextlib
import math
import queue
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.cluster.signals import StopRequest
from hpcwino.driver.errors import Stopped
from hpcwino.driver.job import STORED_INPUT, Job
from hpcwino.driver.reporting.progress import Progress
from hpcwino.operations import statistics
from hpcwino.operations.statistics.scan import PIECE_VALUES, Scan
from hpcwino.planning.boxes import Array, Box, shape_of
from hpcwino.storage.caches import forget
from hpcwino.storage.protocols import Reader
from hpcwino.storage.workspace import Saved, Workspace

CACHED_CHUNKS = 2


class Interrupted(Exception):
    """Unlike Stopped, it reaches the other ranks."""


def with_statistics(job: Job, ranks: Ranks, workspace: Workspace, stop: StopRequest) -> Job:
    """A collective. A job that goes on with saved work takes them from its unfinished result."""
    if not (wanted := job.operation.statistics):
        return job
    if saved := job.schedule.found.saved:
        return replace(job, statistics=ranks.from_leader(lambda: _stored(job, workspace, saved)))

    def keep_up() -> None:
        if not job.options.io_threads:  # or else the lease has a thread of its own
            workspace.renew()
        if stop.signal:
            raise Interrupted(stop.signal)

    found: dict[str, Array] = {}
    try:
        for name in dict.fromkeys(each.of for each in wanted.values()):
            found |= _of_input(job, name, ranks, keep_up)
    except Interrupted as interruption:
        raise Stopped(*interruption.args) from interruption
    return replace(job, statistics=found)


def _stored(job: Job, workspace: Workspace, saved: Saved) -> dict[str, Array]:
    arrays = workspace.format.read_weights(saved.result.path)
    forget(saved.result.path)  # what was read ahead is for other nodes to write
    return {name: arrays[STORED_INPUT + name] for name in job.operation.statistics}


def _of_input(job: Job, name: str, ranks: Ranks, keep_up: Callable[[], None]) -> dict[str, Array]:
    source, dtype = job.inputs[name], job.task.plan.dtype
    cache_bytes = CACHED_CHUNKS * source.chunk_bytes
    per_reader = cache_bytes + source.reading_bytes(min(PIECE_VALUES, math.prod(source.shape)))
    room = max(job.resources.memory - job.statistics_bytes, 0) // 2  # for the readers, and as much for the pieces
    threads = max(1, min(job.resources.threads if job.options.io_threads else 1, room // max(per_reader, 1)))
    idle: queue.SimpleQueue[Reader] = queue.SimpleQueue()
    readers: list[Reader] = []

    def read(box: Box) -> Array:
        keep_up()
        try:
            reader = idle.get_nowait()
        except queue.Empty:
            readers.append(reader := stack.enter_context(source.open(cache_bytes)))
        reader.read(box, values := np.empty(shape_of(box), dtype))
        idle.put(reader)
        return values

    def track(items: range) -> Iterator[int]:
        shown = ranks.rank == 0 and not job.options.quiet
        with contextlib.closing(Progress(f"statistics of {name}", len(items), shown=shown)) as progress:
            for item in items:
                yield item
                progress.advance()

    def check_unchanged() -> None:
        for reader in readers:
            reader.check_unchanged()

    chunks = source.chunks if source.is_compressed else None
    scan = Scan(read, source.shape, dtype, threads, room, chunks, ranks.rank, ranks.size, ranks.total, track)
    wanted = {key: each for key, each in job.operation.statistics.items() if each.of == name}
    with contextlib.ExitStack() as stack:
        found = statistics.compute(wanted, scan, job.task.source_axes.letters)
        ranks.everywhere(check_unchanged)
    return found
