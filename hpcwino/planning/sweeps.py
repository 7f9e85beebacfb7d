"""Orders a single filter's taps for the engine's sweeps, whose register tiles share each load among three rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcwino.engine import available_isas, load_engine, structs
from hpcwino.engine.constants import MAX_STENCIL, SWEEP_ROWS, Load
from hpcwino.engine.machine import Machine
from hpcwino.planning.staging import Staging, input_positions
from hpcwino.planning.windows import ConvShape

# The kind of a load that serves [first row][so many rows].
SHARED = np.array(
    [[-1, Load.TOP, Load.UPPER, Load.EVERY], [-1, Load.MIDDLE, Load.LOWER, -1], [-1, Load.BOTTOM, -1, -1]]
)
# Terms in one chain of additions. Were every rounding to err one way, it would take a tenth of the promise.
SWEEP_RUN = 1024
# A further sweep costs about as much as this many taps.
SWEEP_TAPS = 10
PASS_TAPS = 80  # and a further pass through memory, which is what lines with a stride take

Indices = NDArray[np.intp]


class Sweep(NamedTuple):
    """Terms are flat indices into (channel, z, y, x)."""

    weights: Indices  # the term of each weight, in the order in which the loads take them
    terms: Indices  # of each load,
    rows: Indices  # for this row of the register tile
    rounds: Indices  # the engine's LoadCounts
    axis: int  # along which the rows of the register tile follow each other
    halos: tuple[int, ...]  # that later sweeps need


def whole_sweep(layer: ConvShape, used: NDArray[np.bool_] | None = None) -> Sweep:
    """One sweep over all terms, or over the `used` ones."""
    terms = np.arange(layer.channels * layer.taps) if used is None else np.flatnonzero(used)
    return _sweep(layer, terms, 1, (0, 0, 0))


def _sweep(layer: ConvShape, terms: Indices, axis: int, halos: tuple[int, ...]) -> Sweep:
    """Every row sums a run's terms in rising order, whichever loads it shares."""
    along, columns = layer.axes[axis], math.prod(later.taps for later in layer.axes[axis + 1 :])
    plane, tap, column = np.unravel_index(terms, (layer.channels * layer.taps, along.taps, columns))
    # A run holds whole planes, or else whole columns, since it shares no loads with the next.
    unit = next(size for size in (along.taps * columns, along.taps, 1) if size <= SWEEP_RUN)
    runs = ((plane * columns + column) * along.taps + tap) // (SWEEP_RUN // unit * unit)

    rows = np.arange(SWEEP_ROWS)[:, None]
    lines = along.span + SWEEP_ROWS * along.stride
    planes = np.unique(runs * (layer.channels * layer.taps) + plane, return_inverse=True)[1]
    loads = ((planes * lines + rows * along.stride + tap * along.dilation) * columns + column).ravel()
    order = np.argsort(loads, kind="stable")
    row, term = np.divmod(order, max(1, len(terms)))
    starts = np.flatnonzero((np.diff(loads[order], prepend=-1) != 0) | (np.diff(row, prepend=0) != 1))
    if len(starts) > 2.5 * len(terms):  # too little is shared
        term = term[row == 0]
        starts, row, kinds = np.arange(len(terms)), np.zeros_like(term), np.full_like(term, Load.APART)
    else:
        kinds = SHARED[row[starts], np.diff(starts, append=len(order))]
    return Sweep(terms[term], terms[term[starts]], row[starts], _rounds(kinds, runs[term[starts]]), axis, halos)


def _rounds(kinds: Indices, runs: Indices) -> Indices:
    """A new one starts wherever the kinds of loads go back in the engine's order, and with each run."""
    new_run = runs[1:] != runs[:-1]
    numbers = np.concatenate([[0], np.cumsum(new_run | (kinds[1:] < kinds[:-1]))])
    width = len(Load) + 1
    rounds = np.bincount(numbers[: len(kinds)] * width + kinds, minlength=(numbers[-1] + 1) * width)
    rounds[numbers[:-1][new_run] * width + width - 1] = rounds[-1] = 1
    return rounds.reshape(-1, width)


def stencil_kind(layer: ConvShape, sweeps: Sequence[Sweep], machine: Machine) -> int:
    """The engine's stencil that can stand in for these sweeps, or -1."""
    z, y, x = layer.axes
    is_square = (y.taps, y.stride, y.dilation, x.dilation) == (x.taps, x.stride, 1, 1)
    if not is_square or layer.channels > 1 or len(sweeps) > 1 or z.taps > MAX_STENCIL:
        return -1
    # With registers for one band only, a large stencil loads a weight for each multiplication.
    if x.taps > 3 and machine.panel_filters < 8 and x.outputs >= machine.lanes(layer.itemsize):
        return -1
    stencils = load_engine(available_isas()[0], np.dtype(np.float32)).stencils
    terms = set(sweeps[0].weights.tolist())
    stencil = (x.taps, x.stride, tuple(sorted({term % x.taps**2 for term in terms})), z.taps > 1)
    return stencils.index(stencil) if stencil in stencils and len(terms) == z.taps * len(stencil[2]) else -1


def lines_save_time(kernel: NDArray[Any], layer: ConvShape) -> bool:
    """Whether a sweep per axis would beat one over the whole kernel."""
    sides = [side for side in kernel.shape if side > 1]
    further = PASS_TAPS if any(axis.stride > 1 for axis in layer.axes) else SWEEP_TAPS
    return len(sides) > 1 and sum(sides) + (len(sides) - 1) * further < int(np.count_nonzero(kernel))


def line_sweeps(layer: ConvShape, used: dict[int, NDArray[np.bool_]]) -> tuple[list[Sweep], Indices]:
    """A sweep for the used taps of each of these axes, and where their weights are in the lines, end to end."""
    taps = [axis.taps for axis in layer.axes]
    sweeps, weights = [], []
    for axis, line in used.items():
        step = math.prod(taps[axis + 1 :])
        halos = tuple(taps[later] - 1 if later > axis else 0 for later in range(3))
        sweeps.append(_sweep(layer, np.flatnonzero(line) * step, min(axis, 1), halos))
        weights.append(sum(taps[:axis]) + sweeps[-1].weights // step)
    return sweeps, np.concatenate(weights)


def sweep_structs(sweeps: Sequence[Sweep]) -> list[structs.Sweep]:
    """Three, of which those past the last given are empty."""
    none = np.zeros(0, np.intp)
    padded = [*sweeps, *[Sweep(none, none, none, none, 1, (0, 0, 0))] * (3 - len(sweeps))]
    return [
        structs.Sweep(
            first_round=sum(len(earlier.rounds) for earlier in sweeps[:number]),
            rounds=len(sweep.rounds),
            first_load=sum(len(earlier.terms) for earlier in sweeps[:number]),
            first_weight=sum(len(earlier.weights) for earlier in sweeps[:number]),
            across_planes=sweep.axis == 0,
            halos=sweep.halos,
        )
        for number, sweep in enumerate(padded)
    ]


def load_offsets(sweeps: Sequence[Sweep], layer: ConvShape, staging: Staging) -> Indices:
    offsets = staging.offsets(layer).ravel()
    return np.concatenate([offsets[sweep.terms] + sweep.rows * staging.steps[sweep.axis] for sweep in sweeps])


def load_positions(sweep: Sweep, layer: ConvShape) -> Indices:
    positions = input_positions(layer, sweep.terms)
    positions[:, 1 + sweep.axis] += sweep.rows * layer.axes[sweep.axis].stride
    return positions
