"""A result file together with its source, as `verify` and `view` need them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcwino.planning.axes import Axes
from hpcwino.storage.address import Address, parse_address
from hpcwino.storage.formats import describe_source, target_for
from hpcwino.storage.protocols import Source


@dataclass(frozen=True)
class Finished:
    record: dict[str, Any]
    output: Source
    source: Source
    axes: Axes
    source_axes: Axes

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
    name, recorded = record["output"]["dataset"], record["source"]
    if address.name not in (None, name):
        raise ValueError(f"the result in {address.file} is {name}, not {address.name}.")
    file, dataset = parse_address(moved_source) if moved_source else (_find(recorded, address.file), None)
    nodata = tuple(recorded["nodata"]) if "nodata" in recorded else None
    source = describe_source(Address(file, dataset or recorded["dataset"]), nodata)
    if source.written_shape == tuple(recorded["shape"]):
        source = replace(source, shape=source.written_shape)
    output = describe_source(Address(address.file, name), nodata=())  # as stored, whatever its attributes would mask
    for found, expected in ((source, recorded), (output, record["output"])):
        if found.shape != tuple(expected["shape"]):
            raise ValueError(
                f"{found.address} has the shape {found.shape}, but the job's had {tuple(expected['shape'])}."
            )
    return Finished(record, output, source, Axes(record["output"]["axes"]), Axes(recorded["axes"]))


def _find(recorded: dict[str, Any], result: Path) -> Path:
    """The source where it was or, if both files were moved together, beside the result."""
    for path in (Path(recorded["file"]), result.parent / recorded["relative_file"]):
        if path.is_file():
            return path
    raise FileNotFoundError(f"the source, {recorded['file']}, is gone. If it has moved, name it with --source.")
