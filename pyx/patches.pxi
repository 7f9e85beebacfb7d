# The register tile for a single filter: a patch of three rows by a few vectors. With no other filters to
# share a loaded value, the rows share it. planning.sweeps orders the loads.

cdef enum:
    PATCH_ROWS = 3
    PATCH_VECTORS = PANEL_FILTERS


cdef struct Stanza:
    # So many loads for each set of rows, in this order; and so many taps that each row loads for itself.
    ptrdiff_t top, upper, every, middle, lower, bottom, apart
    ptrdiff_t ends_run


cdef struct Patches:
    const Stanza *stanzas
    const Stanza *stop
    const ptrdiff_t *offsets  # of each load
    const real *weights  # for each load, one for each row that it serves
    real bias
    const real *values
    real *target
    ptrdiff_t newest  # the offset of a patch's first row that no band above it has read; NOWHERE in scratch


cdef struct Loads:
    const real *strips[PATCH_VECTORS]
    const ptrdiff_t *offsets
    const real *weights


cdef inline void add_shared(int first_row, int rows, ptrdiff_t count, Loads *loads, vec *sums) noexcept nogil:
    cdef const ptrdiff_t *stop = loads.offsets + count
    cdef vec weights[PATCH_ROWS]
    cdef vec value
    cdef int row, v
    while loads.offsets != stop:
        for row in range(rows):
            weights[row] = vsplat(loads.weights[row])
        for v in range(PATCH_VECTORS):
            value = vload(loads.strips[v] + loads.offsets[0])
            for row in range(rows):
                sums[v * PATCH_ROWS + first_row + row] = vfma_in_place(
                    value, weights[row], sums[v * PATCH_ROWS + first_row + row]
                )
        loads.weights += rows
        loads.offsets += 1


cdef inline void add_apart(ptrdiff_t count, ptrdiff_t step, Loads *loads, vec *sums) noexcept nogil:
    cdef const ptrdiff_t *stop = loads.offsets + count
    cdef vec weight
    cdef int row, v
    while loads.offsets != stop:
        weight = vsplat(loads.weights[0])
        for row in range(PATCH_ROWS):
            for v in range(PATCH_VECTORS):
                sums[v * PATCH_ROWS + row] = vfma_in_place(
                    vload(loads.strips[v] + loads.offsets[0] + row * step), weight, sums[v * PATCH_ROWS + row]
                )
        loads.weights += 1
        loads.offsets += 1


cdef inline void prefetch_patch(const real *corner, ptrdiff_t step) noexcept nogil:
    cdef int _row, line
    for _row in range(PATCH_ROWS):
        for line in range(ceil_div(PATCH_VECTORS * LANES, LINE)):
            prefetch_near(corner + line * LINE)
        corner = opaque(corner + step)


cdef inline void sweep_patches_by(
    bint shares, Patches job, const Route *route, const Strip *bands, ptrdiff_t patches
) noexcept nogil:
    cdef vec sums[PATCH_VECTORS * PATCH_ROWS]
    cdef real earlier[PATCH_VECTORS * PATCH_ROWS * LANES]
    cdef ptrdiff_t targets[PATCH_VECTORS]
    cdef Walk walk = walk_over(bands, route.width)
    cdef ptrdiff_t _patch, step = route.source.row, target_step = route.target.row
    cdef bint long_rows = route.width > 8 * AHEAD  # else the next band is fetched
    cdef ptrdiff_t source_ahead = AHEAD if long_rows else PATCH_ROWS * step
    cdef ptrdiff_t target_ahead = AHEAD if long_rows else PATCH_ROWS * target_step
    cdef const Stanza *stanza
    cdef real *place
    cdef bint later_run
    cdef Strip strip
    cdef Loads loads
    cdef int i, row, v
    for _patch in range(patches):
        if walk.x + PATCH_VECTORS * LANES <= walk.last:
            for v in range(PATCH_VECTORS):
                loads.strips[v] = opaque(job.values + walk.band.source + walk.x + v * LANES)
                targets[v] = walk.band.target + walk.x + v * LANES
            walk.x += PATCH_VECTORS * LANES
        else:
            for v in range(PATCH_VECTORS):
                strip = next_strip(&walk)
                loads.strips[v], targets[v] = opaque(job.values + strip.source), strip.target
        loads.offsets, loads.weights = job.offsets, job.weights
        stanza, later_run = job.stanzas, False
        for i in range(PATCH_VECTORS * PATCH_ROWS):
            sums[i] = vsplat(job.bias)
        while True:
            if shares:
                add_shared(0, 1, stanza.top, &loads, sums)
                add_shared(0, 2, stanza.upper, &loads, sums)
                add_shared(0, 3, stanza.every, &loads, sums)
                add_shared(1, 1, stanza.middle, &loads, sums)
                add_shared(1, 2, stanza.lower, &loads, sums)
                add_shared(2, 1, stanza.bottom, &loads, sums)
            else:
                add_apart(stanza.apart, step, &loads, sums)
            if later_run and stanza.ends_run:
                for i in range(PATCH_VECTORS * PATCH_ROWS):
                    sums[i] = vadd(sums[i], vload(opaque(earlier) + i * LANES))
            if stanza + 1 == job.stop:
                break
            if stanza.ends_run:
                for i in range(PATCH_VECTORS * PATCH_ROWS):
                    vstore(opaque(earlier) + i * LANES, sums[i])
                    sums[i] = vsplat(0)
                later_run = True
            stanza += 1
        # In the order of the addresses, so that what a narrow row spills is overwritten.
        for v in range(PATCH_VECTORS):
            place = job.target + targets[v]
            for row in range(PATCH_ROWS):
                vstore(place, sums[v * PATCH_ROWS + row])
                place = opaque(place + target_step)
        prefetch_patch(job.target + targets[0] + target_ahead, target_step)
        if job.newest != NOWHERE:
            prefetch_patch(loads.strips[0] + job.newest + source_ahead, step)


cdef void sweep_patches(const Patches *job, const Route *route, Strip *bands) noexcept nogil:
    """`bands` is scratch."""
    cdef ptrdiff_t v, count = list_bands(route[0], PATCH_ROWS, bands)
    cdef ptrdiff_t patches = ceil_div(count * ceil_div(route.width, LANES), PATCH_VECTORS)
    for v in range(PATCH_VECTORS):
        bands[count + v] = bands[count - 1]
    if job.stanzas.apart:
        sweep_patches_by(False, job[0], route, bands, patches)
    else:
        sweep_patches_by(True, job[0], route, bands, patches)
