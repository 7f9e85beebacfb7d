"""Writes the straight-line sums of the stencils, in Cython. Compilers do not unroll loops that long."""

from typing import NamedTuple

from generators.shared import CONSTANTS
from generators.specialising import switch, table

BAND_ROWS = CONSTANTS["BAND_ROWS"]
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
    lines = [f"load_masks(count, {stride}, {x}, bands, inside, masks)" for x in range(taps)]
    for row in range((BAND_ROWS - 1) * stride + taps):
        lines.append(f"find_row(count, {stride}, {row}, corners, ahead, sources)")
        if len(terms) > HELD_WEIGHTS:
            lines.append("weights = opaque(weights)")
        for x in range(taps):
            lines.append(f"load_columns(count, {stride}, {x}, sources, masks, columns)")
            for output in range(BAND_ROWS):
                if (term := (row - output * stride) * taps + x) in terms:
                    lines.append(
                        f"add_tap(count, columns + {x}, vsplat(weights[{terms.index(term)}]), sums + {output})"
                    )
    return lines


def sources() -> dict[str, list[str]]:
    stencils = catalogue()
    bands = switch(
        "void add_band(int kind, int count, const Band *bands, const InputPlane *corners, const real *inside, "
        "ptrdiff_t ahead, const real *weights, vec *sums)",
        list(map(band_lines, stencils)),
        "cdef const real *sources[BANDS_AT_ONCE]",
        "cdef vec columns[BANDS_AT_ONCE * MAX_STENCIL]",
        "cdef vec masks[BANDS_AT_ONCE * MAX_STENCIL]",
    )
    sizes = [f"{kind}, {each.stride}, {len(each.terms)}, {each.stacked}" for kind, each in enumerate(stencils)]
    return {
        "bands.pxi": [f"stencils = {list(map(tuple, stencils))}", *bands],
        "specialised_stencils.pxi": table("apply_stencil", "Stencil", sizes),
    }
