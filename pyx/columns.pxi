# The direct sum for a single filter. With no other filters to share a loaded value, neighbouring rows share
# it: the taps are taken in columns, and a value serves every row whose column covers it.

cdef enum:
    SWEEP_ROWS = PANEL_FILTERS
    SWEEP_VECTORS = 2
    PATCHES_PER_TURN = 2
    STORES_AHEAD = 8 * LINE


cdef struct Column:
    ptrdiff_t offset
    ptrdiff_t taps  # 1 to 7
    ptrdiff_t ends_run


cdef struct Sweep:
    # One pass over a block. A separable kernel has one for each axis, each reading the one before.
    ptrdiff_t first_column, columns
    ptrdiff_t first_weight
    bint one_run
    ptrdiff_t all_taps  # in every column of that one run, or zero
    int axis  # along which its columns run
    ptrdiff_t halos[3]  # that later sweeps need beyond the block's outputs


cdef struct Band:
    # SWEEP_ROWS rows of one filter's outputs.
    const Column *columns
    ptrdiff_t count
    const real *weights
    real bias
    const real *values
    real *target
    ptrdiff_t step, target_step  # from row to row
    ptrdiff_t length
    ptrdiff_t last  # where the last vector may start; one that would start later overlaps the one before
    Errand *errand


cdef inline void add_column(
    int taps, const real *values, ptrdiff_t second, ptrdiff_t step, const real *weights, vec *sums
) noexcept nogil:
    # The weights are not copied to an array first: GCC 12.2 mixes up its entries under the condition below.
    cdef vec value
    cdef int line, v, row
    for line in range(SWEEP_ROWS + taps - 1):
        for v in range(SWEEP_VECTORS):
            value = vopaque(vload(values + v * second))
            for row in range(SWEEP_ROWS):
                if 0 <= line - row < taps:
                    sums[row * SWEEP_VECTORS + v] = vfma(
                        value, vsplat(weights[line - row]), sums[row * SWEEP_VECTORS + v]
                    )
        values += step


cdef inline void sweep_band_of(int all_taps, const Band *band) noexcept nogil:
    """`all_taps` is that of every column, or zero where they differ."""
    cdef vec sums[SWEEP_ROWS * SWEEP_VECTORS]
    cdef const Column *column
    cdef const Column *stop = band.columns + band.count
    cdef const real *weights
    cdef const real *first
    cdef real *place
    cdef ptrdiff_t step = band.step, target_step = band.target_step
    cdef ptrdiff_t patch, start, second, taps
    cdef bint later_run, ends_run
    cdef int row, v
    for patch in range(ceil_div(band.length, SWEEP_VECTORS * LANES)):
        if patch % PATCHES_PER_TURN == 0 and band.errand.channels:
            run_errand(band.errand)
        start = min(patch * SWEEP_VECTORS * LANES, band.last)
        second = min(<ptrdiff_t> LANES, band.last - start)
        weights, later_run, column = band.weights, False, band.columns
        while True:
            for row in range(SWEEP_ROWS):
                for v in range(SWEEP_VECTORS):
                    sums[row * SWEEP_VECTORS + v] = vsplat(0 if later_run else band.bias)
            while column != stop:
                first, taps = band.values + start + column.offset, all_taps or column.taps
                if taps == 3:
                    add_column(3, first, second, step, weights, sums)
                elif taps == 1:
                    add_column(1, first, second, step, weights, sums)
                elif taps == 5:
                    add_column(5, first, second, step, weights, sums)
                elif taps == 7:
                    add_column(7, first, second, step, weights, sums)
                elif taps == 2:
                    add_column(2, first, second, step, weights, sums)
                elif taps == 4:
                    add_column(4, first, second, step, weights, sums)
                else:
                    add_column(6, first, second, step, weights, sums)
                weights += taps
                ends_run, column = column.ends_run, column + 1
                if ends_run and not all_taps:
                    break
            place = opaque(band.target + start)
            for row in range(SWEEP_ROWS):
                for v in range(SWEEP_VECTORS):
                    if later_run:
                        sums[row * SWEEP_VECTORS + v] = vadd(sums[row * SWEEP_VECTORS + v], vload(place + v * second))
                    vstore(place + v * second, sums[row * SWEEP_VECTORS + v])
                prefetch_near(place + STORES_AHEAD)
                place += target_step
            if all_taps or column == stop:
                break
            later_run = True


cdef void sweep_band(ptrdiff_t all_taps, const Band *band) noexcept nogil:
    if all_taps == 3:
        sweep_band_of(3, band)
    elif all_taps == 1:
        sweep_band_of(1, band)
    elif all_taps == 5:
        sweep_band_of(5, band)
    elif all_taps == 7:
        sweep_band_of(7, band)
    else:
        sweep_band_of(0, band)


cdef inline bint fits_output(const Block *block, const Sweep *sweep) noexcept nogil:
    """Whether a sweep can write the output itself. It then computes some values twice, rather than spill."""
    return sweep.axis == 1 and sweep.one_run and block.outputs[1] >= SWEEP_ROWS and block.outputs[2] >= LANES


cdef void sweep_block(
    const Staging *staging, const Block *block, const Sweep *sweep, Band *band, const View *out
) noexcept nogil:
    """To scratch, where rows past the last spill into the next plane before its turn; or, if given, to `out`."""
    cdef const real *values = band.values
    cdef real *target = band.target
    cdef ptrdiff_t plane = staging.extents[1] * staging.pitch
    cdef ptrdiff_t planes = block.outputs[0] + sweep.halos[0]
    cdef ptrdiff_t rows = block.outputs[1] + sweep.halos[1]
    cdef ptrdiff_t image, z, index, row, offset
    band.step, band.length = staging.pitch, block.outputs[2] + sweep.halos[2]
    if sweep.axis == 0:
        planes, rows, band.step, band.length = 1, planes, plane, (rows - 1) * band.step + band.length
    elif sweep.axis == 2:  # single taps, whose "rows" are stretches of the same flat plane
        band.length += (rows - 1) * staging.pitch
        band.step = (ceil_div(band.length, SWEEP_ROWS * SWEEP_VECTORS * LANES)) * SWEEP_VECTORS * LANES
        rows, band.length = SWEEP_ROWS, band.step
    band.target_step = band.step if out == NULL else out.strides[3]
    band.last = band.length + LANES if out == NULL else band.length - LANES
    for image in range(block.images):
        for z in range(planes):
            for index in range(ceil_div(rows, SWEEP_ROWS)):
                row = index * SWEEP_ROWS if out == NULL else min(index * SWEEP_ROWS, rows - SWEEP_ROWS)
                offset = (image * staging.extents[0] + z) * plane + row * band.step
                band.values = values + offset
                if out != NULL:
                    offset = image * out.strides[0] + z * out.strides[2] + row * out.strides[3]
                band.target = target + offset
                sweep_band(sweep.all_taps, band)
