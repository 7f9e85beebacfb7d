"""The result file: how its dataset lies on the disk, and its record of the job."""

import json
import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np

from hpcwino.planning.boxes import Array, Shape, round_up
from hpcwino.storage.address import Address
from hpcwino.storage.files import UNIT
from hpcwino.storage.hdf5.files import LIBRARY_VERSIONS, RECORD_GROUP, is_marked, mark, open_file, reopen_file
from hpcwino.storage.hdf5.lookup import find_dataset, follow, links, load_plugins, stored_name
from hpcwino.storage.hdf5.metadata import SourceMetadata as SourceMetadata
from hpcwino.storage.hdf5.metadata import carry_over
from hpcwino.storage.hdf5.metadata.attributes import RANGES, is_portable
from hpcwino.storage.hdf5.metadata.dimensions import Origins, is_unlimited, max_shape
from hpcwino.storage.hdf5.metadata.variables import require_group
from hpcwino.storage.hdf5.netcdf import is_netcdf, scales_of
from hpcwino.storage.hdf5.source import Stamp
from hpcwino.storage.hdf5.virtual import stored_parts

COMPRESSIONS = ("gzip", "zstd")
GZIP_LEVEL = 1  # on shuffled floats, higher levels gain little and take far longer
MAX_CHUNK_BYTES = 2**32 - 1
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nxs")


