# Transforms filters, f' = G f Gᵀ in float64, and tiles them in P groups.

from libc.string cimport memset

cdef enum:
    BATCH = 64  # filters times channels that are transformed together


cdef struct FilterJob:
    Placement placement
    const real *weights  # [group][filter][channel][tap]
    real *placed
    const double *matrices[3]  # G of each axis, or NULL for none
    ptrdiff_t taps[3]
    ptrdiff_t points[3]
    double *scratch
    TaskCounter tasks


cdef inline ptrdiff_t taps_in(const FilterJob *job) noexcept nogil:
    return job.taps[0] * job.taps[1] * job.taps[2]


cdef inline void add_taps(
    int count, bint first, const double *weights, const double *values, ptrdiff_t inner, double *row
) noexcept nogil:
    cdef double held[3]
    cdef double total
    cdef ptrdiff_t i
    cdef int tap
    for tap in range(count):
        held[tap] = weights[tap]
    for i in range(inner):
        total = 0 if first else row[i]
        for tap in range(count):
            total += held[tap] * values[tap * inner + i]
        row[i] = total


cdef void apply_matrix(
    const double *matrix, ptrdiff_t points, ptrdiff_t taps, ptrdiff_t outer, ptrdiff_t inner,
    const double *source, double *target,
) noexcept nogil:
    """Along the middle axis of [outer][taps][inner]."""
    cdef ptrdiff_t o, point, tap
    cdef const double *weights
    cdef const double *values
    for o in range(outer):
        for point in range(points):
            weights, values = matrix + point * taps, source + o * taps * inner
            if taps >= 3:
                add_taps(3, True, weights, values, inner, target)
            else:
                add_taps(1, True, weights, values, inner, target)
            for tap in range(3 if taps >= 3 else 1, taps):
                add_taps(1, False, weights + tap, values + tap * inner, inner, target)
            target += inner


cdef inline void round_taps(
    ptrdiff_t taps, const double *weights, const double *values, ptrdiff_t inner, real *rounded
) noexcept nogil:
    cdef double total
    cdef ptrdiff_t i, tap
    for i in range(BATCH):
        total = 0
        for tap in range(taps):
            total += weights[tap] * values[tap * inner + i]
        rounded[i] = <real> total


