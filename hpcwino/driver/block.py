"""The arrays of one block: its inputs are read, its outputs computed, and these made fit to be stored."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcwino.algorithms.plan import Counts, total
from hpcwino.driver.integers import round_into
from hpcwino.driver.partition.task import Task
from hpcwino.engine.scratch import Buffer
from hpcwino.planning.boxes import Array, Box, Region, overlap, shape_of, slices, volume
from hpcwino.storage.protocols import Reader

Arrays = Mapping[str, Array]
Regions = list[tuple[Region, Arrays]]  # each with its inputs


class BlockInputs:
    """Serves one block after another. What the last one read too, such as a mean frame, is not read again."""

    def __init__(self, task: Task, readers: Mapping[str, Reader]) -> None:
        self._task, self._readers = task, readers
        self._buffers: dict[tuple[int, str], Buffer] = defaultdict(lambda: Buffer(task.plan.dtype))
        self._held: dict[tuple[int, str], object] = {}

    def read(self, box: Box) -> tuple[Regions, int]:
        """Also returns the number of the source's missing values."""
        task, masked = self._task, 0
        regions: Regions = []
        for number, region in enumerate(task.regions(box)):
            arrays = {}
            for name, reader in self._readers.items():
                x = arrays[name] = self._buffers[number, name].shaped(task.input_shape(box, region, name))
                content = (x.shape, shape_of(box), *task.reads(box, region, name))
                if name == task.source_name or self._held.get((number, name)) != content:
                    masked += task.read(reader, box, region, name, x)
                    self._held[number, name] = content
            regions.append((region, arrays))
        return regions, masked

    def expect(self, box: Box) -> None:
        for region in self._task.regions(box):
            for name, reader in self._readers.items():
                for part, _ in self._task.reads(box, region, name):
                    reader.expect(part)


class BlockOutputs:
    """Serves one block after another."""

    def __init__(self, task: Task, stored_dtype: np.dtype[Any]) -> None:
        self._task, self._stored_dtype = task, stored_dtype
        self._buffers, self._uncropped, self._rounded = (
            {name: Buffer(dtype) for name in task.output_axes}
            for dtype in (task.plan.dtype, task.plan.dtype, stored_dtype)
        )

    def compute(self, box: Box, regions: Regions) -> tuple[Arrays, Counts]:
        task, batch = self._task, volume(self._task.axes.of_batch(box))
        wanted = {name: self._place(name, box) for name in task.output_axes}
        outputs = {name: self._buffers[name].shaped((batch, *shape_of(place))) for name, place in wanted.items()}
        counts = []
        for region, inputs in regions:
            places = {name: (range(task.plan.output_shapes[name][1]), *region) for name in outputs}
            if places == wanted:
                return outputs, task.plan.compute(inputs, region, outputs)
            whole = {name: self._uncropped[name].shaped((batch, *shape_of(place))) for name, place in places.items()}
            counts.append(task.plan.compute(inputs, region, whole))
            for name, place in places.items():
                common = tuple(map(overlap, place, wanted[name]))
                outputs[name][:, *slices(common, wanted[name])] = whole[name][:, *slices(common, place)]
        return outputs, total(counts)

    def _place(self, name: str, box: Box) -> Box:
        """The block's channels and space within the whole output."""
        axes, box = self._task.output_axes[name], self._task.output_box(name, self._task.in_whole(box))
        return (box[axes.channel[0]] if axes.channel else range(1), *axes.of_space(box))

    def stored(self, box: Box, outputs: Arrays) -> list[tuple[Box, Array]]:
        """For each output its box and values, in the stored order."""
        task, parts = self._task, []
        for name, axes in task.output_axes.items():
            values = axes.as_stored(outputs[name], shape_of(task.axes.of_batch(box)))
            if self._stored_dtype.kind != "f":
                values = round_into(self._rounded[name].shaped(values.shape), values)
            parts.append((task.output_box(name, box), values))
        return parts
