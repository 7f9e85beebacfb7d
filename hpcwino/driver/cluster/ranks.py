"""The ranks of a job, and the few messages between them. The only importer of mpi4py."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from hpcwino.driver.cluster.launcher import expected_ranks, is_alone, is_launched, unreachable
from hpcwino.driver.errors import RunFailed, Stopped, describe

T = TypeVar("T")

FAILURE_TAG, NOTE_TAG, EXCHANGE_TAG = 1, 2, 3
PATIENCE_SECONDS = 5.0
SUMMED_VALUES = 2**18  # at a time, as MPI takes a buffer of that size


class Ranks:
    """One process on its own."""

    rank, size = 0, 1
    library: str | None = None

    def __init__(self) -> None:
        self.meanwhile: Callable[[], None] = lambda: None  # is called now and then while this rank waits

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def from_leader(self, action: Callable[[], T]) -> T:
        """Act on rank 0. Every rank gets the result, or the exception."""
        return action()

    def everywhere(self, action: Callable[[], T]) -> T:
        """Act on every rank. If one raises, all raise."""
        return action()

    def on_this_node(self, value: T) -> list[T]:
        return [value]

    def spread(self, values: Sequence[float]) -> NDArray[np.float64]:
        """The minimum, sum and maximum over the ranks, as rows."""
        return np.array([values] * 3, np.float64)

    def total(self, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """The sum of the arrays that the ranks make, in their place. If one raises, all raise."""
        return make()

    def exchange(self, outgoing: Mapping[int, T]) -> list[T]:
        """Send values to some ranks. Returns those that were sent here, in the order of their senders."""
        return list(outgoing.values())

    def send_note(self, note: object) -> None:
        """To rank 0, from another. It does not wait; all notes have arrived after `settle`."""

    def take_notes(self) -> list[Any]:
        """Those that have arrived since the last call."""
        return []

    def is_halted(self) -> bool:
        """Whether another rank is known to have failed. It does not wait."""
        return False

    def settle(self, failure: str | None) -> None:
        """Wait until all ranks have worked. If any has failed, all raise its message."""
        if failure is not None:
            raise RunFailed(failure)


class MpiRanks(Ranks):
    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        super().__init__()
        self._comm = comm.Dup()  # apart from the caller's messages
        self._exit_comm = comm.Dup()  # for leaving, since the others may be in any collective
        self._shared_errors: set[BaseException | None] = set()
        self._notes: list[Any] = []
        self._notes_sent = self._notes_received = 0
        self._large = pkl5.Intracomm(self._comm)  # sends arrays uncopied, and beyond 2 GiB
        self._mpi = MPI
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self.library = library_name()
        self._failure: str | None = None
        self._halted_at, self._heard = 0.0, 0
        self._sent: list[Any] = []

    def __exit__(self, *exception: Any) -> None:
        """Ranks leave together. One that has an error of its own ends the job if the others do not follow."""
        error, start = exception[1], time.monotonic()
        is_shared = error is None or isinstance(error, Stopped) or {error, error.__cause__} & self._shared_errors

        def abort_if_alone() -> None:
            if not is_shared and time.monotonic() - start > self._patience():
                self._abort(f"rank {self.rank}: {describe(error)}")

        self._wait(self._exit_comm.Ibarrier(), abort_if_alone)
        self._comm.Free()
        self._exit_comm.Free()

    def _raise_on_all(self, error: BaseException) -> NoReturn:
        self._shared_errors.add(error)
        raise error

    def from_leader(self, action: Callable[[], T]) -> T:
        outcome = _attempt(action) if self.rank == 0 else None
        self._wait(self._comm.Ibarrier())
        shared, lost = _attempt(lambda: self._large.bcast(outcome))
        if lost is not None:  # the other ranks may still be inside the broadcast, where no message reaches them
            self._abort(f"rank {self.rank} failed in a broadcast: {lost!r}")
        result, error = outcome or shared or (None, None)
        if error is not None:
            self._raise_on_all(error)
        return result  # type: ignore[return-value]

    def everywhere(self, action: Callable[[], T]) -> T:
        result, error = _attempt(action)
        first = np.array([self.size if error is None else self.rank], np.int64)
        self._wait(self._comm.Iallreduce(self._mpi.IN_PLACE, first, self._mpi.MIN))
        if first[0] < self.size:
            self._raise_on_all(self._comm.bcast(error, int(first[0])))
        return result  # type: ignore[return-value]

    def on_this_node(self, value: T) -> list[T]:
        node = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        values: list[T] = node.allgather(value)
        node.Free()
        return values

    def spread(self, values: Sequence[float]) -> NDArray[np.float64]:
        rows = super().spread(values)
        for row, operation in zip(rows, (self._mpi.MIN, self._mpi.SUM, self._mpi.MAX), strict=True):
            self._comm.Allreduce(self._mpi.IN_PLACE, row, operation)
        return rows

    def total(self, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        values = (array := self.everywhere(make)).reshape(-1)
        for start in range(0, values.size, SUMMED_VALUES):
            self._comm.Allreduce(self._mpi.IN_PLACE, values[start : start + SUMMED_VALUES])
        return array

    def exchange(self, outgoing: Mapping[int, T]) -> list[T]:
        # An all-to-all would send a message for each pair of ranks.
        addressed, expected = np.zeros(self.size, np.int32), np.zeros(1, np.int32)
        addressed[list(outgoing)] = 1
        self._comm.Reduce_scatter_block(addressed, expected)
        sent = [self._comm.isend((self.rank, value), rank, EXCHANGE_TAG) for rank, value in outgoing.items()]
        received = dict(self._comm.recv(tag=EXCHANGE_TAG) for _ in range(expected[0]))
        self._mpi.Request.Waitall(sent)
        return [received[rank] for rank in sorted(received)]

    def send_note(self, note: object) -> None:
        self._sent = [request for request in self._sent if not request.Test()]
        self._sent.append(self._comm.isend(note, 0, NOTE_TAG))
        self._notes_sent += 1

    def take_notes(self) -> list[Any]:
        for _ in range(2):  # the first probe may only make MPI look for messages
            while message := self._comm.improbe(tag=NOTE_TAG):
                self._notes.append(message.recv())
                self._notes_received += 1
        notes, self._notes = self._notes, []
        return notes

    def is_halted(self) -> bool:
        # A failed rank tells rank 0, which tells all: many may fail alike, as when the disk is full.
        if self._failure is None and (message := self._comm.improbe(tag=FAILURE_TAG)):
            self._heard += 1
            self._halt(message.recv())
        return self._failure is not None

    def _halt(self, failure: str) -> None:
        if self._failure is None:
            self._failure, self._halted_at = failure, time.monotonic()
            if self.rank == 0:
                self._sent += [self._comm.isend(failure, rank, FAILURE_TAG) for rank in range(1, self.size)]

    def settle(self, failure: str | None) -> None:
        if failure is not None:
            self._halt(failure)
            if self.rank != 0:
                self._sent.append(self._comm.isend(failure, 0, FAILURE_TAG))
        sums = np.array([failure is not None, failure is not None and self.rank != 0, self._notes_sent], np.int64)
        self._wait(self._comm.Iallreduce(self._mpi.IN_PLACE, sums), self._abort_if_stuck)
        failures, messages, notes = sums.tolist()
        while self.rank == 0 and self._notes_received < notes:
            self._notes.append(self._comm.recv(tag=NOTE_TAG))
            self._notes_received += 1
        for _ in range((messages if self.rank == 0 else 1) - self._heard if failures else 0):
            self._halt(self._comm.recv(tag=FAILURE_TAG))
        self._mpi.Request.Waitall(self._sent)
        if failures:
            self._raise_on_all(RunFailed(self._failure))

    def _abort_if_stuck(self) -> None:
        """A failed job must not wait for a rank that hangs."""
        if self.is_halted() and time.monotonic() - self._halted_at > self._patience():
            self._abort(str(self._failure))

    def _patience(self) -> float:
        """Ranks wait in turn, so that one speaks: rank 0 if it can."""
        return PATIENCE_SECONDS * (1 if self.rank == 0 else 2 + self.rank / self.size)

    def _abort(self, message: str) -> None:
        with contextlib.suppress(Exception):  # the error may be that this fails
            sys.stderr.write(f"error: {message}\n")
            sys.stderr.flush()
        time.sleep(0.2)  # a launcher drops the output that it has not forwarded yet
        self._mpi.COMM_WORLD.Abort(1)  # on any other communicator, MPICH waits for ranks on other hosts

    def _wait(self, request: Any, watch: Callable[[], None] = lambda: None) -> None:
        """MPI's own wait spins, which takes a core from the ranks that still work."""
        pause = 1e-5
        while not request.Test():
            self.meanwhile()
            watch()
            time.sleep(pause)
            pause = min(1.5 * pause, 0.005)


