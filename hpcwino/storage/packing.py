"""NetCDF's packed and missing values."""

from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from hpcwino.storage.boxes import Array, copy_values
from hpcwino.storage.lookup import attribute_words

ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")

Nodata = tuple[int | float, ...] | None  # the values that mean "missing"; None for the file's own


@dataclass(frozen=True)
class Packing:
    scale: float = 1.0
    offset: float = 0.0
    missing: tuple[Any, ...] = ()  # as stored
    unsigned: bool = False

    @property
    def changes_values(self) -> bool:
        return self.scale != 1 or self.offset != 0 or self.unsigned

    def unpack(self, stored: Array, out: Array) -> Array | None:
        """Returns where values are missing, if any can be."""
        values = stored.view(stored.dtype.str.replace("i", "u")) if self.unsigned else stored
        if self.scale != 1 or self.offset != 0:
            values = np.multiply(values, self.scale, dtype=np.float64)
            values += self.offset
        with np.errstate(over="ignore", invalid="ignore"):
            copy_values(out, values)
        if not self.missing:
            return None
        mask = np.isin(stored, self.missing)
        np.copyto(out, np.nan, where=mask)
        return mask


def packing_of(dataset: h5py.Dataset, nodata: Nodata = None) -> Packing:
    dtype = dataset.dtype
    unsigned = dtype.kind == "i" and "".join(attribute_words(dataset, "_Unsigned")).lower() == "true"
    markers = [*_numbers(dataset, "_FillValue"), *_numbers(dataset, "missing_value")]
    if nodata is not None:
        markers = list(np.array(nodata))
    with np.errstate(over="ignore", invalid="ignore"):
        stored = [(marker, marker.astype(dtype)) for marker in markers if not np.isnan(marker)]
    # A float marker is often given in another precision. An integer that does not fit marks nothing.
    missing = {value for marker, value in stored if dtype.kind == "f" or unsigned or value == marker}
    scale, offset = _number(dataset, "scale_factor", 1.0), _number(dataset, "add_offset", 0.0)
    return Packing(scale, offset, tuple(missing), unsigned)


def _numbers(dataset: h5py.Dataset, name: str) -> Array:
    values = np.ravel(dataset.attrs.get(name, ()))
    try:
        return values if values.dtype.kind in "biuf" else values.astype(np.float64)
    except (ValueError, TypeError):
        raise ValueError(
            f"the attribute {name} of {dataset.file.filename}:{dataset.name} is {values}; expected a number."
        ) from None


def _number(dataset: h5py.Dataset, name: str, default: float) -> float:
    values = _numbers(dataset, name)
    if values.size > 1:
        raise ValueError(
            f"the attribute {name} of {dataset.file.filename}:{dataset.name} has {values.size} values; expected one."
        )
    return float(values[0]) if values.size else default
