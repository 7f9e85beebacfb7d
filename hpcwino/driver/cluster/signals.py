"""Turns signals into a flag that the run loop reads between blocks."""

import signal
import threading
from types import FrameType
from typing import Any, Self

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


class StopRequest:
    def __init__(self, *, ends_process: bool = False) -> None:
        self.signal = 0
        self._ends_process = ends_process
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self.listen()
        return self

    def __exit__(self, *_: object) -> None:
        if self._ends_process and self._handlers:  # a late warning must not spoil a finished job's status
            self._handlers[signal.SIGUSR1] = signal.SIG_IGN
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                self._handlers.setdefault(number, signal.signal(number, self._note))

    def _note(self, number: int, _: FrameType | None) -> None:
        self.signal = self.signal or number
        if number == signal.SIGINT:  # a second Ctrl-C does not wait
            signal.signal(number, signal.SIG_DFL)
