# The direct sum behind the guard. Failed tiles are packed into lanes of their own, so that scattered
# failures cost no more each than a failure everywhere.


cdef void sort_by_shape(const Grid *grid, Place *tiles, ptrdiff_t count) noexcept nogil:
    """Bring together the tiles that the same edges cut short, whose missing outputs can then be skipped."""
    cdef ptrdiff_t i, settled = 0
    cdef int shape, cut, axis
    cdef Place place
    for shape in range(7):
        for i in range(settled, count):
            place, cut = tiles[i], 0
            for axis in range(3):
                cut = 2 * cut + (place.outputs[axis] < grid.outputs[axis])
            if cut == shape:
                tiles[i] = tiles[settled]
                tiles[settled] = place
                settled += 1


cdef ptrdiff_t split_into_rows(const Grid *grid, Place *tiles, ptrdiff_t count) noexcept nogil:
    """Make a tile of each row of outputs, in place. Returns how many there are."""
    cdef Place whole[FEW_TILES]
    cdef Place *row = tiles
    cdef ptrdiff_t i, z, y
    memcpy(whole, tiles, count * sizeof(Place))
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
    cdef const Axis *axes = &plan.grid.axes[0]
    cdef ptrdiff_t channel, z, y, x
    for channel in range(plan.layout.channels):
        for z in range(axes[0].taps):
            for y in range(axes[1].taps):
                for x in range(axes[2].taps):
                    offsets[0] = raw_offset(plan, z, y, x) + channel * PANEL
                    offsets += 1


cdef inline ptrdiff_t raw_offset(const WinogradPlan *plan, ptrdiff_t z, ptrdiff_t y, ptrdiff_t x) noexcept nogil:
    return ((z * plan.grid.points[1] + y) * plan.grid.points[2] + x) * raw_stride(&plan.layout)


cdef void read_raw_panel(TileWorker *worker, const Place *tiles, ptrdiff_t width, ptrdiff_t count) noexcept nogil:
    cdef const WinogradPlan *plan = worker.job.plan
    cdef ptrdiff_t v, channel
    start_reading(worker, tiles, width, count)
    for channel in range(plan.layout.channels):
        for v in range(width):
            read_channel(worker, channel, v, worker.tiles + channel * PANEL + v * LANES, raw_stride(&plan.layout))


cdef void sum_raw_panel(
    TileWorker *worker, const Place *tiles, ptrdiff_t width, ptrdiff_t count, Errand inputs
) noexcept nogil:
    """Stores all tiles but those that passed."""
    cdef const WinogradJob *job = worker.job
    cdef const WinogradPlan *plan = job.plan
    cdef const Grid *grid = &plan.grid
    cdef Tables *tables = worker.tables
    cdef ptrdiff_t first = first_p_group(plan, worker.part) * plan.layout.group_filters
    cdef ptrdiff_t stop = min(first_p_group(plan, worker.part + 1) * plan.layout.group_filters, plan.layout.filters)
    cdef ptrdiff_t output_stride = REDO_FILTERS * PANEL + LINE
    cdef ptrdiff_t needed[3]
    cdef ptrdiff_t here = min(count, width * LANES)
    cdef ptrdiff_t v, i, z, y, x, filter, start = first - first % PANEL_FILTERS
    cdef DirectFilters filters
    cdef Errand outputs
    needed[0] = needed[1] = needed[2] = 0
    for i in range(here):
        for v in range(3):
            needed[v] = max(needed[v], tiles[i].outputs[v])
    aim_panel(worker, tiles, width, count, 1, PASSED)
    filters.terms = plan.layout.channels * taps_of(grid.axes)
    find_lines(grid, &job.out, True, tiles, here, &tables.outputs)
    outputs = errand_for(&tables.outputs, &job.out, worker.group * plan.layout.filters + first, stop - first)
    spread_errands(&outputs, &inputs, needed[0] * needed[1] * needed[2] * turns_of(width, stop - first, filters.terms))
    while start < stop:
        filters.bias = group_bias(worker) + start
        filters.weights = job.weights + (filters.bias - job.bias) * filters.terms
        filters.panels = ceil_div(min(REDO_FILTERS, stop - start), PANEL_FILTERS)
        for z in range(needed[0]):
            for y in range(needed[1]):
                for x in range(needed[2]):
                    i = raw_offset(plan, z * grid.axes[0].stride, y * grid.axes[1].stride, x * grid.axes[2].stride)
                    sum_directly(
                        &filters, worker.tiles + i, worker.offsets, width,
                        worker.sums + ((z * grid.outputs[1] + y) * grid.outputs[2] + x) * output_stride, PANEL,
                        &outputs,
                    )
        for filter in range(max(first, start), min(start + REDO_FILTERS, stop)):
            for v in range(width):
                for i in range(grid.outputs[0] * grid.outputs[1] * grid.outputs[2]):
                    vstore(
                        tables.buffers.first + i * LANES,
                        vload(worker.sums + i * output_stride + (filter - start) * PANEL + v * LANES),
                    )
                finish_tiles(worker, v, 1, tables.buffers.first, filter)
        start += REDO_FILTERS


