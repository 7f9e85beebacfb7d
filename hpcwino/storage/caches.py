"""Gets past what this node remembers of files that another node may have changed."""

import contextlib
import os
from pathlib import Path


def refresh(*paths: Path) -> None:
    """Make this node ask the server what these names mean now."""
    for path in paths:
        # A name that is to be created is never taken from the cache, and a link to a folder is never made.
        with contextlib.suppress(OSError):
            os.link(f"{path.parent}/.", path)  # with the dot, it is a folder even behind a symbolic link


def refresh_by_listing(*paths: Path) -> None:
    """The same for names in one folder, and also in the dearer way that LLIO's manual prescribes."""
    with contextlib.suppress(OSError):
        os.listdir(paths[0].parent)
    refresh(*paths)


def drop_pages(descriptor: int, start: int = 0, length: int = 0) -> None:
    """Drop clean pages, by default of the whole file, and start writing dirty ones back."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_DONTNEED)


def forget(path: Path | str) -> None:
    """Drop a file, or all in a folder, from this node's page cache."""
    for name in (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names):
        forget(name)
    with contextlib.suppress(OSError), open(path, "rb", opener=_open_without_waiting) as stream:
        drop_pages(stream.fileno())


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # it may be a pipe


def open_new(path: Path, flags: int) -> int:
    """Open a name that another node has just made, or one in a folder that it has just made."""
    with contextlib.suppress(FileNotFoundError):
        return os.open(path, flags, 0o666)
    for step in (*reversed(path.parents), path):  # any of the folders may have replaced one of the same name
        refresh_by_listing(step)
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} is not there. All ranks must see the target under one name.") from None
