# Transforms filters, f' = G f Gᵀ in float64, and tiles them in P groups.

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


cdef void place_batch(
    const FilterJob *job, const real *weights, ptrdiff_t filters, ptrdiff_t channels, real *placed, double *scratch
) noexcept nogil:
    cdef ptrdiff_t taps = job.taps[0] * job.taps[1] * job.taps[2]
    cdef ptrdiff_t outer = taps, inner = BATCH, filter_size = job.placement.channels * taps
    cdef ptrdiff_t points = job.placement.points, point_step = job.placement.filter_point
    cdef double *source = scratch
    cdef double *target = scratch + MAX_POINTS ** 3 * BATCH
    cdef ptrdiff_t f, channel, tap, point, i
    cdef int axis
    if filters * channels < BATCH:
        for i in range(taps * BATCH):
            source[i] = 0
    for tap in range(taps):
        for f in range(filters):
            for channel in range(channels):
                source[tap * BATCH + channel * PANEL_FILTERS + f] = weights[f * filter_size + channel * taps + tap]
    for axis in range(2, -1, -1):
        outer //= job.taps[axis]
        if job.matrices[axis] != NULL:
            apply_matrix(job.matrices[axis], job.points[axis], job.taps[axis], outer, inner, source, target)
            source, target = target, source
        inner *= job.points[axis]
    for point in range(points):
        for i in range(channels * PANEL_FILTERS):
            placed[i] = <real> source[point * BATCH + i]
        placed += point_step


cdef void place_panels(void *shared, int thread) noexcept nogil:
    cdef FilterJob *job = <FilterJob *> shared
    cdef const Placement *placement = &job.placement
    cdef ptrdiff_t taps = job.taps[0] * job.taps[1] * job.taps[2]
    cdef ptrdiff_t panels = placement.padded_filters // PANEL_FILTERS
    cdef ptrdiff_t group, p, c, panel, first, filters, channel, stop
    cdef TaskRange share = TaskRange(0, 0)
    while next_task(&job.tasks, &share):
        panel, c = share.task % panels, share.task // panels % placement.channel_groups
        p = share.task // (panels * placement.channel_groups)
        group, first = p // placement.p_groups, p % placement.p_groups * placement.group_filters + panel * PANEL_FILTERS
        filters = min(PANEL_FILTERS, filters_in(placement, p % placement.p_groups) - panel * PANEL_FILTERS)
        channel = c * placement.group_channels
        stop = min(channel + placement.group_channels, placement.channels)
        while filters > 0 and channel < stop:
            place_batch(
                job,
                job.weights + ((group * placement.filters + first) * placement.channels + channel) * taps,
                filters,
                min(BATCH // PANEL_FILTERS, stop - channel),
                job.placed + filter_block_at(placement, p, c)
                + ((panel - c) * placement.group_channels + channel) * PANEL_FILTERS,
                job.scratch + thread * 2 * MAX_POINTS ** 3 * BATCH,
            )
            channel += BATCH // PANEL_FILTERS


filter_scratch_bytes = 2 * MAX_POINTS ** 3 * BATCH * sizeof(double)


def place_filters(Placement placement, weights, matrices, placed, scratch, int threads):
    """Fill `placed`, which is zero. `matrices` has, for z, y and x, a float64 G, or a number of taps to copy."""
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
