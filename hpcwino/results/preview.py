"""A picture of one plane of a result, beside the same plane of its source."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hpcwino.planning.axes import Axes
from hpcwino.planning.boxes import Array, ceil_div, pieces, shape_of, whole
from hpcwino.results.finished import Finished
from hpcwino.storage.protocols import Source
from hpcwino.storage.sliced import Sliced
from hpcwino.storage.sources import selection_of

IMAGE_SIDE = 1024
LINE_POINTS = 2**14
PIECE_VALUES = 2**22
CACHE_BYTES = 2**27
TITLE_COLUMNS = 44
HOLE_COLOUR = "#d62728"


def planes(result: Finished, index: Sequence[int] | None) -> tuple[list[int | None], list[int | None]]:
    """An index for each axis of the source and of the output; None for the axes that are drawn."""
    axes, shape = result.axes, result.output.shape
    fixed = [axis for axis in range(len(shape)) if axis not in axes.space[-2:]]
    index = index or [0 if axis in axes.channel else shape[axis] // 2 for axis in fixed]
    lengths = [shape[axis] for axis in fixed]
    if len(index) != len(fixed) or not all(0 <= at < end for at, end in zip(index, lengths, strict=False)):
        raise ValueError(f"--index needs one number below each of {lengths}, for the axes {fixed} of {shape}.")
    chosen = dict(zip(fixed, index, strict=True))
    output = [chosen.get(axis) for axis in range(len(shape))]
    ratios = np.divide(result.source_axes.of_space(result.source.shape), axes.of_space(shape))
    depth = [at and int(at * ratio) for at, ratio in zip(axes.of_space(output), ratios, strict=True)]
    return list(result.source_axes.arrange(axes.of_batch(output), 0, depth)), output


def cropped(result: Finished) -> Finished:
    """With only the part of the source that lies under a region."""
    axes, source_axes, shape = result.axes, result.source_axes, result.source.shape
    if result.output.shape == result.whole_shape:
        return result
    box = result.in_whole(whole(result.output.shape))
    sides = zip(axes.of_space(box), source_axes.of_space(shape), axes.of_space(result.whole_shape), strict=True)
    space = [range(span.start * own // end, ceil_div(span.stop * own, end)) for span, own, end in sides]
    picks = source_axes.arrange(axes.of_batch(box), range(source_axes.operation_shape(shape)[1]), space)
    return replace(result, source=Sliced.of(result.source, picks))


def read_plane(source: Source, axes: Axes, plane: Sequence[int | None]) -> Array:
    """Every so many values of a plane, however large it is."""
    box = tuple(range(end) if at is None else range(at, at + 1) for at, end in zip(plane, source.shape, strict=True))
    steps = [math.ceil(len(span) / (IMAGE_SIDE if len(axes.space) > 1 else LINE_POINTS)) for span in box]
    kept = np.empty([len(span[::step]) for span, step in zip(box, steps, strict=True)])
    with source.open(CACHE_BYTES) as reader:
        for piece in pieces(box, PIECE_VALUES, steps):
            values = np.empty(shape_of(piece))
            reader.read(piece, values)
            values = values[tuple(slice(None, None, step) for step in steps)]
            starts = [(part.start - span.start) // step for part, span, step in zip(piece, box, steps, strict=True)]
            kept[tuple(map(slice, starts, np.add(starts, values.shape)))] = values
    drawn = axes.as_operand(kept)
    return drawn.reshape(drawn.shape[-min(2, len(axes.space)) :])


def draw(result: Finished, path: Path, index: Sequence[int] | None) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise OSError("view needs matplotlib. Install it, or hpcwino's extra `plot`.") from None
    figure, result = Figure(figsize=(11, 4.8), layout="constrained"), cropped(result)
    sides = (result.source, result.output), (result.source_axes, result.axes), planes(result, index)
    for panel, source, axes, plane in zip(figure.subplots(1, 2), *sides, strict=True):
        values, lengths = read_plane(source, axes, plane), axes.of_space(source.shape)
        if values.ndim == 1:
            panel.plot(np.arange(len(values)) * math.ceil(lengths[0] / LINE_POINTS), values, linewidth=0.8)
        else:
            _draw_image(panel, values, *lengths[-2:])
        place = ", ".join(":" if at is None else str(at) for at in plane)
        (file, name), sliced = selection_of(source)
        title = _title(file.name + ":" * bool(name), name or "", f"[{sliced}]" * bool(sliced) + f"[{place}]")
        panel.set_title(title, parse_math=False, family="monospace", size=10)
    figure.savefig(path, dpi=130)


def _title(*parts: str) -> str:
    """In lines that are no wider than a panel. A part that needs more than two loses its middle."""
    if len("".join(parts)) <= TITLE_COLUMNS:
        return "".join(parts)
    side = TITLE_COLUMNS
    cut = (part if len(part) <= 2 * side else f"{part[: side - 1]}…{part[-side:]}" for part in parts)
    return "\n".join(part[at : at + side] for part in cut for at in range(0, len(part), side))


def _draw_image(panel: Any, values: Array, height: int, width: int) -> None:
    finite = values[np.isfinite(values)]
    # Percentiles, so that a hot pixel does not turn the rest black.
    low, high = np.percentile(finite, (0.5, 99.5)) if finite.size else (0, 1)
    if low == high and finite.size:
        low, high = finite.min(), finite.max()
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    aspect = "equal" if 0.1 < height / width < 10 else "auto"
    image = panel.imshow(values, cmap="gray", vmin=low, vmax=high, extent=extent, aspect=aspect)
    panel.set_facecolor(HOLE_COLOUR)  # shows through where a value is not finite
    panel.figure.colorbar(image, ax=panel, shrink=0.8)
    panel.set_anchor("N")  # so that the title is above the colour bar, whatever the image's shape
