"""Finds a dataset in its file, and checks that all of it can be read."""

import itertools
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from hpcwino.storage.files import RECORD_GROUP, open_file

LISTED_CHOICES = 20
MAX_NESTING = 16
NAMES_OF_KINDS = {"c": "complex", "V": "compound", "S": "string", "U": "string", "O": "variable-length"}


def only_name(file: h5py.File) -> str:
    """The name of the only dataset that is not a coordinate."""
    choices = _choices(file)
    if len(choices) != 1:
        raise ValueError(f"name a dataset, as in {file.filename}:/path. {_offer(choices)}")
    return choices[0]


def find_dataset(file: h5py.File, name: str) -> h5py.Dataset:
    node = follow(file, name)[-1]
    if not isinstance(node, h5py.Dataset):
        raise ValueError(f"{file.filename}:{name} is a group, not a dataset. {_offer(_choices(file))}")
    return node


def follow(file: h5py.File, name: str) -> list[h5py.HLObject]:
    """Each object on the way to a name."""
    nodes = [file]
    for part in filter(None, name.split("/")):
        link = nodes[-1].get(part, getlink=True) if isinstance(nodes[-1], h5py.Group) else None
        if link is None:
            raise ValueError(f"{file.filename} has no {name}. {_offer(_choices(file))}")
        try:
            nodes.append(nodes[-1][part])
        except (KeyError, RuntimeError, OSError) as error:
            if isinstance(link, h5py.HardLink):
                raise OSError(f"{file.filename}:{name} is damaged: {error}") from None
            goal = f"{link.filename}:{link.path}" if isinstance(link, h5py.ExternalLink) else link.path
            raise ValueError(
                f"{file.filename}:{name} goes through a broken link to {goal}, which cannot be opened."
            ) from None
    return nodes


def links(group: h5py.Group, prefix: str = "", above: tuple[h5py.Group, ...] = ()) -> Iterator[str]:
    """The name of every link below a group. Only hard links lead further down."""
    for name in group:
        yield f"{prefix}/{name}"
        if isinstance(group.get(name, getlink=True), h5py.HardLink):
            child = group[name]
            if isinstance(child, h5py.Group) and child not in (*above, group):
                yield from links(child, f"{prefix}/{name}", (*above, group))


def attribute_words(node: h5py.HLObject, name: str) -> list[str]:
    """The words of a text attribute, however it is stored."""
    items = np.ravel(node.attrs.get(name, ""))
    texts = (item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items)
    return " ".join(texts).split()


def _choices(file: h5py.File) -> list[str]:
    datasets: dict[h5py.Dataset, str] = {}
    coordinates: set[str] = set()
    for name in links(file):
        try:
            node = file[name]
        except (KeyError, RuntimeError, OSError):
            continue
        if isinstance(node, h5py.Dataset) and not name.startswith(f"{RECORD_GROUP}/") and not node.is_scale:
            datasets.setdefault(node, name)
        for attribute in ("coordinates", "bounds", "grid_mapping"):
            words = attribute_words(node, attribute)
            coordinates.update(posixpath.join(posixpath.dirname(name), word) for word in words)
    return [name for name in datasets.values() if name not in coordinates]


def _offer(choices: list[str]) -> str:
    if not choices:
        return "The file holds no dataset."
    more = f" and {len(choices) - LISTED_CHOICES} more" if len(choices) > LISTED_CHOICES else ""
    return f"The file holds {', '.join(choices[:LISTED_CHOICES])}{more}."


def check_numbers(dtype: np.dtype[np.generic], shape: tuple[int, ...] | None, label: str) -> None:
    if dtype.kind not in "biuf":
        kind = "string" if h5py.check_string_dtype(dtype) else NAMES_OF_KINDS.get(dtype.kind, str(dtype))
        if dtype.names == ("real", "imag"):
            kind = "complex"
        raise TypeError(f"{label} holds {kind} data; expected real numbers.")
    if not shape:
        raise ValueError(f"{label} has no axes; expected an array.")
    if 0 in shape:
        raise ValueError(f"{label} has the shape {shape}: axis {shape.index(0)} is empty.")


def filters_of(dataset: h5py.Dataset) -> list[tuple[int, str]]:
    plist = dataset.id.get_create_plist()
    entries = (plist.get_filter(index) for index in range(plist.get_nfilters()))
    return [(code, name.decode(errors="replace")) for code, _, _, name in entries]


def load_filters(dataset: h5py.Dataset) -> None:
    """Make sure that HDF5 can decode the dataset's chunks."""
    for code, name in filters_of(dataset):
        if not h5py.h5z.filter_avail(code):
            load_plugins()
        if not h5py.h5z.filter_avail(code):
            raise ValueError(
                f"{dataset.file.filename}:{dataset.name} needs the unknown HDF5 filter {code} "
                f"({name or 'unnamed'}). Name the folder of its plugin in HDF5_PLUGIN_PATH."
            )


def load_plugins() -> None:
    import hdf5plugin  # noqa: F401  (slow to import, and most files need none)


def stored_parts(dataset: h5py.Dataset, depth: int = 0) -> Iterator[h5py.Dataset]:
    """The dataset and, if it is virtual, each of its sources. HDF5 reads a missing one as fill values."""
    load_filters(dataset)
    yield dataset
    if not dataset.is_virtual:
        return
    label = f"the virtual dataset {dataset.file.filename}:{dataset.name}"
    if depth > MAX_NESTING:
        raise ValueError(f"{label} is its own source.")
    for path, name in _virtual_sources(dataset, label):
        with open_file(path) as file:
            try:
                source = find_dataset(file, name)
            except ValueError as error:
                raise ValueError(f"{label} lacks a source: {error}") from None
            yield from stored_parts(source, depth + 1)


def _virtual_sources(dataset: h5py.Dataset, label: str) -> Iterator[tuple[Path, str]]:
    plist = dataset.id.get_create_plist()
    mappings = range(plist.get_virtual_count())
    patterns = dict.fromkeys((plist.get_virtual_filename(i), plist.get_virtual_dsetname(i)) for i in mappings)
    for pattern in patterns:
        # "%b" numbers a series of sources, which ends before the first missing one.
        is_series = any("%b" in text.replace("%%", "") for text in pattern)
        for number in itertools.count() if is_series else [0]:
            file_name, name = (
                "%".join(part.replace("%b", str(number)) for part in text.split("%%")) for text in pattern
            )
            path = _locate(file_name, Path(dataset.file.filename))
            if number > 0 and (path is None or not _holds(path, name)):
                break
            if path is None:
                raise FileNotFoundError(f"{label} lacks its source file {file_name}.")
            yield path, name


def _holds(path: Path, name: str) -> bool:
    with open_file(path) as file:
        return name in file


def _locate(name: str, parent: Path) -> Path | None:
    """Where HDF5 finds a virtual source: see H5Pset_virtual."""
    if name == ".":
        return parent
    path = Path(name)
    if path.is_absolute():
        if path.is_file():
            return path
        path = Path(path.name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(parent.parent)).split(":")
    folders = [*map(Path, filter(None, prefixes)), parent.parent, Path(), parent.resolve().parent]
    return next((folder / path for folder in folders if (folder / path).is_file()), None)
