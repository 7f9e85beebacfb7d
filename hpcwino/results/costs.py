"""What it takes to check a box of an output, by a model, so that the samples do not depend on the machine."""

import math
from collections.abc import Sequence

from hpcwino.planning.boxes import Shape
from hpcwino.results.finished import Finished
from hpcwino.results.reference import Reference
from hpcwino.storage.boxes import run_values
from hpcwino.storage.protocols import Source

BOX_SECONDS = 3e-4
VALUE_SECONDS = 8e-9  # to read one, and convert it
RUN_SECONDS = 1.5e-6  # for each read of a contiguous dataset
PAGE_BYTES = 4096  # shorter rows come with one read
CHUNK_SECONDS = 2e-5
MAPPING_SECONDS = 5e-4  # to open one source of a virtual dataset
COPIED_BYTE_SECONDS, DECODED_BYTE_SECONDS = 5e-10, 5e-9
INPUT_VALUES = 2**24
LEAST_CACHE, MOST_CACHE = 2**27, 2**30


class Costs:
    """Extents are those of a box with all channels, in the output's stored axes."""

    def __init__(self, result: Finished, reference: Reference) -> None:
        self._result, self._reference = result, reference
        self._most_inputs = max(INPUT_VALUES, 4 * math.prod(self.inputs([1] * len(result.output.shape))))

    def seconds(self, extents: Sequence[int]) -> float:
        axes = self._result.axes
        computing = math.prod(axes.of_batch(extents)) * self._reference.seconds(axes.of_space(extents))
        reading = _reading(self._result.source, self.inputs(extents)) + _reading(self._result.output, extents)
        return BOX_SECONDS + computing + reading

    def fits_memory(self, extents: Sequence[int]) -> bool:
        axes = self._result.axes
        positions = math.prod(axes.of_batch(extents) + axes.of_space(extents))
        return positions <= self._reference.positions and math.prod(self.inputs(extents)) <= self._most_inputs

    def inputs(self, extents: Sequence[int]) -> Shape:
        """The extents of what the box reads, in the source's stored axes."""
        axes, source_axes, shape = self._result.axes, self._result.source_axes, self._result.source.shape
        space = [
            min(length, math.ceil((extent - 1) * step) + 1 + halo)
            for extent, length, (step, halo) in zip(
                axes.of_space(extents), source_axes.of_space(shape), self._reference.reach, strict=True
            )
        ]
        return source_axes.arrange(axes.of_batch(extents), source_axes.operation_shape(shape)[1], space)


def cache_bytes(source: Source, extents: Sequence[int]) -> int:
    """Room for the chunks of one box, which the next box may need again."""
    wanted = min(2 * _chunks_met(source, extents) * _chunk_bytes(source), MOST_CACHE)
    return int(max(LEAST_CACHE, wanted, _chunk_bytes(source)))


def _reading(source: Source, extents: Sequence[int]) -> float:
    seconds = math.prod(extents) * VALUE_SECONDS
    if source.datasets > 1:
        middle = [range((end - side) // 2, (end + side) // 2) for end, side in zip(source.shape, extents, strict=True)]
        seconds += source.datasets_near(tuple(middle)) * MAPPING_SECONDS
    if not source.chunks:
        runs = math.prod(extents) / run_values(extents, source.shape)
        return seconds + runs * min(1, source.shape[-1] * source.dtype.itemsize / PAGE_BYTES) * RUN_SECONDS
    # A source that the cache holds whole is decoded once, whatever is checked.
    is_cached = source.datasets == 1 and (
        _chunks_met(source, source.shape) * _chunk_bytes(source) <= max(LEAST_CACHE, _chunk_bytes(source))
    )
    per_byte = 0 if is_cached else DECODED_BYTE_SECONDS if source.is_compressed else COPIED_BYTE_SECONDS
    return seconds + _chunks_met(source, extents) * (CHUNK_SECONDS + _chunk_bytes(source) * per_byte)


def _chunks_met(source: Source, extents: Sequence[int]) -> float:
    """By a box at a random place, on average."""
    sides = zip(extents, source.chunks or source.shape, source.shape, strict=True)
    return math.prod(min(1 + (extent - 1) / side, math.ceil(length / side)) for extent, side, length in sides)


def _chunk_bytes(source: Source) -> int:
    return math.prod(source.chunks) * source.dtype.itemsize if source.chunks else 0
