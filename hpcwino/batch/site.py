"""A site's settings: all that a job script needs to know of one cluster."""

import datetime
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpcwino.engine.machine import MACHINES

SCHEDULERS = ("local", "slurm", "pjm", "pbs")
FOR_A_SCHEDULER = ("account", "queue", "time", "warning_seconds", "ranks_per_node", "volumes", "directives")
FUGAKU: dict[str, Any] = {"ranks_per_node": 4, "threads": 12, "a64fx": True, "volumes": ["/vol0004"]}


@dataclass(frozen=True)
class Site:
    scheduler: str = "local"
    account: str = ""
    queue: str | dict[str, int] = ""  # one name, or the most nodes that each queue takes
    time: str = "01:00:00"
    warning_seconds: int = 120
    ranks_per_node: int | None = None  # None leaves the placement to the scheduler
    threads: int | None = None
    bind: bool = True
    a64fx: bool = False
    stripes: int | None = None
    volumes: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)
    # The site's own shell and scheduler text, written into scripts as it stands.
    directives: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    launcher: str = ""
    program: str = ""

    @property
    def seconds(self) -> int:
        hours, minutes, seconds = map(int, self.time.split(":"))
        return 3600 * hours + 60 * minutes + seconds

    def nodes(self, ranks: int) -> int:
        return -(-ranks // (self.ranks_per_node or 1))

    def queue_for(self, ranks: int) -> str:
        if isinstance(self.queue, str):
            return self.queue
        nodes = self.nodes(ranks)
        fitting = [(most, name) for name, most in self.queue.items() if nodes <= most]
        if not fitting:
            raise ValueError(f"{ranks} ranks need {nodes} nodes, more than any queue takes: {self.queue}.")
        return min(fitting)[1]


Check = Callable[[Any], bool]


def _matches(pattern: str) -> Check:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value) is not None


def _list_of(check: Check) -> Check:
    return lambda value: isinstance(value, list) and all(map(check, value))


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_queue(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_name, value)) and all(map(_is_count, value.values()))
    return _is_name(value)


# Each scheduler quotes its directives in its own way, so only names that need no quoting go there.
_is_name = _matches(r"[\w.,@/:+-]*")
_is_line = _matches(r"[^\r\n\0]*")
NAME = "a name of letters, digits and .,@/:+-_"
COUNT = (_is_count, "a whole number above 0, without quotes")
SWITCH: tuple[Check, str] = (lambda value: isinstance(value, bool), "true or false")
LINES = (_list_of(_is_line), 'a list of one-line strings, such as ["first", "second"]')
RULES: dict[str, tuple[Check, str]] = {
    "scheduler": (SCHEDULERS.__contains__, f"one of {', '.join(SCHEDULERS)}"),
    "account": (_is_name, f"{NAME}, in quotes"),
    "queue": (_is_queue, f"{NAME}, or a table such as {{ small = 384, large = 12288 }}"),
    "time": (_matches(r"[0-9]+:[0-5][0-9]:[0-5][0-9]"), 'hours, minutes and seconds, such as "01:30:00"'),
    "warning_seconds": (lambda value: _is_count(value) and value < 2**16, "a whole number from 1 to 65535"),
    "ranks_per_node": COUNT,
    "machine": (tuple(MACHINES).__contains__, f"one of {', '.join(MACHINES)}"),
    "threads": COUNT,
    "bind": SWITCH,
    "a64fx": SWITCH,
    "stripes": COUNT,
    "volumes": (_list_of(_is_name), 'a list such as ["/vol0004", "/vol0006"]'),
    "modules": LINES,
    "directives": (_list_of(_matches(r" *[^#\s\0][^\r\n\0]*")), 'a list such as ["--qos=debug"], with no "#" in front'),
    "setup": LINES,
    "launcher": (_is_line, "a command on one line"),
    "program": (_is_line, "a command on one line"),
}


def load_site(path: Path | None, **overrides: Any) -> Site:
    """The settings in a TOML file, or the defaults, under the overrides that are not None."""
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except ValueError as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}.") from None
    if path and not settings:
        raise ValueError(f'{path} holds no settings. Give it at least a scheduler, such as scheduler = "slurm".')
    if isinstance(settings.get("time"), datetime.time):
        settings["time"] = settings["time"].isoformat()
    if isinstance(settings.get("scheduler"), str):
        settings["scheduler"] = settings["scheduler"].lower()
    overrides = {key: value for key, value in overrides.items() if value is not None}
    _check(settings, f"{path}: ")
    _check(overrides, "")
    if "scheduler" not in settings | overrides and (unused := [key for key in settings if key in FOR_A_SCHEDULER]):
        # Or else a study would run on the login node.
        raise ValueError(f"{path} sets {unused[0]}, but no scheduler. Add one, or pass --scheduler.")
    settings |= overrides
    defaults = FUGAKU if settings.get("scheduler") == "pjm" else {}
    if machine := settings.pop("machine", None):  # one rank on each shared cache
        defaults = defaults | {"threads": MACHINES[machine].cache_cores, "a64fx": machine == "a64fx"}
    site = Site(**(defaults | settings))
    if site.scheduler != "local" and site.seconds <= site.warning_seconds:
        raise ValueError(
            f"a job of {site.time} would be stopped as it starts, since it is warned {site.warning_seconds} "
            "seconds before its limit. Give it more time, or lower the site's warning_seconds."
        )
    return site


def _check(settings: dict[str, Any], place: str) -> None:
    for key, value in settings.items():
        if key not in RULES:
            raise ValueError(f"{place}there is no setting {key!r}. The settings are {', '.join(RULES)}.")
        is_valid, expected = RULES[key]
        if not is_valid(value):
            raise ValueError(f"{place}{key} is {value!r}, but must be {expected}.")
