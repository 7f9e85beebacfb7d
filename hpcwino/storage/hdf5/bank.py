"""Filter banks: the original weights, and their transform for one plan."""

import contextlib
import json
import os
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hpcwino.storage.address import Address
from hpcwino.storage.files import PathLike, check_new, publish
from hpcwino.storage.hdf5.files import create_file, open_file
from hpcwino.storage.marks import is_marked, mark_of
from hpcwino.storage.weights import read_array

ARRAYS = ("filters", "bias", "transformed")


@dataclass(frozen=True)
class Bank:
    filters: NDArray[Any]
    bias: NDArray[Any] | None
    options: dict[str, Any]  # JSON values
    plan: dict[str, Any]  # JSON values: what `transformed` was made for
    transformed: NDArray[Any] | None  # flat, in the P-group layout; None for a direct plan, or if in doubt

    def checksum(self) -> dict[str, int]:
        """Ties the transformed filters to all that they were made from."""
        assert self.transformed is not None
        arrays = (self.filters, self.transformed)
        crc = zlib.crc32(json.dumps([self.options, self.plan, [(a.shape, a.dtype.str) for a in arrays]]).encode())
        for array in arrays:
            crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
        return {"crc32": crc, "values": self.transformed.size}


def write_bank(path: PathLike, bank: Bank) -> None:
    """Write a new file, whole or not at all."""
    target = Path(path)
    check_new(target)
    draft = target.with_name(f"{target.name}.{os.getpid()}.partial")
    try:
        with create_file(draft) as file:
            file.attrs.update(mark_of("bank"))
            file.attrs["options"] = json.dumps(bank.options)
            file.attrs["plan"] = json.dumps(bank.plan)
            if bank.transformed is not None:
                file.attrs["checksum"] = json.dumps(bank.checksum())
            for name in ARRAYS:
                if (array := getattr(bank, name)) is not None:
                    file[name] = array
        publish(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read_bank(path: PathLike) -> Bank:
    """The transformed filters come along only if the checksum shows that nobody has edited the bank."""
    with open_file(path) as file:
        if not is_marked(file.attrs, "bank", path) or "filters" not in file:
            raise ValueError(f"{path} is not a filter bank. `hpcwino transform` makes one.")
        bias = read_array(Address(Path(path), "/bias")) if "bias" in file else None
        options, plan = (_json_attribute(file, name) for name in ("options", "plan"))
        bank = Bank(read_array(Address(Path(path), "/filters")), bias, options, plan, None)
        if "transformed" not in file or "checksum" not in file.attrs:
            return bank
        checksum = _json_attribute(file, "checksum")
        if getattr(file["transformed"], "shape", None) != (checksum.get("values"),):
            raise _damaged(file, "/transformed is not of the size that was written")
        whole = replace(bank, transformed=file["transformed"][...])
        return whole if whole.checksum() == checksum else bank


def is_bank(path: PathLike) -> bool:
    if not os.path.isfile(path) or not h5py.is_hdf5(path):
        return False
    with open_file(path) as file:
        return is_marked(file.attrs, "bank", path)


def _json_attribute(file: h5py.File, name: str) -> dict[str, Any]:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        if isinstance(value := json.loads(file.attrs[name]), dict):
            return value
    raise _damaged(file, f"its attribute {name!r} is not a JSON object")


def _damaged(file: h5py.File, how: str) -> ValueError:
    return ValueError(
        f"the filter bank {file.filename} is damaged: {how}. Make it again, as from {file.filename}:/filters."
    )
