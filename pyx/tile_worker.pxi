# What a thread of a Winograd convolution works with, and the steps that it shares with the direct sum
# behind the guard.

cdef enum:
    PANEL = PANEL_VECTORS * LANES
    REDO_BATCH = 16 * PANEL  # failed tiles wait until there are this many, so that they fill whole vectors
    REDO_FILTERS = 64
    FEW_TILES = 3 * LANES // 2  # would leave so many lanes idle that each row of theirs gets one


cdef struct WinogradPlan:
    Grid grid
    Layout layout
    ptrdiff_t groups  # of a grouped convolution
    ptrdiff_t tiles  # in each of them
    ptrdiff_t parts  # where Q groups are fewer than threads, so many share the P groups of one
    bint fetches  # errands start on the arrays early
    double winograd_cost, screening_cost  # of a tile, where its direct sum costs 1


cdef struct WinogradJob:
    const WinogradPlan *plan
    const Post *post
    View x, out
    Bounds bounds
    const real *transformed
    const real *weights  # as DirectFilters has them, group after group
    const real *bias  # each group's padded to whole panels, and one more
    Guard guard
    char *scratch
    ptrdiff_t scratch_bytes
    ptrdiff_t *trace
    Tasks tasks
    ptrdiff_t redone, spoiled


cdef struct Tables:
    Buffers buffers
    Evidence evidence[PANEL_VECTORS * MAX_TILE]
    Sources sources[PANEL_VECTORS]
    Targets targets[PANEL_VECTORS]
    Lines inputs, outputs
    real kept[MAX_TILE * PANEL]  # for apply_post


cdef struct Queue:
    Place *tiles
    ptrdiff_t count


cdef struct TileWorker:
    WinogradJob *job
    Tables *tables
    real *tiles  # I' of one Q group
    real *sums  # O' of one (Q, P) pair
    Place *members  # the tiles of the Q group
    Place *upcoming  # those whose inputs are prefetched
    Queue failed, passed  # tiles that wait for their route, all of one group and part
    ptrdiff_t *offsets  # of the direct sum's terms
    ptrdiff_t group, part
    ptrdiff_t redone, spoiled


cdef inline ptrdiff_t raw_stride(const Layout *layout) noexcept nogil:
    return layout.channels * PANEL + LINE


cdef ptrdiff_t equip_tile_worker(const WinogradPlan *plan, char *scratch, TileWorker *worker) noexcept nogil:
    cdef const Layout *layout = &plan.layout
    cdef const Grid *grid = &plan.grid
    cdef ptrdiff_t used = 0
    # The direct sum borrows I' and O' for one panel of tiles.
    cdef ptrdiff_t raw_tiles = layout.points * raw_stride(layout)
    cdef ptrdiff_t raw_sums = grid.outputs[0] * grid.outputs[1] * grid.outputs[2] * (REDO_FILTERS * PANEL + LINE)
    cdef ptrdiff_t tiles = max(layout.channel_groups * layout.tile_block, raw_tiles)
    cdef ptrdiff_t sums = max((1 + splits_runs(layout)) * layout.sum_block, raw_sums)
    cdef ptrdiff_t failed = max(REDO_BATCH + layout.group_tiles, FEW_TILES * MAX_ROWS)
    worker.tiles = <real *> claim(scratch, &used, tiles * REAL_BYTES)
    worker.sums = <real *> claim(scratch, &used, sums * REAL_BYTES)
    worker.tables = <Tables *> claim(scratch, &used, sizeof(Tables))
    worker.members = <Place *> claim(scratch, &used, layout.group_tiles * sizeof(Place))
    worker.upcoming = <Place *> claim(scratch, &used, max(layout.group_tiles, PANEL) * sizeof(Place))
    worker.failed = Queue(<Place *> claim(scratch, &used, failed * sizeof(Place)), 0)
    worker.passed = Queue(<Place *> claim(scratch, &used, 2 * layout.group_tiles * sizeof(Place)), 0)
    worker.offsets = <ptrdiff_t *> claim(scratch, &used, layout.channels * taps_of(grid.axes) * sizeof(ptrdiff_t))
    return used


cdef TileWorker tile_worker(WinogradJob *job, ptrdiff_t thread) noexcept nogil:
    cdef TileWorker worker
    worker.job = job
    worker.group = worker.part = worker.redone = worker.spoiled = 0
    equip_tile_worker(job.plan, job.scratch + thread * job.scratch_bytes, &worker)
    return worker


cdef inline void report_counts(const TileWorker *worker) noexcept nogil:
    fetch_add(&worker.job.redone, worker.redone)
    fetch_add(&worker.job.spoiled, worker.spoiled)


cdef inline Evidence *evidence_of(const TileWorker *worker, ptrdiff_t v) noexcept nogil:
    return &worker.tables.evidence[v * points_in(&worker.job.plan.grid)]


cdef void start_reading(TileWorker *worker, const Place *tiles, ptrdiff_t width, ptrdiff_t count) noexcept nogil:
    cdef const Grid *grid = &worker.job.plan.grid
    cdef ptrdiff_t v
    for v in range(width):
        find_sources(grid, &worker.job.x, tiles + v * LANES, count - v * LANES, &worker.tables.sources[v])
        clear_evidence(grid, evidence_of(worker, v))


