# The direct sum for a single filter. With no other filters to share a loaded value, neighbouring rows share
# it: the taps are taken in columns, and a value serves every row whose column covers it.

cdef enum:
    SWEEP_ROWS = PANEL_FILTERS
    SWEEP_VECTORS = 2
    MAX_COLUMN = 7


cdef struct Column:
    ptrdiff_t offset
    ptrdiff_t taps
    ptrdiff_t ends_run


cdef struct Sweep:
    # One pass over a block. A separable kernel has one for each axis, each reading the one before.
    ptrdiff_t first_column, columns
    ptrdiff_t first_weight
    int axis  # along which its columns run
    ptrdiff_t halos[3]  # that later sweeps need beyond the block's outputs


cdef inline void add_column(
    int taps, const real *values, ptrdiff_t step, const real *weights, vec *sums
) noexcept nogil:
    cdef vec column[MAX_COLUMN]
    cdef vec value
    cdef int tap, line, v, row
    for tap in range(taps):
        column[tap] = vsplat(weights[tap])
    for line in range(SWEEP_ROWS + taps - 1):
        for v in range(SWEEP_VECTORS):
            value = vopaque(vload(values + v * LANES))
            for row in range(SWEEP_ROWS):
                if 0 <= line - row < taps:
                    sums[row * SWEEP_VECTORS + v] = vfma(value, column[line - row], sums[row * SWEEP_VECTORS + v])
        values += step


cdef void sweep_rows(
    const Column *columns, ptrdiff_t count, const real *all_weights, real bias,
    const real *values, real *target, ptrdiff_t step, ptrdiff_t length,
) noexcept nogil:
    """SWEEP_ROWS rows, `step` apart, of `length` values."""
    cdef vec sums[SWEEP_ROWS * SWEEP_VECTORS]
    cdef const real *weights
    cdef const real *first
    cdef real *place
    cdef ptrdiff_t _patch, c, taps
    cdef bint later_run
    cdef int row, v
    for _patch in range(ceil_div(length, SWEEP_VECTORS * LANES)):
        weights, later_run, c = all_weights, False, 0
        while True:
            for v in range(SWEEP_ROWS * SWEEP_VECTORS):
                sums[v] = vsplat(0 if later_run else bias)
            while c < count:
                first, taps = values + columns[c].offset, columns[c].taps
                if taps == 3:
                    add_column(3, first, step, weights, sums)
                elif taps == 1:
                    add_column(1, first, step, weights, sums)
                elif taps == 5:
                    add_column(5, first, step, weights, sums)
                elif taps == 7:
                    add_column(7, first, step, weights, sums)
                elif taps == 2:
                    add_column(2, first, step, weights, sums)
                elif taps == 4:
                    add_column(4, first, step, weights, sums)
                else:
                    add_column(6, first, step, weights, sums)
                weights += taps
                c += 1
                if columns[c - 1].ends_run:
                    break
            for row in range(SWEEP_ROWS):
                for v in range(SWEEP_VECTORS):
                    place = target + row * step + v * LANES
                    if later_run:
                        sums[row * SWEEP_VECTORS + v] = vadd(sums[row * SWEEP_VECTORS + v], vload(place))
                    vstore(place, sums[row * SWEEP_VECTORS + v])
            if c == count:
                break
            later_run = True
        values += SWEEP_VECTORS * LANES
        target += SWEEP_VECTORS * LANES


cdef void sweep_block(
    const Staging *staging, const Block *block, const Sweep *sweep, const Column *columns, const real *weights,
    real bias, const real *values, real *target,
) noexcept nogil:
    """Rows past the last spill into the next plane, which is computed after them."""
    cdef ptrdiff_t plane = staging.extents[1] * staging.pitch
    cdef ptrdiff_t planes = block.outputs[0] + sweep.halos[0]
    cdef ptrdiff_t rows = block.outputs[1] + sweep.halos[1]
    cdef ptrdiff_t length = block.outputs[2] + sweep.halos[2]
    cdef ptrdiff_t step = staging.pitch
    cdef ptrdiff_t image, z, band, offset
    if sweep.axis == 0:
        planes, rows, step, length = 1, planes, plane, (rows - 1) * step + length
    elif sweep.axis == 2:  # single taps, whose "rows" are the next stretches of the same flat plane
        step = SWEEP_VECTORS * LANES
        rows, length = ceil_div((rows - 1) * staging.pitch + length, step), step
    for image in range(block.images):
        for z in range(planes):
            for band in range(ceil_div(rows, SWEEP_ROWS)):
                offset = (image * staging.extents[0] + z) * plane + band * SWEEP_ROWS * step
                sweep_rows(
                    columns + sweep.first_column, sweep.columns, weights + sweep.first_weight, bias,
                    values + offset, target + offset, step, length,
                )
