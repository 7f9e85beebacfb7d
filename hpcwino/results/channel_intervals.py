"""Intervals through a formula's steps over the channels."""

import functools
import warnings
from typing import Any

import numpy as np

from hpcwino.results.intervals import Interval, through_step


def over_channels(kind: str, number: Any, x: Interval, dtype: np.dtype[Any]) -> Interval:
    eps, channels = float(np.finfo(dtype).eps), x.exact.shape[1]
    if kind == "channel":
        return x.mapped(lambda array: array[:, [number]])
    if kind in ("sum", "mean", "std"):
        return _moment(kind, x, dtype)
    centre, radius = x.as_ball()
    widest = np.nan_to_num(radius, nan=0, posinf=np.inf).max(1, keepdims=True)
    if kind == "argmax":
        exact = centre.argmax(1, keepdims=True)
        may_win = x.high >= x.low.max(1, keepdims=True)
        first, last = may_win.argmax(1, keepdims=True), channels - 1 - may_win[:, ::-1].argmax(1, keepdims=True)
        is_certain = (widest == 0) | np.isnan(centre).any(1, keepdims=True)
        low = np.where(np.isinf(widest), 0, np.where(is_certain, exact, first))
        high = np.where(np.isinf(widest), channels - 1, np.where(is_certain, exact, last))
        return Interval(exact * 1.0, low * 1.0, high * 1.0, np.zeros(exact.shape, bool))
    if kind == "softmax":
        exponents = centre - centre.max(1, keepdims=True)
        exact = np.exp(exponents) / np.exp(exponents).sum(1, keepdims=True)
        doubt = 2 * widest + eps * (8 + channels - np.maximum(exponents, -1000))
        slack = np.where(np.isinf(widest), np.inf, 2 * float(np.finfo(dtype).tiny))
        bounds = np.nan_to_num(exact * np.exp(-doubt), nan=0), np.fmin(np.exp(exponents + doubt), exact * np.exp(doubt))
        low, high = (np.where(np.isnan(exact), np.nan, each) for each in bounds)
        return Interval(exact, low, high, np.isnan(exact)).widened(np.broadcast_to(slack, exact.shape))
    # The others rise with each of their values.
    function: Any = {"min": np.nanmin, "max": np.nanmax}.get(kind) or functools.partial(_percentile, percent=number)
    with warnings.catch_warnings(action="ignore"):
        exact, low, high = (function(each, axis=1, keepdims=True) for each in (centre, x.low, x.high))
    error = np.where(np.isinf(widest), np.inf, 0)
    if kind == "percentile":
        size = np.nan_to_num(np.abs(centre) + radius, nan=0, posinf=np.inf).max(1, keepdims=True)
        error += 8 * eps * size + (size > 0) * float(np.finfo(dtype).smallest_subnormal)
    return Interval(exact, low, high, np.isnan(exact)).widened(error)


def _percentile(x: Any, axis: int, keepdims: bool, percent: float) -> Any:
    """numpy.nanpercentile takes one position at a time, so all that have as many values go together."""
    counts, result = (x == x).sum(axis), np.full(np.delete(x.shape, axis), np.nan)
    ordered = np.moveaxis(np.sort(x, axis), axis, -1)
    for count in np.unique(counts[counts > 0]):
        result[counts == count] = np.percentile(ordered[counts == count][:, :count], percent, -1)
    return np.expand_dims(result, axis) if keepdims else result


def _moment(kind: str, x: Interval, dtype: np.dtype[Any]) -> Interval:
    def step(name: str, *operands: Interval | float) -> Interval:
        return through_step(name, operands, dtype)

    def nansum(terms: Interval) -> Interval:
        centre, radius = step("where", is_nan, 0.0, terms).as_ball()
        size = (np.abs(centre) + radius).sum(1, keepdims=True)
        error = radius.sum(1, keepdims=True) + centre.shape[1] * float(np.finfo(dtype).eps) * size
        # A partial sum may overflow, unless a term is infinite anyway.
        finite = np.abs(centre).sum(1, keepdims=True, where=np.isfinite(centre)) + radius.sum(1, keepdims=True)
        error = np.where(finite > float(np.finfo(dtype).max), np.inf, np.where(np.isfinite(size), error, 0))
        return Interval.at(centre.sum(1, keepdims=True)).widened(error)

    is_nan = step("isnan", x)
    if kind == "sum":
        return nansum(x)
    count = step("not", is_nan).mapped(lambda array: array.sum(1, keepdims=True, dtype=array.dtype))
    mean = step("div", nansum(x), count)
    return mean if kind == "mean" else step("sqrt", step("div", nansum(step("square", step("sub", x, mean))), count))
