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
    TileWorker *worker, const Place *tiles, ptrdiff_t width, ptrdiff_t count, ptrdiff_t upcoming
) noexcept nogil:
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
    cdef Errand inputs = input_errand(worker, tiles + here, min(count - here + upcoming, <ptrdiff_t> PANEL))
    needed[0] = needed[1] = needed[2] = 0
    for i in range(here):
        for v in range(3):
            needed[v] = max(needed[v], tiles[i].outputs[v])
    aim_panel(worker, tiles, width, count, 1)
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


cdef void queue_failures(TileWorker *worker, const Place *members, ptrdiff_t count) noexcept nogil:
    cdef ptrdiff_t i
    for i in range(count):
        if members[i].failed:
            worker.waiting[worker.waiting_count] = members[i]
            worker.waiting[worker.waiting_count].failed = False
            worker.waiting_count += 1
            worker.redone += worker.part == 0


cdef void redo_waiting_tiles(TileWorker *worker, ptrdiff_t next_tile) noexcept nogil:
    """The last panel fetches the inputs from `next_tile` on, if there is such a tile."""
    cdef const WinogradPlan *plan = worker.job.plan
    cdef ptrdiff_t upcoming = max(0, min(plan.tiles - next_tile, <ptrdiff_t> PANEL))
    cdef ptrdiff_t count = worker.waiting_count
    cdef ptrdiff_t width, done = 0
    if count == 0:
        return
    if count <= FEW_TILES:
        count = split_into_rows(&plan.grid, worker.waiting, count)
    sort_by_shape(&plan.grid, worker.waiting, count)
    list_places(&plan.grid, next_tile, upcoming, worker.waiting + count)
    list_terms(plan, worker.offsets)
    while done < count:
        width = panel_width(ceil_div(count - done, LANES))
        read_raw_panel(worker, worker.waiting + done, width, count - done)
        sum_raw_panel(worker, worker.waiting + done, width, count - done, upcoming)
        done += width * LANES
    worker.waiting_count = 0


cdef bint redo_if_all_fail(TileWorker *worker, ptrdiff_t q) noexcept nogil:
    """For a Q group of one panel. Judging its raw tiles saves transforming them and reading them again."""
    cdef const WinogradPlan *plan = worker.job.plan
    cdef ptrdiff_t upcoming = min(plan.tiles - (q + 1) * PANEL, <ptrdiff_t> PANEL)
    list_places(&plan.grid, q * PANEL, PANEL, worker.members)
    read_raw_panel(worker, worker.members, PANEL_VECTORS, PANEL)
    judge_panel(worker, worker.members, PANEL_VECTORS, PANEL)
    if count_failures(worker.members, PANEL) < PANEL:
        return False
    list_places(&plan.grid, q * PANEL, PANEL + upcoming, worker.members)
    list_terms(plan, worker.offsets)
    sum_raw_panel(worker, worker.members, PANEL_VECTORS, PANEL, upcoming)
    worker.redone += PANEL
    return True
