"""Opening HDF5 files with clear errors, and reading their text."""

import errno
import io
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np

from hpcwino.engine.scratch import PAGE
from hpcwino.storage.files import PathLike, truncated
from hpcwino.storage.foreign import HEAD_BYTES, refusal

RECORD_GROUP = "/hpcwino"
# HDF5 1.10's structures: older ones need a table of chunk addresses, and newer ones shut out its tools.
LIBRARY_VERSIONS = ("v110", "v110")

T = TypeVar("T")

_without_locks = threading.Event()


def library_versions() -> dict[str, str]:
    return {"h5py": h5py.__version__, "hdf5": h5py.version.hdf5_version}


def is_hdf5(path: Path) -> bool:
    return path.is_file() and bool(h5py.is_hdf5(path))


def open_file(path: PathLike) -> h5py.File:
    """The file, for reading."""
    with open(path, "rb") as stream:
        head = stream.read(HEAD_BYTES)
    if not h5py.is_hdf5(path):
        raise ValueError(refusal(Path(path), head))
    try:
        return _open_with_or_without_lock(path)
    except OSError as error:
        raise explain_refusal(path, error) from None


def explain_refusal(path: PathLike, error: Exception) -> OSError:
    """HDF5's reason for not opening a file, in the user's terms."""
    if isinstance(error, BlockingIOError) or "already open for" in str(error):
        return OSError(f"{path} is held open by a writer. Let it finish; if it crashed, `h5clear -s` frees the file.")
    if "truncated file" in str(error):
        return truncated(path)
    return OSError(f"{path} cannot be opened: {error}")


def _open_with_or_without_lock(path: PathLike) -> h5py.File:
    try:
        return h5py.File(path, "r", locking=False if _without_locks.is_set() else None)
    except OSError as error:
        # File systems say in many ways that they have no locks: Cray's DVS with 524, which has no name.
        if isinstance(error, BlockingIOError) or "lock" not in str(error).lower():
            raise
    return h5py.File(path, "r", locking=False)


def even_without_locks(action: Callable[[], T]) -> T:
    """HDF5 opens linked files as it opened the first, though they may lie on a file system without locks."""
    try:
        return action()
    except (OSError, RuntimeError, KeyError) as error:
        if not lacks_locks(error):
            raise
    _without_locks.set()
    return action()


def lacks_locks(error: Exception) -> bool:
    return "unable to lock file" in str(error) and f"errno = {errno.EWOULDBLOCK}," not in str(error)


def create_file(path: PathLike) -> h5py.File:
    """A new file that only this process knows of, so that it needs no lock."""
    # Large datasets start on a page, so that ranks seldom write to the same one.
    alignment = {"alignment_threshold": 2**16, "alignment_interval": PAGE}
    return h5py.File(path, "w", libver=LIBRARY_VERSIONS, locking=False, track_order=True, **alignment)


def reopen_file(path: PathLike | io.RawIOBase) -> h5py.File:
    """A draft from `create_file`, by its path or as a stream, for adding to it."""
    return h5py.File(path, "r+", libver=LIBRARY_VERSIONS, locking=False)


def attribute_texts(node: h5py.HLObject, name: str) -> list[str]:
    """The items of a text attribute, however it is stored."""
    items = np.ravel(node.attrs.get(name, ()))
    return [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]


def attribute_words(node: h5py.HLObject, name: str) -> list[str]:
    return " ".join(attribute_texts(node, name)).split()


def attribute_text(node: h5py.HLObject, name: str) -> str:
    return " ".join(attribute_words(node, name))
