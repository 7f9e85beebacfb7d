"""From a source, a target and an operation to a job that is known to be sound. Only a lease is made here."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.cluster.resources import Resources
from hpcwino.driver.existing import Existing, check_not_input, inspect
from hpcwino.driver.identity import Fingerprint, fingerprint
from hpcwino.driver.options import Options
from hpcwino.driver.partition.axes import resolve_axes
from hpcwino.driver.partition.fixed_grid import fitted_to, fixed_grid_extents
from hpcwino.driver.partition.footprint import Footprint
from hpcwino.driver.partition.fragments import fragment_room, spools_too_much
from hpcwino.driver.partition.grid import Grid, Share, share_out
from hpcwino.driver.partition.sizing import check_memory, choose_chunks, choose_extents
from hpcwino.driver.partition.task import Task
from hpcwino.driver.units import counted, format_bytes
from hpcwino.engine.sectors import OFF, Sectors
from hpcwino.operations.protocol import Operation
from hpcwino.planning.boxes import Array, Shape
from hpcwino.planning.precision import compute_dtype
from hpcwino.storage.address import Address
from hpcwino.storage.changes import Stamp
from hpcwino.storage.files import check_folder
from hpcwino.storage.formats import target_for
from hpcwino.storage.layout import DatasetLayout
from hpcwino.storage.ledger import remaining
from hpcwino.storage.protocols import Source, SourceMetadata
from hpcwino.storage.workspace import Workspace
from hpcwino.version import VERSION

DEFAULT_NAME = "/data"
WASTEFUL_HALOS = 0.6
BEST_COMPRESSION = 1000
LLIO_MAX_NODES, LLIO_MAX_RANKS = 7000, 28000


@dataclass(frozen=True)
class Schedule:
    """What rank 0 decides."""

    layouts: tuple[DatasetLayout, ...]  # one for each output
    grid: Grid
    remaining: list[range]
    found: Existing
    block_memory: int
    cache_bytes: int
    warnings: tuple[str, ...]

    @property
    def layout(self) -> DatasetLayout:
        """The first. All have its type and compression."""
        return self.layouts[0]


@dataclass(frozen=True)
class Job:
    source: Source
    files: list[Stamp]  # the source's, and those behind --copy
    target: Address
    operation: Operation
    task: Task
    options: Options
    resources: Resources
    fingerprint: Fingerprint
    schedule: Schedule
    sectors: Sectors = OFF

    def shares(self, ranks: int) -> list[Share]:
        return share_out(self.task.effort(self.schedule.grid), self.schedule.remaining, ranks)

    def block_shapes(self) -> list[Shape]:
        return [self.schedule.grid.extents]

    def metadata(self) -> list[SourceMetadata]:
        return [SourceMetadata(self.source, self.task.origins, self.operation.keeps_units, self.options.copy)]

    def arrays(self) -> dict[str, Array]:
        """What the result stores beside its record."""
        return self.operation.recipe().arrays

    def record(self) -> dict[str, Any]:
        """The provenance, as JSON values."""
        task, layout, recipe = self.task, self.schedule.layout, self.operation.recipe()
        source_file = os.path.abspath(self.source.address.file)
        return {
            "version": VERSION,
            "source": {
                "file": source_file,
                "relative_file": os.path.relpath(source_file, self.target.file.parent),
                "dataset": self.source.address.name,
                "shape": self.source.shape,
                "dtype": self.source.dtype.name,
                "axes": task.source_axes.letters,
                "files": [stamp._asdict() for stamp in self.files],
                **({} if self.source.nodata is None else {"nodata": self.source.nodata}),
            },
            "output": {
                "dataset": layout.name,
                "shape": layout.shape,
                "dtype": layout.dtype.name,
                "axes": task.axes.letters,
                "chunks": layout.chunks,
                "compression": layout.compression,
                **({} if layout.keep_bits is None else {"keep_bits": layout.keep_bits}),
                "copies": self.options.copy,
            },
            "operation": {"kind": recipe.kind, "options": recipe.options, "dtype": task.plan.dtype.name},
            "plan": task.plan.facts(),
            "block": self.schedule.grid.extents,
            "fingerprint": self.fingerprint,
        }


def lay_out(source: Source, operation: Operation, options: Options) -> Task:
    source_axes, axes = resolve_axes(
        str(source.address), source.shape, options.axes, operation.space_axes, operation.channels, source.labels
    )
    shape, dtype = source_axes.operation_shape(source.shape), options.dtype or compute_dtype(source.dtype)
    [input_name], [output_name] = operation.inputs, operation.outputs
    plan = operation.plan_for({input_name: shape}, dtype, options.machine)
    return Task(plan, input_name, output_name, source.shape, source_axes, axes)


def prepare(
    ranks: Ranks,
    source: Source,
    target: Address,
    operation: Operation,
    options: Options,
    resources: Resources,
    workspace: Workspace,
) -> Job:
    """Every rank gets the same job, or the same exception."""
    name, writing = target.name or DEFAULT_NAME, target_for(target.file)
    target = Address(target.file, name)
    copied, copied_bytes = ranks.from_leader(lambda: writing.check_names(source, name, options.copy))
    files = sorted({*source.files, *copied})
    task = ranks.everywhere(lambda: lay_out(source, operation, options))
    own = ranks.everywhere(lambda: fingerprint(operation.recipe(), task, source, files, name, options))
    shared = ranks.from_leader(lambda: own)
    ranks.everywhere(lambda: _check_agreement(own, shared, ranks.rank))

    def decide() -> Schedule:
        check_folder(workspace.target)
        outputs = [workspace.target, workspace.partial, *filter(None, [options.report])]
        check_not_input(outputs, [*(stamp.path for stamp in files), *options.inputs])
        found = _claimed(workspace, name, own, options)
        if not found.record:
            writing.check_type(source, target.file, options.out_dtype or task.plan.dtype)
        if source.doubt and not (options.dry_run or found.finished):
            raise ValueError(source.doubt)
        schedule = _schedule(_footprint(task, source, options), operation, target, options, resources, found)
        return schedule if found.finished else _with_space_checked(schedule, workspace, copied_bytes, options.dry_run)

    schedule = ranks.from_leader(decide)
    task = ranks.everywhere(lambda: fitted_to(task, schedule.grid.extents))
    return Job(source, files, target, operation, task, options, resources, own, schedule)


def _claimed(workspace: Workspace, name: str, ours: Fingerprint, options: Options) -> Existing:
    """What is on the disk once other jobs are kept out. A job with nothing to do makes no file, even for that."""
    workspace.refresh()
    if options.dry_run or not os.path.lexists(workspace.folder):
        found = inspect(workspace, name, ours, options.overwrite)
        if options.dry_run or found.finished:
            return found
    workspace.claim(threaded=options.io_threads)
    return inspect(workspace, name, ours, options.overwrite)


def _crowding(options: Options, resources: Resources) -> str | None:
    """All ranks share the source and the result. Too many would slow LLIO down, or stop its servers."""
    ranks = options.ranks or resources.ranks
    if ranks <= LLIO_MAX_RANKS and resources.nodes <= LLIO_MAX_NODES:
        return None
    limit = f"Fugaku lets at most {LLIO_MAX_NODES:,} nodes and {LLIO_MAX_RANKS:,} ranks share a file. Use fewer."
    if "PJM_LLIO_GFSCACHE" in os.environ and not options.dry_run:
        raise ValueError(limit)
    return limit if options.machine or "PJM_LLIO_GFSCACHE" in os.environ else None


def _check_agreement(own: Fingerprint, leader: Fingerprint, rank: int) -> None:
    if differing := [aspect for aspect in own if own[aspect] != leader[aspect]]:
        remedy = " On mixed CPUs, choose one ISA with HPCWINO_ISA." if differing == ["kernels"] else ""
        raise ValueError(f"rank {rank} has other {' and '.join(differing)} than rank 0.{remedy}")


def _footprint(task: Task, source: Source, options: Options) -> Footprint:
    footprint = Footprint(task, source, options.out_dtype or task.plan.dtype, bool(options.compress))
    if options.chunks is None:
        return footprint
    if len(options.chunks) != len(task.shape):
        raise ValueError(f"--chunks has {len(options.chunks)} sides, but the output has the shape {task.shape}.")
    return replace(footprint, chunks=tuple(map(min, options.chunks, task.shape)))


def _schedule(
    footprint: Footprint, operation: Operation, target: Address, options: Options, resources: Resources, found: Existing
) -> Schedule:
    task, reason = footprint.task, " with these --chunks" if options.chunks else ""
    ranks, writing = options.ranks or resources.ranks, target_for(target.file)
    if found.record:
        extents, chunks = tuple(found.record["block"]), tuple(found.record["output"]["chunks"] or ()) or None
        reason = ", and the run that began this job fixed its size"
    else:
        if task.plan.grid_changes_bits:
            extents = fixed_grid_extents(footprint, operation, options.memory, resources.memory)
        else:
            extents = choose_extents(footprint, resources.memory, ranks, resources.most_threads)
        room = fragment_room(resources.memory - footprint.memory(extents) - footprint.cache_bytes(extents))
        needs_chunks = (
            footprint.is_compressed
            or writing.needs_chunks(footprint.source, task.origins)
            or spools_too_much(Grid(task.shape, extents), footprint.out_dtype.itemsize, room, ranks)
        )
        chunks = choose_chunks(replace(footprint, is_compressed=needs_chunks), extents)
    footprint = replace(footprint, task=fitted_to(task, extents))
    layout = DatasetLayout(
        str(target.name), task.shape, footprint.out_dtype, chunks, options.compress, options.keep_bits
    )
    if layout.chunk_bytes > writing.max_chunk_bytes:
        limit = f"{writing.max_chunk_bytes / 2**30:.0f} GiB"
        raise ValueError(f"--chunks gives chunks of {format_bytes(layout.chunk_bytes)}; the limit is {limit}.")
    grid, memory = Grid(task.shape, extents), footprint.memory(extents) - footprint.needed_cache(extents)
    left, warnings = [], [*_block_warnings(task, grid, ranks)]
    if not found.finished:
        check_memory(footprint, extents, resources.memory, reason)
        left = remaining(found.saved.checkpoints if found.saved else [], grid.blocks)
        warnings += filter(None, [*found.warnings, footprint.source.doubt, _crowding(options, resources)])
    return Schedule(
        (layout,), grid, left, found, memory, footprint.cache_within(extents, resources.memory), (*warnings,)
    )


def _block_warnings(task: Task, grid: Grid, ranks: int) -> Iterator[str]:
    share = 0 if task.plan.fixed_extents else task.plan.halo_share(task.axes.of_space(grid.extents)) or 0
    if share >= WASTEFUL_HALOS:
        yield f"the blocks that fit are mostly halo ({share:.0%} of the work). A larger --memory is faster."
    if task.plan.grid_changes_bits and grid.blocks < ranks:
        yield f"{ranks} ranks share {counted(grid.blocks, 'block')}. A smaller --block gives work to all."


def _with_space_checked(schedule: Schedule, workspace: Workspace, copied_bytes: int, dry_run: bool) -> Schedule:
    layout, is_begun = schedule.layout, schedule.found.record is not None
    free = workspace.free_bytes(with_partial=not dry_run or is_begun)
    needed = layout.raw_bytes + copied_bytes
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
