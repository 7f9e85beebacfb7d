"""One run of one point, on all of its ranks: the job itself, then its checksum and the machine's peaks."""

import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hpcwino.driver import run as driver
from hpcwino.driver.checkpoints import CheckpointRelay
from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.cluster.signals import StopRequest
from hpcwino.driver.errors import Stopped
from hpcwino.driver.first_pass import with_statistics
from hpcwino.driver.inputs import Sources, open_sources
from hpcwino.driver.job import Job
from hpcwino.driver.loop import work_through
from hpcwino.driver.options import parse_options
from hpcwino.driver.reporting.clock import Clock
from hpcwino.driver.reporting.report import Report, build_report
from hpcwino.engine.peaks import fma_peak, memory_bandwidth
from hpcwino.engine.scratch import Buffer
from hpcwino.operations.protocol import Operation
from hpcwino.planning.boxes import Array, Box, shape_of
from hpcwino.scaling.checksum import MODULUS, checksum
from hpcwino.scaling.facts import describe_run
from hpcwino.scaling.generated import NoiseSource, generate, own_pieces
from hpcwino.scaling.study import Measurement, Study
from hpcwino.storage.address import Address, parse_address
from hpcwino.storage.caches import forget, refresh
from hpcwino.storage.formats import describe_source
from hpcwino.storage.layout import DatasetLayout
from hpcwino.storage.protocols import Source
from hpcwino.storage.workspace import Workspace
from hpcwino.storage.writers import Writer


def measure(
    study: Study,
    ranks: Ranks,
    source: str,
    target: str,
    operation: Operation,
    keywords: dict[str, Any],
    stop: StopRequest,
) -> Measurement:
    """Of the target only the dataset's name is used: the output goes to a scratch folder, and is deleted."""
    experiment, scratch = study.experiment, study.scratch_folder(ranks.size)
    shape, outputs = experiment.shape_for(ranks.size), scratch / "output"
    ranks.from_leader(lambda: _empty(outputs))
    if experiment.generated:
        source, dtype = str(scratch / "input.h5"), keywords.get("dtype") or "float32"
        generate(ranks, Path(source), shape, dtype, with_values=not experiment.compute_only)

    is_first_on_node = ranks.on_this_node(ranks.rank)[0] == ranks.rank

    def shortened(sources: Sources) -> Sources:
        found, axis = next(iter(sources.values())), experiment.growing_axis
        sides = enumerate(zip(shape, found.shape, strict=False))
        if len(shape) != len(found.shape) or not all(
            ours <= theirs if at == axis else ours == theirs for at, (ours, theirs) in sides
        ):
            raise ValueError(f"{found.address} now has the shape {found.shape}, but this point needs {shape}.")
        if axis is None:
            return sources
        back = axis - len(shape)  # the others' axes count from the right
        return {
            name: replace(each, shape=(*each.shape[:back], *shape[back:][:1], *each.shape[back:][1:]))
            if each.shape[back:][:1] == found.shape[back:][:1] and len(each.shape) >= -back
            else each
            for name, each in sources.items()
        }

    keywords = keywords | {"report": None, "threads": experiment.threads}
    opened = open_sources(ranks, source, operation, parse_options(keywords))
    for stamp in {stamp for each in opened.values() for stamp in each.files} if is_first_on_node else ():
        forget(stamp.path)  # or else only the study's first run would read the disk
    target = str(Address(outputs / "out.h5", parse_address(target).name))
    if experiment.compute_only:
        keywords |= {"dry_run": True, "io_threads": False}
    clock = Clock()
    with driver.prepared(ranks, source, target, operation, keywords, shortened) as (job, workspace):
        if experiment.compute_only:
            report, own = _compute_only(job, ranks, workspace, stop, clock, experiment.generated)
        else:
            report = driver.Run(job, ranks, workspace, stop, clock).carry_out()
            addresses = [job.target._replace(name=layout.name) for layout in job.schedule.layouts]
            results = ranks.from_leader(lambda: [describe_source(address, ()) for address in addresses])
            own = ranks.everywhere(lambda: sum(_checksum_of(result, ranks) for result in results))
    ranks.from_leader(lambda: shutil.rmtree(outputs))
    return _summarise(job, ranks, report, own, experiment.compute_only)


