"""The ranks of a job, and the few messages between them. The only importer of mpi4py."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from hpcwino.driver.errors import RunFailed
from hpcwino.driver.launcher import announced_rank, announced_size, is_launched

T = TypeVar("T")

FAILURE_TAG = 1
PATIENCE_SECONDS = 5.0  # of a failed rank, for rank 0 to report it
MAX_MESSAGE = 4000
REMEDY = (
    "Start the job with that library's own mpiexec (under Slurm, try `srun --mpi=pmix` or `--mpi=pmi2`), "
    "or name the launcher's library in MPI4PY_LIBMPI."
)


class Ranks:
    """One process on its own."""

    rank, size = 0, 1
    library: str | None = None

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

    def check(self) -> None:
        """On rank 0, raise what another rank has failed with."""

    def meet(self) -> None:
        """Wait for all ranks, without spinning."""

    def fail(self, message: str) -> NoReturn:
        """End the job from any one rank."""
        raise RunFailed(message)


class MpiRanks(Ranks):
    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        self._comm = comm.Dup()  # apart from the caller's messages
        self._large = pkl5.Intracomm(self._comm)  # sends arrays uncopied, and beyond 2 GiB
        self._mpi = MPI
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self.library = library_name()

    def __exit__(self, *_: object) -> None:
        self._comm.Free()

    def from_leader(self, action: Callable[[], T]) -> T:
        outcome = _attempt(action) if self.rank == 0 else None
        self.meet()
        shared = self._large.bcast(outcome)
        result, error = outcome or shared
        if error is not None:
            raise error
        return result  # type: ignore[return-value]

    def everywhere(self, action: Callable[[], T]) -> T:
        result, error = _attempt(action)
        first = self._comm.allreduce(self.size if error is None else self.rank, self._mpi.MIN)
        if first < self.size:
            raise self._comm.bcast(error, first)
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

    def check(self) -> None:
        if self.rank == 0 and (message := self._comm.improbe(tag=FAILURE_TAG)):
            raise RunFailed(message.recv())

    def meet(self) -> None:
        request, pause = self._comm.Ibarrier(), 1e-5
        while not request.Test():
            self.check()
            time.sleep(pause)
            pause = min(1.5 * pause, 0.005)

    def fail(self, message: str) -> NoReturn:
        if self.size == 1:
            raise RunFailed(message)
        if self.rank != 0:
            # Many ranks may fail alike, so rank 0 speaks for them. If it is stuck, they take turns.
            request = self._comm.isend(message[:MAX_MESSAGE], 0, FAILURE_TAG)
            deadline = time.monotonic() + PATIENCE_SECONDS * (1 + self.rank / self.size)
            while time.monotonic() < deadline:
                request.Test()
                time.sleep(0.02)
        sys.stderr.write(f"error: {message}\n")
        sys.stderr.flush()
        time.sleep(0.2)  # a launcher drops the output that it has not forwarded yet
        self._comm.Abort(1)
        os._exit(1)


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
    if comm is None and not is_launched():
        return Ranks()
    announced = max(announced_size() or 1, (announced_rank() or 0) + 1)
    library = library_name()
    if library is None:
        if announced == 1:
            return Ranks()
        raise OSError(
            f"the launcher started {announced} ranks, but mpi4py finds no MPI library. Load the site's MPI "
            "module, name its library in MPI4PY_LIBMPI, or install the extra `mpich`."
        )
    from mpi4py import MPI

    if not MPI.Is_initialized():
        MPI.Init_thread(MPI.THREAD_FUNNELED)
    if MPI.COMM_WORLD.Get_size() < announced:
        raise OSError(
            f"the launcher started {announced} ranks, but {library}, which mpi4py loaded, sees "
            f"{MPI.COMM_WORLD.Get_size()}: they come from different MPIs. {REMEDY}"
        )
    if comm is not None and not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an mpi4py communicator, not {comm!r}.")
    return MpiRanks(MPI.COMM_WORLD if comm is None else comm)
