"""The files of a job on its way: TARGET.partial, and the folder TARGET.progress beside it."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from hpcwino.storage.files import publish, sync
from hpcwino.storage.ledger import Ledger
from hpcwino.storage.result import read_record

OWN_FILES = ("lock", "ledger", "draft")
LOCK_SECONDS = 2.0  # a launcher may return before the ranks that it has killed are gone


def _flock(descriptor: int) -> None:
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)
    raise BlockingIOError


class Workspace:
    def __init__(self, target: Path) -> None:
        if target.is_dir():
            raise IsADirectoryError(f"{target} is a folder; the target must be a new file, such as out.h5:/data.")
        self.target = target
        self.partial = target.with_name(f"{target.name}.partial")
        self.folder = target.with_name(f"{target.name}.progress")
        self.draft = self.folder / "draft"
        self.ledger = Ledger(self.folder / "ledger")
        self._lock: int | None = None

    def lock_if_begun(self) -> None:
        """Keep a second job out, without making a file for a job that may yet be refused."""
        if os.path.lexists(self.folder):
            if not self.folder.is_dir() or not all(map(self._is_own, self.folder.iterdir())):
                raise FileExistsError(f"{self.folder} is in the way: hpcwino needs that name. Move it.")
            self._take_lock()

    def lock(self) -> None:
        if self._lock is None:
            try:
                self.folder.mkdir()
            except FileExistsError:
                raise self._busy() from None
            self._take_lock()

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _take_lock(self) -> None:
        path = self.folder / "lock"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _flock(descriptor)
            os.stat(path)  # the last holder may have just finished, and removed it
        except OSError as error:
            if isinstance(error, BlockingIOError | FileNotFoundError):
                os.close(descriptor)
                raise self._busy() from None
        self._lock = descriptor

    def _busy(self) -> OSError:
        return BlockingIOError(f"another job is writing {self.target}. Wait for it, or choose another target.")

    @staticmethod
    def _is_own(path: Path) -> bool:
        return path.name in OWN_FILES or path.suffix == ".spool" or path.name.startswith(".nfs")

    def _clear(self) -> None:
        for path in self.folder.iterdir():
            if path.name != "lock" and not path.name.startswith(".nfs"):
                path.unlink()

    def begin(self, create: Callable[[Path], None]) -> None:
        """Start afresh. The old ledger is gone from the disk before the new partial file has its name."""
        self._clear()
        self.partial.unlink(missing_ok=True)
        create(self.draft)
        self.resume()
        publish(self.draft, self.partial)

    def resume(self) -> None:
        self.ledger.path.touch()
        sync(self.folder)

    def remove(self) -> None:
        self.partial.unlink(missing_ok=True)
        self._clear()
        (self.folder / "lock").unlink(missing_ok=True)
        self.unlock()  # NFS keeps a deleted file in its folder while it is open
        shutil.rmtree(self.folder, ignore_errors=True)

    def tidy(self, fingerprint: object) -> None:
        """Remove what a kill left behind just after this job had named its result."""
        record = read_record(self.partial)
        is_ours = record["fingerprint"] == fingerprint if record else not os.path.lexists(self.partial)
        if self._lock is not None and is_ours:
            self.remove()

    def free_bytes(self, *, with_partial: bool) -> int:
        taken = self.partial.stat().st_blocks * 512 if with_partial and self.partial.exists() else 0
        return shutil.disk_usage(self.target.parent).free + taken
