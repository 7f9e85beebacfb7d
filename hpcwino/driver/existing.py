"""Decides, from what is on the disk, whether a job starts, continues, is done, or is refused."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hpcwino.driver.identity import Fingerprint, difference
from hpcwino.storage.caches import forget
from hpcwino.storage.formats import target_for
from hpcwino.storage.protocols import Record
from hpcwino.storage.workspace import Saved, Workspace


class Existing(NamedTuple):
    record: Record | None = None  # of this very job
    finished: bool = False
    saved: Saved | None = None  # its unfinished work
    warnings: tuple[str, ...] = ()


def check_not_input(outputs: Iterable[Path], inputs: Iterable[Path | str]) -> None:
    """A Zarr store is a folder, so one may also lie within the other."""
    places = [(path, Path(os.path.realpath(path)), path.exists()) for path in outputs]
    for name in filter(os.path.exists, inputs):
        source = Path(os.path.realpath(name))
        for path, real, exists in places:
            if real.is_relative_to(source) and real != source:
                raise FileExistsError(f"{path} lies within {name}, an input of this job. Write elsewhere.")
            if exists and (path.samefile(name) or source.is_relative_to(real)):
                raise FileExistsError(
                    f"{path} is an input of this job, and hpcwino never modifies a file. Write to a new one."
                )


def inspect(workspace: Workspace, name: str, ours: Fingerprint, overwrite: bool) -> Existing:
    target, partial = workspace.target, workspace.partial
    if os.path.lexists(target) and not overwrite:
        record = _record_of(target, name)
        if reason := difference(record, ours, finished=True):
            raise FileExistsError(
                f"{target} exists: it is the result of a job with {reason}. Choose another name, or pass --overwrite."
            )
        return Existing(record, finished=True)
    check_replaceable(target, name)
    workspace.check_own()
    if not os.path.lexists(partial):
        return Existing()
    saved = workspace.saved()
    unfinished = saved.record if saved else _record_if_readable(workspace, partial)
    if unfinished or not (workspace.has_attempts() or _is_empty(partial)):
        record = _own_record(partial, unfinished, name)
        if reason := difference(record, ours, finished=False):
            if overwrite:
                return Existing()
            raise FileExistsError(
                f"{partial} is the unfinished work of a job with {reason}. "
                "Continue that job, choose another target, or pass --overwrite to discard it."
            )
    if saved and saved.result.is_intact() and _record_if_readable(workspace, saved.result.path):
        return Existing(saved.record, saved=saved)
    return Existing(warnings=(f"{partial} or its ledger is missing parts, so the job starts afresh.",))


def check_replaceable(target: Path, name: str) -> None:
    if os.path.lexists(target) and (added := target_for(target).added_since(target, _record_of(target, name))):
        raise FileExistsError(
            f"{target} holds more than the result ({added[0]}), so --overwrite would lose data. Choose another name."
        )


def is_left_over(workspace: Workspace, ours: Fingerprint) -> bool:
    """Whether the workspace holds only what a kill left just after this job had named its result."""
    if not os.path.lexists(workspace.partial):
        return True
    saved = workspace.saved()
    record = saved.record if saved else _record_if_readable(workspace, workspace.partial)
    return record["fingerprint"] == ours if record else _is_empty(workspace.partial)


def _is_empty(path: Path) -> bool:
    return path.is_file() and path.stat().st_size == 0


def _record_if_readable(workspace: Workspace, path: Path) -> Record | None:
    try:
        return workspace.format.read_record(path)
    except (OSError, KeyError, RuntimeError):  # the last two are how libraries report a damaged structure
        return None
    finally:
        forget(path)  # what was read ahead is for other nodes to write


def _record_of(target: Path, name: str) -> Record:
    return _own_record(target, target_for(target).read_record(target), name)


def _own_record(path: Path, record: Record | None, name: str) -> Record:
    if record is None or record["output"]["dataset"] != name:
        raise FileExistsError(
            f"{path} exists and is not an hpcwino result at {name}. hpcwino never modifies a file, and "
            "--overwrite replaces only such a result. Choose another name."
        )
    return record
