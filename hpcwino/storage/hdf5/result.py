"""HDF5 as a Target: the checks before a result is made, its file, and its record of the job."""

import contextlib
import json
import math
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np

from hpcwino.planning.boxes import Array, round_up
from hpcwino.storage.changes import Stamp
from hpcwino.storage.description import Description
from hpcwino.storage.files import UNIT
from hpcwino.storage.hdf5.compression import filter_options
from hpcwino.storage.hdf5.files import LIBRARY_VERSIONS, RECORD_GROUP, create_file, open_file
from hpcwino.storage.hdf5.interchange import description_of
from hpcwino.storage.hdf5.lookup import links, members, stored_name
from hpcwino.storage.hdf5.metadata import carry_over, opened
from hpcwino.storage.hdf5.metadata.attributes import RANGES, is_portable
from hpcwino.storage.hdf5.metadata.variables import require_group
from hpcwino.storage.hdf5.netcdf import is_netcdf, is_unlimited, max_shape, scales_of
from hpcwino.storage.hdf5.output import Hdf5Output, data_offset, valid_range
from hpcwino.storage.hdf5.source import Hdf5Source
from hpcwino.storage.hdf5.virtual import stored_parts
from hpcwino.storage.layout import CHECKSUM_TYPE, DatasetLayout, Origins
from hpcwino.storage.marks import is_marked, mark_of
from hpcwino.storage.protocols import Checksums, Record, Source, SourceMetadata
from hpcwino.storage.series import Series
from hpcwino.storage.shared_file import SharedFile

CHECKSUMS = f"{RECORD_GROUP}/checksums"
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nxs")


class Hdf5Target:
    is_folder = False
    max_chunk_bytes = 2**32 - 1

    def check_names(self, source: Source, name: str, copies: Sequence[str]) -> tuple[list[Stamp], int]:
        for path in (name, *copies):
            if _overlap(path, RECORD_GROUP):
                raise ValueError(f"{path} collides with {RECORD_GROUP}, which records the job. Use another name.")
        paths, size = set(), 0
        with opened(source) as (file, _):
            for copy in copies:
                if _overlap(copy, name):
                    raise ValueError(f"--copy {copy} collides with the result's own name, {name}.")
                if not isinstance(source.members[0] if isinstance(source, Series) else source, Hdf5Source):
                    raise ValueError(f"--copy has nothing to copy from {source.address}, which is not HDF5.")
                for _, member in members(file, stored_name(file, copy)):
                    for part in stored_parts(member) if isinstance(member, h5py.Dataset) else ():
                        if not is_portable(part.id):
                            raise TypeError(f"--copy cannot carry {part.name}: it holds references or HDF5 times.")
                        paths.add(part.file.filename)
                        size += part.id.get_storage_size()
        return [Stamp.of(path) for path in paths], size

    def check_type(self, source: Source, path: Path, dtype: np.dtype[Any]) -> None:
        """NetCDF has no float16, and its library crashes on one."""
        suffix = path.suffix.lower()
        if dtype != np.float16 or suffix in HDF5_SUFFIXES:
            return
        with opened(source) as (file, dataset):
            if suffix in NETCDF_SUFFIXES or (file and is_netcdf(dataset)):
                raise ValueError(
                    f"--out-dtype float16 does not go with {path}, as NetCDF has no such type. "
                    "Use float32, perhaps with --compress, or name the target .h5 for plain HDF5."
                )

    def needs_chunks(self, source: Source, origins: Origins) -> bool:
        """It does if an axis comes from one of NetCDF's record dimensions."""
        with opened(source) as (file, dataset):
            return bool(file) and any(is_unlimited(dataset, origin) for origin in origins)

    def create(
        self,
        path: Path,
        layouts: Sequence[DatasetLayout],
        metadata: Sequence[SourceMetadata],
        record: Record,
        weights: Mapping[str, Array],
    ) -> None:
        """Without compression, the place of the values is set aside, in whole units."""
        with opened(metadata[0].source) as (source_file, source):
            limits = [
                max_shape(source, each.origins, layout.shape) if source_file and layout.chunks else None
                for layout, each in zip(layouts, metadata, strict=True)
            ]
            front = {} if layouts[0].compression else {"meta_block_size": sum(map(_front_bytes, layouts, limits))}
            has_fill = source_file and layouts[0].dtype.kind == "f" and (is_netcdf(source) or dict(scales_of(source)))
            with h5py.File(path, "w", libver=LIBRARY_VERSIONS, locking=False, track_order=True, **front) as file:
                made = [
                    _create_dataset(file, number, layout, limits[number], np.nan if has_fill else None)
                    for number, layout in enumerate(layouts)
                ]
                if source_file:
                    carry_over(source_file, source, [dataset for dataset, _ in made], metadata)
                (group := require_group(file, RECORD_GROUP)).attrs.update(mark_of("result"))
                for name, array in weights.items():
                    require_group(file, f"{RECORD_GROUP}/weights")[quote(name, safe="")] = array
                group.attrs["record"] = json.dumps({**record, "contents": list(links(file))})
                file.flush()
                for _, gap in made:
                    gap.id.close()

    def open(self, file: SharedFile, layouts: Sequence[DatasetLayout]) -> Hdf5Output:
        with open_file(file.path) as result:
            return Hdf5Output(
                file,
                tuple(layouts),
                tuple(0 if layout.compression else data_offset(result[layout.name], layout) for layout in layouts),
                tuple(result[CHECKSUMS][str(number)].id.get_offset() for number in range(len(layouts))),
                tuple(valid_range(result[layout.name]) for layout in layouts),
            )

    def read_record(self, path: Path) -> Record | None:
        if not path.is_file() or not h5py.is_hdf5(path):
            return None
        with open_file(path) as file:
            group = file.get(RECORD_GROUP)
            if group is None or not is_marked(group.attrs, "result", path):
                return None
            record: Record = json.loads(group.attrs["record"])
            return record if record["output"]["dataset"] in file else None

    def read_weights(self, path: Path) -> dict[str, Array]:
        with open_file(path) as file:
            return {unquote(name): array[...] for name, array in file[RECORD_GROUP].get("weights", {}).items()}

    def read_checksums(self, path: Path) -> list[Checksums]:
        with open_file(path) as file:
            tables = file.get(CHECKSUMS, {}).values()
            return [Checksums(each.attrs["dataset"], tuple(each.attrs["block"].tolist()), each[...]) for each in tables]

    def added_since(self, path: Path, record: Record) -> list[str]:
        with open_file(path) as file:
            return sorted(set(links(file)) - set(record["contents"]))


