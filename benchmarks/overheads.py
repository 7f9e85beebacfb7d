"""Fixed costs: a call on a tiny array, the import, and a tiny run."""

import timing  # isort: skip

import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

import hpcwino

CALLS = 200


def call_seconds() -> dict[str, float]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, 4, 8, 8), np.float32)
    operations = {
        "Conv": hpcwino.Conv(rng.standard_normal((4, 4, 3, 3))),
        "Kernel": hpcwino.Kernel("laplace"),
    }
    operations["log"] = hpcwino.log
    loops = {name: lambda op=op: [op(x) for _ in range(CALLS)] for name, op in operations.items()}
    return {name: seconds / CALLS for name, seconds in timing.race(loops).items()}


def process_seconds(folder: Path) -> dict[str, float]:
    with h5py.File(folder / "in.h5", "w") as file:
        file["images"] = np.ones((2, 4, 16, 16), np.float32)
    np.save(folder / "w.npy", np.ones((4, 4, 3, 3)))
    run = ["-m", "hpcwino", "run", "in.h5", "out.h5", "--filters", "w.npy", "--overwrite", "--quiet"]
    commands = {
        "numpy": [sys.executable, "-c", "import numpy"],
        "hpcwino": [sys.executable, "-c", "import hpcwino"],
        "run": [sys.executable, *run],
        "mpiexec": ["mpiexec", "-n", "2", sys.executable, *run],
    }
    calls = {name: lambda c=c: subprocess.run(c, cwd=folder, check=True) for name, c in commands.items()}
    return timing.race(calls, rounds=5)


def main() -> int:
    rows = [(f"a tiny call of {name}, µs", 1e6 * seconds, 20) for name, seconds in call_seconds().items()]
    with tempfile.TemporaryDirectory() as folder:
        seconds = process_seconds(Path(folder))
    rows.append(("import beyond NumPy's, ms", 1e3 * (seconds["hpcwino"] - seconds["numpy"]), 50))
    rows.append(("a tiny run, s", seconds["run"], 0.7))
    rows.append(("a tiny run on two ranks, s", seconds["mpiexec"], 0.7))
    for label, value, most in rows:
        print(f"{label}: {value:.2f} (target under {most}): {'met' if value < most else 'MISSED'}")
    return 0 if all(value < most for _, value, most in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
