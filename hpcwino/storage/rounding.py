"""Rounds away the low bits of floats, which are noise to a compressor."""

from typing import Any

import numpy as np

from hpcwino.planning.boxes import Array

PIECE_VALUES = 2**16  # so that the passes stay in cache


def check_keep_bits(bits: int, dtype: np.dtype[Any]) -> None:
    if dtype.kind != "f":
        raise ValueError(f"--keep-bits rounds floats, but the output is {dtype.name}.")
    if bits > (most := np.finfo(dtype).nmant):
        raise ValueError(f"--keep-bits is {bits}, but {dtype.name} has only {most} bits of mantissa.")


def keep_bits(values: Array, bits: int) -> Array:
    """Round a contiguous array in place: to nearest, ties to even. NaN stays NaN, and what is finite stays so."""
    if (dropped := np.finfo(values.dtype).nmant - bits) <= 0:
        return values
    flat, word = values.reshape(-1), np.dtype(f"u{values.itemsize}").type
    kept = ~word((1 << dropped) - 1)
    largest = (np.array(np.finfo(values.dtype).max).view(word) & kept).view(values.dtype)
    for start in range(0, flat.size, PIECE_VALUES):
        piece = flat[start : start + PIECE_VALUES]
        holes = None
        if not -largest <= piece.min() <= piece.max() <= largest:
            np.clip(piece, -largest, largest, out=piece, where=np.isfinite(piece))
            holes = np.isnan(piece)
        words = piece.view(word)
        carry = words >> word(dropped)
        carry &= word(1)
        carry += word((1 << dropped - 1) - 1)
        words += carry
        words &= kept
        if holes is not None:
            piece[holes] = np.nan
    return values
