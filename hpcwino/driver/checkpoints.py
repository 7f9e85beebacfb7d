"""How blocks come to count as done: a rank syncs them and tells rank 0, which enters them in the ledger."""

import contextlib
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future

from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.io_thread import IoThread
from hpcwino.driver.reporting.clock import Clock
from hpcwino.planning.boxes import Array, Box
from hpcwino.storage.ledger import Checkpoint, Ledger
from hpcwino.storage.writers import Writer

# A kill loses the blocks since the last sync: a fifth of the time so far, within these bounds. The lower one is
# for each rank of the job, so that all together sync no more often than one would, until the upper one holds.
SYNC_SECONDS = (0.05, 30.0)
SYNC_SHARE = 0.2
LEDGER_SHARE = 0.02  # likewise, for the ledger
# A checkpoint spools the fragments that the next block would complete, so with many of them it comes less often.
FEW_FRAGMENT_BYTES, FRAGMENT_SECONDS = 2**20, 2.0


class SyncTimer:
    """Says when the next sync is due. Ranks take turns."""

    def __init__(self, rank: int, ranks: int, share: float = SYNC_SHARE) -> None:
        self._shortest, self._share = min(SYNC_SECONDS[0] * ranks, SYNC_SECONDS[1]), share
        self._began = time.monotonic()
        self._due = self._began + self._shortest * (rank + 1) / ranks

    def is_due(self) -> bool:
        """If so, the next interval begins."""
        if (now := time.monotonic()) < self._due:
            return False
        longest = SYNC_SECONDS[1] * self._share / SYNC_SHARE
        self._due = now + min(max(self._share * (now - self._began), self._shortest), longest)
        return True


class CheckpointRelay:
    """Carries checkpoints to the ledger, which only rank 0 has."""

    def __init__(
        self, ranks: Ranks, spool: str, ledger: Ledger | None, inherited: Iterable[Checkpoint], threaded: bool
    ) -> None:
        self.spool, self._ranks, self._ledger = spool, ranks, ledger
        self.timer = SyncTimer(ranks.rank, ranks.size)
        self.own: Checkpoint | None = None
        self._latest = {checkpoint.spool: checkpoint for checkpoint in inherited}
        self._unsent: deque[Checkpoint | None] = deque()
        self._unwritten: dict[str, Checkpoint] = {}
        self._lock, self._appender = threading.Lock(), IoThread(threaded)
        self._ledger_timer = SyncTimer(0, 1, LEDGER_SHARE)
        self._writing: Future[None] | None = None
        self._error: OSError | None = None
        self._is_revoked = False

    def submit(self, checkpoint: Checkpoint) -> None:
        """On any thread."""
        self.own = checkpoint
        if self._ledger:
            self._enter([checkpoint])
        else:
            self._unsent.append(checkpoint)

    def revoke(self) -> None:
        """None of this attempt's blocks can be trusted, on any rank."""
        self._is_revoked = True
        self._unsent.append(None)

    def exchange(self) -> None:
        """On the main thread, which alone may call MPI. It neither waits nor raises."""
        if self._ledger:
            self._enter(self._ranks.take_notes())
        while self._unsent and not self._ledger:
            self._ranks.send_note(self._unsent.popleft())

    def _enter(self, notes: Iterable[Checkpoint | None], *, now: bool = False) -> None:
        with self._lock:
            for note in notes:
                if note:
                    self._latest[note.spool] = self._unwritten[note.spool] = note
                else:
                    self._is_revoked = True
            is_idle = self._writing is None or self._writing.done()
            if self._unwritten and (now or (is_idle and self._ledger_timer.is_due())):
                entries, self._unwritten = list(self._unwritten.values()), {}
                self._writing = self._appender.start(self._write, entries)

    def _write(self, entries: list[Checkpoint]) -> None:
        try:
            if self._ledger:
                self._ledger.append(entries)
        except OSError as error:
            self._error = error

    def check(self) -> None:
        if self._error:
            raise self._error

    def flush(self) -> None:
        """Once all ranks have settled."""
        self._enter(self._ranks.take_notes(), now=True)
        self._appender.close()
        if self._ledger and self._is_revoked:
            self._ledger.revoke()

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """On rank 0: of all ranks and attempts."""
        return list(self._latest.values())


class Checkpointer:
    """Writes one rank's blocks, and now and then syncs them and submits a checkpoint."""

    def __init__(
        self, writer: Writer, relay: CheckpointRelay, check_source: Callable[[], None], clock: Clock, threaded: bool
    ) -> None:
        self._writer, self._relay, self._check_source, self._clock = writer, relay, check_source, clock
        self._syncer = IoThread(threaded)
        self._syncing: Future[None] | None = None
        self._blocks: list[tuple[int, int]] = []
        self._counts: Counter[str] = Counter()
        self._has_news, self._flushed = False, time.monotonic()
        self._is_sound = True

    def write(self, block: int, box: Box, values: Array, counts: Mapping[str, int]) -> None:
        if not self._is_sound:
            return
        self._is_sound = False  # a checkpoint must not hold a part of a block
        with self._clock.phase("write"):
            self._writer.write(box, values)
        self._is_sound = self._has_news = True
        is_next = self._blocks and self._blocks[-1][1] == block
        self._blocks.append((self._blocks.pop()[0] if is_next else block, block + 1))
        self._counts.update(counts)
        is_cheap = self._writer.held_bytes <= FEW_FRAGMENT_BYTES or time.monotonic() - self._flushed > FRAGMENT_SECONDS
        if is_cheap and (self._syncing is None or self._syncing.done()) and self._relay.timer.is_due():
            self._start_sync()

    def _start_sync(self) -> None:
        # After one failed sync, the next may succeed though the data is lost.
        was_sound, self._is_sound = self._is_sound, False
        if self._syncing:
            self._syncing.result()
        if was_sound and self._has_news:
            with self._clock.phase("write"):
                checkpoint = Checkpoint(self._relay.spool, self._writer.flush(), [*self._blocks], dict(self._counts))
            self._syncing = self._syncer.start(self._sync, checkpoint)
        self._is_sound, self._has_news, self._flushed = was_sound, False, time.monotonic()

    def _sync(self, checkpoint: Checkpoint) -> None:
        with self._clock.phase("sync"):
            self._writer.sync()
            self._check_source()
            self._relay.submit(checkpoint)

    def close(self) -> None:
        with contextlib.closing(self._syncer), self._clock.phase("wait"):
            self._start_sync()
            if self._syncing:
                self._syncing.result()
