# The direct sum behind the guard. Failed tiles are packed into lanes of their own, so that scattered
# failures cost no more each than a failure everywhere.


cdef void sort_by_shape(const TileGrid *grid, TilePosition *tiles, ptrdiff_t count) noexcept nogil:
    """Bring together the tiles that the same edges cut short, whose missing outputs can then be skipped."""
    cdef ptrdiff_t i, settled = 0
    cdef int shape, cut, axis
    cdef TilePosition tile
    for shape in range(7):
        for i in range(settled, count):
            tile, cut = tiles[i], 0
            for axis in range(3):
                cut = 2 * cut + (tile.outputs[axis] < grid.outputs[axis])
            if cut == shape:
                tiles[i] = tiles[settled]
                tiles[settled] = tile
                settled += 1


cdef ptrdiff_t split_into_rows(const TileGrid *grid, TilePosition *tiles, ptrdiff_t count) noexcept nogil:
    """Make a tile of each row of outputs, in place. Returns how many there are."""
    cdef TilePosition whole[FEW_TILES]
    cdef TilePosition *row = tiles
    cdef ptrdiff_t i, z, y
    memcpy(whole, tiles, count * sizeof(TilePosition))
    for i in range(count):
        for z in range(whole[i].outputs[0]):
            for y in range(whole[i].outputs[1]):
                row[0] = whole[i]
                row.first[0] += z * grid.axes[0].dilation
                row.first[1] += y * grid.axes[1].dilation
                row.outputs[0] = row.outputs[1] = 1
                row += 1
    return row - tiles


cdef void list_terms(const WinogradPlan *plan, ptrdiff_t *offsets) noexcept nogil:
    """Raw tiles lie as [pixel][channel][lane]."""
    cdef const Window *axes = &plan.grid.axes[0]
    cdef ptrdiff_t channel, z, y, x
    for channel in range(plan.placement.channels):
        for z in range(axes[0].taps):
            for y in range(axes[1].taps):
                for x in range(axes[2].taps):
                    offsets[0] = raw_offset(plan, z, y, x) + channel * PANEL
                    offsets += 1


cdef inline ptrdiff_t raw_offset(const WinogradPlan *plan, ptrdiff_t z, ptrdiff_t y, ptrdiff_t x) noexcept nogil:
    return ((z * plan.grid.points[1] + y) * plan.grid.points[2] + x) * raw_stride(&plan.placement)


cdef inline void find_needed(const TilePosition *tiles, ptrdiff_t count, ptrdiff_t *needed) noexcept nogil:
    """The most outputs that any of the tiles has, along each axis."""
    cdef ptrdiff_t i, axis
    for axis in range(3):
        needed[axis] = 0
        for i in range(count):
            needed[axis] = max(needed[axis], tiles[i].outputs[axis])


cdef ptrdiff_t list_outputs(
    const WinogradPlan *plan, const TilePosition *tiles, ptrdiff_t width, ptrdiff_t count, Offsets *vectors
) noexcept nogil:
    """A panel of vectors for each output that any of these tiles has. Returns how many outputs those are."""
    cdef const TileGrid *grid = &plan.grid
    cdef ptrdiff_t needed[3]
    cdef ptrdiff_t v, z, y, x
    cdef Offsets corner
    find_needed(tiles, count, needed)
    for z in range(needed[0]):
        for y in range(needed[1]):
            for x in range(needed[2]):
                corner.source = raw_offset(
                    plan, z * grid.axes[0].stride, y * grid.axes[1].stride, x * grid.axes[2].stride
                )
                corner.target = ((z * grid.outputs[1] + y) * grid.outputs[2] + x) * LANES
                for v in range(width):
                    vectors[v] = Offsets(corner.source + v * LANES, corner.target + v * outputs_in(grid) * LANES)
                vectors += width
    return needed[0] * needed[1] * needed[2]


