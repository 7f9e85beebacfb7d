# The stages of the loop nest, with the guard and the prefetching that go on beside them.


cdef void transform_panel(TileWorker *worker, const QGroup *q_group, ptrdiff_t panel) noexcept nogil:
    """A short Q group may lack that panel."""
    cdef const WinogradPlan *plan = worker.plan
    cdef const Placement *placement = &plan.placement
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
    for c in range(placement.channel_groups):
        target = worker.tiles + c * placement.tile_block + vector * LANES * placement.group_channels
        for channel in range(c * placement.group_channels, min((c + 1) * placement.group_channels, placement.channels)):
            v = 0
            while v < width:
                for i in range(at_once):
                    read_channel(worker, channel, v + i, pixels + i * LANES, at_once * LANES)
                transform_tiles(&plan.grid, pixels, at_once, target, placement.tile_point)
                target += at_once * LANES
                v += at_once
    judge_panel(worker, q_group.tiles + first, width, count - first)


cdef inline bint mostly_fails(const QGroup *q_group) noexcept nogil:
    """If so, its other tiles are better transformed again, in fewer vectors."""
    return 2 * count_tiles(q_group.tiles, q_group.count, FAILED) > q_group.count


cdef void transform_q_group(TileWorker *worker, QGroup *q_group) noexcept nogil:
    """One that mostly fails the guard is left with no P groups."""
    cdef ptrdiff_t panel
    for panel in range(q_group.first_panel, q_group.stop_panel):
        transform_panel(worker, q_group, panel)
    if q_group.first_p < q_group.stop_p and mostly_fails(q_group):
        q_group.stop_p = q_group.first_p


cdef void start_pair(TileWorker *worker, const QGroup *q_group, ptrdiff_t p) noexcept nogil:
    """While a pair is multiplied, its outputs are fetched and, after the last pair's, the next Q group's inputs."""
    cdef const WinogradPlan *plan = worker.plan
    cdef const Placement *placement = &plan.placement
    cdef const View *out = &worker.job.out
    cdef bint looks_ahead = plan.fetches and plan.parts == 1 and p == placement.p_groups - 1
    cdef ptrdiff_t first = worker.group * placement.filters + p * placement.group_filters
    cdef ptrdiff_t turns = placement.points * ceil_div(q_group.count, PANEL) * ceil_div(placement.channels, RUN)
    if p == q_group.first_p:
        find_lines(&plan.grid, out, True, q_group.tiles, q_group.count * plan.fetches, &worker.tables.outputs)
    worker.next_inputs = upcoming_prefetcher(worker, q_group.next_tile, placement.group_tiles * looks_ahead)
    worker.outputs = prefetcher_for(&worker.tables.outputs, out, first, filters_in(placement, p))
    chain_prefetchers(&worker.outputs, &worker.next_inputs, turns * ceil_div(filters_in(placement, p), PANEL_FILTERS))


cdef inline void accumulate(
    TileWorker *worker, const real *tiles, const real *filters, real *sums, ptrdiff_t p, ptrdiff_t c
) noexcept nogil:
    cdef const Placement *placement = &worker.plan.placement
    cdef ptrdiff_t *trace = worker.job.trace
    cdef ptrdiff_t tile_offset = c * placement.tile_block
    cdef ptrdiff_t filter_offset = filter_block_at(placement, worker.group * placement.p_groups + p, c)
    accumulate_block(
        placement, tiles + tile_offset, filters + filter_offset, sums, ceil_div(worker.q_group.count, LANES),
        ceil_div(filters_in(placement, p), PANEL_FILTERS), c * placement.group_channels, &worker.outputs,
    )
    if trace != NULL:
        trace[0], trace[1], trace[2], trace[3] = worker.tasks.task, p, tile_offset, filter_offset
        worker.job.trace += 4


cdef void restore_panel(
    TileWorker *worker, const QGroup *q_group, ptrdiff_t vector, ptrdiff_t width, ptrdiff_t p
) noexcept nogil:
    cdef const WinogradJob *job = worker.job
    cdef const TileGrid *grid = &job.plan.grid
    cdef const Placement *placement = &job.plan.placement
    cdef real *sums = worker.sums + vector * LANES * placement.padded_filters
    cdef const real *bias = group_bias(worker)
    cdef ptrdiff_t first = vector * LANES, at_once = min(width, vectors_at_once(grid))
    cdef real *values
    cdef ptrdiff_t v, filter
    aim_panel(worker, q_group.tiles + first, width, q_group.count - first, at_once, FAILED)
    for filter in range(p * placement.group_filters, p * placement.group_filters + filters_in(placement, p)):
        v = 0
        while v < width:
            values = restore_tiles(grid, sums, placement.sum_point, at_once, bias[filter], &worker.tables.buffers)
            sums += at_once * LANES
            finish_tiles(worker, v, at_once, values, filter)
            v += at_once


cdef void restore_pair(TileWorker *worker, const QGroup *q_group, ptrdiff_t p) noexcept nogil:
    cdef ptrdiff_t width, vector = 0, vectors = ceil_div(q_group.count, LANES)
    while vector < vectors:
        width = panel_width(vectors - vector)
        restore_panel(worker, q_group, vector, width, p)
        vector += width
