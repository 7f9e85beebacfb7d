"""Values that lie in other files: virtual datasets and external raw data. HDF5 reads zeros for any that are absent."""

import itertools
import math
import os
import resource
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import h5py

from hpcwino.planning.boxes import Box, Shape
from hpcwino.storage.hdf5.files import open_file
from hpcwino.storage.hdf5.lookup import find_dataset, load_filters
from hpcwino.storage.hdf5.selections import (
    MAX_PARTS,
    Pattern,
    Selection,
    TooManyParts,
    check_parts,
    pair_up,
    patterns_of,
    selection_of,
    size_of,
)

MAX_NESTING = 16
LOOKED_AHEAD = 8  # numbers past the end of a series


class VirtualMapping(NamedTuple):
    path: Path
    name: str
    pairs: list[tuple[Box, Box]]  # in the virtual dataset, and in this source


class Virtual:
    """The mappings of a virtual dataset. They stay valid when it is closed."""

    def __init__(self, dataset: h5py.Dataset, depth: int) -> None:
        self.label = f"the virtual dataset {dataset.file.filename}:{dataset.name}"
        if depth > MAX_NESTING:
            raise ValueError(f"{self.label} is its own source, or lies more than {MAX_NESTING} levels deep.")
        self._path, self._plist = Path(dataset.file.filename), dataset.id.get_create_plist()
        self._prefix = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())
        # Asked for the shape, HDF5 opens sources, and takes any that it cannot open for the end of the data.
        self._shape: Shape = (self._plist.get_virtual_vspace(0) if self._plist.get_virtual_count() else dataset).shape
        self._endless_axes: set[int] = set()

    def resolve(self, shape_of: Callable[[Path, str], Shape]) -> tuple[Shape, list[VirtualMapping]]:
        """The present shape, and mappings that are known to lie within their sources. Later ones win."""
        mappings, count = [], 0
        try:
            for index in range(self._plist.get_virtual_count()):
                for mapping in self._mappings(index, shape_of):
                    mappings.append(mapping)
                    check_parts(count := count + len(mapping.pairs))
        except TooManyParts:
            raise self.too_many_parts() from None
        shape = list(self._shape)
        for axis in self._endless_axes:
            shape[axis] = max((box[axis][-1] + 1 for mapping in mappings for box, _ in mapping.pairs), default=0)
        return tuple(shape), mappings

    def too_many_parts(self) -> ValueError:
        return ValueError(f"{self.label} has more than {MAX_PARTS:,} parts, the limit. Run on its sources instead.")

    def _mappings(self, index: int, shape_of: Callable[[Path, str], Shape]) -> Iterator[VirtualMapping]:
        target = self._plist.get_virtual_vspace(index)
        if target.get_select_type() == h5py.h5s.SEL_NONE:
            return
        source, patterns = self._plist.get_virtual_srcspace(index), patterns_of(target) or []
        endless, grows = _endless_axis(patterns), _endless_axis(patterns_of(source) or [])
        self._endless_axes.update(() if endless is None else [endless])
        texts = self._plist.get_virtual_filename(index), self._plist.get_virtual_dsetname(index)
        is_series = endless is not None and grows is None
        for number, (path, name) in enumerate(self._series(texts) if is_series else [self._required(texts)]):
            shape = shape_of(path, name)
            fault = f"{self.label} maps values that {path}:{name}, of the shape {shape}, does not have."
            if source.get_select_type() != h5py.h5s.SEL_ALL and len(source.shape) != len(shape):
                raise ValueError(fault)
            count = 0 if grows is None else (patterns_of(source) or [])[grows].count_below(shape[grows])
            origin = selection_of(source, shape, count)
            places = _block(patterns, number) if is_series else selection_of(target, self._shape, count)
            if size_of(places) != size_of(origin):
                raise ValueError(
                    f"{self.label} maps {size_of(places):,} values from {path}:{name}, which has the shape {shape}."
                )
            pairs = list(pair_up(places, origin)) if size_of(places) else []
            if any(span[-1] >= length for _, box in pairs for span, length in zip(box, shape, strict=True)):
                raise ValueError(fault)
            yield VirtualMapping(path, name, pairs)

    def _series(self, texts: tuple[str, str]) -> Iterator[tuple[Path, str]]:
        """Sources numbered by "%b". For HDF5 they end before the first that is missing."""
        yield self._required(texts)
        for number in itertools.count(1):
            if not (found := self._present(texts, number)):
                break
            yield found
        for later in range(number + 1, number + 1 + LOOKED_AHEAD):
            if found := self._present(texts, later):
                missing = ":".join(_numbered(texts, number))
                raise FileNotFoundError(f"{self.label} lacks its source {missing}, though {found[0]} follows it.")

    def _present(self, texts: tuple[str, str], number: int) -> tuple[Path, str] | None:
        file_name, name = _numbered(texts, number)
        if (path := self._locate(file_name)) is None:
            return None
        if "%b" in texts[1]:
            with open_file(path) as file:
                return (path, name) if name in file else None
        return path, name

    def _required(self, texts: tuple[str, str]) -> tuple[Path, str]:
        file_name, name = _numbered(texts, 0)
        if (path := self._locate(file_name)) is None:
            prefixes = os.environ.get("HDF5_VDS_PREFIX", "")
            rule = ", where ${ORIGIN} works only at the start of a single folder" * ("${ORIGIN}" in prefixes)
            raise FileNotFoundError(
                f"{self.label} lacks its source file {file_name}. Name its folder in HDF5_VDS_PREFIX{rule}."
            )
        return path, name

    def _locate(self, name: str) -> Path | None:
        """In the order of H5F_prefix_open_file."""
        if name == ".":
            return self._path
        path = Path(name)
        if path.is_absolute():
            if path.is_file():
                return path
            path = Path(path.name)
        prefixes = filter(None, [*os.environ.get("HDF5_VDS_PREFIX", "").split(":"), self._prefix])
        folders = [*map(Path, prefixes), self._path.parent, Path(), self._path.resolve().parent]
        return next((folder / path for folder in folders if (folder / path).is_file()), None)


