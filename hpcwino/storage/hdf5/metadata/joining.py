"""The coordinates of a series of files, each in the units of the first."""

import re
import secrets
from collections.abc import Iterator

import h5py
import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.storage.hdf5.files import attribute_text
from hpcwino.storage.hdf5.interchange import opened
from hpcwino.storage.hdf5.netcdf import has_own_fill, is_bare, scale_of
from hpcwino.storage.hdf5.source import Hdf5Source
from hpcwino.storage.series import Series

MOST_VALUES = 2**24  # of a joined variable, which is held in memory
SECONDS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1, "millisecond": 1e-3, "microsecond": 1e-6}
TIME_UNITS = re.compile(
    rf"({'|'.join(SECONDS)})s? since (\d+)-(\d+)-(\d+)(?:[ T](\d+):(\d+)(?::([\d.]+))?)? ?(?:Z|UTC|\+0?0:?00)?"
)
EVEN_YEARS = {  # the days of each month, in calendars whose years are all alike
    **dict.fromkeys(("noleap", "365_day"), (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)),
    **dict.fromkeys(("all_leap", "366_day"), (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)),
    "360_day": (30,) * 12,
}
FIRST_GREGORIAN_YEAR = 1583


def check_grids(series: Series) -> None:
    """Refuse a file whose values lie on other coordinates than the first's."""
    if not all(isinstance(member, Hdf5Source) for member in series.members):
        return
    first: dict[int, Array] = {}
    for member in series.members:
        with opened(member) as (_, dataset):
            scales = {axis: scale_of(dataset, axis) for axis in range(not series.is_stacked, dataset.ndim)}
            for axis, scale in scales.items():
                if scale is None or is_bare(scale) or scale.dtype.kind not in "iuf":
                    continue
                values = scale[...]
                known = first.setdefault(axis, values)
                is_time = " since " in attribute_text(scale, "units")  # each file may have its own
                if not is_time and not (known.shape == values.shape and _are_close(known, values)):
                    raise ValueError(
                        f"{member.address} does not fit the series {series.address}: its coordinate {scale.name} "
                        f"is not that of {series.members[0].address}."
                    )
        if not first:
            return


def _are_close(one: Array, other: Array) -> bool:
    """One of them may have been stored in single precision."""
    return bool(np.allclose(one, other, rtol=1e-6, atol=0, equal_nan=True))


class Joiner:
    """Gives the variables of a series' first file the values of all files."""

    def __init__(self, series: Series, dataset: h5py.Dataset) -> None:
        self._series, self._dimension = series, None if series.is_stacked else scale_of(dataset, 0)
        self._file = h5py.File(secrets.token_hex(), "w", driver="core", backing_store=False)
        self._made: dict[tuple[h5py.Dataset, int | None], h5py.Dataset | None] = {}

    def close(self) -> None:
        self._file.close()

    def whole(self, variable: h5py.Dataset) -> h5py.Dataset | None:
        """Itself, unless it runs along the series. None if the files do not allow one answer."""
        axes = [
            axis for axis in range(variable.ndim) if self._dimension and scale_of(variable, axis) == self._dimension
        ]
        if axes:
            return self.joined(variable, axes[0])
        return None if self.varies(variable) else variable

    def varies(self, variable: h5py.Dataset) -> bool:
        """Whether it is a number, such as a time, that is not the same in all files."""
        if variable.shape != () or variable.dtype.kind not in "iuf" or "grid_mapping_name" in variable.attrs:
            return False
        stacked = self.joined(variable, None)
        return stacked is None or len(np.unique(stacked[...])) > 1

    def joined(self, variable: h5py.Dataset, axis: int | None) -> h5py.Dataset | None:
        """Along one of its axes, or a new one."""
        if (variable, axis) not in self._made:
            try:
                parts = list(self._parts(variable, axis))
                values = np.stack(parts) if axis is None else np.concatenate(parts, axis)
            except (KeyError, ValueError, TypeError):
                self._made[variable, axis] = None
                return None
            is_converted = values.dtype.kind == "f" and any(part.dtype != variable.dtype for part in parts)
            dtype = values.dtype if is_converted or values.dtype.kind in "iu" else variable.dtype
            fill = variable.fillvalue if has_own_fill(variable) and dtype.kind in "iuf" else None
            made = self._made[variable, axis] = self._file.create_dataset(None, None, dtype, values, fillvalue=fill)
            for name in {"units", "scale_factor", "_FillValue", "missing_value"}.intersection(variable.attrs):
                made.attrs[name] = variable.attrs[name]
        return self._made[variable, axis]

    def _parts(self, first: h5py.Dataset, axis: int | None) -> Iterator[Array]:
        size = 0
        for member in self._series.members:
            with opened(member) as (file, _):
                variable = file[first.name]
                size += variable.size
                if size > MOST_VALUES or (axis is not None and variable.shape[axis] != member.shape[0]):
                    raise ValueError(f"{first.name} cannot be joined.")
                yield _in_units_of(first, variable)


def _in_units_of(first: h5py.Dataset, variable: h5py.Dataset) -> Array:
    values: Array = variable[...]
    for name in ("scale_factor", "add_offset", "calendar"):
        if not np.array_equal(first.attrs.get(name, ()), variable.attrs.get(name, ())):
            raise ValueError(f"{name} differs.")
    if _time_attribute(first, "units") == _time_attribute(variable, "units"):
        return values
    if "scale_factor" in first.attrs or "add_offset" in first.attrs:
        raise ValueError("packed times are not converted.")
    (unit, start), (own_unit, own_start) = _clock(first), _clock(variable)
    converted = (values.astype(np.float64) * own_unit + (own_start - start)) / unit
    with np.errstate(invalid="ignore"):
        as_stored = converted.astype(first.dtype)
    return as_stored if np.array_equal(as_stored, converted) else converted


def _time_attribute(variable: h5py.Dataset, name: str) -> str:
    """By CF, the bounds of a time need not repeat its units."""
    scale = scale_of(variable, 0) if variable.ndim else None
    is_bounds = scale is not None and variable.name.endswith("/" + attribute_text(scale, "bounds"))
    return attribute_text(variable, name) or (attribute_text(scale, name) if is_bounds else "")


def _clock(variable: h5py.Dataset) -> tuple[float, float]:
    """The seconds of a time's unit, and those from some fixed day to its zero."""
    if not (units := TIME_UNITS.fullmatch(_time_attribute(variable, "units").strip())):
        raise ValueError("these are no units of time.")
    calendar = _time_attribute(variable, "calendar").lower() or "standard"
    year, month, day = map(int, units.group(2, 3, 4))
    if months := EVEN_YEARS.get(calendar):
        days = year * sum(months) + sum(months[: month - 1]) + day
    elif calendar == "proleptic_gregorian" or (calendar in ("standard", "gregorian") and year >= FIRST_GREGORIAN_YEAR):
        days = int(np.datetime64(f"{year:04}-{month:02}-{day:02}").astype(np.int64))
    else:
        raise ValueError(f"dates of the calendar {calendar} are not converted.")
    hours, minutes, seconds = (float(number or 0) for number in units.group(5, 6, 7))
    return SECONDS[units[1]], ((days * 24 + hours) * 60 + minutes) * 60 + seconds
