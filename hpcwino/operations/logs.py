"""The vector logarithms, as functions of arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcwino.engine import current_isa, load_engine
from hpcwino.engine.constants import StepCode
from hpcwino.operations.arguments import data_array
from hpcwino.planning.precision import FLOAT32, FLOAT64

_VALUES_AT_ONCE = 1 << 23  # Python notices Ctrl-C only between calls of the engine


def log(x: ArrayLike, out: NDArray[Any] | None = None) -> Any:
    """The natural logarithm, within 2 ULP. `out` may be `x`."""
    return _apply(StepCode.LOG, x, out)


def log2(x: ArrayLike, out: NDArray[Any] | None = None) -> Any:
    """The logarithm to base 2, within 2 ULP. `out` may be `x`."""
    return _apply(StepCode.LOG2, x, out)


def log10(x: ArrayLike, out: NDArray[Any] | None = None) -> Any:
    """The logarithm to base 10, within 2 ULP. `out` may be `x`."""
    return _apply(StepCode.LOG10, x, out)


def log1p(x: ArrayLike, out: NDArray[Any] | None = None) -> Any:
    """log(1 + x), within 2 ULP however small x is. `out` may be `x`."""
    return _apply(StepCode.LOG1P, x, out)


def _apply(kind: int, values: ArrayLike, out: NDArray[Any] | None) -> Any:
    x = values if type(values) is np.ndarray else data_array(values, "x")
    if x.dtype.kind not in "fiub":
        raise TypeError(f"x must hold real numbers, not {x.dtype}.")
    dtype = FLOAT64 if x.dtype.kind == "f" and x.itemsize >= 8 else FLOAT32
    if out is None:
        y = np.empty_like(x, dtype)
    else:
        _check_out(out, x.shape)
        y = out
    try_log = load_engine(current_isa(), dtype).try_log
    if x.size > _VALUES_AT_ONCE or not try_log(kind, x, y):
        with _in_plain_runs(x, np.asarray(y), dtype) as runs:
            for source, target in runs:
                for first in range(0, len(source), _VALUES_AT_ONCE):
                    part = slice(first, first + _VALUES_AT_ONCE)
                    if not try_log(kind, source[part], target[part]):
                        raise RuntimeError("NumPy's iterator gave a run that is not contiguous.")
    return y[()] if out is None and y.ndim == 0 else y


def _check_out(out: object, shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}.")
    if out.dtype.kind != "f":
        raise TypeError(f"out must hold floating-point numbers, not {out.dtype}.")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but x has shape {shape}.")
    if not out.flags.writeable:
        raise ValueError("out is read-only.")


def _in_plain_runs(x: NDArray[Any], y: NDArray[Any], dtype: np.dtype[Any]) -> Any:
    """NumPy's own iterator converts types, byte orders and strides, a buffer at a time."""
    plain: list[Any] = ["contig", "aligned", "overlap_assume_elementwise"]
    return np.nditer(
        [x, y],
        ["external_loop", "buffered", "grow_inner", "zerosize_ok", "copy_if_overlap"],
        [["readonly", *plain], ["writeonly", *plain]],
        op_dtypes=[dtype, dtype],
        casting="same_kind",
    )