cdef void redo_failed_tiles(TileWorker *worker, ptrdiff_t next_tile) noexcept nogil:
    """The last panel fetches the inputs from `next_tile` on, if there is such a tile."""
    cdef const WinogradPlan *plan = worker.job.plan
    cdef Place *tiles = worker.failed.tiles
    cdef ptrdiff_t width, here, count = worker.failed.count
    if count == 0:
        return
    worker.redone += count if worker.part == 0 else 0
    worker.failed.count = 0
    if count <= FEW_TILES:
        count = split_into_rows(&plan.grid, tiles, count)
    sort_by_shape(&plan.grid, tiles, count)
    list_terms(plan, worker.offsets)
    while count > 0:
        width = panel_width(ceil_div(count, LANES))
        here = min(width * LANES, count)
        read_raw_panel(worker, tiles, width, here)
        if here < count:
            sum_raw_panel(worker, tiles, width, here, input_errand(worker, tiles + here, min(count - here, PANEL)))
        else:
            sum_raw_panel(worker, tiles, width, here, upcoming_errand(worker, next_tile, PANEL))
        tiles += here
        count -= here


cdef inline double cost_of_sorting(const WinogradPlan *plan, const Place *tiles, ptrdiff_t count) noexcept nogil:
    """Of reading judged tiles again, each for its own route."""
    cdef ptrdiff_t failed = count_tiles(tiles, count, FAILED)
    return count * plan.screening_cost + failed + (count - failed) * plan.winograd_cost


cdef inline double cost_of_summing(const WinogradPlan *plan, const Place *tiles, ptrdiff_t count) noexcept nogil:
    """Of summing them all directly as they lie, and then those that passed by Winograd."""
    return count + count_tiles(tiles, count, PASSED) * plan.winograd_cost


cdef bint screening_pays(const WinogradPlan *plan, const Place *tiles, ptrdiff_t count) noexcept nogil:
    """Whether it would have for these tiles, which is the best guess for the next."""
    cdef double unscreened = count * plan.winograd_cost + count_tiles(tiles, count, FAILED)
    return min(cost_of_sorting(plan, tiles, count), cost_of_summing(plan, tiles, count)) < unscreened


cdef void screen_tiles(TileWorker *worker, const QGroup *q_group) noexcept nogil:
    """Judge tiles before they are transformed, which is wasted where many fail. Each is stored or joins a queue."""
    cdef const WinogradPlan *plan = worker.job.plan
    cdef Place *tiles = q_group.tiles
    cdef ptrdiff_t width, here, count = q_group.count
    list_terms(plan, worker.offsets)
    while count > 0:
        width = panel_width(ceil_div(count, LANES))
        here = min(width * LANES, count)
        read_raw_panel(worker, tiles, width, here)
        judge_panel(worker, tiles, width, here)
        queue_tiles(&worker.passed, tiles, here, PASSED)
        if cost_of_summing(plan, tiles, here) <= cost_of_sorting(plan, tiles, here):
            sum_raw_panel(worker, tiles, width, here, upcoming_errand(worker, q_group.next_tile - count + here, PANEL))
            worker.redone += count_tiles(tiles, here, FAILED)
        else:
            queue_tiles(&worker.passed, tiles, here, BLANK)
            queue_tiles(&worker.failed, tiles, here, FAILED)
        tiles += here
        count -= here