@contextlib.contextmanager
def described_result(
    path: Path, layouts: Sequence[DatasetLayout], metadata: Sequence[SourceMetadata]
) -> Iterator[Description]:
    """For a result of another format: what an HDF5 one would carry over. That is built at `path`, for the while."""
    with contextlib.ExitStack() as stack:
        stack.callback(path.unlink, missing_ok=True)
        file, (source_file, source) = (
            stack.enter_context(create_file(path)),
            stack.enter_context(opened(metadata[0].source)),
        )
        datasets = [file.create_dataset(each.name, each.shape, each.dtype, track_order=True) for each in layouts]
        if source_file:
            carry_over(source_file, source, datasets, metadata)
        for dataset in datasets:
            for name in RANGES:  # nothing would check them
                dataset.attrs.pop(name, None)
        yield description_of(file)


def _create_dataset(
    file: h5py.File, number: int, layout: DatasetLayout, limits: tuple[int | None, ...] | None, fill: float | None
) -> tuple[h5py.Dataset, h5py.Dataset]:
    """Its checksums end its last unit. Also returns a dataset that holds the gap before them until it is closed."""
    require_group(file, posixpath.dirname(layout.name))
    options = {"chunks": layout.chunks, "maxshape": limits, "track_order": True, "fillvalue": fill}
    options |= filter_options(layout.compression) or {"dcpl": _allocated_at_once()}
    dataset = file.create_dataset(layout.name, layout.shape, layout.dtype, **options)
    rest = (
        0
        if layout.compression
        else -(layout.raw_bytes + math.prod(layout.block_counts) * CHECKSUM_TYPE.itemsize) % UNIT
    )
    gap = file.create_dataset(None, (rest,), np.uint8, dcpl=_allocated_at_once())
    table = require_group(file, CHECKSUMS).create_dataset(
        str(number), layout.block_counts, CHECKSUM_TYPE, dcpl=_allocated_at_once()
    )
    table.attrs.update(dataset=layout.name, block=layout.block)
    return dataset, gap


def _overlap(one: str, other: str) -> bool:
    one, other = one.rstrip("/") + "/", other.rstrip("/") + "/"
    return one.startswith(other) or other.startswith(one)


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
