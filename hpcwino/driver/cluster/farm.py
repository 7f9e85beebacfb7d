"""Ranks share one job. This tells it from a task farm, where each was given another."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpcwino.driver.cluster.ranks import Ranks, connect
from hpcwino.storage.sources import Selection, parse_selection

# They change neither the result nor the messages between the ranks.
PER_RANK = ("threads", "memory", "sector", "io_threads", "quiet", "inputs", "main")
FILES = ("source", "target", "filters", "kernel", "model", "bias", "report")
REMEDY = (
    "All ranks share one job. For a farm of separate jobs, set HPCWINO_MPI=off, or in Python pass comm=MPI.COMM_SELF."
)


def check_one_job(ranks: Ranks, arguments: Mapping[str, Any]) -> None:
    """A collective. Refuses ranks with other arguments than rank 0's, or for which they name other files."""
    if ranks.size == 1:
        return
    own = {name: value for name, value in arguments.items() if name not in PER_RANK and value is not None}
    folder = ranks.everywhere(_working_folder)  # `refuse_on_all` meets the others here
    leaders, leaders_folder = ranks.from_leader(lambda: (own, folder))

    def compare() -> None:
        # Another mount of one folder has another path, but the same inode.
        is_elsewhere = all(ours != theirs for ours, theirs in zip(folder, leaders_folder, strict=True))
        for name in {**leaders, **own}:
            ours, theirs = own.get(name), leaders.get(name)
            if name in FILES and ours and theirs and (is_elsewhere or ours != theirs):
                ours, theirs = _located(name, ours, folder[0]), _located(name, theirs, leaders_folder[0])
            if ours != theirs and repr(ours) != repr(theirs):  # NaN differs from itself
                label = name if name in ("source", "target") else f"--{name.replace('_', '-')}"
                ours, theirs = ("nothing" if value is None else value for value in (ours, theirs))
                raise ValueError(f"rank {ranks.rank} was given {ours} as {label}, but rank 0 {theirs}. {REMEDY}")

    ranks.everywhere(compare)


def refuse_on_all(error: ValueError) -> None:
    """For a rank whose command line was refused. Others, with a better one, would wait for it in MPI's start."""

    def refuse() -> None:
        raise error

    with contextlib.suppress(OSError), connect() as ranks:
        ranks.everywhere(refuse)


def _working_folder() -> tuple[str, int]:
    return os.getcwd(), os.stat(".").st_ino


def _located(name: str, text: Any, folder: str) -> str:
    address, index = parse_selection(text)
    if name == "kernel" and not address.file.exists():  # such as box:3
        return str(text)
    return str(Selection(address._replace(file=Path(os.path.normpath(folder / address.file))), index))
