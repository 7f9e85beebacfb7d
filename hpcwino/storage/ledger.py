"""Which blocks are safely on the disk. Rank 0 alone writes it: lines of JSON, each after its CRC-32."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hpcwino.storage.caches import drop_pages
from hpcwino.storage.files import sync_data, write_at


class Checkpoint(NamedTuple):
    """What one rank has synced since its last checkpoint. Each stands alone, so any can be redone without others."""

    spool: str  # a path within the workspace, which also names the attempt and the rank
    start: int  # of its records in the spool
    stop: int
    blocks: list[tuple[int, int]]  # starts and stops
    checksums: list[int]  # of each block in each dataset
    counts: dict[str, int]

    @property
    def numbers(self) -> list[int]:
        return [block for span in self.blocks for block in range(*span)]

    def stretch(self, folder: Path) -> tuple[Path, range]:
        return folder / self.spool, range(self.start, self.stop)


def remaining(checkpoints: Iterable[Checkpoint], blocks: int) -> list[range]:
    done = sorted(span for checkpoint in checkpoints for span in checkpoint.blocks)
    gaps = map(range, (0, *(stop for _, stop in done)), (*(start for start, _ in done), blocks))
    return [gap for gap in gaps if gap]


class Ledger:
    """Of one attempt. It begins with a heading, and with what the attempt takes over from earlier ones."""

    def __init__(self, path: Path, heading: dict[str, Any], inherited: Iterable[Checkpoint]) -> None:
        self._descriptor, self._length = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), 0
        try:
            self.append([heading, *inherited])
        except OSError:
            self.close()
            raise
        self._first_length = self._length

    def append(self, entries: Iterable[object]) -> None:
        texts = (json.dumps(entry).encode() for entry in entries)
        data = b"".join(b"%08x %s\n" % (zlib.crc32(text), text) for text in texts)
        write_at(self._descriptor, data, self._length)
        sync_data(self._descriptor)
        self._length += len(data)

    def revoke(self) -> None:
        """Forget this attempt's blocks."""
        os.ftruncate(self._descriptor, self._first_length)
        os.fsync(self._descriptor)
        self._length = self._first_length

    def close(self) -> None:
        os.close(self._descriptor)


def read_ledger(path: Path) -> tuple[dict[str, Any] | None, list[Checkpoint]]:
    """The heading and the checkpoints, but for damaged lines."""
    heading, checkpoints = None, []
    for entry in _entries(path):
        if isinstance(entry, dict):
            heading = entry
        else:
            checkpoints.append(Checkpoint(*entry))
    return heading, checkpoints


def _entries(path: Path) -> Iterator[Any]:
    if path.is_file():
        with open(path, "rb") as stream:
            drop_pages(stream.fileno())
            for line in stream:
                if (text := line[9:-1]) and line[:9] == b"%08x " % zlib.crc32(text):
                    yield json.loads(text)
