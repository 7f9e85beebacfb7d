"""Turns the A64FX's sector cache on and off, for the whole process."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcwino.engine import STARTING_CORES, current_isa, load_engine, probe

SECTOR_MODES = ("auto", "pragma", "tags", "off")
CORES_PER_L2 = 12
CPUS = Path("/sys/devices/system/cpu")


class SizeRegister(NamedTuple):
    level: int
    field_bits: int
    ways: tuple[int, ...]  # the most that each sector may hold

    @property
    def value(self) -> int:
        return sum(ways << sector * self.field_bits for sector, ways in enumerate(self.ways))


# benchmarks/cache_model.py chose the ways of the tags mode.
L1 = SizeRegister(1, 4, (4, 4, 2, 2))  # all else, I', f', O'
L2 = SizeRegister(2, 8, (3, 11))  # f' and all else, I' and O'


class Sectors(NamedTuple):
    """What was achieved."""

    mode: str  # "pragma", "tags" or "off"
    caches: tuple[str, ...] = ()  # those that the tags mode divided


OFF = Sectors("off")


def default_mode() -> str:
    """What "auto" means here."""
    return "off" if _obstacle("pragma") else "pragma"


def available_modes() -> list[str]:
    """Found by trying each."""
    modes = []
    for mode in SECTOR_MODES[1:]:
        with contextlib.suppress(ValueError), use_sectors(mode):
            modes.append(mode)
    return modes


@contextlib.contextmanager
def use_sectors(mode: str = "auto", shares_cores: bool = False) -> Iterator[Sectors]:
    """Operations use `mode` meanwhile. A ValueError says why the machine cannot give it."""
    if mode not in SECTOR_MODES:
        raise ValueError(f"sector must be one of {', '.join(SECTOR_MODES)}, not {mode!r}.")
    mode = default_mode() if mode == "auto" else mode
    if obstacle := _obstacle(mode, shares_cores):
        raise _refusal(mode, obstacle)
    with contextlib.ExitStack() as undo:
        caches = _divide_caches(undo) if mode == "tags" else ()
        if mode != "off" or _has_pragmas():
            undo.callback(set_engines, default_mode())
            set_engines(mode)
        yield Sectors(mode, caches)


def engines() -> list[Any]:
    return [load_engine(current_isa(), np.dtype(dtype)) for dtype in (np.float32, np.float64)]


def set_engines(mode: str) -> None:
    for engine in engines():
        engine.set_sector_mode(mode)


def _has_pragmas() -> bool:
    return current_isa() == "sve512" and bool(engines()[0].has_sector_pragmas)


def _obstacle(mode: str, shares_cores: bool = False) -> str | None:
    if mode != "off" and not probe.is_a64fx():
        return "this CPU is not an A64FX"
    if mode == "pragma" and not _has_pragmas():
        return "hpcwino was not built with Fujitsu's compiler (CC=fcc)"
    if mode == "pragma" and os.environ.get("FLIB_SCCR_CNTL", "").upper() == "FALSE":
        return "FLIB_SCCR_CNTL is FALSE"
    if mode == "tags" and _has_pragmas():
        return "in a build with Fujitsu's compiler, its own library sizes the sectors"
    if mode == "tags" and shares_cores:
        return "several ranks share the same cores, and the launcher must bind each to its own"
    return None


def _refusal(mode: str, obstacle: str) -> ValueError:
    return ValueError(f"the sector mode {mode!r} is not available: {obstacle}. Use --sector auto or off.")


def _divide_caches(undo: contextlib.ExitStack) -> tuple[str, ...]:
    """Each core has a register for its L1. The one for L2 binds all of a CMG, so only its owner writes it."""
    groups: dict[str, list[int]] = {}
    for core in sorted(STARTING_CORES):
        node = next((CPUS / f"cpu{core}").glob("node*"), None)
        groups.setdefault(node.name if node else f"cpu{core}", []).append(core)
    owned = [(cores[0], L2) for cores in groups.values() if len(cores) >= CORES_PER_L2]
    for core, register in [*((core, L1) for core in sorted(STARTING_CORES)), *owned]:
        try:
            before, after = _swap_on(core, register.level, register.value)
        except OSError as error:
            raise _refusal("tags", str(error)) from None
        undo.callback(_swap_on, core, register.level, before)
        if after != register.value:
            raise _refusal("tags", f"the L{register.level} sector register ignored what was written to it")
    return ("L1", "L2") if owned else ("L1",)


def _swap_on(core: int, level: int, value: int) -> tuple[int, int]:
    home = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        before, after = probe.swap_sector_register(level, value)
    finally:
        os.sched_setaffinity(0, home)
    return before, after
