"""The options of `run`, checked."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from hpcwino.driver.units import parse_bytes
from hpcwino.engine.machine import MACHINES, Machine
from hpcwino.engine.sectors import SECTOR_MODES
from hpcwino.operations.arguments import MAX_THREADS
from hpcwino.operations.protocol import Operation
from hpcwino.storage.address import absolute_name
from hpcwino.storage.index import entries_of
from hpcwino.storage.layout import COMPRESSIONS
from hpcwino.storage.protocols import Nodata

MAX_RANKS = 2**20  # Fugaku has 635,904 core groups
MAX_COUNT = 2**48
INTEGER_TYPES = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", ""))


@dataclass(frozen=True)
class Options:
    axes: str | None = None
    nodata: Nodata = None
    dtype: np.dtype[Any] | None = None
    out_dtype: np.dtype[Any] | None = None
    keep_bits: int | None = None
    compress: str | None = None
    chunks: tuple[int, ...] | None = None
    copy: tuple[str, ...] = ()
    block: tuple[int, ...] | None = None  # these four are for the operation to take or refuse
    halo: tuple[int, ...] | None = None
    patch: tuple[int, ...] | None = None
    overlap: float | None = None
    region: str | None = None
    overwrite: bool = False
    threads: int | None = None
    memory: int | None = None
    io_threads: bool = True  # if not, no thread is started but OpenMP's
    sector: str = "auto"
    dry_run: bool = False
    ranks: int | None = None  # to plan a dry run for
    machine: Machine | None = None  # likewise
    report: Path | None = None
    quiet: bool = False
    inputs: tuple[Path, ...] = ()  # the files of the weights, which must not be overwritten

    def applied_to(self, operation: Operation) -> Operation:
        """For a run in blocks."""
        patches = {name: value for name in ("patch", "overlap") if (value := getattr(self, name)) is not None}
        return operation.in_blocks(self.block, self.halo, **patches)


OPTION_NAMES = tuple(field.name for field in fields(Options))


def parse_options(keywords: dict[str, Any]) -> Options:
    """Options from Python values, or from their spelling on the command line. None means the default."""
    for name in keywords:
        if name not in OPTION_NAMES:
            raise TypeError(f"run has no option {name!r}. Its options are {', '.join(OPTION_NAMES)}.")
    given = {name: _parse(name, value) for name, value in keywords.items() if value is not None}
    options = Options(**given)
    if options.ranks and not options.dry_run:
        raise ValueError("--ranks only plans a --dry-run. To run on several ranks, use mpiexec -n.")
    if options.machine and not options.dry_run:
        raise ValueError("--machine only plans a --dry-run. A run finds out its own machine.")
    return options


def _parse(name: str, value: Any) -> Any:
    option = f"--{name.replace('_', '-')}"
    match name:
        case "axes":
            return str(value).lower()
        case "nodata":
            return _parse_nodata(value)
        case "dtype":
            return _parse_type(value, option, ("float32", "float64"))
        case "out_dtype":
            return _parse_type(value, option, ("float16", "float32", "float64", *INTEGER_TYPES))
        case "compress" if value not in COMPRESSIONS:
            raise ValueError(f"{option} must be {' or '.join(COMPRESSIONS)}, not {value!r}.")
        case "sector" if value not in SECTOR_MODES:
            raise ValueError(f"{option} must be one of {', '.join(SECTOR_MODES)}, not {value!r}.")
        case "machine":
            if value not in MACHINES:
                raise ValueError(f"{option} must be {' or '.join(MACHINES)}, not {value!r}.")
            return MACHINES[value]
        case "chunks" | "block" | "halo" | "patch":
            words = value.split(",") if isinstance(value, str) else np.ravel(value).tolist()
            return tuple(parse_count(word, f"each side of {option}", least=name != "halo") for word in words)
        case "region":
            return _parse_region(value)
        case "copy":
            names: Sequence[str] = [value] if isinstance(value, str) else value
            return tuple(sorted(set(map(absolute_name, names))))
        case "keep_bits":
            return parse_count(value, option, least=0, most=np.finfo(np.float64).nmant)
        case "threads":
            return parse_count(value, option, most=MAX_THREADS)
        case "ranks":
            return parse_count(value, option, most=MAX_RANKS)
        case "memory":
            return parse_bytes(value, option)
        case "report":
            return Path(os.path.expanduser(value))
        case "inputs":
            return tuple(map(Path, value))
    return value


def _parse_region(value: Any) -> str:
    """From text, or from an index such as `numpy.s_` gives."""

    def text(entry: Any) -> str:
        if isinstance(entry, slice):
            return ":".join("" if number is None else str(number) for number in (entry.start, entry.stop, entry.step))
        return "..." if entry is ... else str(entry)

    region = ",".join(map(text, value if isinstance(value, tuple | list) else [value]))
    try:
        return ",".join(entries_of(region.strip().removeprefix("[").removesuffix("]")))
    except ValueError:
        raise ValueError(f"--region must be slices of the output, such as 0:4,500:756,:, not {value!r}.") from None


def _parse_nodata(value: Any) -> Nodata:
    if isinstance(value, str) and value.strip().lower() == "none":
        return ()
    try:
        # As text, so that neither a 64-bit integer nor a float32 is rounded on the way.
        words = value.split(",") if isinstance(value, str) else map(str, np.ravel(np.array(value, object)))
        numbers = {int(word) if word.strip().lstrip("+-").isdecimal() else float(word) for word in words}
    except ValueError:
        raise ValueError(f"--nodata must be none, or numbers such as 65535 or -1,-2, not {value!r}.") from None
    whole = (int(number) if isinstance(number, float) and number.is_integer() else number for number in numbers)
    return tuple(sorted(number for number in whole if number == number))  # NaN is missing anyway


def parse_count(value: object, option: str, least: int = 1, most: int = MAX_COUNT) -> int:
    if not str(value).strip().isdecimal() or float(str(value)) < least:
        raise ValueError(f"{option} must be a {'positive ' * bool(least)}whole number, not {value!r}.")
    if float(str(value)) > most:
        raise ValueError(f"{option} is {value}, but the limit is {most:,}.")
    return int(str(value))


def _parse_type(value: Any, option: str, names: tuple[str, ...]) -> np.dtype[Any]:
    try:
        name = np.dtype(value).name
    except TypeError:
        name = None
    if name not in names:
        raise ValueError(f"{option} must be one of {', '.join(names)}, not {value!r}.")
    return np.dtype(str(name))
