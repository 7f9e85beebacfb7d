"""Checks users' arguments and brings each into one form."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hpcwino.planning.boxes import Array
from hpcwino.planning.groups import Blocking, Groups
from hpcwino.planning.precision import compute_dtype
from hpcwino.planning.windows import BOUNDARIES, Padding

T = TypeVar("T")

MAX_THREADS = 1024
MAX_STEP = 2**31  # of a stride, a dilation or a padding: their products must fit 64 bits

_SCALARS = (int, float, np.generic)
_FILLING: list[list[Any]] = [["readonly"], ["readonly"], ["writeonly"]]


def data_array(values: ArrayLike, name: str = "the data") -> Array:
    """A plain array. Where values are masked, it is a copy in floats, with NaN there."""
    if type(values) is np.ndarray:
        return values
    array, mask = _values_and_mask(values)
    if mask is None:
        return array
    dtype = array.dtype if array.dtype.kind == "f" else compute_dtype(array.dtype, name)
    filled = np.empty_like(array, dtype)
    with np.nditer([array, mask, filled], ["external_loop", "buffered"], _FILLING, buffersize=1 << 16) as runs:
        for source, is_masked, target in runs:
            target[...] = np.where(is_masked, np.nan, source)
    return filled


def weights_array(values: ArrayLike, name: str) -> Array:
    """A private copy in float32, or in float64 where that could lose digits."""
    array, mask = _values_and_mask(values)
    compute_dtype(array.dtype, name)
    if mask is not None:
        raise ValueError(
            f"{np.count_nonzero(mask)} of the values in {name} are masked, but weights cannot be missing. "
            "Give them a value, as with .filled(0)."
        )
    if array.size == 0:
        raise ValueError(f"{name} must not be empty, but the shape is {array.shape}.")
    return np.array(array, np.float32 if np.can_cast(array.dtype, np.float32) else np.float64, order="C")


def read_only(array: Array) -> Array:
    """A view that cannot be made writable again."""
    return np.asarray(array.data.toreadonly())


def whole_number(value: Any, name: str, least: int = 1, most: int = MAX_STEP) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "shape", None):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not least <= value <= most:
        raise ValueError(f"{name} must be between {least} and {most}, not {value}.")
    return operator.index(value)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choice(value: Any, name: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def per_axis(value: Any, name: str, axes: int, check: Callable[[Any, str], T]) -> tuple[T, ...]:
    """One value for all axes, or one for each."""
    if not _is_sequence(value):
        value = [value]
    if len(value) not in (1, axes):
        raise ValueError(f"{name} has {len(value)} entries, {value!r}, but there are {axes} space axes.")
    return tuple(check(entry, name) for entry in value) * (axes // len(value))


def boundaries(value: Any, axes: int, choices: Sequence[str] = BOUNDARIES) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [word.strip() for word in value.split(",")]
    return per_axis(value, "boundary", axes, lambda entry, name: choice(entry, name, choices))


def padding(value: Any, axes: int) -> Padding:
    if isinstance(value, str):
        return "same" if choice(value, "padding", ("same", "valid")) == "same" else ((0, 0),) * axes
    if axes == 1 and _is_sequence(value) and len(value) == 2:
        value = [value]
    return per_axis(value, "padding", axes, _pair)


def thread_count(value: Any) -> int | None:
    return None if value is None else whole_number(value, "threads", most=MAX_THREADS)


def tile_side(algorithm: Any) -> int | None:
    """M of "winograd:M"; None for the other algorithms."""
    name, _, side = algorithm.partition(":") if isinstance(algorithm, str) else ("", "", "")
    if name == "winograd" and side.isdecimal():
        return int(side)
    if not isinstance(algorithm, str) or algorithm not in ("auto", "direct", "fft"):
        raise ValueError(
            f"algorithm must be 'auto', 'direct', 'fft' or 'winograd:M', such as 'winograd:4', not {algorithm!r}."
        )
    return None


def blocking(value: Any) -> Blocking:
    if _is_sequence(value) and len(value) == 3:
        return Groups(*(whole_number(size, "a size in blocking") for size in value))
    if not isinstance(value, str) or value not in ("auto", "square"):
        raise ValueError(f"blocking must be 'auto', 'square' or (tiles, filters, channels), not {value!r}.")
    return value


def as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: as_json(entry) for name, entry in value.items()}
    return [as_json(entry) for entry in value] if isinstance(value, tuple) else value


def _values_and_mask(values: Any) -> tuple[Array, Array | None]:
    """The mask is None if nothing is masked. `numpy.asarray` would drop it, also within lists."""
    if isinstance(values, list | tuple) and not all(issubclass(kind, _SCALARS) for kind in set(map(type, values))):
        parts = [_values_and_mask(entry) for entry in values]
        array = np.array([part for part, _ in parts])
        if all(mask is None for _, mask in parts):
            return array, None
        return array, np.array([np.zeros(part.shape, bool) if mask is None else mask for part, mask in parts])
    array = np.asanyarray(values)  # a netCDF4 variable gives a masked array
    if type(array) is np.ndarray:
        return array, None
    mask = np.asarray(np.ma.getmask(array))
    return np.asarray(array), mask if mask.dtype == bool and mask.any() else None


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _pair(value: Any, name: str) -> tuple[int, int]:
    pair = value if _is_sequence(value) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} takes a number or a (before, after) pair for each axis, not {value!r}.")
    return whole_number(pair[0], name, least=0), whole_number(pair[1], name, least=0)
