"""The file formats. A new one is a module with a Source, and a row here."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hpcwino.storage import npy, tiff
from hpcwino.storage.address import Address
from hpcwino.storage.foreign import HEAD_BYTES, URL_SCHEMES, refusal
from hpcwino.storage.hdf5 import result as hdf5_result
from hpcwino.storage.hdf5 import source as hdf5_source
from hpcwino.storage.hdf5.files import is_hdf5, library_versions
from hpcwino.storage.protocols import Nodata, Source, Target
from hpcwino.storage.zarr import result as zarr_result
from hpcwino.storage.zarr import source as zarr_source
from hpcwino.storage.zarr.library import is_node


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # they choose a target's format
    recognises: Callable[[Path, bytes], bool]  # a source, by its path and its first bytes
    describe: Callable[[Address, Nodata], Source]
    target: Target | None = None  # None if it is only read
    versions: Callable[[], dict[str, str]] = dict  # of its libraries, for reports


TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# The first that fits counts. HDF5 files go by any name.
FORMATS = [
    Format("Zarr", (".zarr",), lambda path, _: is_node(path), zarr_source.describe, zarr_result.ZarrTarget()),
    Format("TIFF", (".tif", ".tiff"), lambda _, head: head.startswith(TIFF_STARTS), tiff.describe),
    Format(".npy", (".npy",), lambda _, head: head.startswith(b"\x93NUMPY"), npy.describe),
    Format(
        "HDF5", ("",), lambda path, _: is_hdf5(path), hdf5_source.describe, hdf5_result.Hdf5Target(), library_versions
    ),
]


def describe_source(address: Address, nodata: Nodata = None) -> Source:
    if str(address.file) in URL_SCHEMES and not address.file.exists():
        raise ValueError(f"{address.file}:// names a remote file, but hpcwino reads only from file systems. Copy it.")
    head = b""
    if not address.file.is_dir():
        with open(address.file, "rb") as stream:
            head = stream.read(HEAD_BYTES)
    for each in FORMATS:
        if each.recognises(address.file, head):
            return each.describe(address, nodata)
    raise ValueError(refusal(address.file, head))


def target_for(path: Path) -> Target:
    """By its name or that behind its link. A result that was renamed keeps its format."""
    names = [name.lower() for name in (path.name, os.path.basename(os.path.realpath(path)))]
    if is_node(path) or is_hdf5(path):
        return next(each.target for each in FORMATS if each.target and each.recognises(path, b""))
    chosen = next(each for each in FORMATS if any(name.endswith(each.suffixes) for name in names))
    if not chosen.target:
        raise ValueError(f"hpcwino reads {chosen.name}, but does not write it. Name {path} .h5, .nc or .zarr.")
    return chosen.target
