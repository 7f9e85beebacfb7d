"""Decides, from what is on the disk, whether a job starts, continues, is done, or is refused."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from hpcwino.driver.identity import Fingerprint, difference
from hpcwino.storage.result import added_since, read_record
from hpcwino.storage.workspace import Workspace


class Found(NamedTuple):
    record: dict[str, Any] | None = None  # of this very job
    finished: bool = False


def check_not_input(outputs: Iterable[Path], inputs: Iterable[Path | str]) -> None:
    existing = [path for path in outputs if path.exists()]
    for name in inputs if existing else ():
        for path in existing:
            if os.path.exists(name) and path.samefile(name):
                raise FileExistsError(
                    f"{path} is an input of this job, and hpcwino never modifies a file. Write to a new one."
                )


def inspect(workspace: Workspace, name: str, ours: Fingerprint, overwrite: bool) -> Found:
    target, partial = workspace.target, workspace.partial
    if os.path.lexists(target):
        record = _replaceable(target, name)
        if not overwrite:
            if reason := difference(record, ours, finished=True):
                raise FileExistsError(
                    f"{target} exists: it is the result of a job with {reason}. "
                    "Choose another name, or pass --overwrite."
                )
            return Found(record, finished=True)
        if added := added_since(target, record):
            raise FileExistsError(
                f"{target} holds more than the result ({added[0]}), so --overwrite would lose data. "
                "Choose another name."
            )
    if os.path.lexists(partial):
        record = _replaceable(partial, name)
        if not (reason := difference(record, ours, finished=False)):
            return Found(record)
        if not overwrite:
            raise FileExistsError(
                f"{partial} is the unfinished work of a job with {reason}. "
                "Continue that job, choose another target, or pass --overwrite to discard it."
            )
    return Found()


def _replaceable(path: Path, name: str) -> dict[str, Any]:
    record = read_record(path)
    if record is None or record["output"]["dataset"] != name:
        raise FileExistsError(
            f"{path} exists and is not an hpcwino result at {name}. hpcwino never modifies a file, and "
            "--overwrite replaces only such a result. Choose another name."
        )
    return record
