# The way of one Q group: its tiles are transformed and judged, then multiplied and restored a P group at a time.


cdef inline ptrdiff_t tiles_in(const WinogradPlan *plan, ptrdiff_t q) noexcept nogil:
    return min(plan.layout.group_tiles, plan.tiles - q * plan.layout.group_tiles)


cdef struct QGroup:
    Place *tiles
    ptrdiff_t count
    ptrdiff_t next_tile  # the number of the first that the thread will read after them


cdef inline QGroup q_group_at(TileWorker *worker, ptrdiff_t q) noexcept nogil:
    """Its tiles are not listed yet."""
    cdef const WinogradPlan *plan = worker.job.plan
    return QGroup(worker.members, tiles_in(plan, q), (q + 1) * plan.layout.group_tiles)


cdef void transform_panel(TileWorker *worker, const QGroup *q_group, ptrdiff_t panel) noexcept nogil:
    """A short Q group may lack that panel."""
    cdef const WinogradPlan *plan = worker.job.plan
    cdef const Layout *layout = &plan.layout
    cdef Tables *tables = worker.tables
    cdef ptrdiff_t count = q_group.count, vector = 0
    cdef ptrdiff_t v, i, c, channel, first
    for i in range(panel):
        vector += panel_width(ceil_div(count, LANES) - vector)
    cdef ptrdiff_t width = panel_width(ceil_div(count, LANES) - vector)
    cdef ptrdiff_t at_once = min(width, vectors_at_once(&plan.grid))
    cdef real *pixels = tables.buffers.first
    cdef real *target
    if width == 0:
        return
    first = vector * LANES
    start_reading(worker, q_group.tiles + first, width, count - first)
    for c in range(layout.channel_groups):
        target = worker.tiles + c * layout.tile_block + vector * LANES * layout.group_channels
        for channel in range(c * layout.group_channels, min((c + 1) * layout.group_channels, layout.channels)):
            v = 0
            while v < width:
                for i in range(at_once):
                    read_channel(worker, channel, v + i, pixels + i * LANES, at_once * LANES)
                transform_tiles(&plan.grid, pixels, at_once, target, layout.tile_point)
                target += at_once * LANES
                v += at_once
    judge_panel(worker, q_group.tiles + first, width, count - first)


cdef void restore_panel(
    TileWorker *worker, const QGroup *q_group, ptrdiff_t vector, ptrdiff_t width, ptrdiff_t p
) noexcept nogil:
    cdef const WinogradJob *job = worker.job
    cdef const Grid *grid = &job.plan.grid
    cdef const Layout *layout = &job.plan.layout
    cdef real *sums = worker.sums + vector * LANES * layout.padded_filters
    cdef const real *bias = group_bias(worker)
    cdef ptrdiff_t first = vector * LANES, at_once = min(width, vectors_at_once(grid))
    cdef real *values
    cdef ptrdiff_t v, filter
    aim_panel(worker, q_group.tiles + first, width, q_group.count - first, at_once, FAILED)
    for filter in range(p * layout.group_filters, p * layout.group_filters + filters_in(layout, p)):
        v = 0
        while v < width:
            values = restore_tiles(grid, sums, layout.sum_point, at_once, bias[filter], &worker.tables.buffers)
            sums += at_once * LANES
            finish_tiles(worker, v, at_once, values, filter)
            v += at_once


cdef void multiply_and_restore(TileWorker *worker, const QGroup *q_group, ptrdiff_t p, Trace *trace) noexcept nogil:
    """While the pair is multiplied, its outputs are fetched and, after the last pair's, the next Q group's inputs."""
    cdef const WinogradJob *job = worker.job
    cdef const WinogradPlan *plan = job.plan
    cdef const Layout *layout = &plan.layout
    cdef const real *filters = job.transformed + filter_block_at(layout, worker.group * layout.p_groups, 0)
    cdef ptrdiff_t width, vector = 0, vectors = ceil_div(q_group.count, LANES)
    cdef bint looks_ahead = plan.fetches and plan.parts == 1 and p == layout.p_groups - 1
    cdef Errand inputs = upcoming_errand(worker, q_group.next_tile, layout.group_tiles * looks_ahead)
    cdef Errand outputs = errand_for(
        &worker.tables.outputs, &job.out, worker.group * layout.filters + p * layout.group_filters,
        filters_in(layout, p),
    )
    spread_errands(&outputs, &inputs, layout.points * turns_of(vectors, filters_in(layout, p), layout.channels))
    accumulate_pair(layout, worker.tiles, filters, worker.sums, vectors, p, &outputs, trace)
    while vector < vectors:
        width = panel_width(vectors - vector)
        restore_panel(worker, q_group, vector, width, p)
        vector += width


cdef void multiply_q_group(TileWorker *worker, const QGroup *q_group, Trace *trace) noexcept nogil:
    """By the worker's part of the P groups."""
    cdef const WinogradPlan *plan = worker.job.plan
    cdef ptrdiff_t p
    if count_tiles(q_group.tiles, q_group.count, FAILED) == q_group.count:
        return
    find_lines(&plan.grid, &worker.job.out, True, q_group.tiles, q_group.count * plan.fetches, &worker.tables.outputs)
    for p in range(first_p_group(plan, worker.part), first_p_group(plan, worker.part + 1)):
        multiply_and_restore(worker, q_group, p, trace)