cdef void judge_panel(TileWorker *worker, Place *tiles, ptrdiff_t width, ptrdiff_t count) noexcept nogil:
    """Once all its channels are read."""
    cdef const WinogradPlan *plan = worker.job.plan
    cdef Tables *tables = worker.tables
    cdef ptrdiff_t v
    for v in range(width if worker.job.guard.bounds != NULL else 0):
        judge_tiles(
            &plan.grid, &worker.job.guard, &tables.sources[v], evidence_of(worker, v), <vec *> tables.buffers.first,
            <vec *> tables.buffers.second, tiles + v * LANES, count - v * LANES,
        )


cdef inline void read_channel(
    TileWorker *worker, ptrdiff_t channel, ptrdiff_t v, real *pixels, ptrdiff_t step
) noexcept nogil:
    """One channel of the tiles in vector v of the panel."""
    cdef const WinogradJob *job = worker.job
    cdef const Sources *sources = &worker.tables.sources[v]
    cdef Reading rows
    channel += worker.group * job.plan.layout.channels
    cdef ptrdiff_t offset = channel * job.x.strides[1]
    rows.channel, rows.channel_step = job.x.data + offset, job.x.strides[1]
    rows.grid, rows.sources = &job.plan.grid, sources
    rows.evidence, rows.shares = evidence_of(worker, v), job.guard.channel_shares + 2 * channel
    rows.pixels, rows.step = pixels, step
    rows.gathers = not (
        sources.regular
        and offset + sources.reach.first >= job.bounds.first
        and offset + sources.reach.stop <= job.bounds.stop
    )
    read_rows(&rows)


cdef Errand input_errand(TileWorker *worker, const Place *places, ptrdiff_t count) noexcept nogil:
    cdef const View *x = &worker.job.x
    cdef ptrdiff_t channels = worker.job.plan.layout.channels
    find_lines(&worker.job.plan.grid, x, False, places, count, &worker.tables.inputs)
    return errand_for(&worker.tables.inputs, x, worker.group * channels, channels)


cdef Errand upcoming_errand(TileWorker *worker, ptrdiff_t first, ptrdiff_t most) noexcept nogil:
    """For the tiles from number `first` on, if there are any."""
    cdef ptrdiff_t count = max(0, min(most, worker.job.plan.tiles - first))
    list_places(&worker.job.plan.grid, first, count, worker.upcoming)
    return input_errand(worker, worker.upcoming, count)


cdef ptrdiff_t count_tiles(const Place *tiles, ptrdiff_t count, Verdict verdict) noexcept nogil:
    cdef ptrdiff_t i, found = 0
    for i in range(count):
        found += tiles[i].verdict == verdict
    return found


cdef void queue_tiles(Queue *queue, const Place *tiles, ptrdiff_t count, Verdict verdict) noexcept nogil:
    cdef ptrdiff_t i
    for i in range(count):
        if tiles[i].verdict == verdict:
            queue.tiles[queue.count] = tiles[i]
            queue.count += 1


cdef void aim_panel(
    TileWorker *worker, const Place *places, ptrdiff_t width, ptrdiff_t count, ptrdiff_t at_once, Verdict skipped
) noexcept nogil:
    """Find where a panel's outputs go, for values that come `at_once` vectors at a time."""
    cdef const WinogradJob *job = worker.job
    cdef const Grid *grid = &job.plan.grid
    cdef ptrdiff_t v, outputs = grid.outputs[0] * grid.outputs[1] * grid.outputs[2]
    for v in range(width):
        find_targets(
            grid, &job.out, places + v * LANES, count - v * LANES, at_once * LANES, skipped,
            &worker.tables.targets[v],
            worker.tables.kept + v * LANES * (outputs if at_once == 1 else 1) if job.post.has_log else NULL,
        )


cdef inline void finish_tiles(
    TileWorker *worker, ptrdiff_t first, ptrdiff_t vectors, real *values, ptrdiff_t filter
) noexcept nogil:
    """Apply the post steps to one filter's [output][vector] values, from vector `first` of the panel on."""
    cdef const WinogradJob *job = worker.job
    cdef const Grid *grid = &job.plan.grid
    cdef ptrdiff_t outputs = grid.outputs[0] * grid.outputs[1] * grid.outputs[2]
    cdef real *out = job.out.data + (worker.group * job.plan.layout.filters + filter) * job.out.strides[1]
    cdef const Targets *targets = &worker.tables.targets[first]
    cdef ptrdiff_t v
    if job.post.count:
        worker.spoiled += apply_post(job.post, values, outputs * vectors, worker.tables.kept + first * outputs * LANES)
    for v in range(vectors):
        store_tiles(targets + v, values + v * LANES, vectors * LANES, out, out + job.out.strides[1])


cdef inline const real *group_bias(const TileWorker *worker) noexcept nogil:
    cdef ptrdiff_t panels = ceil_div(worker.job.plan.layout.filters, PANEL_FILTERS)
    return worker.job.bias + worker.group * panels * PANEL_FILTERS


cdef inline ptrdiff_t first_p_group(const WinogradPlan *plan, ptrdiff_t part) noexcept nogil:
    return part * plan.layout.p_groups // plan.parts
