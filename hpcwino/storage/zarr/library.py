"""All that the zarr library does for us. It is slow to load, so a rank that only moves chunks never loads it."""

import contextlib
import posixpath
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcwino.planning.boxes import Shape, pieces, slices, whole
from hpcwino.storage.codecs import BLOSC_BLOCK_BYTES, ZSTD_LEVEL
from hpcwino.storage.description import Variable
from hpcwino.storage.extras import require
from hpcwino.storage.layout import DatasetLayout

MARKS = ("zarr.json", ".zarray", ".zgroup")
CHUNK_VALUES = 2**22  # of the arrays beside a result
COMPRESSORS: dict[str, dict[str, Any]] = {
    "gzip": {"name": "gzip", "configuration": {"level": 1}},
    # Only within Blosc does the standard have a shuffle, without which floats hardly compress.
    "zstd": {
        "name": "blosc",
        "configuration": {"cname": "zstd", "clevel": ZSTD_LEVEL, "shuffle": "shuffle", "blocksize": BLOSC_BLOCK_BYTES},
    },
}


def is_node(folder: Path) -> bool:
    return any((folder / mark).is_file() for mark in MARKS)


@contextlib.contextmanager
def _library(path: Path) -> Iterator[Any]:
    """Without its warnings, which are for those who choose a store's form."""
    require("zarr", "zarr", path)
    import zarr

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield zarr


def open_node(folder: Path) -> Any:
    """An array or a group, for reading."""
    with _library(folder) as zarr:
        try:
            version = 3 if (folder / "zarr.json").is_file() else 2
            store = zarr.storage.LocalStore(folder, read_only=True)
            try:
                return zarr.open_array(store, mode="r", zarr_format=version)
            except (zarr.errors.NodeTypeValidationError, FileNotFoundError):
                return zarr.open_group(store, mode="r", zarr_format=version, use_consolidated=False)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"{folder} has Zarr metadata that the zarr library cannot read: {error}") from None


def is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def create_group(store: Path, name: str, attributes: Mapping[str, Any]) -> None:
    """Or set the attributes of one that is there."""
    with _library(store) as zarr:
        zarr.open_group(zarr.storage.LocalStore(store), path=name, mode="a", zarr_format=3).attrs.update(attributes)


def create_empty(store: Path, layout: DatasetLayout, shards: Shape | None, described: Variable) -> None:
    """An array whose chunks we write ourselves."""
    compressors = [COMPRESSORS[layout.compression]] if layout.compression else None
    with _library(store) as zarr:
        zarr.create_array(
            zarr.storage.LocalStore(store),
            name=layout.name,
            shape=layout.shape,
            dtype=layout.dtype,
            chunks=layout.chunks,
            shards=shards,
            filters=None,
            compressors=compressors,
            fill_value=np.nan if layout.dtype.kind == "f" else 0,
            attributes=dict(described.attributes),
            dimension_names=described.dimensions,
        )


def create_filled(store: Path, name: str, variable: Variable) -> None:
    values, shape = variable.values, variable.values.shape
    chunks = next((tuple(map(len, piece)) for piece in pieces(whole(shape), CHUNK_VALUES)), (1,) * len(shape))
    with _library(store) as zarr:
        array = zarr.create_array(
            zarr.storage.LocalStore(store),
            name=name,
            shape=shape,
            dtype=str if values.dtype.kind == "O" else values.dtype.newbyteorder("="),
            chunks=chunks,
            attributes=dict(variable.attributes),
            dimension_names=variable.dimensions,
            config={"write_empty_chunks": True},
        )
        for piece in pieces(whole(shape), CHUNK_VALUES, chunks):
            array[slices(piece)] = values[slices(piece)]


def consolidate(store: Path) -> None:
    """xarray looks for this first, and warns without it."""
    with _library(store) as zarr:
        zarr.consolidate_metadata(zarr.storage.LocalStore(store))


def arrays_below(folder: Path, name: str = "/") -> Iterator[str]:
    for child in sorted(folder.iterdir()):
        if child.is_dir() and is_node(child):
            path = posixpath.join(name, child.name)
            yield from [path] if is_array(open_node(child)) else arrays_below(child, path)
