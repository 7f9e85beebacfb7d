"""From sources, a target and an operation to a job that is known to be sound. Only a lease is made here."""

import os
import secrets
from dataclasses import replace
from functools import partial

from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.cluster.resources import Resources
from hpcwino.driver.existing import Existing, check_not_input, inspect
from hpcwino.driver.identity import Fingerprint, fingerprint
from hpcwino.driver.inputs import Sources, lay_out
from hpcwino.driver.job import DEFAULT_NAME, Job
from hpcwino.driver.options import Options
from hpcwino.driver.partition.fixed_grid import fitted_to
from hpcwino.driver.schedule import Schedule, dataset_names, make_schedule, with_space_checked
from hpcwino.operations.protocol import UNKNOWN_CODE, Operation
from hpcwino.storage.address import Address
from hpcwino.storage.changes import Stamp
from hpcwino.storage.files import check_folder
from hpcwino.storage.rounding import check_keep_bits
from hpcwino.storage.sources import unsliced, warnings_of
from hpcwino.storage.workspace import Workspace

LLIO_MAX_NODES, LLIO_MAX_RANKS = 7000, 28000
NEVER_REUSED = (
    "nothing can tell whether the function changes, so a stopped run cannot go on. Give it a version= to allow that."
)


def prepare(
    ranks: Ranks,
    sources: Sources,
    target: Address,
    operation: Operation,
    options: Options,
    resources: Resources,
    workspace: Workspace,
) -> Job:
    """Every rank gets the same job, or the same exception."""
    name, writing = target.name or DEFAULT_NAME, workspace.format
    target, (source, _) = Address(target.file, name), unsliced(next(iter(sources.values())))
    task = ranks.everywhere(lambda: lay_out(sources, operation, options))
    if options.keep_bits is not None:
        ranks.everywhere(partial(check_keep_bits, options.keep_bits, options.out_dtype or task.plan.dtype))

    def check_names() -> tuple[list[Stamp], int]:
        return [writing.check_names(source, each, options.copy) for each in dataset_names(task, name)][-1]

    copied, copied_bytes = ranks.from_leader(check_names)
    files = sorted({*(stamp for each in sources.values() for stamp in each.files), *copied})
    own, is_known = _agreed(ranks, ranks.everywhere(lambda: fingerprint(task, sources, files, name, options)))

    def decide() -> Schedule:
        check_folder(workspace.target)
        outputs = [workspace.target, workspace.partial, *filter(None, [options.report])]
        check_not_input(outputs, [*(stamp.path for stamp in files), *options.inputs])
        found = _claimed(workspace, name, own, options)
        if not found.record:
            writing.check_type(source, target.file, options.out_dtype or task.plan.dtype)
        doubts = [each.doubt for each in sources.values() if each.doubt]
        if doubts and not (options.dry_run or found.finished):
            raise ValueError(doubts[0])
        schedule = make_schedule(task, sources, target, options, resources, found)
        if found.finished:
            return schedule
        gaps = (warning for each in sources.values() for warning in warnings_of(each))
        notes = (*found.warnings, *doubts, *gaps, _crowding(options, resources), None if is_known else NEVER_REUSED)
        schedule = replace(schedule, warnings=(*schedule.warnings, *filter(None, notes)))
        return with_space_checked(schedule, workspace, copied_bytes, options.dry_run)

    schedule = ranks.from_leader(decide)
    task = ranks.everywhere(lambda: fitted_to(task, schedule.grid.extents))
    return Job(sources, files, target, task, options, resources, own, schedule)


def _agreed(ranks: Ranks, own: Fingerprint) -> tuple[Fingerprint, bool]:
    """Also returns whether the job can be told from others. If not, its fingerprint is like no other."""
    shared = ranks.from_leader(lambda: own)
    ranks.everywhere(lambda: _check_agreement(own, shared, ranks.rank))
    # A function may well hold what is a rank's own.
    if "code" in own and ranks.spread([own["code"] == UNKNOWN_CODE or own["code"] != shared["code"]])[-1, 0]:
        return {**own, "code": ranks.from_leader(secrets.token_hex)}, False
    return own, True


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
    if differing := [aspect for aspect in own if aspect != "code" and own[aspect] != leader[aspect]]:
        remedy = " On mixed CPUs, choose one ISA with HPCWINO_ISA." if differing == ["kernels"] else ""
        raise ValueError(f"rank {rank} has other {' and '.join(differing)} than rank 0.{remedy}")
