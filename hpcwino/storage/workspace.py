"""The files of a job on its way: TARGET.partial, and the folder TARGET.progress beside it.

Each attempt has a folder there under a random name, and writes only through names within it. It takes over the
result of an earlier attempt by renaming it, which the server does for one job only.
"""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from hpcwino.storage.caches import refresh, refresh_by_listing
from hpcwino.storage.files import LITTER, remove, sync
from hpcwino.storage.formats import target_for
from hpcwino.storage.lease import NAME as LEASE
from hpcwino.storage.lease import Lease
from hpcwino.storage.ledger import Checkpoint, Ledger, read_ledger
from hpcwino.storage.shared_file import SharedFile

ATTEMPT = re.compile(r"[0-9a-f]{16}")
DISPOSABLE = re.compile(rf"{LITTER.pattern}|lock|ledger|draft|[0-9a-f]{{16}}\.spool")  # with the files of format 1
SPOOLS_PER_FOLDER = 500  # Fugaku allows 1,000 files to be made in a folder at once


class LostClaim(OSError):
    """This attempt's files are gone."""


class Saved(NamedTuple):
    """The work that earlier attempts have left."""

    record: dict[str, Any]
    result: SharedFile
    checkpoints: list[Checkpoint]


class Workspace:
    """Made on rank 0. The other ranks get a copy, and use only its paths."""

    def __init__(self, target: Path) -> None:
        refresh(target)
        self.format = target_for(target)
        if target.is_dir() and not self.format.is_folder:
            raise IsADirectoryError(f"{target} is a folder; the target must be a new file, such as out.h5:/data.")
        self.target = Path(os.path.realpath(target)) if target.is_symlink() else target
        self.partial = self.target.with_name(f"{self.target.name}.partial")
        self.folder = self.target.with_name(f"{self.target.name}.progress")
        self._attempt = secrets.token_hex(8)
        self.draft, self.result = (self.folder / self._attempt / name for name in ("draft", "result"))
        self._lease: Lease | None = None

    def spool(self, rank: int) -> str:
        return f"{self._attempt}/{rank // SPOOLS_PER_FOLDER}/{rank}.spool"

    def claim(self, *, threaded: bool) -> None:
        """Keep other jobs out. If nothing follows, `release` leaves all as it was."""
        while self._lease is None:
            if self.folder.is_symlink() or (self.folder.exists() and not self.folder.is_dir()):
                raise self._in_the_way()
            self.folder.mkdir(exist_ok=True)
            try:
                self._lease = Lease(self.folder, self._attempt, threaded)
            except FileNotFoundError:  # another job has just finished, and removed the folder
                self.refresh()
        if not self._lease.is_alone():
            raise BlockingIOError(f"another job is writing {self.target}. Wait for it, or choose another target.")
        self.refresh()  # it may have waited for a job that has finished since

    def renew(self) -> None:
        if self._lease:
            self._lease.renew()

    def check_claim(self, *, thoroughly: bool = False) -> None:
        """`thoroughly` asks the server, and is for an attempt that has begun."""
        if thoroughly:
            refresh(self.folder, self.result.parent, self.result)
        if self._lease and (self._lease.is_lost or (thoroughly and not self.result.exists())):
            raise LostClaim(f"another job has taken over {self.target}, or {self.folder} was deleted.")

    def release(self) -> None:
        if self._lease:
            self._lease.end()
            self._lease = None
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def refresh(self) -> None:
        refresh_by_listing(self.target, self.partial, self.folder)

    def _names(self, pattern: re.Pattern[str]) -> list[Path]:
        return [path for path in self.folder.glob("*") if pattern.fullmatch(path.name)]

    def has_attempts(self) -> bool:
        return bool(self._names(ATTEMPT)) or (self.folder / "ledger").is_file()

    def check_own(self) -> None:
        """Refuse a folder that only has our name. Others' files among ours are left alone."""
        if os.path.lexists(self.folder) and not self.has_attempts():
            names = os.listdir(self.folder) if self.folder.is_dir() else [self.folder.name]
            if not all(name.startswith(".") or DISPOSABLE.fullmatch(name) or LEASE.fullmatch(name) for name in names):
                raise self._in_the_way()

    def _in_the_way(self) -> OSError:
        return FileExistsError(f"{self.folder} is in the way: hpcwino needs that name. Move it.")

    def saved(self) -> Saved | None:
        for folder in self._names(ATTEMPT):
            refresh(result := folder / "result", ledger := folder / "ledger")
            heading, checkpoints = read_ledger(ledger) if result.exists() else (None, [])
            if heading:
                return Saved(heading["record"], SharedFile(result, heading["size"], heading["seal"]), checkpoints)
        return None

    def begin(self, create: Callable[[Path], None], record: dict[str, Any], ranks: int) -> tuple[SharedFile, Ledger]:
        """Start afresh, in a new file, into which no rank of an earlier attempt can write."""
        self._clear()
        self._make_folders(ranks)
        create(self.draft)
        return self._adopt(Saved(record, SharedFile.sealed(self.draft), []))

    def resume(self, saved: Saved, ranks: int) -> tuple[SharedFile, Ledger]:
        self._make_folders(ranks)
        adopted = self._adopt(saved)
        needed = {self._attempt, *(Path(one.spool).parts[0] for one in saved.checkpoints if one.stop > one.start)}
        for folder in self._names(ATTEMPT):
            if folder.name in needed:
                remove(folder / "draft")
            else:
                shutil.rmtree(folder, ignore_errors=True)
        self._remove_expired()
        return adopted

    def _make_folders(self, ranks: int) -> None:
        for rank in range(0, ranks, SPOOLS_PER_FOLDER):
            (self.folder / self.spool(rank)).parent.mkdir(parents=True)

    def _adopt(self, saved: Saved) -> tuple[SharedFile, Ledger]:
        """The ledger comes first: the attempt that counts is the one that has the result."""
        result = saved.result._replace(path=self.result)
        heading = {"record": saved.record, "size": result.size, "seal": result.seal}
        ledger = Ledger(self.draft.with_name("ledger"), heading, saved.checkpoints)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(ledger.close)
            os.replace(saved.result.path, result.path)
            if not os.path.lexists(self.partial):
                try:
                    os.link(result.path, self.partial)
                except OSError:  # no hard links here, or the result is a folder
                    self.partial.touch()
            for folder in (result.path.parent, self.folder, self.folder.parent):
                sync(folder)
            on_failure.pop_all()
        return result, ledger

    def _remove_expired(self) -> None:
        for path in self._lease.expired if self._lease else ():
            path.unlink(missing_ok=True)

    def _clear(self) -> None:
        self._remove_expired()
        self.partial.unlink(missing_ok=True)
        for folder in self._names(ATTEMPT):
            shutil.rmtree(folder, ignore_errors=True)  # NFS keeps a deleted file in its folder while it is open
        for path in self._names(DISPOSABLE):
            with contextlib.suppress(OSError):
                path.unlink()

    def remove(self) -> None:
        if self._lease and not self._lease.is_lost:
            self._clear()
        self.release()

    def free_bytes(self, *, with_partial: bool) -> int:
        taken = self.partial.stat().st_blocks * 512 if with_partial and self.partial.exists() else 0
        return shutil.disk_usage(self.target.parent).free + taken
