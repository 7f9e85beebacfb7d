# Transforms filters, f' = G f Gᵀ in float64, and places them in P groups.

cdef enum:
    BATCH = 64  # filters times channels that are transformed together


cdef struct FilterJob:
    Layout layout
    const real *weights  # [group][filter][channel][tap]
    real *placed
    const double *matrices[3]  # G of each axis, or NULL for none
    ptrdiff_t taps[3]
    ptrdiff_t points[3]
    double *scratch
    Tasks tasks


cdef void apply_matrix(
    const double *matrix, ptrdiff_t points, ptrdiff_t taps, ptrdiff_t outer, ptrdiff_t inner,
    const double *source, double *target,
) noexcept nogil:
    """Along the middle axis of [outer][taps][inner]."""
    cdef ptrdiff_t o, point, tap, i
    cdef double weight
    cdef double *row
    cdef const double *values
    for o in range(outer):
        for point in range(points):
            row = target + (o * points + point) * inner
            for tap in range(taps):
                weight = matrix[point * taps + tap]
                values = source + (o * taps + tap) * inner
                if tap == 0:
                    for i in range(inner):
                        row[i] = weight * values[i]
                elif weight != 0:
                    for i in range(inner):
                        row[i] += weight * values[i]


cdef void place_batch(
    const FilterJob *job, const real *weights, ptrdiff_t filters, ptrdiff_t channels, real *placed, double *scratch
) noexcept nogil:
    cdef ptrdiff_t taps = job.taps[0] * job.taps[1] * job.taps[2]
    cdef ptrdiff_t outer = taps, inner = BATCH
    cdef double *source = scratch
    cdef double *target = scratch + MAX_POINTS ** 3 * BATCH
    cdef ptrdiff_t f, channel, tap, point, i
    cdef int axis
    if filters * channels < BATCH:
        for i in range(taps * BATCH):
            source[i] = 0
    for f in range(filters):
        for channel in range(channels):
            for tap in range(taps):
                source[tap * BATCH + channel * PANEL_FILTERS + f] = (
                    weights[(f * job.layout.channels + channel) * taps + tap]
                )
    for axis in range(2, -1, -1):
        outer //= job.taps[axis]
        if job.matrices[axis] != NULL:
            apply_matrix(job.matrices[axis], job.points[axis], job.taps[axis], outer, inner, source, target)
            source, target = target, source
        inner *= job.points[axis]
    for point in range(job.layout.points):
        for i in range(channels * PANEL_FILTERS):
            placed[i] = <real> source[point * BATCH + i]
        placed += job.layout.filter_point


cdef void place_panels(void *shared, int thread) noexcept nogil:
    cdef FilterJob *job = <FilterJob *> shared
    cdef const Layout *layout = &job.layout
    cdef ptrdiff_t taps = job.taps[0] * job.taps[1] * job.taps[2]
    cdef ptrdiff_t panels = layout.padded_filters // PANEL_FILTERS
    cdef ptrdiff_t group, p, c, panel, first, filters, channel, stop
    cdef Share share = Share(0, 0)
    while next_task(&job.tasks, &share):
        panel, c = share.task % panels, share.task // panels % layout.channel_groups
        p = share.task // (panels * layout.channel_groups)
        group, first = p // layout.p_groups, p % layout.p_groups * layout.group_filters + panel * PANEL_FILTERS
        filters = min(PANEL_FILTERS, filters_in(layout, p % layout.p_groups) - panel * PANEL_FILTERS)
        channel = c * layout.group_channels
        stop = min(channel + layout.group_channels, layout.channels)
        while filters > 0 and channel < stop:
            place_batch(
                job,
                job.weights + ((group * layout.filters + first) * layout.channels + channel) * taps,
                filters,
                min(BATCH // PANEL_FILTERS, stop - channel),
                job.placed + filter_block_at(layout, p, c)
                + ((panel - c) * layout.group_channels + channel) * PANEL_FILTERS,
                job.scratch + thread * 2 * MAX_POINTS ** 3 * BATCH,
            )
            channel += BATCH // PANEL_FILTERS


filter_scratch_bytes = 2 * MAX_POINTS ** 3 * BATCH * sizeof(double)


def place_filters(Layout layout, ptrdiff_t groups, weights, matrices, placed, scratch, int threads):
    """Fill `placed`, which is zero. `matrices` has, for z, y and x, a float64 G or None."""
    cdef FilterJob job
    cdef int axis
    job.layout = layout
    job.weights = values_of(weights)
    job.placed = values_of(placed)
    job.scratch = <double *> address_of(scratch)
    for axis, matrix in enumerate(matrices):
        job.matrices[axis] = NULL if matrix is None else <double *> address_of(matrix)
        job.points[axis], job.taps[axis] = (1, 1) if matrix is None else matrix.shape
    job.tasks = Tasks(
        groups * layout.p_groups * layout.channel_groups * (layout.padded_filters // PANEL_FILTERS), 0, threads
    )
    with nogil:
        run_threads(place_panels, &job, threads)
