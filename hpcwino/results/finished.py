"""A result file together with its sources, as `verify` and `view` need them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcwino.algorithms.plan import OUTPUT
from hpcwino.driver.job import STORED_INPUT
from hpcwino.planning.axes import Axes
from hpcwino.planning.boxes import Array, Box, Shape
from hpcwino.storage.address import Address, parse_address
from hpcwino.storage.formats import describe_source, target_for
from hpcwino.storage.in_memory import ArraySource
from hpcwino.storage.protocols import Record, Source
from hpcwino.storage.sliced import with_axes
from hpcwino.storage.sources import Selection, open_source, parse_selection


@dataclass(frozen=True)
class Finished:
    """One dataset of a result."""

    record: Record
    output: Source
    source: Source
    axes: Axes
    source_axes: Axes
    name: str  # of the operation's output
    corner: Shape  # its place in the whole output, which has `whole_shape`
    whole_shape: Shape
    rest: tuple["Finished", ...] = ()  # the other datasets of its group, if that was named

    @property
    def address(self) -> Address:
        """With `rest`, that of the group."""
        return self.output.address._replace(name=self.record["output"]["dataset"]) if self.rest else self.output.address

    @property
    def block(self) -> Shape:
        extents, axes = self.record["block"], Axes(self.record.get("block_axes", self.axes.letters))
        channels = self.axes.operation_shape(self.output.shape)[1]
        return self.axes.arrange(axes.of_batch(extents), channels, axes.of_space(extents))

    def in_whole(self, box: Box) -> Box:
        return tuple(range(span.start + at, span.stop + at) for span, at in zip(box, self.corner, strict=True))

    def other_inputs(self, stored: Mapping[str, Array]) -> dict[str, Source]:
        """What the blocks read besides the source, with its axes. `stored` are the result's weights."""
        inputs = {}
        for name in self.record.get("inputs", ()):
            if (array := stored.get(STORED_INPUT + name)) is not None:
                inputs[name] = with_axes(ArraySource.of(name, array), len(self.source.shape))
            else:
                recorded = self.record["sources"][name]
                is_beside = recorded["file"] == self.record["source"]["file"]
                file = self.source.address.file if is_beside else _find(recorded, self.output.address.file, name)
                inputs[name] = with_axes(_reopened(recorded, Address(file, None)), len(self.source.shape))
        return inputs

    @property
    def source_has_changed(self) -> bool:
        recorded = {(file["size"], file["modified_ns"]) for file in self.record["source"]["files"]}
        return any((stamp.size, stamp.modified_ns) not in recorded for stamp in self.source.files)


def open_finished(result: str, moved_source: str | None = None) -> Finished:
    address = parse_address(result)
    address.file.stat()
    record = target_for(address.file).read_record(address.file)
    if record is None:
        raise ValueError(f"{address.file} is not a result of `hpcwino run`: it has no record of a job.")
    target, recorded = record["output"], record["source"]
    datasets = {
        name: dataset
        for name, dataset in target.get("datasets", {OUTPUT: target}).items()
        if address.name in (None, target["dataset"], dataset["dataset"])
    }
    if not datasets:
        raise ValueError(f"the result in {address.file} is {target['dataset']}, not {address.name}.")
    place = parse_selection(moved_source).address if moved_source else Address(_find(recorded, address.file), None)
    source = _reopened(recorded, place)

    def finished(name: str, dataset: dict[str, Any]) -> Finished:
        # As stored, whatever its attributes would mask.
        output = _checked(describe_source(Address(address.file, dataset["dataset"]), nodata=()), dataset)
        region = dataset.get("region", {"corner": [0] * len(output.shape), "of": output.shape})
        axes = Axes(dataset["axes"]), Axes(recorded["axes"])
        return Finished(record, output, source, *axes, name, tuple(region["corner"]), tuple(region["of"]))

    first, *rest = map(finished, datasets, datasets.values())
    return replace(first, rest=tuple(rest))


def _reopened(recorded: dict[str, Any], place: Address) -> Source:
    selection = Selection(Address(place.file, place.name or recorded["dataset"]), recorded.get("index"))
    nodata = tuple(recorded["nodata"]) if "nodata" in recorded else None
    source = open_source(selection, nodata, len(recorded["shape"]))
    if source.written_shape == tuple(recorded["shape"]):
        source = replace(source, shape=source.written_shape)
    return _checked(source, recorded)


def _checked(found: Source, recorded: dict[str, Any]) -> Source:
    if found.shape != tuple(recorded["shape"]):
        raise ValueError(f"{found.address} has the shape {found.shape}, but the job's had {tuple(recorded['shape'])}.")
    return found


def _find(recorded: dict[str, Any], result: Path, name: str | None = None) -> Path:
    """A source where it was or, if both files were moved together, beside the result."""
    for path in (Path(recorded["file"]), result.parent / recorded["relative_file"]):
        if Selection(Address(path, None)).exists():
            return path
    if name:
        raise FileNotFoundError(f"{name}, {recorded['file']}, is gone. Put it, or a link to it, there again.")
    raise FileNotFoundError(f"the source, {recorded['file']}, is gone. If it has moved, name it with --source.")
