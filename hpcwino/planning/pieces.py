"""Cuts a box of outputs into equal pieces, where halos and short rows cost least."""

import itertools
import math
from collections.abc import Iterator, Sequence

from hpcwino.planning.geometry import ceil_div, even_size, round_up
from hpcwino.planning.staging import CUT_COSTS


def piece_extents(
    extents: Sequence[int], positions: float, halos: Sequence[int], multiples: Sequence[int]
) -> tuple[int, ...]:
    """For a box of (batch, *space): at most `positions`, unless one of each space axis's `multiples` is more."""
    batch, *space = extents
    if (image := math.prod(space)) <= positions:
        return (even_size(max(batch, 1), int(positions // max(image, 1))), *space)
    piece, costs = list(space), CUT_COSTS[-len(space) :]
    while (excess := math.prod(piece) / positions) > 1:
        choices = [axis for axis, size in enumerate(piece) if size > multiples[axis]]
        if not choices:
            break
        axis = max(choices, key=lambda axis: piece[axis] / (halos[axis] + costs[axis]))
        step = multiples[axis]
        most = min(math.ceil(piece[axis] / min(excess, 2)), round_up(piece[axis], step) - step)
        piece[axis] = even_size(space[axis], most, step)
    return (1, *piece)


def pieces_of(box: Sequence[range], extents: Sequence[int]) -> Iterator[tuple[range, ...]]:
    cuts = [
        [span[number * size : (number + 1) * size] for number in range(ceil_div(len(span), size))]
        for span, size in zip(box, extents, strict=True)
    ]
    return itertools.product(*cuts)
