"""Tells a running job from a killed one without locks, which many file systems keep only within a node.

A job shows an empty file, whose name says who it is, and renames it every second. Listing the folder tells all.
No value depends on this: a job that is wrongly taken for dead loses its files, and fails.
"""

import contextlib
import os
import random
import re
import threading
import time
import zlib
from pathlib import Path

NAME = re.compile(r"(?P<owner>[0-9a-f]{16}\.(?P<host>\w+)-(?P<pid>\d+)-(?P<birth>\d+))\.(?P<expiry>\d+)\.lease")
RENEWAL_SECONDS = 1.0
SILENCE_SECONDS = {True: 6.0, False: 30.0}  # by whether a thread renews it; if not, a whole block may pass
CLOCK_SKEW_SECONDS = 60.0
EXIT_SECONDS = 2.0  # a launcher may return before the ranks that it has killed are gone


class Lease:
    def __init__(self, folder: Path, attempt: str, threaded: bool) -> None:
        self._folder, self._silence = folder, SILENCE_SECONDS[threaded]
        self._host = _host()
        self._owner = f"{attempt}.{self._host or 'unknown'}-{os.getpid()}-{_birth(os.getpid())}"
        self._path, self._renewed = self._next_path(), time.monotonic()
        self._path.touch(exist_ok=False)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_renewing, daemon=True) if threaded else None
        self.is_lost = False
        self.expired: list[Path] = []
        if self._thread:
            self._thread.start()

    def is_alone(self) -> bool:
        """Whether no other job is alive. Each shows its lease before it looks, so one of two sees the other."""
        start, patience = time.monotonic(), EXIT_SECONDS * random.SystemRandom().uniform(1, 1.5)
        first: dict[str, str] = {}
        while True:
            self.renew()
            waited = time.monotonic() - start
            leases = filter(None, map(NAME.fullmatch, os.listdir(self._folder)))
            others = [lease for lease in leases if lease["owner"] != self._owner]
            verdicts = [self._is_alive(one, first.setdefault(one["owner"], one["expiry"]), waited) for one in others]
            if all(verdict is False for verdict in verdicts):
                self.expired = [self._folder / lease.string for lease in others]
                return True
            if any(verdicts) and waited > patience:
                return False
            time.sleep(0.1)

    def _is_alive(self, lease: re.Match[str], first_expiry: str, waited: float) -> bool | None:
        """None while it is too early to tell."""
        if lease["host"] == self._host:
            return _birth(int(lease["pid"])) == int(lease["birth"])
        if lease["expiry"] != first_expiry:
            return True
        overdue = time.time() - int(lease["expiry"]) / 1000
        has_lapsed = overdue > 0 and waited > SILENCE_SECONDS[True]
        return False if has_lapsed or overdue > CLOCK_SKEW_SECONDS or waited > SILENCE_SECONDS[False] else None

    def renew(self) -> None:
        """Where no thread does it, call this often. It costs nothing until it is due."""
        if not self._thread and time.monotonic() - self._renewed >= RENEWAL_SECONDS:
            self._rename()

    def _keep_renewing(self) -> None:
        while not self._ended.wait(RENEWAL_SECONDS):
            self._rename()

    def _rename(self) -> None:
        self._renewed = time.monotonic()
        try:
            self._path = self._path.rename(self._next_path())
        except OSError as error:  # a full disk, say, is for the job's own writes to report
            self.is_lost = isinstance(error, FileNotFoundError)

    def _next_path(self) -> Path:
        return self._folder / f"{self._owner}.{round(1000 * (time.time() + self._silence))}.lease"

    def end(self) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join()
        with contextlib.suppress(OSError):
            self._path.unlink()


def _host() -> str | None:
    """The same for processes that see each other in /proc."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        view = f"{os.readlink('/proc/self/ns/pid')} {os.getuid()}"
    except OSError:
        return None
    return f"{boot[:8]}{zlib.crc32(f'{boot} {view}'.encode()):08x}" if _birth(os.getpid()) else None


def _birth(pid: int) -> int:
    """When a process started, since its number may be used again. 0 if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return 0
    return 0 if fields[0] in b"ZX" else int(fields[19])
