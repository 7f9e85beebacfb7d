"""From a job and a series of rank counts to a study that is known to be sound. No file is made here."""

import math
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcwino.batch.site import Site
from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.inputs import lay_out, open_sources
from hpcwino.driver.job import DEFAULT_NAME
from hpcwino.driver.options import Options, parse_count
from hpcwino.driver.partition.task import Task
from hpcwino.operations.protocol import Operation
from hpcwino.planning.boxes import Shape
from hpcwino.scaling.generated import NoiseSource
from hpcwino.scaling.study import Experiment, Study, join_stored
from hpcwino.storage.address import Address, parse_address
from hpcwino.storage.files import check_folder
from hpcwino.storage.formats import target_for
from hpcwino.storage.sources import unsliced


@dataclass(frozen=True)
class Request:
    path: Path
    site: Site
    mode: str
    compute_only: bool
    ranks: list[int]
    repeats: int
    arguments: list[str]
    shape: Shape | None  # of a dataset to generate


def define_study(request: Request, source: str, target: str, operation: Operation, options: Options) -> Study:
    """The source and the target count only where no dataset is generated."""
    if options.dry_run:
        raise ValueError("--dry-run leaves nothing to measure. To write only the scripts, leave out --submit.")
    path = request.path.absolute()
    operation = options.applied_to(operation)
    if request.shape:
        parse_count(math.prod(request.shape), "the number of values in --shape")
        if options.copy:
            raise ValueError("--copy has nothing to copy from a generated dataset.")
        noise = NoiseSource(Address(Path("--shape"), None), request.shape, np.dtype(options.dtype or "float32"))
        sources, scratch = open_sources(Ranks(), noise, operation, options), path
    else:
        sources, output = open_sources(Ranks(), source, operation, options), parse_address(target)
        described, _ = unsliced(sources[operation.inputs[0]])
        if described.doubt:
            raise ValueError(described.doubt)
        target_for(output.file).check_names(described, output.name or DEFAULT_NAME, options.copy)
        check_folder(output.file)
        scratch = output.file.absolute().parent  # the file system that the real job would write to
    task = lay_out(sources, operation, options)
    shape, axis = list(task.source_shape), None
    if request.mode == "weak":
        parts = 1 if request.shape else max(request.ranks)
        axis = _growing_axis(task, parts)
        shape[axis] //= parts
    experiment = Experiment(
        mode=request.mode,
        compute_only=request.compute_only,
        arguments=request.arguments,
        folder=os.getcwd(),
        generated=bool(request.shape),
        shape=shape,
        growing_axis=axis,
        threads=request.site.threads or 1,
    )
    name = f"hpcwino-{secrets.token_hex(3)}"
    return join_stored(Study(path, name, experiment, request.site, request.ranks, request.repeats, str(scratch)))


def _growing_axis(task: Task, parts: int) -> int:
    """The first batch axis, or else space axis, that can be cut into so many parts."""
    for axis in (*task.source_axes.batch, *task.source_axes.space):
        if task.source_shape[axis] >= parts:
            return axis
    raise ValueError(
        f"a weak series gives each of {parts} ranks an equal part of the dataset, but no axis of "
        f"{task.source_shape} is that long. Use fewer ranks, or generate a dataset with --shape."
    )
