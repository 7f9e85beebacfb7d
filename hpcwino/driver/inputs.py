"""The data of a job, and the task that an operation makes of it."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.options import Options
from hpcwino.driver.partition.axes import resolve_axes
from hpcwino.driver.partition.task import Task
from hpcwino.operations.protocol import Operation
from hpcwino.operations.statistics import reduced_shape
from hpcwino.planning.axes import Axes
from hpcwino.planning.boxes import Box, Shape, whole
from hpcwino.planning.precision import compute_dtype
from hpcwino.storage.caches import refresh
from hpcwino.storage.files import PathLike
from hpcwino.storage.in_memory import ArraySource
from hpcwino.storage.index import picks_of
from hpcwino.storage.protocols import Source
from hpcwino.storage.sliced import with_axes
from hpcwino.storage.sources import open_source, parse_selection, selection_of

Sources = Mapping[str, Source]  # by the names of the operation's inputs; the source comes first


def open_sources(ranks: Ranks, source: PathLike | Source, operation: Operation, options: Options) -> Sources:
    """A collective. Only rank 0 looks at the files. --nodata is the source's alone."""
    letters, main = options.axes or operation.axes, operation.inputs[0]
    given = {main: source, **operation.sources}
    texts = {name: thing for name, thing in given.items() if not isinstance(thing, Source | np.ndarray)}
    selections = ranks.from_leader(lambda: {name: parse_selection(text) for name, text in texts.items()})
    ranks.everywhere(lambda: refresh(*(selection.address.file for selection in selections.values())))

    def describe() -> dict[str, Source]:
        settings = {main: (options.nodata, len(letters) if letters else None)}
        return {name: open_source(each, *settings.get(name, ())) for name, each in selections.items()}

    found = ranks.from_leader(describe)
    found |= {name: ArraySource.of(name, thing) for name, thing in given.items() if isinstance(thing, np.ndarray)}
    return {name: thing if isinstance(thing, Source) else found[name] for name, thing in given.items()}


def lay_out(sources: Sources, operation: Operation, options: Options) -> Task:
    main, source = next(iter(sources.items()))
    label = str(selection_of(source))
    letters = options.axes or operation.axes
    space_axes = operation.space_axes or (None if letters else operation.likely_space_axes)
    axes = resolve_axes(label, source.shape, letters, space_axes, operation.channels, source.labels)
    for name, other in sources.items():
        if len(other.shape) > len(source.shape):
            raise ValueError(f"{name} has the shape {other.shape}, and so more axes than {label}, {source.shape}.")
    operation = operation.on_axes({name: axes.letters[-len(each.shape) :] for name, each in sources.items()})
    shapes = {name: with_axes(each, len(source.shape)).shape for name, each in sources.items()}
    shapes |= {name: reduced_shape(each, axes.letters, shapes[each.of]) for name, each in operation.statistics.items()}
    shapes = {name: shapes[name] for name in operation.inputs}
    for name, shape in shapes.items():
        _check_fit(name, shape, source.shape, axes)
    dtype = options.dtype or compute_dtype(source.dtype)
    planned = {name: axes.operation_shape(shape) for name, shape in shapes.items()}
    batch = planned[main][0]
    planned = {name: (batch if shape[0] > 1 else 1, *shape[1:]) for name, shape in planned.items()}
    plan = operation.plan_for(planned, dtype, options.machine)
    outputs = {
        name: axes.with_channel() if operation.has_channel_axis(name) else Axes(axes.letters.replace("c", ""))
        for name in operation.outputs
    }
    task = Task(operation, plan, main, shapes, axes.of_batch(source.shape), axes, outputs)
    return replace(task, window=_window(task, options.region)) if options.region else task


def statistics_bytes(sources: Sources, task: Task) -> int:
    """Twice their size, as they are sent and stored."""
    letters = task.source_axes.letters
    shapes = (
        reduced_shape(each, letters, with_axes(sources[each.of], len(letters)).shape)
        for each in task.operation.statistics.values()
    )
    return 2 * sum(map(math.prod, shapes)) * task.plan.dtype.itemsize


def _check_fit(name: str, shape: Shape, source: Shape, axes: Axes) -> None:
    for axis in (*axes.batch, *axes.space):
        if shape[axis] not in (1, source[axis]):
            raise ValueError(
                f"{name} has {shape[axis]} values along {axes.letters[axis]}, but the source has {source[axis]}. "
                f"With the axes {axes.letters}, their shapes are {shape} and {source}."
            )


def _window(task: Task, region: str) -> Box | None:
    """Of several outputs, it goes by the axes of the first."""
    name, axes = next(iter(task.output_axes.items()))
    shape = task.output_extents(name, task.whole_shape)
    picks = picks_of(region, shape, "the output")
    spans = tuple(range(pick, pick + 1) if isinstance(pick, int) else pick for pick in picks)
    if any(span.step != 1 for span in spans):
        raise ValueError(f"--region {region} has a step. It must be a box, such as 0:4,500:756,:.")
    if len(task.output_axes) > 1:
        if any(len(spans[axis]) < shape[axis] for axis in axes.channel):
            raise ValueError(f"--region {region} must take all channels, as there are several outputs.")
        channels = range(task.axes.operation_shape(task.whole_shape)[1])
        spans = task.axes.arrange(axes.of_batch(spans), channels, axes.of_space(spans))
    return None if spans == whole(task.whole_shape) else spans
