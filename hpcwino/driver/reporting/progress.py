"""A bar on a terminal, or a line now and then in a log. Shares are even, so rank 0 stands for all."""

import sys
import time

from hpcwino.driver.units import format_seconds

BAR_SECONDS, BAR_WIDTH = 0.2, 30
FIRST_LINE_SECONDS, MAX_LINE_SECONDS = 5.0, 300.0


class Progress:
    def __init__(self, label: str, steps: int, *, shown: bool, done_before: float = 0.0) -> None:
        self._label, self._steps, self._shown, self._done_before = label, steps, shown, done_before
        self._is_terminal = sys.stderr.isatty()
        self._start, self._done, self._drawn = time.monotonic(), 0, False
        self._due = BAR_SECONDS if self._is_terminal else FIRST_LINE_SECONDS

    def advance(self) -> None:
        self._done += 1
        elapsed = time.monotonic() - self._start
        if not self._shown or elapsed < self._due:
            return
        part = self._done_before + (1 - self._done_before) * self._done / self._steps
        left = format_seconds(elapsed * (self._steps - self._done) / self._done)
        if self._is_terminal:
            bar = "#" * round(part * BAR_WIDTH)
            sys.stderr.write(f"\r{self._label} [{bar:.<{BAR_WIDTH}}] {part:4.0%}, {left} left\x1b[K")
            self._due, self._drawn = elapsed + BAR_SECONDS, True
        else:
            sys.stderr.write(f"{self._label}: {part:.0%} after {format_seconds(elapsed)}, {left} left\n")
            self._due = elapsed + min(elapsed, MAX_LINE_SECONDS)
        sys.stderr.flush()

    def close(self) -> None:
        if self._drawn:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
