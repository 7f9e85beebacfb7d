"""A model of the cycles that wide kernels take, on the scale of `costs.direct_cycles`."""

import math
from collections.abc import Sequence

from hpcwino.engine.machine import Machine
from hpcwino.planning.boxes import ceil_div
from hpcwino.planning.costs import EMPTY_TERMS, STAGING, STORING, SWEEP_MULTIPLY_ADD
from hpcwino.planning.windows import ConvShape

# Cycles for one vector.
BETWEEN_PASSES = 14.0  # to write it to memory and read it again
HOLES_IN_PASSES = 150.0  # NumPy's part in renormalizing
PASS_CALL = 60_000.0  # cycles of Python for each pass
USUAL_BRICK = 1 << 17  # values; it only weighs halos


def output_vectors(layer: ConvShape, machine: Machine) -> int:
    return ceil_div(layer.batch * math.prod(layer.outputs), machine.lanes(layer.itemsize))


def swept_lines_cycles(layer: ConvShape, machine: Machine, used_taps: Sequence[int]) -> float:
    """A sweep for each line, which also covers the later lines' halos around a brick."""
    axes = [axis for axis in layer.axes if axis.taps > 1]
    side = USUAL_BRICK ** (1 / len(axes))
    growths = [1 + (axis.taps - 1) / min(axis.outputs, max(axis.taps, side - axis.taps)) for axis in axes]
    terms = sum((taps + EMPTY_TERMS) * math.prod(growths[number + 1 :]) for number, taps in enumerate(used_taps))
    return output_vectors(layer, machine) * (terms * SWEEP_MULTIPLY_ADD + math.prod(growths) * STAGING + STORING)


def pass_cycles(layers: Sequence[ConvShape], machine: Machine, has_holes: bool) -> float:
    """What passes over these layers take beside their arithmetic."""
    between = sum(output_vectors(layer, machine) for layer in layers[:-1]) * BETWEEN_PASSES + len(layers) * PASS_CALL
    return 2 * between + output_vectors(layers[0], machine) * HOLES_IN_PASSES if has_holes else between
