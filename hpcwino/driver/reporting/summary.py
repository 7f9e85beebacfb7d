"""What a run says: its plan beforehand, and its figures afterwards."""

from collections.abc import Iterator, Sequence

from hpcwino.driver.job import Job
from hpcwino.driver.partition.grid import BlockSums, Share
from hpcwino.driver.reporting.report import Report
from hpcwino.driver.units import counted, format_bytes, format_seconds, format_shape
from hpcwino.storage.sources import selection_of

LISTED_RANKS = 64


def _job_lines(job: Job, report: Report) -> Iterator[str]:
    blocks, task = report["blocks"], job.task
    for name, source in job.sources.items():
        label = "source   " if name == task.source_name else f"with     {name} = "
        letters = task.source_axes.letters[-len(source.shape) :]
        yield f"{label}{selection_of(source)}  {format_shape(source.shape)} {source.dtype.name}, axes {letters}"
    for each in job.operation.statistics.values():
        kind = each.kind if each.percent is None else f"{each.kind} {each.percent:g}"
        yield f"pass 1   the {kind} of {each.of} over {each.letters or 'all axes'}"
    for layout in job.schedule.layouts:
        chunks = f", chunks {format_shape(layout.chunks)}" if layout.chunks else ""
        size = f"{format_bytes(layout.raw_bytes)}{f' before {layout.compression}' if layout.compression else ''}"
        address = job.target._replace(name=layout.name)
        yield f"output   {address}  {format_shape(layout.shape)} {layout.dtype.name}, {size}{chunks}"
    if task.window:
        spans = ", ".join(f"{span.start}:{span.stop}" for span in task.window)
        yield f"region   [{spans}] of {format_shape(task.whole_shape)}"
    yield "plan     " + str(job.task.plan).replace("\n", "\n         ")
    yield from (f"{label:9}{line}" for label, line in job.task.plan.notes().items())
    if job.sectors.mode != "off":
        yield f"sector   {job.sectors.mode} mode" + "".join(f", {cache}" for cache in job.sectors.caches)
    reused = f", {blocks['reused']:,} of them done by earlier runs" if blocks["reused"] else ""
    halos = (
        f"; {share:.1%} of the work is on halos"
        if (share := report["work"]["halo_share"]) >= 5e-4 or job.task.plan.grid_changes_bits
        else ""
    )
    yield f"blocks   {blocks['total']:,} of {format_shape(blocks['extents'])}{reused}{halos}"
    yield f"ranks    {report['ranks']:,}, with {counted(report['threads'], 'thread')} each"


def plan_text(job: Job, report: Report, shares: Sequence[Share]) -> str:
    schedule = job.schedule
    memory = format_bytes(schedule.block_memory + schedule.cache_bytes)
    lines = [
        *_job_lines(job, report),
        f"memory   {memory} per rank, of {format_bytes(job.resources.memory)} allowed",
    ]
    groups = BlockSums(schedule.grid, lambda sides: job.task.work(sides).q_groups)
    for rank, share in enumerate(shares):
        if rank < LISTED_RANKS - 1 or rank == len(shares) - 1:
            spans = ", ".join(f"Q{groups.before(s.start) + 1}-Q{groups.before(s.stop)}" for s in share)
            which = f" ({spans})" if groups.over(share) else ""
            blocks = counted(sum(map(len, share)), "block")
            lines.append(f"rank {rank}: {blocks}, {counted(groups.over(share), 'Q group')}{which}")
        elif rank == LISTED_RANKS - 1:
            lines.append("...")
    work = list(map(job.task.effort(schedule.grid).over, shares))
    if sum(work):
        lines.append(f"The heaviest rank has {max(work) * len(work) / sum(work):.3f} times the mean work.")
    return "\n".join([*lines, "This was a dry run: nothing is written."])


def summary_text(job: Job, report: Report) -> str:
    phases, work, counts = report["phases"], report["work"], report["counts"]
    lines = list(_job_lines(job, report))
    if counts["tiles"]:
        redone = counts["redone_tiles"]
        lines.append(f"guard    redid {redone:,} of {counts['tiles']:,} tiles ({redone / counts['tiles']:.2%})")
    if counts["masked"]:
        lines.append(f"masked   {counted(counts['masked'], 'missing value')} of the source, read as NaN")
    lines.append(f"memory   {format_bytes(report['memory']['peak_resident']['max'])} at the peak, per rank")
    lines.append(f"seconds  {'':8}{'min':>10}{'mean':>10}{'max':>10}")
    lines += (f"{'':9}{name:8}" + "".join(f"{time:10.3f}" for time in row.values()) for name, row in phases.items())
    seconds = phases["total"]["max"]
    if report["status"] == "done":
        rates = (
            f"{work['direct_flops'] / seconds / 1e9:.1f} direct-equivalent GFLOP/s, "
            f"{format_bytes(work['output_bytes'] / seconds)}/s written"
        )
        lines.append(f"Done in {format_seconds(seconds)}: {rates}.")
    return "\n".join(lines)


def stop_text(report: Report) -> str:
    blocks = report["blocks"]
    done = blocks["reused"] + blocks["computed"]
    return f"stopped with {done:,} of {counted(blocks['total'], 'block')} done. The same command continues."


def log_warning(report: Report) -> str | None:
    if not (count := report["counts"]["spoiled_by_log"]):
        return None
    return (
        f"the log made {counted(count, 'output')} non-finite, as it met zeros or negative values. "
        "To keep them finite, put a step such as floor:1e-6 before it, or use relu,log1p; "
        "in a formula, write log(maximum(a, 1e-6))."
    )
