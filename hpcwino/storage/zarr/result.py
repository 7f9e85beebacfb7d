"""Zarr 3 as a Target: a group that xarray opens, with sharded arrays and the record of the job."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.storage.changes import Stamp
from hpcwino.storage.description import Description, Variable
from hpcwino.storage.extras import require
from hpcwino.storage.files import LITTER
from hpcwino.storage.hdf5.files import RECORD_GROUP
from hpcwino.storage.hdf5.result import Hdf5Target, described_result
from hpcwino.storage.layout import CHECKSUM_TYPE, DatasetLayout, Origins
from hpcwino.storage.marks import is_marked, mark_of
from hpcwino.storage.protocols import Checksums, Record, Source, SourceMetadata
from hpcwino.storage.shared_file import SEAL, SharedFile
from hpcwino.storage.zarr import library
from hpcwino.storage.zarr.metadata import as_ome_image, for_xarray
from hpcwino.storage.zarr.output import CHECKSUMS, ZarrOutput, shard_counts

WEIGHTS = "hpcwino/weights"
AXIS_NAMES = {"z": "z", "y": "y", "x": "x", "c": "channel"}


class ZarrTarget:
    is_folder = True
    max_chunk_bytes = 2**30  # Blosc takes less than 2 GiB

    def check_names(self, source: Source, name: str, copies: Sequence[str]) -> tuple[list[Stamp], int]:
        require("zarr", "zarr", "a Zarr target")
        for path in (name, *copies):
            if any(part == "zarr.json" or part.startswith("__") for part in path.split("/")):
                raise ValueError(f"Zarr reserves the name {path}. Use another.")
        return Hdf5Target().check_names(source, name, copies)

    def check_type(self, source: Source, path: Path, dtype: np.dtype[Any]) -> None:
        """Zarr has them all."""

    def needs_chunks(self, source: Source, origins: Origins) -> bool:
        return True

    def create(
        self,
        path: Path,
        layouts: Sequence[DatasetLayout],
        metadata: Sequence[SourceMetadata],
        record: Record,
        weights: Mapping[str, Array],
    ) -> None:
        with described_result(path.with_suffix(".h5"), layouts, metadata) as description:
            variables = _with_dimension_names(description, record)
            groups = {name: dict(attributes) for name, attributes in description.groups.items()}
            if len(layouts) == 1:
                groups[posixpath.dirname(layouts[0].name)] |= as_ome_image(layouts[0].name, variables)
            for name, attributes in groups.items():
                library.create_group(path, name, attributes)
            for layout in layouts:
                shards = tuple(
                    side * count for side, count in zip(layout.chunks or (), shard_counts(layout), strict=True)
                )
                library.create_empty(path, layout, shards, for_xarray(variables.pop(layout.name)))
            for name, variable in variables.items():
                library.create_filled(path, name, for_xarray(variable))
        for number, (name, array) in enumerate(weights.items()):
            library.create_filled(path, f"{WEIGHTS}/{quote(name, safe='')}", _numbered(number, {}, np.asarray(array)))
        for number, layout in enumerate(layouts):
            table = DatasetLayout(
                f"{CHECKSUMS}/{number}", layout.block_counts, CHECKSUM_TYPE, layout.block_counts, None
            )
            library.create_empty(
                path, table, None, _numbered(number, {"dataset": layout.name, "block": layout.block}, table)
            )
        text = json.dumps({**record, "contents": list(_contents(path))})
        library.create_group(path, RECORD_GROUP, mark_of("result") | {"record": text})
        library.consolidate(path)

    def open(self, file: SharedFile, layouts: Sequence[DatasetLayout]) -> ZarrOutput:
        return ZarrOutput(file, tuple(layouts)).with_shards()

    def read_record(self, path: Path) -> Record | None:
        attributes = _metadata(path / RECORD_GROUP[1:]).get("attributes", {})
        if not is_marked(attributes, "result", path):
            return None
        record: Record = json.loads(attributes["record"])
        return record if _metadata(path / record["output"]["dataset"][1:]) else None

    def read_weights(self, path: Path) -> dict[str, Array]:
        return {unquote(folder.name): np.asarray(array[...]) for folder, array in _arrays(path / WEIGHTS)}

    def read_checksums(self, path: Path) -> list[Checksums]:
        tables = (array for _, array in _arrays(path / CHECKSUMS))
        return [Checksums(each.attrs["dataset"], tuple(each.attrs["block"]), each[...]) for each in tables]

    def added_since(self, path: Path, record: Record) -> list[str]:
        return sorted(set(_contents(path)) - {*record["contents"], f"/{SEAL}"})


def _metadata(folder: Path) -> dict[str, Any]:
    """Nothing, if the folder is not a sound array or group."""
    try:
        return dict(json.loads((folder / "zarr.json").read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}


def _arrays(group: Path) -> Iterator[tuple[Path, Any]]:
    return ((folder, library.open_node(folder)) for folder in sorted(group.glob("*")) if folder.is_dir())


def _contents(folder: Path, name: str = "") -> Iterator[str]:
    """Every name in a store, but for chunks."""
    is_array = _metadata(folder).get("node_type") == "array"
    for entry in sorted(folder.iterdir()):
        if entry.name != "zarr.json" and not LITTER.fullmatch(entry.name) and not (is_array and entry.name == "c"):
            yield f"{name}/{entry.name}"
            yield from _contents(entry, f"{name}/{entry.name}") if _metadata(entry) else ()


def _numbered(number: int, attributes: dict[str, Any], values: Any) -> Variable:
    return Variable(tuple(f"axis_{number}_{axis}" for axis in range(len(values.shape))), attributes, values)


def _with_dimension_names(description: Description, record: Record) -> dict[str, Variable]:
    """xarray needs a name for each dimension, and one length for each name in a group."""
    output = record["output"]
    letters = {each["dataset"]: each["axes"] for each in output.get("datasets", {"": output}).values()}
    lengths = {
        (posixpath.dirname(path), name): length
        for path, variable in description.variables.items()
        for name, length in zip(variable.dimensions, variable.values.shape, strict=True)
    }
    variables = {}
    for path, variable in description.variables.items():
        group, names = posixpath.dirname(path), list(variable.dimensions)
        for axis, length in enumerate(variable.values.shape):
            stem = name = names[axis] or AXIS_NAMES.get(letters.get(path, "")[axis : axis + 1], f"axis_{axis}")
            number, is_new = 0, names[axis] is None
            while (
                lengths.setdefault((group, name), length) != length
                or name in names[: len(names) if is_new else axis]
                or (is_new and posixpath.join(group, name) in description.variables)
            ):
                name = f"{stem}_{(number := number + 1)}"
            names[axis] = name
        variables[path] = variable._replace(dimensions=tuple(names))
    return variables
