"""The sum of element-wise products in plain loop order, vectorised over the points of a tile."""

include "shared.pxi"
include "core/simd.pxi"
include "core/arrays.pxi"

cdef enum:
    POINTS = 64
    VECTORS = POINTS // LANES


def accumulate(tiles, filters, out):
    """out[i, j] = Σ tiles[i, m] ⊙ filters[j, m], for contiguous arrays of 8 × 8 tiles."""
    cdef const real *tile_values = <const real *> address_of(tiles)
    cdef const real *filter_values = <const real *> address_of(filters)
    cdef real *results = <real *> address_of(out)
    cdef ptrdiff_t tile_count = len(tiles), filter_count = len(filters), row = tiles.shape[1] * POINTS
    cdef const real *tile
    cdef const real *weights
    cdef vec sums[VECTORS]
    cdef ptrdiff_t i, j, m, v
    for i in range(tile_count):
        for j in range(filter_count):
            for v in range(VECTORS):
                sums[v] = vsplat(0)
            for m in range(row // POINTS):
                tile, weights = tile_values + i * row + m * POINTS, filter_values + j * row + m * POINTS
                for v in range(VECTORS):
                    sums[v] = vfma(vload(tile + v * LANES), vload(weights + v * LANES), sums[v])
            for v in range(VECTORS):
                vstore(results + (i * filter_count + j) * POINTS + v * LANES, sums[v])
