# The register tile for a single filter: a sweep tile of three rows by a few vectors. With no other filters to
# share a loaded value, the rows share it. planning.sweeps orders the loads.

cdef enum:
    SWEEP_VECTORS = PANEL_FILTERS


cdef struct LoadCounts:
    # One round through the kinds of load.
    ptrdiff_t of[APART + 1]
    ptrdiff_t ends_run


cdef struct SweepJob:
    const LoadCounts *rounds
    const LoadCounts *stop
    const ptrdiff_t *offsets  # of each load
    const real *weights  # for each load, one for each row that it serves
    real bias
    const real *values
    real *target
    ptrdiff_t newest  # the offset of a sweep tile's first row that no band above it has read; NOWHERE in scratch


cdef struct Loads:
    const real *vectors[SWEEP_VECTORS]
    const ptrdiff_t *offsets
    const real *weights


cdef inline void add_shared(int first_row, int rows, ptrdiff_t count, Loads *loads, vec *sums) noexcept nogil:
    cdef const ptrdiff_t *stop = loads.offsets + count
    cdef vec weights[SWEEP_ROWS]
    cdef vec value
    cdef int row, v
    while loads.offsets != stop:
        for row in range(rows):
            weights[row] = vsplat(loads.weights[row])
        for v in range(SWEEP_VECTORS):
            value = vload(loads.vectors[v] + loads.offsets[0])
            for row in range(rows):
                sums[v * SWEEP_ROWS + first_row + row] = vfma_in_place(
                    value, weights[row], sums[v * SWEEP_ROWS + first_row + row]
                )
        loads.weights += rows
        loads.offsets += 1


cdef inline void add_apart(ptrdiff_t count, ptrdiff_t step, Loads *loads, vec *sums) noexcept nogil:
    cdef const ptrdiff_t *stop = loads.offsets + count
    cdef vec weight, value
    cdef int row, v
    while loads.offsets != stop:
        weight = vsplat(loads.weights[0])
        for row in range(SWEEP_ROWS):
            for v in range(SWEEP_VECTORS):
                value = vload(loads.vectors[v] + loads.offsets[0] + row * step)
                # With vfma_in_place, GCC moves the weight to and from the stack.
                sums[v * SWEEP_ROWS + row] = vfma(value, weight, sums[v * SWEEP_ROWS + row])
        loads.weights += 1
        loads.offsets += 1


cdef inline void prefetch_tile(const real *corner, ptrdiff_t step) noexcept nogil:
    cdef int _row, line
    for _row in range(SWEEP_ROWS):
        for line in range(ceil_div(SWEEP_VECTORS * LANES, LINE)):
            prefetch_near(corner + line * LINE)
        corner = opaque(corner + step)


cdef inline void run_sweep_by(
    bint shares, SweepJob job, const RowCopy *copy, const Offsets *bands, ptrdiff_t tiles
) noexcept nogil:
    cdef vec sums[SWEEP_VECTORS * SWEEP_ROWS]
    cdef real earlier[SWEEP_VECTORS * SWEEP_ROWS * LANES]
    cdef ptrdiff_t targets[SWEEP_VECTORS]
    cdef Walk walk = walk_over(bands, copy.width)
    cdef ptrdiff_t _tile, step = copy.source.row, target_step = copy.target.row
    cdef bint long_rows = copy.width > 8 * AHEAD  # else the next band is fetched
    cdef ptrdiff_t source_ahead = AHEAD if long_rows else SWEEP_ROWS * step
    cdef ptrdiff_t target_ahead = AHEAD if long_rows else SWEEP_ROWS * target_step
    cdef const LoadCounts *counts
    cdef real *place
    cdef bint later_run
    cdef Offsets vector
    cdef Loads loads
    cdef int i, row, v
    for _tile in range(tiles):
        if walk.x + SWEEP_VECTORS * LANES <= walk.last:
            for v in range(SWEEP_VECTORS):
                loads.vectors[v] = opaque(job.values + walk.band.source + walk.x + v * LANES)
                targets[v] = walk.band.target + walk.x + v * LANES
            walk.x += SWEEP_VECTORS * LANES
        else:
            for v in range(SWEEP_VECTORS):
                vector = next_vector(&walk)
                loads.vectors[v], targets[v] = opaque(job.values + vector.source), vector.target
        loads.offsets, loads.weights = job.offsets, job.weights
        counts, later_run = job.rounds, False
        for i in range(SWEEP_VECTORS * SWEEP_ROWS):
            sums[i] = vsplat(job.bias)
        while True:
            if shares:
                add_shared(0, 1, counts.of[<int> TOP], &loads, sums)
                add_shared(0, 2, counts.of[<int> UPPER], &loads, sums)
                add_shared(0, 3, counts.of[<int> EVERY], &loads, sums)
                add_shared(1, 1, counts.of[<int> MIDDLE], &loads, sums)
                add_shared(1, 2, counts.of[<int> LOWER], &loads, sums)
                add_shared(2, 1, counts.of[<int> BOTTOM], &loads, sums)
            else:
                add_apart(counts.of[<int> APART], step, &loads, sums)
            if later_run and counts.ends_run:
                for i in range(SWEEP_VECTORS * SWEEP_ROWS):
                    sums[i] = vadd(sums[i], vload(opaque(earlier) + i * LANES))
            if counts + 1 == job.stop:
                break
            if counts.ends_run:
                for i in range(SWEEP_VECTORS * SWEEP_ROWS):
                    vstore(opaque(earlier) + i * LANES, sums[i])
                    sums[i] = vsplat(0)
                later_run = True
            counts += 1
        # In the order of the addresses, so that what a narrow row spills is overwritten.
        for v in range(SWEEP_VECTORS):
            place = job.target + targets[v]
            for row in range(SWEEP_ROWS):
                vstore(place, sums[v * SWEEP_ROWS + row])
                place = opaque(place + target_step)
        prefetch_tile(job.target + targets[0] + target_ahead, target_step)
        if job.newest != NOWHERE:
            prefetch_tile(loads.vectors[0] + job.newest + source_ahead, step)


cdef void sweep_bands(const SweepJob *job, const RowCopy *copy, Offsets *bands, ptrdiff_t count) noexcept nogil:
    """Of `copy`, only the width and the rows' strides matter. `bands` needs room for SWEEP_VECTORS more."""
    cdef ptrdiff_t v, tiles = ceil_div(count * ceil_div(copy.width, LANES), SWEEP_VECTORS)
    for v in range(SWEEP_VECTORS):
        bands[count + v] = bands[count - 1]
    if job.rounds.of[<int> APART]:
        run_sweep_by(False, job[0], copy, bands, tiles)
    else:
        run_sweep_by(True, job[0], copy, bands, tiles)


cdef inline void run_sweep(const SweepJob *job, const RowCopy *copy, Offsets *bands) noexcept nogil:
    """`bands` is scratch."""
    sweep_bands(job, copy, bands, list_bands(copy[0], SWEEP_ROWS, bands))
