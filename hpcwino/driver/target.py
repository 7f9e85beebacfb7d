"""Decides, from what is on the disk, whether a job starts, continues, is done, or is refused."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from hpcwino.driver.identity import Fingerprint, difference
from hpcwino.storage.caches import forget
from hpcwino.storage.hdf5.result import added_since, read_record
from hpcwino.storage.workspace import Saved, Workspace


class Found(NamedTuple):
    record: dict[str, Any] | None = None  # of this very job
    finished: bool = False
    saved: Saved | None = None  # its unfinished work
    warnings: tuple[str, ...] = ()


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
    if os.path.lexists(target) and not overwrite:
        record = _own_record(target, read_record(target), name)
        if reason := difference(record, ours, finished=True):
            raise FileExistsError(
                f"{target} exists: it is the result of a job with {reason}. Choose another name, or pass --overwrite."
            )
        return Found(record, finished=True)
    check_replaceable(target, name)
    workspace.check_own()
    if not os.path.lexists(partial):
        return Found()
    saved = workspace.saved()
    unfinished = saved.record if saved else _record_if_readable(partial)
    if unfinished or not (workspace.has_attempts() or _is_empty(partial)):
        record = _own_record(partial, unfinished, name)
        if reason := difference(record, ours, finished=False):
            if overwrite:
                return Found()
            raise FileExistsError(
                f"{partial} is the unfinished work of a job with {reason}. "
                "Continue that job, choose another target, or pass --overwrite to discard it."
            )
    if saved and saved.result.is_intact() and _record_if_readable(saved.result.path):
        return Found(saved.record, saved=saved)
    return Found(warnings=(f"{partial} or its ledger is missing parts, so the job starts afresh.",))


def check_replaceable(target: Path, name: str) -> None:
    if os.path.lexists(target) and (added := added_since(target, _own_record(target, read_record(target), name))):
        raise FileExistsError(
            f"{target} holds more than the result ({added[0]}), so --overwrite would lose data. Choose another name."
        )


def is_left_over(workspace: Workspace, ours: Fingerprint) -> bool:
    """Whether the workspace holds only what a kill left just after this job had named its result."""
    if not os.path.lexists(workspace.partial):
        return True
    saved = workspace.saved()
    record = saved.record if saved else _record_if_readable(workspace.partial)
    return record["fingerprint"] == ours if record else _is_empty(workspace.partial)


def _is_empty(path: Path) -> bool:
    return path.is_file() and path.stat().st_size == 0


def _record_if_readable(path: Path) -> dict[str, Any] | None:
    try:
        return read_record(path)
    except (OSError, KeyError, RuntimeError):  # the last two are h5py's words for a damaged structure
        return None
    finally:
        forget(path)  # what was read ahead is for other nodes to write


def _own_record(path: Path, record: dict[str, Any] | None, name: str) -> dict[str, Any]:
    if record is None or record["output"]["dataset"] != name:
        raise FileExistsError(
            f"{path} exists and is not an hpcwino result at {name}. hpcwino never modifies a file, and "
            "--overwrite replaces only such a result. Choose another name."
        )
    return record
