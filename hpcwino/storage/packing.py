"""Packed and missing values, as the attributes of the CF conventions declare them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.storage.boxes import copy_values
from hpcwino.storage.protocols import Nodata

SCALING = ("scale_factor", "add_offset")
OTHER_SIGNS: dict[tuple[str, ...], str] = {("i", "true"): "u", ("u", "false"): "i"}  # by `_Unsigned`

Number = int | float
Declarations = dict[str, list[Any]]


@dataclass(frozen=True)
class Packing:
    scale: float = 1.0
    offset: float = 0.0
    meant: np.dtype[Any] | None = None  # the type with the other sign, which the values below have too
    missing: tuple[Any, ...] = ()
    implied: tuple[Any, ...] = ()  # missing by the format's convention
    least: Any = None
    most: Any = None

    @property
    def changes_values(self) -> bool:
        return self.scale != 1 or self.offset != 0 or self.meant is not None

    @property
    def masks(self) -> bool:
        return bool(self.missing or self.implied) or self.least is not None or self.most is not None

    @property
    def bytes_per_value(self) -> int:
        """While it is unpacked: a float64 and two masks."""
        return 10 * (self != Packing())

    def unpack(self, stored: Array, out: Array) -> Array | None:
        """Returns where values are missing, if any are. `stored` may be `out`."""
        values = stored if self.meant is None else stored.view(self.meant)
        mask = self._mask(values) if self.masks else None
        with np.errstate(over="ignore", invalid="ignore"):
            if self.scale != 1 or self.offset != 0:
                values = np.multiply(values, self.scale, dtype=np.float64)
                values += self.offset
            if values is not out:
                copy_values(out, values)
        if mask is None or not mask.any():
            return None
        np.copyto(out, np.nan, where=mask)
        return mask

    def _mask(self, values: Array) -> Array:
        tests = [(np.equal, marker) for marker in (*self.missing, *self.implied)]
        results = (
            test(values, limit)
            for test, limit in (*tests, (np.less, self.least), (np.greater, self.most))
            if limit is not None
        )
        mask: Array = next(results)
        for result in results:
            mask |= result
        return mask


def declared_by(attributes: Mapping[str, Any], label: str) -> Declarations:
    """All that an array's own attributes say about its values."""
    found: Declarations = {name: _numbers(attributes, name) for name in ("_FillValue", "missing_value")}
    found |= {name: _numbers(attributes, name, from_text=False) for name in ("valid_range", "valid_min", "valid_max")}
    if any(name in attributes for name in SCALING):
        found["scaling"] = [
            _number(attributes, "scale_factor", 1.0, label),
            _number(attributes, "add_offset", 0.0, label),
        ]
    signs = np.ravel(attributes.get("_Unsigned", ()))
    found["_Unsigned"] = [
        (sign.decode(errors="replace") if isinstance(sign, bytes) else str(sign)).strip().lower() for sign in signs
    ]
    return {name: values for name, values in found.items() if values}


def packing_for(attributes: Mapping[str, Any], dtype: np.dtype[Any], nodata: Nodata, label: str) -> Packing:
    """Of an array that is not made of others."""
    packing = packing_from(declared_by(attributes, label), dtype, nodata)
    check_nodata(nodata, [dtype, packing.meant or dtype], label)
    return packing


def check_nodata(nodata: Nodata, types: Sequence[np.dtype[Any]], label: str) -> None:
    for number in nodata or ():
        if all(as_value(number, each) is None for each in types):
            raise ValueError(f"--nodata {number} cannot occur in {label}, whose stored values are {types[0].name}.")


def packing_from(declared: Declarations, dtype: np.dtype[Any], nodata: Nodata) -> Packing:
    """The rules are those of netCDF4-python, but a marker may be given in another precision or as text."""
    scale, offset = declared.get("scaling", (1.0, 0.0))
    kind = OTHER_SIGNS.get((dtype.kind, *declared.get("_Unsigned", ())))
    meant = np.dtype(dtype.str.replace(dtype.kind, kind)) if kind else None

    def markers(numbers: Iterable[Number]) -> tuple[Any, ...]:
        values = (as_value(number, each) for number in numbers for each in (dtype, meant or dtype))
        return tuple(dict.fromkeys(value.astype(meant or dtype) for value in values if value is not None))

    def exact(name: str, size: int) -> list[Any]:
        """An attribute, if the stored type holds it without rounding. NaN becomes None."""
        numbers = declared.get(name, [])
        values = [as_value(number, dtype) for number in numbers]
        held = (
            dtype.kind == "f" and math.isnan(number) if value is None else value.item() == number
            for value, number in zip(values, numbers, strict=True)
        )
        if len(values) != size or not all(held):
            return []
        return [None if value is None else value.astype(meant or dtype) for value in values]

    if nodata is not None:
        return Packing(scale, offset, meant, markers(nodata))
    missing = markers([*declared.get("_FillValue", ()), *declared.get("missing_value", ())])
    implied = [] if exact("_FillValue", 1) else declared.get("default_fill", [])
    gaps = declared.get("gap", []) if dtype.str[1:] == "u4" else []
    least, most = exact("valid_range", 2) or [(exact(name, 1) or [None])[0] for name in ("valid_min", "valid_max")]
    return Packing(scale, offset, meant, missing, markers([*implied, *gaps]), least, most)


def as_value(number: Number, dtype: np.dtype[Any]) -> Any:
    """The number in a type, rounded if that is a float. None for NaN, and if the type cannot hold it."""
    try:
        with np.errstate(all="ignore"):
            value = np.array(number).astype(dtype)[()]
    except OverflowError:
        return None
    return value if value.item() == number or (dtype.kind == "f" and np.isfinite(value)) else None


def _numbers(attributes: Mapping[str, Any], name: str, *, from_text: bool = True) -> list[Any]:
    """Nothing, if the attribute holds no numbers."""
    values = np.ravel(attributes.get(name, ()))
    if values.dtype.kind in "biuf":
        return list(values.tolist())
    try:
        return list(values.astype(np.float64).tolist()) if from_text else []
    except (ValueError, TypeError):
        return []


def _number(attributes: Mapping[str, Any], name: str, default: float, label: str) -> float:
    if name not in attributes:
        return default
    numbers = _numbers(attributes, name)
    if len(numbers) != 1 or not math.isfinite(numbers[0]):
        raise ValueError(f"the attribute {name} of {label} is {attributes[name]}; expected one finite number.")
    return float(numbers[0])
