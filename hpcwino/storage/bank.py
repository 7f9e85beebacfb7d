"""Filter banks: the original weights, and their transform for one plan."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

from hpcwino.storage.files import PathLike, check_new, create_file, is_marked, mark, open_file, publish

ARRAYS = ("filters", "bias", "transformed")


@dataclass(frozen=True)
class Bank:
    filters: NDArray[Any]
    bias: NDArray[Any] | None
    options: dict[str, Any]  # JSON values
    plan: dict[str, Any]  # JSON values: what `transformed` was made for
    transformed: NDArray[Any] | None  # flat, in the P-group layout; None for a direct plan


def write_bank(path: PathLike, bank: Bank) -> None:
    """Write a new file, whole or not at all."""
    target = Path(path)
    check_new(target)
    draft = target.with_name(f"{target.name}.{os.getpid()}.partial")
    try:
        with create_file(draft) as file:
            mark(file, "bank")
            file.attrs["options"] = json.dumps(bank.options)
            file.attrs["plan"] = json.dumps(bank.plan)
            for name in ARRAYS:
                if (array := getattr(bank, name)) is not None:
                    file[name] = array
        publish(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read_bank(path: PathLike) -> Bank:
    with open_file(path) as file:
        if not is_marked(file, "bank") or "filters" not in file:
            raise ValueError(f"{path} is not a filter bank. `hpcwino transform` makes one.")
        bias, transformed = (file[name][...] if name in file else None for name in ARRAYS[1:])
        options, plan = (json.loads(file.attrs[name]) for name in ("options", "plan"))
        return Bank(file["filters"][...], bias, options, plan, transformed)


def is_bank(path: PathLike) -> bool:
    if not os.path.isfile(path) or not h5py.is_hdf5(path):
        return False
    with open_file(path) as file:
        return is_marked(file, "bank")
