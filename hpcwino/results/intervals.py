"""The values that a correct output may have, carried through the post steps and into the output's type."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.planning.steps import Step

STEP_ULPS = 4  # the log's 2, and the rounding of a step's constant


class Interval(NamedTuple):
    """`low` and `high` are NaN where the value must be."""

    exact: Array
    low: Array
    high: Array
    may_be_nan: Array

    @classmethod
    def around(cls, exact: Array, error: Array | float) -> "Interval":
        """Where the error is infinite, a finite value may have overflowed on its way: all is allowed."""
        error = np.where(np.isfinite(exact), error, 0)
        return cls(exact, exact - error, exact + error, np.isnan(exact) | np.isinf(error))

    def holds(self, values: Array) -> Array:
        return np.where(np.isnan(values), self.may_be_nan, (self.low <= values) & (values <= self.high))

    def rounded(self, dtype: np.dtype[Any]) -> "Interval":
        """Rounding keeps the order of values, so the rounded ends bound the rounded result."""
        with np.errstate(all="ignore"):
            low, high = (end.astype(dtype).astype(np.float64) for end in (self.low, self.high))
        return self._replace(low=low, high=high)


def through_steps(interval: Interval, steps: Sequence[Step], dtype: np.dtype[Any]) -> Interval:
    with np.errstate(all="ignore"):
        for step in steps:
            interval = _through_step(interval.rounded(dtype), step, dtype)
    return interval.rounded(dtype)


def _through_step(interval: Interval, step: Step, dtype: np.dtype[Any]) -> Interval:
    exact, low, high, may_be_nan = interval
    function, value = step.kind.in_numpy, float(dtype.type(step.value))
    if (start := step.kind.domain_start) is not None:
        may_be_nan = may_be_nan | (low < start)
        low = np.where(high >= start, np.maximum(low, start), low)
    # Every step is monotonic on each side of zero.
    ends = np.array([function(point, value) for point in (low, np.clip(0, low, high), high)])
    low, high = np.fmin.reduce(ends), np.fmax.reduce(ends)
    slack = STEP_ULPS * float(np.finfo(dtype).eps)
    low, high = low * (1 - slack * np.sign(low)), high * (1 + slack * np.sign(high))
    return Interval(function(exact, value), low, high, may_be_nan | np.isnan(ends).any(axis=0))
