"""Writing files, and putting finished ones in place."""

import errno
import os
import re
import shutil
from pathlib import Path

from hpcwino.storage.caches import refresh

# Nodes may cache and write back this much as one: it is the page of an A64FX, and so the unit of LLIO.
UNIT = 2**16
MAX_WRITE_BYTES = 2**30
# What file managers leave in a folder that they have shown.
LITTER = re.compile(r"\.DS_Store|\._.*|\.directory|Thumbs\.db|desktop\.ini")

PathLike = str | os.PathLike[str]


def sync(path: PathLike) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for name in (*names, "."):
            sync(os.path.join(parent, name))


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def sync_data(descriptor: int) -> None:
    getattr(os, "fdatasync", os.fsync)(descriptor)  # macOS has no fdatasync


def check_folder(target: Path) -> None:
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder of {target} does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"the folder of {target} is not writable.")


def check_new(target: Path) -> None:
    check_folder(target)
    refresh(target)
    if os.path.lexists(target):
        raise FileExistsError(f"{target} exists, and hpcwino never modifies a file. Choose another name.")


def publish(finished: Path, target: Path, *, replace: bool = False) -> None:
    """Give a finished file its name, in one step that survives a crash."""
    sync(finished)
    if not replace:
        check_new(target)
    elif finished.is_dir() and target.is_dir():  # a folder cannot be replaced, so the old one goes beside the work
        os.replace(target, finished.with_name("replaced"))
    os.replace(finished, target)
    sync(target.parent)


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    """Write everything, though one call moves less than 2 GiB and may stop short."""
    rest = memoryview(data)
    while rest:
        written = os.pwrite(descriptor, rest[:MAX_WRITE_BYTES], offset)
        rest, offset = rest[written:], offset + written


def read_at(descriptor: int, out: memoryview, offset: int) -> int:
    """Fill `out`, unless the file ends first. Returns the count."""
    done = 0
    while done < len(out) and (count := os.preadv(descriptor, [out[done : done + MAX_WRITE_BYTES]], offset + done)):
        done += count
    return done


def truncated(path: PathLike) -> OSError:
    return OSError(f"{path} is truncated: it is shorter than its header says. Copy it again.")
