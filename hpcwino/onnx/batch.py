"""Refuses a model that does not treat each entry of a batch by itself, since entries run apart."""

import contextlib
from typing import Any

import numpy as np

from hpcwino.onnx.builder import Builder, SizeMismatchError
from hpcwino.onnx.constants import without_repeats
from hpcwino.onnx.layouts import Image
from hpcwino.onnx.operators import lower_nodes

OTHER_BATCH = 1009
TAKE_SHAPES = ("Expand", "Reshape", "Resize", "Slice", "Tile")


def refuse_use_of_the_batch(trial: Builder) -> None:
    """Walks a model whose batch is dynamic once more, for another batch, and compares."""
    model, other = trial.model, Builder(trial.model, None, trial.is_strict, OTHER_BATCH)
    with contextlib.suppress(SizeMismatchError):
        lower_nodes(other, trial.values[model.input].tensor)
    for node in model.nodes:
        if not isinstance(trial.values[node.output], np.ndarray):
            names = [node.output, *(() if node.operator in TAKE_SHAPES else node.inputs)]
            if not all(name in other.values and _are_alike(trial.values[name], other.values[name]) for name in names):
                raise node.refusal("depends on the size of the batch. Export a model that treats each image by itself.")


def _are_alike(one: Any, other: Any) -> bool:
    if isinstance(one, Image):
        return one.space == other.space and len(one.channels) == len(other.channels)
    if one is other or not isinstance(one, np.ndarray):
        return True
    return np.array_equal(without_repeats(one), without_repeats(other), equal_nan=one.dtype.kind == "f")