cdef inline void place_point(
    ptrdiff_t taps, const double *weights, const double *values, ptrdiff_t inner, real *placed, ptrdiff_t count
) noexcept nogil:
    cdef double totals[BATCH]
    cdef real rounded[BATCH]
    cdef ptrdiff_t i
    for i in range(ceil_div(BATCH, LINE)):
        prefetch_far(placed + BATCH + i * LINE)
    if taps == 3 and count == BATCH:  # as constants, which keeps all in registers
        round_taps(3, weights, values, inner, rounded)
        for i in range(BATCH // LANES):
            vstore(placed + i * LANES, vload(rounded + i * LANES))
        return
    add_taps(1, True, weights, values, BATCH, totals)
    for i in range(1, taps):
        add_taps(1, False, weights + i, values + i * inner, BATCH, totals)
    for i in range(count):
        placed[i] = <real> totals[i]


cdef void place_batch(
    const FilterJob *job, const real *weights, ptrdiff_t filters, ptrdiff_t channels, real *placed, double *scratch
) noexcept nogil:
    """The pass along the outermost axis goes straight to the placement."""
    cdef ptrdiff_t taps = taps_in(job), outer = taps, inner = BATCH, filter_size = job.placement.channels * taps
    cdef ptrdiff_t point_step = job.placement.filter_point
    cdef int axis, last = 0 if job.matrices[0] != NULL else 1 if job.matrices[1] != NULL else 2
    cdef double *source = scratch
    cdef double *target = scratch + MAX_POINTS ** 3 * BATCH
    cdef ptrdiff_t f, channel, tap, point, i
    if filters * channels < BATCH:
        memset(source, 0, taps * BATCH * sizeof(double))
    for channel in range(channels):
        for tap in range(taps):
            for f in range(PANEL_FILTERS):
                if f < filters:
                    source[tap * BATCH + channel * PANEL_FILTERS + f] = weights[f * filter_size + channel * taps + tap]
    for axis in range(2, last, -1):
        outer //= job.taps[axis]
        if job.matrices[axis] != NULL:
            apply_matrix(job.matrices[axis], job.points[axis], job.taps[axis], outer, inner, source, target)
            source, target = target, source
        inner *= job.points[axis]
    taps = job.taps[last]
    for i in range(inner // BATCH):
        for point in range(job.points[last]):
            place_point(
                taps, job.matrices[last] + point * taps, source + i * BATCH, inner,
                placed + (point * (inner // BATCH) + i) * point_step, channels * PANEL_FILTERS,
            )


cdef void copy_panel(
    const FilterJob *job, const real *weights, ptrdiff_t filters, ptrdiff_t channels, real *placed
) noexcept nogil:
    cdef ptrdiff_t tap, channel, f, taps = taps_in(job), filter_size = job.placement.channels * taps
    for tap in range(taps):
        for channel in range(channels):
            for f in range(PANEL_FILTERS):
                placed[channel * PANEL_FILTERS + f] = weights[f * filter_size + channel * taps] if f < filters else 0
        weights, placed = weights + 1, placed + job.placement.filter_point


cdef void place_panels(void *shared, int thread) noexcept nogil:
    cdef FilterJob *job = <FilterJob *> shared
    cdef const Placement *placement = &job.placement
    cdef ptrdiff_t taps = taps_in(job), panels = placement.padded_filters // PANEL_FILTERS
    cdef ptrdiff_t size = placement.group_channels, at_once = BATCH // PANEL_FILTERS
    cdef bint copies = job.matrices[0] == NULL and job.matrices[1] == NULL and job.matrices[2] == NULL
    cdef ptrdiff_t group, p, c, panel, first, filters, channels, i
    cdef TaskRange share = TaskRange(0, 0)
    cdef const real *weights
    cdef real *placed
    while next_task(&job.tasks, &share):
        panel, c = share.task % panels, share.task // panels % placement.channel_groups
        p = share.task // (panels * placement.channel_groups)
        group, first = p // placement.p_groups, p % placement.p_groups * placement.group_filters + panel * PANEL_FILTERS
        filters = min(PANEL_FILTERS, filters_in(placement, p % placement.p_groups) - panel * PANEL_FILTERS)
        channels = min(size, placement.channels - c * size) if filters > 0 else 0
        weights = job.weights + ((group * placement.filters + first) * placement.channels + c * size) * taps
        placed = job.placed + filter_block_at(placement, p, c) + panel * size * PANEL_FILTERS
        if copies:
            copy_panel(job, weights, filters, channels, placed)
        for i in range(0 if copies else ceil_div(channels, at_once)):
            place_batch(
                job, weights + i * at_once * taps, filters, min(at_once, channels - i * at_once), placed + i * BATCH,
                job.scratch + thread * 2 * MAX_POINTS ** 3 * BATCH,
            )
        for i in range(placement.points if channels < size else 0):
            memset(
                placed + i * placement.filter_point + channels * PANEL_FILTERS, 0,
                (size - channels) * PANEL_FILTERS * REAL_BYTES,
            )


filter_scratch_bytes = 2 * MAX_POINTS ** 3 * BATCH * sizeof(double)


def place_filters(Placement placement, weights, matrices, placed, scratch, int threads):
    """Fill `placed`, padding too. `matrices` has, for z, y and x, a float64 G, or a number of taps to copy."""
    cdef FilterJob job
    cdef ptrdiff_t groups = len(weights)
    cdef int axis
    job.placement = placement
    job.weights = values_of(weights)
    job.placed = values_of(placed)
    job.scratch = <double *> address_of(scratch)
    for axis, matrix in enumerate(matrices):
        job.matrices[axis] = NULL if isinstance(matrix, int) else <double *> address_of(matrix)
        job.points[axis], job.taps[axis] = (matrix, matrix) if isinstance(matrix, int) else matrix.shape
    job.tasks = TaskCounter(
        groups * placement.p_groups * placement.channel_groups * (placement.padded_filters // PANEL_FILTERS), 0, threads
    )
    with nogil:
        run_threads(place_panels, &job, threads)
