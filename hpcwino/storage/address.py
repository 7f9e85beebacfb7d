"""Names of datasets: `file.h5:/path`."""

import os
import posixpath
from pathlib import Path
from typing import NamedTuple

from hpcwino.storage.files import PathLike

SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".nxs", ".mat", ".zarr", ".tif", ".tiff", ".npy")


class Address(NamedTuple):
    file: Path
    name: str | None  # absolute within the file

    def __str__(self) -> str:
        return f"{self.file}:{self.name}" if self.name else str(self.file)


def parse_address(address: PathLike) -> Address:
    """Split at the colon that ends the file's name, which may hold colons of its own."""
    text = os.path.expanduser(os.fspath(address))
    if not text:
        raise ValueError("a dataset's address is empty; expected one such as file.h5:/path.")
    if os.path.isfile(text):
        return Address(Path(text), None)
    splits = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == ":"]
    likely = (
        [split for split in splits if os.path.isfile(split[0])]
        or [split for split in splits if split[0].lower().rstrip("/").endswith(SUFFIXES)]
        or [split for split in splits if split[1].startswith("/") and not os.path.isdir(split[0] + ":")]
    )
    if not likely:
        return Address(Path(text), None)
    file, name = likely[-1]
    return Address(Path(file), absolute_name(name) if name.strip("/") else None)


def absolute_name(name: str) -> str:
    return posixpath.normpath("/" + name.strip("/"))
