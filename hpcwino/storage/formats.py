"""The file formats. A new one is a module with a Source, and a row here."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hpcwino.storage.address import Address
from hpcwino.storage.hdf5 import result, source
from hpcwino.storage.hdf5.files import library_versions
from hpcwino.storage.protocols import Nodata, Source, Target


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    describe: Callable[[Address, Nodata], Source]
    target: Target | None = None  # None if it is only read
    versions: Callable[[], dict[str, str]] = dict  # of its libraries, for reports


# The first that fits counts. HDF5 files go by any name.
FORMATS = [
    Format(("",), source.describe, result.Hdf5Target(), library_versions),
]


def _fitting(path: Path) -> list[Format]:
    return [each for each in FORMATS if path.name.lower().endswith(each.suffixes)]


def describe_source(address: Address, nodata: Nodata = None) -> Source:
    return _fitting(address.file)[0].describe(address, nodata)


def target_for(path: Path) -> Target:
    return next(each.target for each in _fitting(path) if each.target)
