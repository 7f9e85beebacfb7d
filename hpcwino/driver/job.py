"""A job that is known to be sound, and what a result records of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hpcwino.driver.cluster.resources import Resources
from hpcwino.driver.identity import Fingerprint
from hpcwino.driver.inputs import Sources, statistics_bytes
from hpcwino.driver.options import Options
from hpcwino.driver.partition.grid import Share, share_out
from hpcwino.driver.partition.task import Task
from hpcwino.driver.schedule import Schedule
from hpcwino.engine.sectors import OFF, Sectors
from hpcwino.operations.protocol import Operation
from hpcwino.planning.boxes import Array, Shape
from hpcwino.storage.address import Address
from hpcwino.storage.changes import Stamp
from hpcwino.storage.in_memory import ArraySource
from hpcwino.storage.layout import DatasetLayout
from hpcwino.storage.protocols import Source, SourceMetadata
from hpcwino.storage.sliced import with_axes
from hpcwino.storage.sources import dropped_by, record_of, unsliced
from hpcwino.version import VERSION

DEFAULT_NAME = "/data"
STORED_INPUT = "input:"  # before the name of a statistic or an array, among a result's weights


@dataclass(frozen=True)
class Job:
    sources: Sources
    files: list[Stamp]  # of the sources, and those behind --copy
    target: Address
    task: Task
    options: Options
    resources: Resources
    fingerprint: Fingerprint
    schedule: Schedule
    sectors: Sectors = OFF
    statistics: Mapping[str, Array] = field(default_factory=dict)  # once the first pass has found them

    @property
    def source(self) -> Source:
        return self.sources[self.task.source_name]

    @property
    def operation(self) -> Operation:
        return self.task.operation

    @cached_property
    def inputs(self) -> Sources:
        """The sources and the statistics, all with the source's axes."""
        arrays = {name: ArraySource.of(name, array) for name, array in self.statistics.items()}
        return {name: with_axes(each, len(self.source.shape)) for name, each in {**self.sources, **arrays}.items()}

    @property
    def statistics_bytes(self) -> int:
        return statistics_bytes(self.sources, self.task)

    def shares(self, ranks: int) -> list[Share]:
        return share_out(self.task.effort(self.schedule.grid), self.schedule.remaining, ranks)

    def block_shapes(self) -> list[Shape]:
        """Like `metadata`, for each of the schedule's layouts."""
        return [self.task.output_extents(name, self.schedule.grid.extents) for name in self.task.output_axes]

    def metadata(self) -> list[SourceMetadata]:
        task, keeps_units = self.task, self.operation.keeps_units
        places = (unsliced(self.source, task.of_output(name, task.origins, None)) for name in task.output_axes)
        return [
            SourceMetadata(source, origins, keeps_units, self.options.copy, dropped_by(self.source))
            for source, origins in places
        ]

    def arrays(self) -> dict[str, Array]:
        """What the result stores beside its record."""
        given = {name: each.array for name, each in self.sources.items() if isinstance(each, ArraySource)}
        inputs = {STORED_INPUT + name: array for name, array in {**given, **self.statistics}.items()}
        return self.operation.recipe().arrays | inputs

    def record(self) -> dict[str, Any]:
        """The provenance, as JSON values."""
        task, layout, operation = self.task, self.schedule.layout, self.operation
        files = {name: each for name, each in self.sources.items() if not isinstance(each, ArraySource)}
        others = {name: record_of(each, self.target.file.parent) for name, each in files.items()}
        source = others.pop(task.source_name)
        datasets = dict(
            zip(task.output_axes, map(self._record_of, task.output_axes, self.schedule.layouts), strict=True)
        )
        recipe = operation.recipe()
        optional = {
            "sources": others,
            "statistics": {name: each._asdict() for name, each in operation.statistics.items()},
            "inputs": operation.inputs[1:],
        }
        return {
            "version": VERSION,
            "source": {**source, "axes": task.source_axes.letters, "files": [stamp._asdict() for stamp in self.files]},
            **{key: value for key, value in optional.items() if value},
            "output": {
                **next(iter(datasets.values())),
                "dataset": self.target.name,
                "dtype": layout.dtype.name,
                "compression": layout.compression,
                **({} if layout.keep_bits is None else {"keep_bits": layout.keep_bits}),
                "copies": self.options.copy,
                **({"datasets": datasets} if operation.fills_group else {}),
            },
            "operation": {"kind": recipe.kind, "options": recipe.options, "dtype": task.plan.dtype.name},
            "plan": task.plan.facts(),
            "block": self.schedule.grid.extents,
            "block_axes": task.axes.letters,
            "fingerprint": self.fingerprint,
        }

    def _record_of(self, name: str, layout: DatasetLayout) -> dict[str, Any]:
        task = self.task
        record = {"dataset": layout.name, "shape": layout.shape, "axes": task.output_axes[name].letters}
        if not task.window:
            return {**record, "chunks": layout.chunks}
        corner = [span.start for span in task.output_box(name, task.window)]
        region = {"corner": corner, "of": task.output_extents(name, task.whole_shape)}
        return {**record, "chunks": layout.chunks, "region": region}
