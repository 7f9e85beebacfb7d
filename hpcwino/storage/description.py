"""Dimensions, coordinates and attributes, in no format's terms."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Variable(NamedTuple):
    dimensions: tuple[str | None, ...]
    attributes: Mapping[str, Any]  # JSON values
    values: Any  # with a shape and a dtype, and read by slices


class Description(NamedTuple):
    """Both by their paths. A variable with the name of its one dimension is that dimension's coordinate."""

    variables: dict[str, Variable]
    groups: dict[str, Mapping[str, Any]]  # their attributes


def even_coordinate(dimension: str, length: int, first: float, step: float, unit: str | None) -> Variable:
    return Variable((dimension,), {"units": unit} if unit else {}, first + step * np.arange(length, dtype=np.float64))
