"""Calls in a forked child, whose parent may have started OpenMP's threads."""

import os
import subprocess
import sys

import pytest
from support.jobs import noise, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP, and /proc")

PROGRAM = """
import os, signal, sys
import numpy as np

def work(_=None):
    import hpcwino
    signal.alarm(60)
    x = np.ones((1, 16, 200, 200), np.float32)
    before = len(os.listdir("/proc/self/task"))
    assert (hpcwino.Conv(np.ones((16, 16, 1, 1)), threads=2)(x) == 16).all()
    started = len(os.listdir("/proc/self/task")) - before
    assert hpcwino.Kernel("box:1", threads=2)(np.moveaxis(x, 1, -1)).all() and not hpcwino.log(x).any()
    assert (hpcwino.accumulate(x, x, threads=2) == 16).all()
    hpcwino.run("in.h5", "out.h5", hpcwino.Kernel("gaussian:2"), threads=2, quiet=True)
    return started

def fork():
    if not os.fork():
        print(work(), flush=True)
        os._exit(0)
    sys.exit(os.wait()[1] != 0)

def start_threads():
    import ctypes
    idle = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(idle, None, 2, 0)

def load_in_worker():
    import torch
    torch.set_num_threads(2)
    torch.ones(1 << 22).exp()
    loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=work, multiprocessing_context="fork")
    print(*loader)
"""


@pytest.mark.parametrize(
    ("parent", "started"),
    [
        ("import hpcwino; fork()", 1),
        ("import hpcwino; hpcwino.log(2.0); fork()", 1),
        ("fork()", 1),
        ("import hpcwino; start_threads(); fork()", 0),
        ("start_threads(); import hpcwino; fork()", 0),
        ("start_threads(); fork()", 0),
        ("import hpcwino; start_threads(); os.fork() and os._exit(os.wait()[1] != 0); fork()", 0),
        ("import hpcwino; load_in_worker()", 0),
    ],
)
def test_a_child_works_and_keeps_its_threads_where_that_is_safe(parent, started, tmp_path):
    if "worker" in parent:
        pytest.importorskip("torch")
    write(tmp_path / "in.h5", noise(400, 400))
    path = os.pathsep.join(sys.path)
    child = subprocess.run(
        [sys.executable, "-c", PROGRAM + parent],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert (child.returncode, child.stdout.strip()) == (0, str(started)), child.stderr