def _attempt(action: Callable[[], T]) -> tuple[T | None, Exception | None]:
    try:
        return action(), None
    except Exception as error:
        return None, error


def library_name() -> str | None:
    """The MPI library that mpi4py finds, or None. This does not start MPI."""
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    return " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())


def connect(comm: Any = None) -> Ranks:
    """The ranks of `comm`, or of the whole job. Without a launcher, MPI is not even loaded."""
    loaded = sys.modules.get("mpi4py.MPI")  # by the caller, perhaps under a launcher that we do not know
    if comm is None and (is_alone() or not (is_launched() or (loaded and loaded.Is_initialized()))):
        return Ranks()
    announced = expected_ranks()
    library = library_name()
    if library is None:
        if announced == 1:
            return Ranks()
        raise OSError(
            f"the launcher started {announced} ranks, but mpi4py finds no MPI library. Load the site's MPI "
            "module, name its library in MPI4PY_LIBMPI, or install the extra `mpich`."
        )
    from mpi4py import MPI

    if not MPI.Is_initialized() and not _would_abort(MPI):
        MPI.Init_thread(MPI.THREAD_FUNNELED)
    if not MPI.Is_initialized() or MPI.COMM_WORLD.Get_size() < announced:
        raise unreachable(announced, library)
    if comm is not None and not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an mpi4py communicator, not {comm!r}.")
    return MpiRanks(MPI.COMM_WORLD if comm is None else comm)


def _would_abort(mpi: Any) -> bool:
    """Under Open MPI's launcher, an MPICH that was built without PMIx ends the process as it starts."""
    is_mpich = mpi.get_vendor()[0] == "MPICH"
    return "OMPI_COMM_WORLD_SIZE" in os.environ and is_mpich and "pmix" not in mpi.Get_library_version().lower()
