"""Grids of blocks over a network's output."""

from collections.abc import Callable, Sequence

from hpcwino.planning.boxes import Shape, ceil_div, round_up

END_BLOCKS = 8  # beyond this many from the border, all blocks are taken to have the same halos


def largest_extents(space: Shape, halos: Sequence[int], alignment: Shape, load: Callable[[Shape], float]) -> Shape:
    """The largest blocks whose load is at most 1, but none so thin that its halos would be most of the work."""
    extents = list(space)
    while (excess := load(tuple(extents))) > 1:
        thinner = {}
        for axis, extent in enumerate(extents):
            count = ceil_div(space[axis], max(1, min(int(extent / min(excess, 2)), extent - alignment[axis])))
            if halos[axis] <= (smaller := round_up(ceil_div(space[axis], count), alignment[axis])) < extent:
                thinner[axis] = smaller
        if not thinner:
            break
        axis = max(thinner, key=lambda axis: extents[axis] / (halos[axis] + 1))
        extents[axis] = thinner[axis]
    return tuple(extents)


def sample_blocks(size: int, side: int) -> list[tuple[range, float]]:
    """Blocks along an axis, each with the number that it stands for: those near the ends, and one between."""
    starts = range(0, size, side)
    weights = dict.fromkeys([*starts[:END_BLOCKS], *starts[-END_BLOCKS:]], 1.0)
    if len(starts) > len(weights):
        weights[starts[len(starts) // 2]] = len(starts) - len(weights)
    return [(range(start, min(start + side, size)), weight) for start, weight in weights.items()]
