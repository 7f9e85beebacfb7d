# The register tile for one small, square filter over one channel: a band of rows by one vector, fully unrolled.
# It reads the input in place, padding included, and adds the terms in the order of the plan's sweep.

cdef enum:
    BANDS_AT_ONCE = PANEL_FILTERS // 4  # the bands summed at once, as registers allow
    LEAST_ALIGNED = 8 * LANES  # of a row that repays one more vector, to have the others stored in whole lines


cdef struct InputPlane:
    # The input plane under one of the taps along z.
    const real *values
    const ptrdiff_t *rows  # the offset of each, which for zero padding leads to a row of zeros


cdef struct Stencil:
    # One plane of the output. Rows and columns count from the corner of its first window.
    InputPlane inputs[MAX_STENCIL]
    ptrdiff_t plane_count
    const real *inside  # a mask for each column, clear for padding
    ptrdiff_t ahead  # from a value that is read to one that is prefetched
    bint prefetches  # even without a stride
    const real *weights
    real bias
    real *target
    ptrdiff_t target_step
    ptrdiff_t height, width  # in outputs
    bint streams  # past the caches


cdef inline ptrdiff_t stencil_columns(const Window *axis, ptrdiff_t width) noexcept nogil:
    """Those that the loads for so many outputs touch."""
    return max(width, <ptrdiff_t> LANES) * axis.stride + axis.taps - 1


cdef inline ptrdiff_t stencil_rows(const Window *axis, ptrdiff_t height) noexcept nogil:
    """In whole bands."""
    return (ceil_div(height, BAND_ROWS) * BAND_ROWS - 1) * axis.stride + axis.taps


cdef struct Band:
    # One vector of outputs in each of its rows.
    ptrdiff_t row, x
    real *target  # of its first row
    ptrdiff_t height  # of the plane from there on


cdef inline vec load_part(int stride, int x, const real *source) noexcept nogil:
    """What column x of a row takes from memory: all its values, or what the columns before it lack."""
    if not SHIFTS_COLUMNS:
        return load_every(stride, source + x)
    return vload(source + x * LANES) if x < stride else vsplat(source[x + (LANES - 1) * stride])


cdef inline void load_masks(
    int count, int stride, int x, const Band *bands, const real *inside, vec *masks
) noexcept nogil:
    cdef int b
    for b in range(count):
        masks[b * MAX_STENCIL + x] = load_part(stride, x, inside + bands[b].x * stride)


cdef inline void find_row(
    int count, int stride, int row, const InputPlane *corners, ptrdiff_t ahead, const real **sources
) noexcept nogil:
    """A stride skips through memory faster than the hardware prefetches."""
    cdef int b, line
    for b in range(count):
        sources[b] = corners[b].values + corners[b].rows[row]
        for line in range(ceil_div(stride * LANES, LINE) if stride > 1 else 0):
            prefetch_near(sources[b] + ahead + line * LINE)


cdef inline void load_column(int stride, int x, const real *source, const vec *masks, vec *columns) noexcept nogil:
    """Once those before it are loaded."""
    if SHIFTS_COLUMNS and stride == 2 and x < 2:
        if x == 0:
            vunzip(vand(load_part(2, 0, source), masks[0]), vand(load_part(2, 1, source), masks[1]), columns)
        return
    columns[x] = vand(load_part(stride, x, source), masks[x])
    if SHIFTS_COLUMNS and x >= stride:
        columns[x] = vshift_in(columns[x - stride], columns[x])


cdef inline void load_columns(
    int count, int stride, int x, const real **sources, const vec *masks, vec *columns
) noexcept nogil:
    cdef int b
    for b in range(count):
        load_column(stride, x, sources[b], masks + b * MAX_STENCIL, columns + b * MAX_STENCIL)


cdef inline void add_tap(int count, const vec *column, vec weight, vec *sums) noexcept nogil:
    cdef int b
    for b in range(count):
        sums[b * BAND_ROWS] = vfma_in_place(column[b * MAX_STENCIL], weight, sums[b * BAND_ROWS])


include "bands.pxi"


cdef inline void prefetch_band(
    const Stencil *job, const Band *band, const InputPlane *corner, bint outputs
) noexcept nogil:
    """The one below."""
    cdef int row
    for row in range(BAND_ROWS):
        prefetch_near(corner.values + job.ahead + corner.rows[row + 1])
        if outputs:
            prefetch_near(band.target + band.x + (BAND_ROWS + row) * job.target_step)


cdef inline void store_band(bint streams, const vec *sums, const Band *band, ptrdiff_t step) noexcept nogil:
    cdef real *target = band.target + band.x
    cdef int row
    for row in range(BAND_ROWS):
        if row < band.height:
            if streams:
                vstream(target, sums[row])
            else:
                vstore(target, sums[row])
            target = opaque(target + step)


cdef inline void sum_plane(int kind, int count, int stride, int plane_terms, const Stencil *job) noexcept nogil:
    """`plane_terms` is zero for a single input plane. A row's last vector overlaps the one before, or spills."""
    cdef vec sums[BANDS_AT_ONCE * BAND_ROWS]
    cdef Band bands[BANDS_AT_ONCE]
    cdef InputPlane corners[BANDS_AT_ONCE]
    cdef Band band = Band(0, 0, job.target, job.height)
    cdef ptrdiff_t tap, last = max(0, job.width - LANES)
    cdef bint aligns = job.width >= LEAST_ALIGNED and job.target_step % LANES == 0
    cdef ptrdiff_t skew = <size_t> job.target // REAL_BYTES % LANES if aligns else 0
    cdef int b, i
    while band.height > 0:
        for b in range(count):
            bands[b] = band
            if band.x < last:
                band.x = min(last, band.x + LANES - (0 if band.x else skew))
            else:
                band.x = 0
                band.height -= BAND_ROWS
                band.target += BAND_ROWS * job.target_step
                band.row += BAND_ROWS * stride if band.height > 0 else 0
        for i in range(count * BAND_ROWS):
            sums[i] = vsplat(job.bias)
        tap = 0
        while True:
            for b in range(count):
                corners[b].values = opaque(job.inputs[tap].values + bands[b].x * stride)
                corners[b].rows = <const ptrdiff_t *> opaque(<real *> (job.inputs[tap].rows + bands[b].row))
            add_band(kind, count, bands, corners, job.inside, job.ahead, job.weights + tap * plane_terms, sums)
            tap += 1
            if plane_terms == 0 or tap == job.plane_count:
                break
        for b in range(count):
            if stride == 1 and job.prefetches:
                prefetch_band(job, &bands[b], &corners[b], not (HAS_STREAMS and aligns))
            if HAS_STREAMS and job.streams and aligns and (bands[b].x + skew) % LANES == 0:
                store_band(True, sums + b * BAND_ROWS, &bands[b], job.target_step)
            else:
                store_band(False, sums + b * BAND_ROWS, &bands[b], job.target_step)


cdef inline void apply_stencil(int kind, int stride, int terms, bint stacked, const Stencil *job) noexcept nogil:
    """Several bands share each weight and hide each other's latency. With a stride, 3×3 runs faster alone."""
    cdef bint is_one_band = job.width <= LANES and job.height <= BAND_ROWS
    if BANDS_AT_ONCE == 1 or (stride == 2 and terms <= 9) or (is_one_band and terms <= 25 and not stacked):
        sum_plane(kind, 1, stride, terms * stacked, job)
    else:
        sum_plane(kind, BANDS_AT_ONCE, stride, terms * stacked, job)


include "specialised_stencils.pxi"
