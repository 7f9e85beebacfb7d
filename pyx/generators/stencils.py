"""Writes the straight-line sums of the stencils, in Cython. Compilers do not unroll loops that long."""

import itertools
from typing import NamedTuple

BAND_ROWS = 7  # divides the sides of the usual networks' planes
HELD_WEIGHTS = 9  # more would not stay in registers, so they are loaded at each use


class Stencil(NamedTuple):
    taps: int  # along both axes
    stride: int
    terms: tuple[int, ...]  # the taps that it uses, counted row by row


def catalogue() -> list[Stencil]:
    dense = [Stencil(taps, stride, tuple(range(taps**2))) for taps, stride in ((3, 1), (5, 1), (7, 1), (3, 2), (5, 2))]
    # Kernel skips taps that are zero, as in Laplace's and Sobel's kernels.
    return dense + [Stencil(3, 1, terms) for terms in ((1, 3, 4, 5, 7), (0, 2, 3, 5, 6, 8), (0, 1, 2, 6, 7, 8))]


def load_line(name: str, source: str, x: int, stride: int) -> list[str]:
    """For column x of a row, once those before it are loaded."""
    if x >= stride:
        return [f"{name}[{x}] = vload_next({name}[{x - stride}], {source} + {x}, {stride})"]
    return [f"{name}[0] = vload({source})" if stride == 1 else f"vload_apart({source}, {name})"] * (x == 0)


def output_lines(stencil: Stencil, outputs: range, values: str) -> list[str]:
    """Each value is loaded once, and each output takes its terms in rising order."""
    taps, stride, terms = stencil
    lines = []
    for row in range(outputs[0] * stride, outputs[-1] * stride + taps):
        lines.append(f"{values}_row = opaque(rows[{row}] + column)")
        if len(terms) > HELD_WEIGHTS:
            lines.append("weights = opaque(weights)")
        for x in range(taps):
            step = [*load_line(values, f"{values}_row", x, stride), f"value = vand({values}[{x}], masks[{x}])"]
            for output in outputs:
                if (term := (row - output * stride) * taps + x) in terms:
                    weight = f"vsplat(weights[{terms.index(term)}])"
                    step.append(f"sums[{output}] = vfma_in_place(value, {weight}, sums[{output}])")
            lines.append("; ".join(step))
    return lines


def band_lines(stencil: Stencil) -> list[str]:
    """With a stride, a value serves too few sums to hide their latency, so two halves of the band take turns."""
    half = (BAND_ROWS + 1) // 2 if stencil.stride > 1 else BAND_ROWS
    upper = output_lines(stencil, range(half), "upper")
    lower = output_lines(stencil, range(half, BAND_ROWS), "lower") if half < BAND_ROWS else []
    masks = [line for x in range(stencil.taps) for line in load_line("masks", "inside + column", x, stencil.stride)]
    return masks + [line for pair in itertools.zip_longest(upper, lower) for line in pair if line]


def source() -> str:
    stencils = catalogue()
    lines = [
        "cdef enum:",
        f"    BAND_ROWS = {BAND_ROWS}",
        f"stencils = {[tuple(stencil) for stencil in stencils]}",
        "cdef inline void add_band(",
        "    int kind, const real **rows, const real *inside, ptrdiff_t column, const real *weights, vec *sums",
        ") noexcept nogil:",
        "    cdef const real *upper_row",
        "    cdef const real *lower_row",
        "    cdef vec value",
        *(f"    cdef vec {name}[{max(stencil.taps for stencil in stencils)}]" for name in ("upper", "lower", "masks")),
    ]
    for kind, stencil in enumerate(stencils):
        lines += [f"    {'el' if kind else ''}if kind == {kind}:", *(f"        {line}" for line in band_lines(stencil))]
    return "\n".join(lines) + "\n"


def specialised_source() -> str:
    """A table of copies of `apply_stencil`, each compiled with its sizes as constants."""
    lines = [f"cdef StencilFunction apply_stencil_of[{len(catalogue())}]"]
    for kind, stencil in enumerate(catalogue()):
        lines += [
            f"cdef void apply_stencil_{kind}(const Stencil *job) noexcept nogil:",
            f"    apply_stencil({kind}, {stencil.stride}, job)",
            f"apply_stencil_of[{kind}] = apply_stencil_{kind}",
        ]
    return "\n".join(lines) + "\n"
