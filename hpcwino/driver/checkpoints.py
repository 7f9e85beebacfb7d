"""How blocks come to count as done: a rank syncs them and tells rank 0, which enters them in the ledger."""

import contextlib
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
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
        self.own: list[Checkpoint] = []
        self.checkpoints = list(inherited) if ledger else []  # on rank 0: of all ranks and attempts
        self._unsent: deque[Checkpoint | None] = deque()
        self._unwritten: list[Checkpoint] = []
        self._lock, self._appender = threading.Lock(), IoThread(threaded)
        self._ledger_timer = SyncTimer(0, 1, LEDGER_SHARE)
        self._writing: Future[None] | None = None
        self._error: OSError | None = None
        self._is_revoked = False

    def submit(self, checkpoint: Checkpoint) -> None:
        """On any thread."""
        self.own.append(checkpoint)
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
                    self.checkpoints.append(note)
                    self._unwritten.append(note)
                else:
                    self._is_revoked = True
            is_idle = self._writing is None or self._writing.done()
            if self._unwritten and (now or (is_idle and self._ledger_timer.is_due())):
                entries, self._unwritten = self._unwritten, []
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


class Checkpointer:
    """Writes one rank's blocks, and now and then syncs them and submits a checkpoint."""

    def __init__(
        self, writer: Writer, relay: CheckpointRelay, check_source: Callable[[], None], clock: Clock, threaded: bool
    ) -> None:
        self._writer, self._relay, self._check_source, self._clock = writer, relay, check_source, clock
        self._syncer = IoThread(threaded)
        self._syncing: Future[None] | None = None
        self._unsynced = Checkpoint(relay.spool, 0, 0, [], [], Counter())
        self._flushed = time.monotonic()
        self._is_sound = True

    def write(self, block: int, parts: Sequence[tuple[Box, Array]], counts: Mapping[str, int]) -> None:
        """Takes the block's box and values in each dataset."""
        if not self._is_sound:
            return
        self._is_sound = False  # a checkpoint must not hold a part of a block
        with self._clock.phase("write"):
            written = self._writer.write(parts)
        self._is_sound, blocks = True, self._unsynced.blocks
        blocks.append((blocks.pop()[0] if blocks and blocks[-1][1] == block else block, block + 1))
        self._unsynced.checksums.extend(written.checksums)
        self._unsynced.counts.update({**counts, **written.counts})
        is_cheap = self._writer.held_bytes <= FEW_FRAGMENT_BYTES or time.monotonic() - self._flushed > FRAGMENT_SECONDS
        if is_cheap and (self._syncing is None or self._syncing.done()) and self._relay.timer.is_due():
            self._start_sync()

    def _start_sync(self) -> None:
        # After one failed sync, the next may succeed though the data is lost.
        was_sound, self._is_sound = self._is_sound, False
        if self._syncing:
            self._syncing.result()
        if was_sound and self._unsynced.blocks:
            with self._clock.phase("write"):
                checkpoint = self._unsynced._replace(stop=self._writer.flush())
            self._unsynced = Checkpoint(checkpoint.spool, checkpoint.stop, checkpoint.stop, [], [], Counter())
            self._syncing = self._syncer.start(self._sync, checkpoint)
        self._is_sound, self._flushed = was_sound, time.monotonic()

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