cdef inline void sum_one_output(TileWorker *worker, PanelJob *job, ptrdiff_t first, ptrdiff_t filters) noexcept nogil:
    """A run of terms at a time, whose values stay in L1 for all these filters."""
    cdef ptrdiff_t run, panel, terms = worker.plan.placement.channels * taps_of(worker.plan.grid.axes)
    cdef const real *bias
    for run in range(ceil_div(terms, RUN)):
        job.offsets, job.terms = worker.offsets + run * RUN, min(RUN, terms - run * RUN)
        for panel in range(ceil_div(filters, PANEL_FILTERS)):
            bias = group_bias(worker) + first + panel * PANEL_FILTERS
            job.weights = worker.job.weights + (bias - worker.job.bias) * terms + run * RUN * PANEL_FILTERS
            job.bias, job.target = bias, worker.direct_sums + panel * PANEL_FILTERS * job.filter_stride
            if run:
                job.bias = NULL
            sum_panel(job)


cdef void sum_raw_part(TileWorker *worker, const Stage *stage, Range panels) noexcept nogil:
    """For these panels of filters. The sums lie as [filter][vector][output]."""
    cdef const WinogradPlan *plan = worker.plan
    cdef const Placement *placement = &plan.placement
    cdef const View *out = &worker.job.out
    cdef ptrdiff_t start = panels.first * PANEL_FILTERS, stop = min(panels.stop * PANEL_FILTERS, placement.filters)
    cdef ptrdiff_t i, v, filters, outputs = outputs_in(&plan.grid)
    cdef Offsets vectors[MAX_TILE * PANEL_VECTORS]
    cdef ptrdiff_t needed = list_outputs(plan, stage.tiles, stage.width, stage.count, vectors)
    cdef ptrdiff_t runs = ceil_div(placement.channels * taps_of(plan.grid.axes), RUN)
    cdef Prefetcher inputs = input_prefetcher(worker, stage, panels, ceil_div(placement.filters, PANEL_FILTERS))
    cdef PanelJob job
    for v in range(stage.width):
        aim_vector(worker, stage.tiles, stage.count, v, 1, PASSED)
    find_lines(&plan.grid, out, True, stage.tiles, stage.count, &worker.tables.outputs)
    worker.outputs = prefetcher_for(&worker.tables.outputs, out, worker.group * placement.filters + start, stop - start)
    pace_prefetcher(&inputs, needed * runs * (panels.stop - panels.first))
    pace_prefetcher(&worker.outputs, needed * runs * (panels.stop - panels.first))
    job.values, job.feed, job.streams = worker.tiles, SCATTERED, False
    job.inputs, job.outputs = &inputs, &worker.outputs
    job.vector_count, job.filters, job.filter_stride = stage.width, PANEL_FILTERS, outputs * PANEL + LINE
    while start < stop:
        filters = min(redo_filters(plan), stop - start)
        for i in range(needed):
            job.vectors = vectors + i * stage.width
            sum_one_output(worker, &job, start, filters)
        for i in range(filters):
            for v in range(stage.width):
                finish_tiles(worker, v, 1, worker.direct_sums + i * job.filter_stride + v * outputs * LANES, start + i)
        start += filters


cdef void sum_raw_panel(
    TileWorker *worker, TilePosition *tiles, ptrdiff_t width, ptrdiff_t count, Queue upcoming
) noexcept nogil:
    """Stores all tiles but those that passed."""
    cdef Stage stage
    stage.tiles, stage.width, stage.count, stage.upcoming = tiles, width, count, upcoming
    share(worker, sum_raw_part, &stage, ceil_div(worker.plan.placement.filters, PANEL_FILTERS))


cdef void redo_failed_tiles(TileWorker *worker, ptrdiff_t next_tile) noexcept nogil:
    """The last panel fetches the inputs from `next_tile` on, if there is such a tile."""
    cdef const WinogradPlan *plan = worker.plan
    cdef TilePosition *tiles = worker.failed.tiles
    cdef ptrdiff_t width, here, count = worker.failed.count
    if count == 0:
        return
    worker.redone += count
    worker.failed.count = 0
    if count <= FEW_TILES:
        count = split_into_rows(&plan.grid, tiles, count)
    sort_by_shape(&plan.grid, tiles, count)
    list_terms(plan, worker.offsets)
    while count > 0:
        width = panel_width(ceil_div(count, LANES))
        here = min(width * LANES, count)
        read_panel(worker, tiles, width, here, RAW, False)
        if here < count:
            sum_raw_panel(worker, tiles, width, here, Queue(tiles + here, min(count - here, PANEL)))
        else:
            sum_raw_panel(worker, tiles, width, here, list_upcoming(worker, next_tile, PANEL))
        tiles += here
        count -= here
