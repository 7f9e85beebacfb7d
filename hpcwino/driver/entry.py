"""`hpcwino.run`. It loads the driver, and with it h5py, only when it is called."""

import os
from typing import Any

from hpcwino.driver.cluster import launcher  # noqa: F401  (it must note the cores before any kernel is loaded)
from hpcwino.operations.protocol import Operation


def run(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    op: Operation,
    *,
    comm: Any = None,
    **options: Any,
) -> dict[str, Any]:
    """Apply an operation to the dataset `source`, and write the new file `target`. Call it on every rank.

    `options` are those of `hpcwino run`, such as `memory="2G"` or `compress="gzip"`. Returns the report.
    Bad input raises the same ValueError, TypeError or OSError on all ranks. A later failure raises
    RunFailed on all, and aborts them if one hangs. A signal raises Stopped, a SystemExit.
    """
    from hpcwino.driver.cluster.ranks import connect
    from hpcwino.driver.cluster.signals import StopRequest
    from hpcwino.driver.reporting.clock import Clock
    from hpcwino.driver.run import run_on

    clock = Clock()
    with StopRequest() as stop, connect(comm) as ranks:
        return run_on(ranks, source, target, op, options, stop, clock)
