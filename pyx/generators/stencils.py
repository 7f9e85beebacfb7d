"""Writes the straight-line sums of the stencils, in Cython. Compilers do not unroll loops that long."""

from typing import NamedTuple

BAND_ROWS = 7  # divides the sides of the usual networks' planes
HELD_WEIGHTS = 9  # more would not stay in registers, so they are loaded at each use


class Stencil(NamedTuple):
    taps: int  # along both axes
    stride: int
    terms: tuple[int, ...]  # the taps that it uses, counted row by row
    stacked: bool = False  # it has taps along z too; the loop over them would slow the others by a tenth


def catalogue() -> list[Stencil]:
    dense = [Stencil(taps, stride, tuple(range(taps**2))) for taps, stride in ((3, 1), (5, 1), (7, 1), (3, 2), (5, 2))]
    # Kernel skips taps that are zero, as in Laplace's and Sobel's kernels.
    sparse = [Stencil(3, 1, terms) for terms in ((1, 3, 4, 5, 7), (0, 2, 3, 5, 6, 8), (0, 1, 2, 6, 7, 8))]
    return dense + sparse + [stencil._replace(stacked=True) for stencil in dense[:2]]


def band_lines(stencil: Stencil) -> list[str]:
    """Each value is loaded once, and each output takes its terms in rising order."""
    taps, stride, terms, _ = stencil
    lines = [f"load_masks(strips, {stride}, {x}, bands, inside, masks)" for x in range(taps)]
    for row in range((BAND_ROWS - 1) * stride + taps):
        lines.append(f"find_row(strips, {stride}, {row}, corners, ahead, sources)")
        if len(terms) > HELD_WEIGHTS:
            lines.append("weights = opaque(weights)")
        for x in range(taps):
            lines.append(f"load_columns(strips, {stride}, {x}, sources, masks, columns)")
            for output in range(BAND_ROWS):
                if (term := (row - output * stride) * taps + x) in terms:
                    lines.append(
                        f"add_tap(strips, columns + {x}, vsplat(weights[{terms.index(term)}]), sums + {output})"
                    )
    return lines


def source() -> str:
    stencils = catalogue()
    return f"""stencils = {[tuple(stencil) for stencil in stencils]}
cdef enum:
    BAND_ROWS = {BAND_ROWS}
    MAX_STENCIL = {max(stencil.taps for stencil in stencils)}
"""


def bands_source() -> str:
    lines = [
        "cdef inline void add_band(",
        "    int kind, int strips, const Band *bands, const Sheet *corners, const real *inside, ptrdiff_t ahead,",
        "    const real *weights, vec *sums,",
        ") noexcept nogil:",
        "    cdef const real *sources[STRIPS]",
        "    cdef vec columns[STRIPS * MAX_STENCIL]",
        "    cdef vec masks[STRIPS * MAX_STENCIL]",
    ]
    for kind, stencil in enumerate(catalogue()):
        lines += [f"    {'el' if kind else ''}if kind == {kind}:", *(f"        {line}" for line in band_lines(stencil))]
    return "\n".join(lines) + "\n"


def specialised_source() -> str:
    """A table of copies of `apply_stencil`, each compiled with its sizes as constants."""
    lines = [f"cdef StencilFunction apply_stencil_of[{len(catalogue())}]"]
    for kind, stencil in enumerate(catalogue()):
        lines += [
            f"cdef void apply_stencil_{kind}(const Stencil *job) noexcept nogil:",
            f"    apply_stencil({kind}, {stencil.stride}, {len(stencil.terms)}, {stencil.stacked}, job)",
            f"apply_stencil_of[{kind}] = apply_stencil_{kind}",
        ]
    return "\n".join(lines) + "\n"