@dataclass(frozen=True)
class DatasetLayout:
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape | None
    compression: str | None

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks or ()) * self.dtype.itemsize

    @property
    def raw_bytes(self) -> int:
        """The size without compression. Chunks at the edges are stored whole."""
        sides = map(round_up, self.shape, self.chunks) if self.chunks else self.shape
        return math.prod(sides) * self.dtype.itemsize

    def chunk_number(self, corner: Sequence[int]) -> int:
        number = 0
        for at, side, length in zip(corner, self.chunks or (), self.shape, strict=True):
            number = number * -(-length // side) + at // side
        return number


def filter_options(compression: str | None) -> dict[str, Any]:
    """Keywords for `create_dataset`."""
    if compression == "zstd":
        load_plugins()
        import hdf5plugin

        return {"shuffle": True, **hdf5plugin.Zstd()}
    return {"shuffle": True, "compression": "gzip", "compression_opts": GZIP_LEVEL} if compression else {}


def check_names(source: Address, name: str, copies: Sequence[str]) -> tuple[list[Stamp], int]:
    """Refuse names that collide or are missing. Returns the files behind the copies, and their bytes."""
    for path in (name, *copies):
        if _overlap(path, RECORD_GROUP):
            raise ValueError(f"{path} collides with {RECORD_GROUP}, which records the job. Use another name.")
    paths, size = set(), 0
    with open_file(source.file) as file:
        for copy in copies:
            if _overlap(copy, name):
                raise ValueError(f"--copy {copy} collides with the result's own name, {name}.")
            node = follow(file, stored_name(file, copy))[-1]
            inside = links(node, copy) if isinstance(node, h5py.Group) else ()
            for member in (node, *(follow(file, link)[-1] for link in inside)):
                for part in stored_parts(member) if isinstance(member, h5py.Dataset) else ():
                    if not is_portable(part.id):
                        raise TypeError(f"--copy cannot carry {part.name}: it holds references or HDF5 times.")
                    paths.add(part.file.filename)
                    size += part.id.get_storage_size()
    return [Stamp.of(path) for path in paths], size


def _overlap(one: str, other: str) -> bool:
    one, other = one.rstrip("/") + "/", other.rstrip("/") + "/"
    return one.startswith(other) or other.startswith(one)


def check_type(source: Address, target: Path, dtype: np.dtype[Any]) -> None:
    """NetCDF has no float16, and its library crashes on one."""
    suffix = target.suffix.lower()
    if dtype != np.float16 or suffix in HDF5_SUFFIXES:
        return
    with open_file(source.file) as file:
        if suffix in NETCDF_SUFFIXES or is_netcdf(find_dataset(file, str(source.name))):
            raise ValueError(
                f"--out-dtype float16 does not go with {target}, as NetCDF has no such type. "
                "Use float32, perhaps with --compress, or name the target .h5 for plain HDF5."
            )


def unlimited_axes(source: Address, origins: Origins) -> list[int]:
    """The axes of a result that come from NetCDF's record dimensions. With any, it needs chunks."""
    with open_file(source.file) as file:
        dataset = find_dataset(file, str(source.name))
        return [axis for axis, origin in enumerate(origins) if is_unlimited(dataset, origin)]


def create_result(
    path: Path, layout: DatasetLayout, metadata: SourceMetadata, record: dict[str, Any], weights: Mapping[str, Array]
) -> None:
    """Write all of a result except its values. Without compression, their place is set aside, in whole units."""
    with open_file(metadata.source.file) as source_file:
        source = find_dataset(source_file, str(metadata.source.name))
        limits = max_shape(source, metadata.origins, layout.shape) if layout.chunks else None
        front = {} if layout.compression else {"meta_block_size": _front_bytes(layout, limits)}
        with h5py.File(path, "w", libver=LIBRARY_VERSIONS, locking=False, track_order=True, **front) as file:
            require_group(file, posixpath.dirname(layout.name))
            options = {"chunks": layout.chunks, "maxshape": limits, "track_order": True}
            options |= filter_options(layout.compression) or {"dcpl": _allocated_at_once()}
            fill = np.nan if is_netcdf(source) or dict(scales_of(source)) else None
            dataset = file.create_dataset(layout.name, layout.shape, layout.dtype, fillvalue=fill, **options)
            # A dataset without a name holds the rest of the values' last unit, and vanishes when it is closed.
            rest = 0 if layout.compression else -layout.raw_bytes % UNIT
            gap = file.create_dataset(None, (rest,), np.uint8, dcpl=_allocated_at_once())
            carry_over(source_file, dataset, metadata)
            mark(group := require_group(file, RECORD_GROUP), "result")
            for name, array in weights.items():
                require_group(file, f"{RECORD_GROUP}/weights")[quote(name, safe="")] = array
            group.attrs["record"] = json.dumps({**record, "contents": list(links(file))})
            file.flush()
            gap.id.close()


def _allocated_at_once() -> h5py.h5p.PropDCID:
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    plist.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return plist


def _front_bytes(layout: DatasetLayout, limits: tuple[int | None, ...] | None) -> int:
    """Room for headers and for the index of a dataset that can grow, which HDF5 would else put between its chunks."""
    if limits is None:
        return UNIT
    # One unlimited axis gives an array of addresses. More give a half-full B-tree of addresses and places.
    entry_bytes = 10 if limits.count(None) == 1 else 20 * (1 + len(limits))
    return UNIT + round_up(entry_bytes * (layout.raw_bytes // layout.chunk_bytes), UNIT)


def valid_range(path: Path, layout: DatasetLayout) -> tuple[float, float] | None:
    """What a result's attributes claim of its values. Rounding and padding can take a mean beyond it."""
    with open_file(path) as file:
        attributes = file[layout.name].attrs
        limits = {name: np.ravel(attributes[name]).tolist() for name in RANGES if name in attributes}
    lows = [values[0] for name, values in limits.items() if name != "valid_max"]
    highs = [values[-1] for name, values in limits.items() if name != "valid_min"]
    return (max(lows, default=-math.inf), min(highs, default=math.inf)) if limits else None


def leaves_range(values: Array, layout: DatasetLayout, limits: tuple[float, float]) -> bool:
    extremes = np.array([np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)])
    with np.errstate(over="ignore"):
        least, most = extremes.astype(layout.dtype).tolist()
    return bool(least < limits[0] or most > limits[1])


def drop_range(path: Path, layout: DatasetLayout) -> None:
    """Or NetCDF's readers would mask the values that lie outside."""
    with reopen_file(path) as file:
        for name in RANGES:
            file[layout.name].attrs.pop(name, None)


def read_record(path: Path) -> dict[str, Any] | None:
    """The record of the job that made a file, or None if it is not a result."""
    if not path.is_file() or not h5py.is_hdf5(path):
        return None
    with open_file(path) as file:
        group = file.get(RECORD_GROUP)
        if group is None or not is_marked(group, "result"):
            return None
        record: dict[str, Any] = json.loads(group.attrs["record"])
        return record if record["output"]["dataset"] in file else None


def read_weights(path: Path) -> dict[str, Array]:
    with open_file(path) as file:
        return {unquote(name): array[...] for name, array in file[RECORD_GROUP].get("weights", {}).items()}


def added_since(path: Path, record: dict[str, Any]) -> list[str]:
    """What others have put into a result's file."""
    with open_file(path) as file:
        return sorted(set(links(file)) - set(record["contents"]))


def data_offset(path: Path, layout: DatasetLayout) -> int:
    """Where the values of an uncompressed result start."""
    with open_file(path) as file:
        dataset = file[layout.name].id
        if not layout.chunks:
            return int(dataset.get_offset())
        # Allocated early and unfiltered, chunks lie in order, unless something has come between them.
        count = layout.raw_bytes // layout.chunk_bytes
        first, last = (dataset.get_chunk_info(index).byte_offset for index in (0, count - 1))
    if last != first + layout.raw_bytes - layout.chunk_bytes:
        raise OSError(f"HDF5 {h5py.version.hdf5_version} did not place the chunks of {path} in order.")
    return int(first)
