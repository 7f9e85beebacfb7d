"""Checks whole jobs on the file system that the nodes share. Start it once, with the launcher as its arguments."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

# No row or image is whole pages, so neighbouring ranks would share some. The limit makes many blocks.
IMAGE, MEMORY = (301, 333), "2M"
FIRST, SECOND = "gaussian:1", "box:3"
FORMATS = {"plain": [], "compressed": ["--compress", "gzip"]}
SECONDS_PER_JOB = 120

# hpcwino, but with a signal after the first block: SIGUSR1 on every rank, or SIGKILL on rank 1.
INTERRUPTED = """
import os, signal, sys
from hpcwino.cli import main
from hpcwino.driver.cluster.launcher import announced_rank
from hpcwino.driver.reporting.progress import Progress

number = int(sys.argv[1])
if number != signal.SIGKILL or announced_rank() == 1:
    Progress.advance = lambda *_: os.kill(os.getpid(), number)
sys.exit(main(sys.argv[2:]))
"""


class Jobs:
    """Runs of one source, in one folder, with one log."""

    def __init__(self, launcher: list[str], folder: Path, images: int) -> None:
        self.launcher, self.folder = launcher, folder
        with h5py.File(folder / "in.h5", "w") as file:
            file["x"] = np.random.default_rng(0).standard_normal((images, *IMAGE), np.float32)
        (folder / "interrupted.py").write_text(INTERRUPTED)

    def run(self, target: str, kernel: str, *options: str, alone: bool = False, interruption: int = 0) -> int:
        program = [self.folder / "interrupted.py", int(interruption)] if interruption else ["-m", "hpcwino"]
        job = [self.folder / "in.h5", self.folder / target, "--kernel", kernel, "--memory", MEMORY, "--threads", 1]
        words = [sys.executable, *program, "run", *job, "--report", self.folder / "run.json", *options]
        command = [*([] if alone else self.launcher), *map(str, words)]
        (self.folder / "run.json").unlink(missing_ok=True)
        settings = os.environ | ({"HPCWINO_MPI": "off"} if alone else {})
        with (self.folder / "jobs.log").open("a") as log:
            print("$", *command, file=log, flush=True)
            with subprocess.Popen(command, env=settings, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
                try:
                    return process.wait(SECONDS_PER_JOB)
                finally:
                    process.terminate()  # unlike a kill, this lets the launcher end its ranks

    def report(self) -> dict:
        return json.loads((self.folder / "run.json").read_text())

    def are_equal(self, *names: str) -> bool:
        def bits(name: str) -> bytes:
            with h5py.File(self.folder / name, locking=False) as file:
                return file["data"][...].tobytes()

        return len(set(map(bits, names))) == 1


def check_format(jobs: Jobs, name: str, nodes: int) -> Iterator[tuple[str, bool]]:
    options, out, moved, restarted = FORMATS[name], f"{name}.h5", f"{name}-moved.h5", f"{name}-restarted.h5"
    passed = jobs.run(out, FIRST, *options) == 0 and jobs.are_equal(out, "first.h5")
    yield f"{name}: a job has the bits of one process", passed
    ranks, found = (jobs.report()[key] for key in ("ranks", "nodes"))
    yield f"{name}: it had {ranks} ranks on {found} of {nodes} nodes", ranks > 1 and found >= nodes

    # The other nodes may still know the old file by this name.
    (jobs.folder / out).rename(jobs.folder / moved)
    passed = jobs.run(out, SECOND, *options) == 0 and jobs.are_equal(out, "second.h5")
    yield f"{name}: run, move, run leaves both results right", passed and jobs.are_equal(moved, "first.h5")

    status = jobs.run(restarted, FIRST, *options, interruption=signal.SIGUSR1)
    yield f"{name}: a stopped job ends with status {status}", jobs.report()["status"] == "stopped" and status != 0
    status = jobs.run(restarted, FIRST, *options, interruption=signal.SIGKILL)
    yield f"{name}: a killed job leaves no result", status != 0 and not (jobs.folder / restarted).exists()
    passed = jobs.run(restarted, FIRST, *options) == 0 and jobs.are_equal(restarted, "first.h5")
    reused = jobs.report()["blocks"]["reused"]
    yield f"{name}: the restart reuses {reused} blocks, and has the same bits", passed and reused >= ranks


def check_all(jobs: Jobs, nodes: int) -> Iterator[tuple[str, bool]]:
    statuses = [jobs.run("first.h5", FIRST, alone=True), jobs.run("second.h5", SECOND, alone=True)]
    yield "one process computes the references", statuses == [0, 0]
    for name in FORMATS:
        try:
            yield from check_format(jobs, name, nodes)
        except (OSError, subprocess.TimeoutExpired) as error:
            yield f"{name}: {error}", False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(), help="on the file system to check (default: this one)")
    parser.add_argument("--nodes", type=int, default=2, help="that the ranks must span (default: 2)")
    parser.add_argument("--images", type=int, default=64, help="at least eight for each rank (default: 64)")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="also append the lines to this file")
    parser.add_argument("launcher", nargs="+", help="such as: -- mpiexec -n 8")
    options = parser.parse_args()

    def say(line: str) -> None:
        print(line, flush=True)
        with options.log.open("a", encoding="utf-8") as log:
            print(line, file=log)

    folder = Path(os.path.relpath(tempfile.mkdtemp(prefix="a64fx-check-", dir=options.folder)))
    failures = 0
    for label, passed in check_all(Jobs(options.launcher, folder, options.images), options.nodes):
        failures += not passed
        say(f"{'ok' if passed else 'FAILED':7}{label}")
    if not failures:
        shutil.rmtree(folder)
    say(f"{failures} checks failed. The files and jobs.log are in {folder}." if failures else "All jobs passed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
