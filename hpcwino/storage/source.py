"""What one rank learns about a source dataset, and tells the others."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcwino.storage.address import Address
from hpcwino.storage.boxes import Array, Shape
from hpcwino.storage.changes import State, Watch
from hpcwino.storage.files import open_file
from hpcwino.storage.lookup import check_numbers, filters_of, find_dataset, follow, only_name, stored_parts
from hpcwino.storage.packing import Nodata, Packing, packing_of


class Stamp(NamedTuple):
    """Tells whether a file is still the same."""

    path: str
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: str | Path) -> "Stamp":
        status = os.stat(path)
        return cls(os.path.realpath(path), status.st_size, status.st_mtime_ns)

    def holds(self) -> bool:
        return os.path.exists(self.path) and Stamp.of(self.path) == self


@dataclass(frozen=True)
class Source:
    address: Address  # as the user gave it, with the name filled in
    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape | None  # for a virtual dataset, those of its sources
    is_compressed: bool
    needs_plugins: bool
    packing: Packing
    files: tuple[Stamp, ...]  # all that the values come from
    mappings: Array | None  # of a virtual dataset: (mapping, first or last, axis)
    nodata: Nodata = None
    doubt: str | None = None  # why a job must not take its values as they are read
    states: tuple[State, ...] = ()  # of its files, when it was described

    def check_unchanged(self) -> None:
        """On the node that described it, since another may see other inodes."""
        Watch(self.states).check()


def describe_source(address: Address, nodata: Nodata = None) -> Source:
    try:
        return _describe(address, nodata)
    except (RuntimeError, KeyError) as error:  # h5py's words for a structure that it cannot follow
        raise OSError(f"{address} is damaged: {error}") from None


def _describe(address: Address, nodata: Nodata) -> Source:
    with open_file(address.file) as file:
        name = address.name or only_name(file)
        dataset = find_dataset(file, name)
        address = Address(address.file, name)
        check_numbers(dataset.dtype, dataset.shape, str(address))
        paths = [node.file.filename for node in follow(file, name)]
        chunks, codes = None, set()
        for part in stored_parts(dataset):
            paths += [part.file.filename, *(entry[0] for entry in part.external or ())]
            codes |= {code for code, _ in filters_of(part)}
            if part.chunks and not chunks:
                chunks = ((1,) * dataset.ndim + part.chunks)[-dataset.ndim :]
        return Source(
            address=address,
            shape=dataset.shape,
            dtype=dataset.dtype,
            chunks=chunks,
            is_compressed=bool(codes),
            needs_plugins=any(code >= h5py.h5z.FILTER_RESERVED for code in codes - {h5py.h5z.FILTER_LZF}),
            packing=packing_of(dataset, nodata),
            files=tuple(sorted({Stamp.of(path) for path in set(paths)})),
            mappings=_mappings(dataset) if dataset.is_virtual else None,
            nodata=nodata,
            states=tuple(map(State.of, set(paths))),
        )


def _mappings(dataset: h5py.Dataset) -> Array:
    plist = dataset.id.get_create_plist()
    bounds = np.zeros((plist.get_virtual_count(), 2, dataset.ndim), np.int64)
    bounds[:, 1] = dataset.shape
    for index in range(len(bounds)):
        space = plist.get_virtual_vspace(index)
        is_regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
        is_endless = is_regular and any(h5py.h5s.UNLIMITED in part for part in space.get_regular_hyperslab())
        if not is_endless:
            bounds[index] = space.get_select_bounds() or 0
    return bounds


def read_array(address: Address) -> Array:
    """A whole small array, such as weights, from a dataset or a .npy file."""
    if address.file.suffix.lower() == ".npy":
        try:
            array: Array = np.load(address.file)
        except (ValueError, EOFError):
            raise ValueError(f"{address.file} is not a whole .npy file of numbers.") from None
        check_numbers(array.dtype, array.shape, str(address))
        return array
    source = describe_source(address)
    with open_file(address.file) as file:
        array = file[source.address.name][...]
    if source.packing == Packing():
        return array
    unpacked = np.empty(array.shape, np.float64)
    source.packing.unpack(array, unpacked)
    return unpacked
