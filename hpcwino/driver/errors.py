"""How a job can end early, besides bad input."""

import signal


class RunFailed(RuntimeError):
    """The job failed after it had begun. Finished blocks are kept."""


class Stopped(SystemExit):
    """A signal stopped the job cleanly. Uncaught, it ends a script with the command line's status."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(75 if signal_number == signal.SIGUSR1 else 128 + signal_number)


def describe(error: BaseException) -> str:
    """An error as one sentence for the user."""
    if isinstance(error, OSError) and error.errno and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    is_ours = isinstance(error, ValueError | TypeError | OSError | OverflowError | RunFailed)
    return str(error) if is_ours else f"{type(error).__name__}: {error}"
