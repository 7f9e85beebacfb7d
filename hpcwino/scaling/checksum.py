"""A checksum of an array's bits that does not depend on how the array is cut into boxes.

It is the sum, modulo 2⁶⁴, of each value's bits times an odd weight for its index on each axis. So
ranks add up their own boxes in any order, and a change to any one value always shows.
"""

import numpy as np

from hpcwino.planning.boxes import Array, Box, pieces, slices

MODULUS = 2**64
PIECE_VALUES = 2**16


def checksum(values: Array, box: Box) -> int:
    """The share of the box, which `values` holds. Shares add up modulo MODULUS."""
    weights = [scramble(np.arange(s.start, s.stop, dtype=np.uint64), axis) | 1 for axis, s in enumerate(box)]
    total = 0
    for piece in pieces(box, PIECE_VALUES):
        index = slices(piece, box)
        sums = values[index].view(f"u{values.itemsize}").astype(np.uint64)
        if values.itemsize == 8:
            sums ^= sums >> 32  # or else two changed signs would cancel
        for axis in reversed(range(len(box))):
            sums = sums @ weights[axis][index[axis]]
        total += int(sums)
    return total % MODULUS


def scramble(numbers: Array, seed: int) -> Array:
    """A random-looking number for each, by the mixing function of SplitMix64."""
    mixed = numbers + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % MODULUS)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> shift) * np.uint64(factor)
    return mixed ^ mixed >> 31
