"""What rank 0 decides: the blocks of a job, how its result lies on the disk, and what remains to do."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from hpcwino.driver.cluster.resources import Resources
from hpcwino.driver.existing import Existing
from hpcwino.driver.inputs import Sources, statistics_bytes
from hpcwino.driver.options import Options
from hpcwino.driver.partition.fixed_grid import fitted_to, fixed_grid_extents
from hpcwino.driver.partition.footprint import Footprint
from hpcwino.driver.partition.fragments import fragment_room, spools_too_much
from hpcwino.driver.partition.sizing import check_memory, choose_chunks, choose_extents
from hpcwino.driver.partition.task import Task
from hpcwino.driver.units import counted, format_bytes
from hpcwino.planning.boxes import Shape, ceil_div
from hpcwino.planning.grid import Grid
from hpcwino.storage.address import Address
from hpcwino.storage.formats import target_for
from hpcwino.storage.layout import DatasetLayout
from hpcwino.storage.ledger import remaining
from hpcwino.storage.protocols import Record
from hpcwino.storage.sliced import with_axes
from hpcwino.storage.sources import unsliced
from hpcwino.storage.workspace import Workspace

WASTEFUL_HALOS = 0.6
BEST_COMPRESSION = 1000


@dataclass(frozen=True)
class Schedule:
    layouts: tuple[DatasetLayout, ...]  # one for each output
    grid: Grid
    remaining: list[range]
    found: Existing
    block_memory: int
    caches: Mapping[str, int]  # the bytes for each input's chunks
    warnings: tuple[str, ...]

    @property
    def layout(self) -> DatasetLayout:
        """The first. All have its type and compression."""
        return self.layouts[0]

    @property
    def cache_bytes(self) -> int:
        return sum(self.caches.values())


def dataset_names(task: Task, target: str) -> list[str]:
    return [posixpath.join(target, name) for name in task.output_axes] if task.operation.fills_group else [target]


def make_schedule(
    task: Task, sources: Sources, target: Address, options: Options, resources: Resources, found: Existing
) -> Schedule:
    footprint, reason = _footprint(task, sources, options), " with these --chunks" if options.chunks else ""
    ranks, writing = options.ranks or resources.ranks, target_for(target.file)
    if not found.finished and (held := footprint.held_bytes) >= resources.memory:
        raise ValueError(
            f"every rank holds the statistics, and these need {format_bytes(held)}, but the memory limit is "
            f"{format_bytes(resources.memory)} per rank. Pass --memory {ceil_div(2 * held, 2**20)}M or more."
        )
    if found.record:
        extents, chunks = tuple(found.record["block"]), _recorded_chunks(found.record)
        reason = ", and the run that began this job fixed its size"
    else:
        if task.plan.grid_changes_bits:
            extents = fixed_grid_extents(footprint, task.operation, options.memory, resources.memory)
        else:
            extents = choose_extents(footprint, resources.memory, ranks, resources.most_threads)
        room = fragment_room(resources.memory - footprint.memory(extents) - footprint.cache_bytes(extents))
        needs_chunks = (
            footprint.is_compressed
            or writing.needs_chunks(*unsliced(footprint.source, task.origins))
            or spools_too_much(Grid(task.shape, extents), footprint.out_dtype.itemsize, room, ranks)
        )
        chunks = _output_chunks(task, choose_chunks(replace(footprint, is_compressed=needs_chunks), extents))
    footprint = replace(footprint, task=fitted_to(task, extents))
    shapes = (task.output_extents(name, task.shape) for name in task.output_axes)
    layouts = tuple(
        DatasetLayout(name, shape, footprint.out_dtype, sides, options.compress, keep_bits=options.keep_bits)
        for name, shape, sides in zip(dataset_names(task, str(target.name)), shapes, chunks, strict=True)
    )
    if (chunk_bytes := max(layout.chunk_bytes for layout in layouts)) > writing.max_chunk_bytes:
        limit = f"{writing.max_chunk_bytes / 2**30:.0f} GiB"
        raise ValueError(f"--chunks gives chunks of {format_bytes(chunk_bytes)}; the limit is {limit}.")
    grid, memory = Grid(task.shape, extents), footprint.block_memory(extents)
    left = []
    if not found.finished:
        check_memory(footprint, extents, resources.memory, reason)
        left = remaining(found.saved.checkpoints if found.saved else [], grid.blocks)
    caches = footprint.caches_within(extents, resources.memory)
    return Schedule(layouts, grid, left, found, memory, caches, (*_block_warnings(task, grid, ranks),))


def _footprint(task: Task, sources: Sources, options: Options) -> Footprint:
    read = {name: with_axes(each, len(task.source_shape)) for name, each in sources.items() if name in task.shapes}
    source, out_dtype = read.pop(task.source_name), options.out_dtype or task.plan.dtype
    footprint = Footprint(task, source, out_dtype, bool(options.compress), None, read, statistics_bytes(sources, task))
    if (chunks := options.chunks) is None:
        return footprint
    name, axes = next(iter(task.output_axes.items()))
    if len(chunks) != len(shape := task.output_extents(name, task.shape)):
        raise ValueError(f"--chunks has {len(chunks)} sides, but the output has the shape {shape}.")
    chunks = task.axes.arrange(axes.of_batch(chunks), axes.operation_shape(chunks)[1], axes.of_space(chunks))
    return replace(footprint, chunks=tuple(map(min, chunks, task.shape)))


def _output_chunks(task: Task, chunks: Shape | None) -> list[Shape | None]:
    if not chunks:
        return [None] * len(task.output_axes)
    channels = task.axes.operation_shape(chunks)[1]
    return [task.of_output(name, chunks, min(channels, task.plan.output_shapes[name][1])) for name in task.output_axes]


def _recorded_chunks(record: Record) -> list[Shape | None]:
    datasets = record["output"].get("datasets", {"": record["output"]})
    return [tuple(dataset["chunks"] or ()) or None for dataset in datasets.values()]


def _block_warnings(task: Task, grid: Grid, ranks: int) -> Iterator[str]:
    is_chosen = task.plan.fixed_extents or (task.window and max(task.axes.of_space(grid.counts)) == 1)  # by the user
    share = 0 if is_chosen else task.plan.halo_share(task.axes.of_space(grid.extents)) or 0
    if share >= WASTEFUL_HALOS:
        yield f"the blocks that fit are mostly halo ({share:.0%} of the work). A larger --memory is faster."
    if task.plan.grid_changes_bits and grid.blocks < ranks:
        yield f"{ranks} ranks share {counted(grid.blocks, 'block')}. A smaller --block gives work to all."


def with_space_checked(schedule: Schedule, workspace: Workspace, copied_bytes: int, dry_run: bool) -> Schedule:
    layout, is_begun = schedule.layout, schedule.found.record is not None
    free = workspace.free_bytes(with_partial=not dry_run or is_begun)
    needed = sum(each.raw_bytes for each in schedule.layouts) + copied_bytes
    # Not every file system says how much of a sparse file is there, so finished blocks are counted too.
    left = sum(map(len, schedule.remaining)) / schedule.grid.blocks
    if needed <= free or needed * left <= workspace.free_bytes(with_partial=False):
        return schedule
    message = (
        f"the output takes {format_bytes(needed)}, but the disk of {workspace.target} has {format_bytes(free)} free."
    )
    if layout.compression and needed < BEST_COMPRESSION * free:
        message = f"before compression, {message}"
    elif not dry_run:
        raise OSError(message)
    return replace(schedule, warnings=(*schedule.warnings, message))
