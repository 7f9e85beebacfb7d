"""The command line, with the mishap that the first argument names."""

import itertools
import os
import resource
import signal
import sys
import time
from pathlib import Path

from hpcwino.algorithms.program import ProgramPlan
from hpcwino.cli import main
from hpcwino.driver.cluster.launcher import announced_rank

mishap, rank, calls = sys.argv[1], announced_rank() or 0, itertools.count()
apply = ProgramPlan.apply


def note_start():
    Path(f"{rank}.new").write_text(str(os.getpid()))
    Path(f"{rank}.new").rename(f"{rank}.pid")


def faulty_apply(*arguments):
    call = next(calls)
    time.sleep({"brisk": 0.003, "slow": 0.25}.get(mishap, 0.05))
    if mishap == "slow" and call == 0:
        note_start()
    if call == 3 and (mishap, rank) in (("raise", 1), ("hang", 1), ("raise first", 0)):
        raise RuntimeError("the rank is on fire")
    if call == 0 and (mishap, rank) == ("hang", 2):
        time.sleep(3600)
    if call == 3 and mishap == "full":
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    if call == 3 and (mishap, rank) == ("die", 1):
        os.kill(os.getpid(), signal.SIGKILL)
    return apply(*arguments)


ProgramPlan.apply = faulty_apply
if mishap == "deaf" and rank == 1:
    from mpi4py.util import pkl5

    pkl5.Intracomm.bcast = lambda *_: 1 / 0
if mishap == "stray" and rank == 1:
    from hpcwino.driver.cluster import ranks
    from hpcwino.driver.job import Job

    ranks.PATIENCE_SECONDS = 0.1
    Job.shares = lambda *_: 1 / 0
if mishap == "mute" and rank == 0:
    os.dup2(os.open("/dev/full", os.O_WRONLY), 1)
    os.dup2(1, 2)
if mishap == "brisk":
    import hpcwino.cli.run  # noqa: F401  (so that kills fall into the job, not into its imports)

    note_start()
sys.exit(main(sys.argv[2:]))
