# The stages of the loop nest, with the guard and the prefetching that go on beside them.


cdef void transform_q_group(TileWorker *worker, QGroup *q_group) noexcept nogil:
    """If most of it fails the guard, it is left with no P groups: the rest are transformed again, in fewer vectors."""
    cdef ptrdiff_t width, vector = 0, vectors = ceil_div(q_group.count, LANES)
    while vector < vectors:
        width = panel_width(vectors - vector)
        read_panel(worker, q_group.tiles + vector * LANES, width, q_group.count - vector * LANES, vector, True)
        vector += width
    q_group.p_groups = worker.plan.placement.p_groups
    if 2 * count_tiles(q_group.tiles, q_group.count, FAILED) > q_group.count:
        q_group.p_groups = 0


cdef void start_fetching(TileWorker *worker, const Stage *stage, Range points) noexcept nogil:
    """While a pair is multiplied, its outputs are fetched and, after the last pair's, the next Q group's inputs."""
    cdef const WinogradPlan *plan = worker.plan
    cdef const Placement *placement = &plan.placement
    cdef const View *out = &worker.job.out
    cdef ptrdiff_t filters = filters_in(placement, stage.p)
    cdef ptrdiff_t turns = ceil_div(stage.count, PANEL) * ceil_div(placement.channels, RUN)
    if worker.fetched != stage.serial:
        find_lines(&plan.grid, out, True, stage.tiles, stage.count, &worker.tables.outputs)
        worker.fetched = stage.serial
    worker.outputs = prefetcher_for(
        &worker.tables.outputs, out, worker.group * placement.filters + stage.p * placement.group_filters, filters
    )
    narrow_prefetcher(&worker.outputs, points, placement.points)
    worker.next_inputs = input_prefetcher(worker, stage, points, placement.points)
    turns *= (points.stop - points.first) * ceil_div(filters, PANEL_FILTERS)
    chain_prefetchers(&worker.outputs, &worker.next_inputs, turns)


cdef void accumulate_part(TileWorker *worker, const Stage *stage, Range points) noexcept nogil:
    cdef Placement part = worker.plan.placement
    if stage.c == 0 and worker.plan.fetches:
        start_fetching(worker, stage, points)
    elif stage.c == 0:
        worker.outputs.channels = 0
    part.points = points.stop - points.first
    accumulate_block(
        &part, stage.tile_block + points.first * part.tile_point, stage.filter_block + points.first * part.filter_point,
        stage.sum_block + points.first * part.sum_point, ceil_div(stage.count, LANES),
        ceil_div(filters_in(&part, stage.p), PANEL_FILTERS), stage.c * part.group_channels, &worker.outputs,
    )


cdef inline Stage pair_of(const QGroup *q_group, ptrdiff_t p) noexcept nogil:
    cdef Stage stage
    memset(&stage, 0, sizeof(stage))
    stage.tiles, stage.count, stage.serial, stage.p = q_group.tiles, q_group.count, q_group.serial, p
    return stage


cdef void accumulate(
    TileWorker *worker, const QGroup *q_group, const real *tiles, const real *filters, real *sums, ptrdiff_t p,
    ptrdiff_t c,
) noexcept nogil:
    cdef const Placement *placement = &worker.plan.placement
    cdef ptrdiff_t *trace = worker.job.trace
    cdef ptrdiff_t tile_offset = c * placement.tile_block
    cdef ptrdiff_t filter_offset = filter_block_at(placement, worker.group * placement.p_groups + p, c)
    cdef Stage stage = pair_of(q_group, p)
    stage.c, stage.sum_block = c, sums
    stage.tile_block, stage.filter_block = tiles + tile_offset, filters + filter_offset
    if worker.plan.fetches and c == 0 and p == placement.p_groups - 1:
        stage.upcoming = list_upcoming(worker, q_group.next_tile, placement.group_tiles)
    share(worker, accumulate_part, &stage, placement.points)
    if trace != NULL:
        trace[0], trace[1], trace[2], trace[3] = worker.tasks.task, p, tile_offset, filter_offset
        worker.job.trace += 4


cdef void restore_vectors(
    TileWorker *worker, const Stage *stage, ptrdiff_t panel, ptrdiff_t width, Range vectors, Range filters
) noexcept nogil:
    """Some vectors of the panel that starts with the Q group's vector `panel`, for some filters of the P group."""
    cdef const TileGrid *grid = &worker.plan.grid
    cdef const Placement *placement = &worker.plan.placement
    cdef real *sums = worker.sums + panel * LANES * placement.padded_filters
    cdef const real *bias = group_bias(worker)
    cdef ptrdiff_t v, f, filter, at_once = at_once_for(worker, width, placement.group_filters)
    cdef real *values
    if worker.aimed[vectors.first] != stage.serial + panel:
        for v in range(vectors.first, vectors.stop):
            aim_vector(worker, stage.tiles + panel * LANES, stage.count - panel * LANES, v, at_once, FAILED)
            worker.aimed[v] = stage.serial + panel
    for f in range(filters.first, filters.stop):
        v, filter = vectors.first, stage.p * placement.group_filters + f
        while v < vectors.stop:
            values = restore_tiles(
                grid, sums + (f * width + v) * LANES, placement.sum_point, at_once, bias[filter], &worker.tables.buffers
            )
            finish_tiles(worker, v, at_once, values, filter)
            v += at_once


cdef void restore_part(TileWorker *worker, const Stage *stage, Range units) noexcept nogil:
    """A unit is one filter of one vector."""
    cdef ptrdiff_t width, together, first, panel = 0, vectors = ceil_div(stage.count, LANES)
    cdef Range filters
    while panel < vectors:
        width, first = panel_width(vectors - panel), 0
        together = width if is_alone(worker) else at_once_for(worker, width, worker.plan.placement.group_filters)
        while first < width:
            filters = part_of(units, panel + first, together, filters_in(&worker.plan.placement, stage.p))
            if filters.first < filters.stop:
                restore_vectors(worker, stage, panel, width, Range(first, first + together), filters)
            first += together
        panel += width


cdef void restore_pair(TileWorker *worker, const QGroup *q_group, ptrdiff_t p) noexcept nogil:
    cdef Stage stage = pair_of(q_group, p)
    share(worker, restore_part, &stage, ceil_div(q_group.count, LANES) * filters_in(&worker.plan.placement, p))
