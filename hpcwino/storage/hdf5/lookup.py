"""Finds a dataset in its file, and checks that all of it can be read."""

import contextlib
import posixpath
from collections.abc import Iterator

import h5py
import numpy as np

from hpcwino.storage.hdf5.files import RECORD_GROUP, attribute_words, lacks_locks
from hpcwino.storage.hdf5.netcdf import COMPANIONS, NOT_A_COORDINATE, is_bare

LISTED_CHOICES = 20
NAMES_OF_KINDS = {
    "c": "complex",
    "V": "compound",
    "S": "string",
    "U": "string",
    "O": "variable-length",
    "T": "string",
}


def only_name(file: h5py.File) -> str:
    """The name of the only dataset that is not a coordinate."""
    choices = _choices(file)
    if len(choices) != 1:
        raise ValueError(f"name a dataset, as in {file.filename}:/path. {offer(choices)}")
    return choices[0]


def stored_name(file: h5py.File, name: str) -> str:
    """HDF5's name for what the user calls `name`."""
    group, base = posixpath.split(name)
    renamed = posixpath.join(group, NOT_A_COORDINATE + base)
    with contextlib.suppress(KeyError, RuntimeError, OSError):  # `follow` explains a broken link
        if renamed in file:
            return renamed
    return name


def find_dataset(file: h5py.File, name: str) -> h5py.Dataset:
    node = follow(file, name)[-1]
    if not isinstance(node, h5py.Dataset):
        raise ValueError(f"{file.filename}:{name} is a group, not a dataset. {offer(_choices(file))}")
    return node


def follow(file: h5py.File, name: str) -> list[h5py.HLObject]:
    """Each object on the way to a name."""
    nodes = [file]
    for part in filter(None, name.split("/")):
        link = nodes[-1].get(part, getlink=True) if isinstance(nodes[-1], h5py.Group) else None
        if link is None:
            raise ValueError(f"{file.filename} has no {name}. {offer(_choices(file))}")
        try:
            nodes.append(nodes[-1][part])
        except (KeyError, RuntimeError, OSError) as error:
            if lacks_locks(error):
                raise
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


def members(file: h5py.File, name: str) -> Iterator[tuple[str, h5py.HLObject]]:
    """An object and all that lies below it, with their names."""
    yield name, (node := follow(file, name)[-1])
    for path in links(node, name) if isinstance(node, h5py.Group) else ():
        yield path, follow(file, path)[-1]


def _choices(file: h5py.File) -> list[str]:
    datasets: dict[h5py.Dataset, str] = {}
    coordinates: set[str] = set()
    for name in links(file):
        try:
            node = file[name]
        except (KeyError, RuntimeError, OSError) as error:
            if lacks_locks(error):
                raise
            continue
        if isinstance(node, h5py.Dataset) and not name.startswith(f"{RECORD_GROUP}/") and not node.is_scale:
            datasets.setdefault(node, name)
        # NeXus names the axes on their group, and CF its coordinates on the variable.
        is_group = isinstance(node, h5py.Group)
        words = _nexus_axes(node) if is_group else (word for key in COMPANIONS for word in attribute_words(node, key))
        group = name if is_group else posixpath.dirname(name)
        coordinates.update(posixpath.normpath(posixpath.join(group, word.rstrip(":"))) for word in words)
    return [name for name in datasets.values() if name not in coordinates]


def _nexus_axes(group: h5py.Group) -> list[str]:
    indexed = [key.removesuffix("_indices") for key in map(str, group.attrs) if key.endswith("_indices")]
    return [*attribute_words(group, "axes"), *indexed]


def offer(choices: list[str]) -> str:
    if not choices:
        return "The file holds no dataset."
    choices = [name.replace(f"/{NOT_A_COORDINATE}", "/") for name in choices]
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


def check_meaning(dataset: h5py.Dataset, label: str) -> None:
    """Refuse numbers that stand for something else."""
    if dataset.attrs.get("MATLAB_empty"):
        raise ValueError(f"{label} is an empty MATLAB array: the file holds only its shape.")
    kind = "".join(attribute_words(dataset, "MATLAB_class"))
    if kind == "char" or "MATLAB_object_decode" in dataset.attrs:
        raise TypeError(f"{label} holds MATLAB's {kind} data; expected real numbers.")
    if is_bare(dataset):
        raise ValueError(f"{label} is a NetCDF dimension, which has no values. {offer(_choices(dataset.file))}")


def filters_of(dataset: h5py.Dataset) -> list[tuple[int, str]]:
    plist = dataset.id.get_create_plist()
    entries = (plist.get_filter(index) for index in range(plist.get_nfilters()))
    return [(code, name.decode(errors="replace")) for code, _, _, name in entries]


def load_filters(dataset: h5py.Dataset) -> None:
    """Make sure that HDF5 can decode the dataset's chunks."""
    for code, name in filters_of(dataset):
        if is_plugin(code):
            load_plugins()
        if not h5py.h5z.filter_avail(code):
            raise ValueError(
                f"{dataset.file.filename}:{dataset.name} needs the unknown HDF5 filter {code} "
                f"({name or 'unnamed'}). Name the folder of its plugin in HDF5_PLUGIN_PATH."
            )


def is_plugin(code: int) -> bool:
    return bool(code >= h5py.h5z.FILTER_RESERVED and code != h5py.h5z.FILTER_LZF)


def load_plugins() -> None:
    # `import netCDF4` points HDF5_PLUGIN_PATH at its own plugins, which call another copy of HDF5.
    for index in reversed(range(h5py.h5pl.size())):
        if h5py.h5pl.get(index).endswith(b"netCDF4/plugins"):
            h5py.h5pl.remove(index)
    import hdf5plugin  # noqa: F401  (slow to import, and most files need none)