def _endless_axis(patterns: list[Pattern]) -> int | None:
    return next((axis for axis, pattern in enumerate(patterns) if pattern.is_endless), None)


def _block(patterns: list[Pattern], number: int) -> Selection:
    """The part of an endless selection that one source of a series fills."""
    return [
        (Pattern(each.start + number * each.stride, 1, 1, each.block) if each.is_endless else each).factor(0)
        for each in patterns
    ]


def _numbered(texts: tuple[str, str], number: int) -> list[str]:
    return ["%".join(part.replace("%b", str(number)) for part in text.split("%%")) for text in texts]


def raw_files(dataset: h5py.Dataset) -> list[str]:
    """The external raw files of a dataset, where HDF5 finds them, each known to be long enough."""
    if not dataset.external:
        return []
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    label = f"{dataset.file.filename}:{dataset.name}"
    paths, left = [], math.prod(dataset.shape) * dataset.id.get_type().get_size()
    for name, offset, size in dataset.external:
        path, used = os.path.join(prefix, name), min(size, left)
        left -= used
        if os.path.isfile(path):
            paths.append(path)
        elif used:
            raise FileNotFoundError(f"{label} lacks its raw file {path}. Name its folder in HDF5_EXTFILE_PREFIX.")
        if used and (found := os.path.getsize(path)) < offset + used:
            raise ValueError(f"{path} is truncated: it has {found:,} bytes, but {label} needs {offset + used:,}.")
    return paths


def stored_parts(dataset: h5py.Dataset, depth: int = 0, files: set[Path] | None = None) -> Iterator[h5py.Dataset]:
    """The dataset and each of its virtual sources, for one that HDF5 itself is to read."""
    load_filters(dataset)
    raw_files(dataset)
    yield dataset
    if not dataset.is_virtual:
        return
    virtual, files = Virtual(dataset, depth), set() if files is None else files
    sources = dict.fromkeys(mapping[:2] for mapping in virtual.resolve(_stored_shape)[1])
    files.update(path for path, _ in sources)
    # HDF5 keeps them all open, and reads fill values once it has run out of descriptors.
    if 0 < resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2 * len(files):
        raise ValueError(f"{virtual.label} has too many files to be copied. Raise `ulimit -n` to {2 * len(files)}.")
    for path, name in sources:
        with open_file(path) as file:
            yield from stored_parts(find_dataset(file, name), depth + 1, files)


def _stored_shape(path: Path, name: str) -> Shape:
    with open_file(path) as file:
        return find_dataset(file, name).shape or ()