def _empty(folder: Path) -> None:
    """A run that continued an interrupted one would be too fast."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)


class Sink(Writer):
    """Stands in for the output, and keeps only a checksum."""

    def __init__(self, layouts: Sequence[DatasetLayout]) -> None:
        super().__init__(layouts, Path(os.devnull))
        self.checksum = 0

    def _store(self, dataset: int, box: Box, stored: Array) -> None:
        self.checksum += checksum(stored, box)


def _compute_only(
    job: Job, ranks: Ranks, workspace: Workspace, stop: StopRequest, clock: Clock, is_generated: bool
) -> tuple[Report, int]:
    """The job's own blocks and loop. With no I/O thread, nothing runs beside the kernels."""
    share = job.shares(ranks.size)[ranks.rank]
    noise = NoiseSource(job.source.address, job.source.shape, job.source.dtype)
    reading = replace(job, sources={**job.sources, job.task.source_name: noise}) if is_generated else job
    reading = with_statistics(reading, ranks, workspace, stop)
    sink, relay = Sink(job.schedule.layouts), CheckpointRelay(ranks, "", None, [], threaded=False)

    def work() -> None:
        # The first call transforms the filters and touches the scratch memory: that is set-up.
        for span in share[:1]:
            list(work_through(reading, [span[:1]], Sink(job.schedule.layouts), relay, Clock()))
        for _ in work_through(reading, share, sink, relay, clock):
            if stop.signal:
                break

    ranks.everywhere(work)
    if signal := int(ranks.spread([stop.signal])[-1, 0]):
        raise Stopped(signal)
    return build_report(job, ranks, "done", share, {}, clock), sink.checksum


def _checksum_of(result: Source, ranks: Ranks) -> int:
    total, buffer = 0, Buffer(result.dtype if result.dtype.kind == "f" else np.float64)
    refresh(result.address.file.parent, result.address.file)  # the last repeat had the same names
    with result.open() as reader:
        for box in own_pieces(ranks, result.shape, result.chunks):
            reader.read(box, values := buffer.shaped(shape_of(box)))
            total += checksum(values, box)
    return total


def _summarise(job: Job, ranks: Ranks, report: Report, own_checksum: int, compute_only: bool) -> Measurement:
    plan, threads, work = job.task.plan, job.resources.threads, report["work"]
    peak = ranks.everywhere(lambda: fma_peak(plan.facts()["isa"], plan.dtype, threads))
    bandwidth = ranks.everywhere(lambda: memory_bandwidth(threads))
    # Halves of a checksum add up exactly in float64.
    high, low, peak, bandwidth = ranks.spread([*divmod(own_checksum % MODULUS, 2**32), peak, bandwidth])[1].tolist()
    phases = dict(report["phases"])
    seconds = phases.pop("total")["max"]
    if compute_only:
        compute = phases["compute"]
        seconds = compute["max"]
        idle = {"min": 0.0, "mean": seconds - compute["mean"], "max": seconds - compute["min"]}
        phases = {"compute": compute, "idle": idle}
    return Measurement(
        seconds=seconds,
        phases=phases,
        nodes=report["nodes"],
        oversubscribed=report["oversubscribed"],
        peak_memory_bytes=int(report["memory"]["peak_resident"]["max"]),
        q_groups=work["q_groups"],
        executed_flops=work["executed_flops"],
        direct_flops=work["direct_flops"],
        array_bytes=(math.prod(job.source.shape) + math.prod(job.task.shape)) * plan.dtype.itemsize,
        file_bytes=work["source_bytes"] + work["output_bytes"],
        compressed=bool(job.options.compress),
        fma_peak=peak,
        memory_bandwidth=bandwidth,
        checksum=f"{((int(high) << 32) + int(low)) % MODULUS:016x}",
        facts=describe_run(report),
    )
