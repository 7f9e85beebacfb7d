"""hpcwino, except that the first job's ranks wait for a signal after one block, so a test need not race."""

import sys
import time
from pathlib import Path

from hpcwino.cli import main
from hpcwino.driver.cluster.launcher import announced_rank
from hpcwino.driver.cluster.signals import StopRequest
from hpcwino.driver.reporting.progress import Progress

marker = Path(f"waiting-{announced_rank()}")
listen = StopRequest.listen


def listen_and_wait(request):
    def wait(_):
        marker.touch()
        deadline = time.monotonic() + 120
        while not request.signal and time.monotonic() < deadline:
            time.sleep(0.02)

    listen(request)
    Progress.advance = wait


if not marker.exists():
    StopRequest.listen = listen_and_wait
sys.exit(main())
