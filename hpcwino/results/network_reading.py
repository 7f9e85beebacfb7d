"""Checks that a network's layers mean what its file says, against onnx's evaluator on one image of noise."""

import functools

import numpy as np

from hpcwino.operations.network import Network
from hpcwino.planning.boxes import Array, Shape

SMALL_SIDE = 24
TOLERANCE = 1e-5  # of the largest output; both sides work in float64, but the evaluator's erf in float32
TIES = 1e-4  # the share of the outputs that may differ, as labels do where two scores are that close


@functools.lru_cache(1)  # each output of a model has a reference of its own
def check_reading(content: bytes) -> None:
    """A small image will do, unless the file holds constants of the size that it was exported at."""
    network = Network(content)
    lowering, faults = network.lowering, []
    small = tuple(SMALL_SIDE + lost for lost in lowering.consumed)
    exported = tuple(size or side for size, side in zip(lowering.model.exported_space, small, strict=True))
    for space in dict.fromkeys([tuple(map(min, small, exported)), exported]):
        try:
            fault = _difference(network, lowering.working_space(space))
        except Exception as error:  # the evaluator raises whatever NumPy does
            fault = f"{type(error).__name__}: {error}"
        if not fault:
            return
        faults.append(fault)
    raise ValueError(
        f"hpcwino and onnx's evaluator read the model differently, so the result cannot be trusted: {faults[-1]}"
    )


def _difference(network: Network, space: Shape) -> str | None:
    from hpcwino.onnx.evaluator import evaluate
    from hpcwino.onnx.model import read_model

    model = network.lowering.model
    x = np.random.default_rng(0).standard_normal((model.exported_batch or 1, model.channels, *space))
    x = np.rint(np.abs(x) * 20) if model.dtype.kind in "iu" else x
    x = {"first": x, "last": np.moveaxis(x, 1, -1), "none": x[:, 0]}[model.channel_place]
    ours, theirs = network(x), evaluate(read_model(model.content), x)
    for name, found, expected in zip(model.outputs, ours if len(theirs) > 1 else [ours], theirs, strict=True):
        if found is not None and not _agree(found, expected.astype(np.float64)):
            return f"its output {name!r} differs for an image of size {space}."
    return None


def _agree(found: Array, expected: Array) -> bool:
    """The outputs that strides add at the far ends are cropped."""
    if found.ndim != expected.ndim or (expected := expected[tuple(map(slice, found.shape))]).shape != found.shape:
        return False
    largest = np.abs(expected).max(where=np.isfinite(expected), initial=0)
    return bool(np.isclose(found, expected, 0, TOLERANCE * largest, equal_nan=True).mean() >= 1 - TIES)
