"""The values that a correct output may have, carried through element-wise steps and into the output's type."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.planning.steps import STEPS, Step

POST_ULPS = 4  # the log's 2, and the rounding of a step's constant
# Of the steps that are not correctly rounded. A power's error also grows with its result's binary exponent.
ULPS = {**dict.fromkeys(["log", "log2", "log10", "log1p", "exp"], 4), "sigmoid": 8, "tanh": 8, "erf": 8, "pow": 16}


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

    @classmethod
    def at(cls, exact: Array) -> "Interval":
        return cls(exact, exact, exact, np.isnan(exact))

    def mapped(self, function: Callable[[Array], Array]) -> "Interval":
        return Interval(*map(function, self))

    def widened(self, error: Array) -> "Interval":
        """An infinite error allows all. So does one that is NaN, unless the value must be."""
        is_free = np.isinf(error) | (np.isnan(error) & ~np.isnan(self.low))
        low, high = np.where(is_free, -np.inf, self.low - error), np.where(is_free, np.inf, self.high + error)
        return Interval(self.exact, low, high, self.may_be_nan | is_free)

    def as_ball(self) -> tuple[Array, Array]:
        """A centre and a radius: both NaN where the value must be, and an infinite radius where it only may be."""
        centre = np.fmin(np.fmax(self.exact, self.low), self.high)
        radius = np.where(self.low == self.high, 0, np.maximum(self.high - centre, centre - self.low))
        is_nan = np.isnan(self.low)
        is_free = ~is_nan & (self.may_be_nan | ~np.isfinite(radius))
        return np.where(is_nan, np.nan, np.where(is_free, 0, centre)), np.where(is_free, np.inf, radius)

    def holds(self, values: Array) -> Array:
        return np.where(np.isnan(values), self.may_be_nan, (self.low <= values) & (values <= self.high))

    def rounded(self, dtype: np.dtype[Any]) -> "Interval":
        """Rounding keeps the order of values, so the rounded ends bound the rounded result."""
        with np.errstate(all="ignore"):
            low, high = (end.astype(dtype).astype(np.float64) for end in (self.low, self.high))
        return self._replace(low=low, high=high)


def through_steps(interval: Interval, steps: Sequence[Step], dtype: np.dtype[Any]) -> Interval:
    """The post steps."""
    for step in steps:
        interval = through_step(step.name, [interval, step.value], dtype, POST_ULPS)
    return interval.rounded(dtype)


def through_step(
    name: str, operands: Sequence[Interval | float], dtype: np.dtype[Any], ulps: float | None = None
) -> Interval:
    """Each step is monotonic between a few points of its operands, so it takes its extremes at those."""
    kind, limits = STEPS[name], np.finfo(dtype)

    def function(x: Array, *others: Array) -> Array:
        return np.asarray(kind.in_numpy(x, others if len(others) > 1 else others[0] if others else 0.0))

    with np.errstate(all="ignore"):
        intervals = [
            each.rounded(dtype) if isinstance(each, Interval) else Interval.at(np.array(each, dtype).astype(np.float64))
            for each in operands
        ]
        turns: list[list[Any]] = [[0.0] for _ in intervals]
        if name in ("equal", "not_equal"):
            turns = [[intervals[1].low], [intervals[0].low]]
        elif name == "pow":
            turns[0] = [-1.0, 0.0, 1.0]
        elif kind.domain_start is not None:
            turns[0] = [kind.domain_start]
        exact = function(*(each.exact for each in intervals))
        low, high, may_be_nan = np.full(exact.shape, np.nan), np.full(exact.shape, np.nan), np.zeros(exact.shape, bool)
        poles = [name == "pow", name == "div", False]  # where the sign of a zero counts
        for point in itertools.product(*map(_points, intervals, turns, poles)):
            value = function(*point)
            low, high, may_be_nan = np.fmin(low, value), np.fmax(high, value), may_be_nan | np.isnan(value)
        result = Interval(exact, low, high, may_be_nan)
        if name == "pow":  # a negative number has powers only here and there
            base, exponent = intervals
            result = result.widened(np.where((base.low < 0) & (exponent.low < exponent.high), np.inf, 0))
        if slack := ulps or ULPS.get(name):
            ends = []
            for end, sign in (result.low, -1), (result.high, 1):
                grown = 2 * np.abs(np.nan_to_num(np.log2(np.abs(end)), posinf=0, neginf=0)) if name == "pow" else 0
                flushed = float(limits.tiny) * (name in ("sigmoid", "exp", "pow", "tanh", "erf")) * (end != 0)
                ends.append(end * (1 + sign * (slack + grown) * float(limits.eps) * np.sign(end)) + sign * flushed)
            result = result._replace(low=ends[0], high=ends[1])
    return result.rounded(dtype)


def _points(interval: Interval, turns: Sequence[Any], has_pole: bool) -> list[Array]:
    """Arrays of values that it may have: its ends, the turns within it, and NaN. None repeats another everywhere."""
    _, low, high, may_be_nan = interval
    points = [low, high] if (low < high).any() else [low]
    for turn in turns:
        if (is_inside := (low < turn) & (turn < high)).any():
            points.append(np.where(is_inside, turn, low))
    if has_pole and (has_zero := (low <= 0) & (high >= 0)).any():
        points += [np.where(has_zero, zero, low) for zero in (0.0, -0.0)]
    if (may_be_nan & ~np.isnan(low)).any():
        points.append(np.where(may_be_nan, np.nan, low))
    return points
