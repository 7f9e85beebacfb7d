# What a thread of a Winograd convolution works with, and the steps that it shares with the direct sum
# behind the guard.

from libc.string cimport memset

cdef enum:
    PANEL = PANEL_VECTORS * LANES
    REDO_BATCH = 16 * PANEL  # failed tiles wait until there are this many, so that they fill whole vectors
    REDO_FILTERS = 64
    FEW_TILES = 3 * LANES // 2  # would leave so many lanes idle that each row of theirs gets one


cdef enum Phase:
    # Threads take whole Q groups or, where those are few, share each in three phases.
    WHOLE, SHARED_TRANSFORM, SHARED_MULTIPLY, SHARED_FALLBACK


cdef struct WinogradJob:
    const WinogradPlan *plan
    const PostSteps *post
    View x, out
    Bounds bounds
    const real *transformed
    const real *weights  # for the direct sum, as [group][panel][term][filter]
    const real *bias  # each group's padded to whole panels, and one more
    Guard guard
    char *scratch
    ptrdiff_t scratch_bytes
    Phase phase
    ptrdiff_t *trace  # NULL, or where to record the accumulations for the tests
    TaskCounter tasks
    bint *routes
    ptrdiff_t redone, spoiled


cdef struct Tables:
    PassBuffers buffers
    PixelSums pixel_sums[PANEL_VECTORS * MAX_TILE]
    Sources sources[PANEL_VECTORS]
    Targets targets[PANEL_VECTORS]
    CacheLines inputs, outputs
    real kept[MAX_TILE * PANEL]  # for apply_post


cdef struct Queue:
    TilePosition *tiles
    ptrdiff_t count


cdef struct QGroup:
    TilePosition *tiles
    ptrdiff_t count
    ptrdiff_t next_tile  # the number of the first that the thread will read after them
    # This thread's share of the work.
    ptrdiff_t first_panel, stop_panel
    ptrdiff_t first_p, stop_p


cdef struct TileWorker:
    WinogradJob *job
    const WinogradPlan *plan
    Tables *tables
    real *tiles  # I' of one Q group
    real *sums  # O' of one (Q, P) pair
    TilePosition *members  # the tiles of a task
    TilePosition *upcoming  # those whose inputs are prefetched
    Queue failed, passed  # tiles that wait for their route, all of one group and part
    ptrdiff_t *offsets  # of the direct sum's terms
    TaskRange tasks
    bint holds_task, screens
    QGroup q_group
    ptrdiff_t group, part
    Prefetcher next_inputs, outputs
    ptrdiff_t redone, spoiled


cdef inline ptrdiff_t raw_stride(const Placement *placement) noexcept nogil:
    return placement.channels * PANEL + LINE


cdef inline ptrdiff_t outputs_in(const TileGrid *grid) noexcept nogil:
    return grid.outputs[0] * grid.outputs[1] * grid.outputs[2]


cdef void carve_tile_scratch(const WinogradPlan *plan, Arena *arena, TileWorker *worker) noexcept nogil:
    cdef const Placement *placement = &plan.placement
    cdef ptrdiff_t size = placement.group_tiles, position = sizeof(TilePosition)
    # The direct sum borrows I' and O' for one panel of tiles.
    cdef ptrdiff_t tiles = max(
        placement.channel_groups * placement.tile_block, placement.points * raw_stride(placement)
    )
    cdef ptrdiff_t sums = max(
        (1 + splits_runs(placement)) * placement.sum_block, REDO_FILTERS * (outputs_in(&plan.grid) * PANEL + LINE)
    )
    worker.tiles = <real *> claim(arena, tiles * REAL_BYTES)
    worker.sums = <real *> claim(arena, sums * REAL_BYTES)
    worker.tables = <Tables *> claim(arena, sizeof(Tables))
    worker.members = <TilePosition *> claim(arena, size * position)
    worker.upcoming = <TilePosition *> claim(arena, max(size, PANEL) * position)
    worker.failed = Queue(<TilePosition *> claim(arena, max(REDO_BATCH + size, FEW_TILES * MAX_ROWS) * position), 0)
    worker.passed = Queue(<TilePosition *> claim(arena, 2 * size * position), 0)
    worker.offsets = <ptrdiff_t *> claim(arena, placement.channels * taps_of(plan.grid.axes) * sizeof(ptrdiff_t))


cdef TileWorker tile_worker(WinogradJob *job, ptrdiff_t thread) noexcept nogil:
    cdef TileWorker worker
    cdef Arena arena
    memset(&worker, 0, sizeof(worker))
    worker.job, worker.plan = job, job.plan
    start_arena(&arena, job.scratch + thread * job.scratch_bytes)
    carve_tile_scratch(job.plan, &arena, &worker)
    return worker


cdef inline PixelSums *pixel_sums_of(const TileWorker *worker, ptrdiff_t v) noexcept nogil:
    return &worker.tables.pixel_sums[v * points_in(&worker.plan.grid)]


cdef void start_reading(TileWorker *worker, const TilePosition *tiles, ptrdiff_t width, ptrdiff_t count) noexcept nogil:
    cdef const TileGrid *grid = &worker.plan.grid
    cdef ptrdiff_t v
    for v in range(width):
        find_sources(grid, &worker.job.x, tiles + v * LANES, count - v * LANES, &worker.tables.sources[v])
        clear_pixel_sums(grid, pixel_sums_of(worker, v))


cdef void judge_panel(TileWorker *worker, TilePosition *tiles, ptrdiff_t width, ptrdiff_t count) noexcept nogil:
    """Once all its channels are read."""
    cdef const WinogradPlan *plan = worker.plan
    cdef Tables *tables = worker.tables
    cdef ptrdiff_t v
    for v in range(width if worker.job.guard.bounds != NULL else 0):
        judge_tiles(
            &plan.grid, &worker.job.guard, &tables.sources[v], pixel_sums_of(worker, v), <vec *> tables.buffers.first,
            <vec *> tables.buffers.second, tiles + v * LANES, count - v * LANES,
        )


cdef inline void read_channel(
    TileWorker *worker, ptrdiff_t channel, ptrdiff_t v, real *pixels, ptrdiff_t step
) noexcept nogil:
    """One channel of the tiles in vector v of the panel."""
    cdef const WinogradJob *job = worker.job
    cdef const Sources *sources = &worker.tables.sources[v]
    cdef LoadJob rows
    channel += worker.group * job.plan.placement.channels
    cdef ptrdiff_t offset = channel * job.x.strides[1]
    rows.channel, rows.channel_step = job.x.data + offset, job.x.strides[1]
    rows.grid, rows.sources = &job.plan.grid, sources
    rows.pixel_sums, rows.shares = pixel_sums_of(worker, v), job.guard.channel_shares + 2 * channel
    rows.pixels, rows.step = pixels, step
    rows.gathers = not (
        sources.regular
        and offset + sources.reach.first >= job.bounds.first
        and offset + sources.reach.stop <= job.bounds.stop
    )
    read_rows(&rows)


cdef Prefetcher input_prefetcher(TileWorker *worker, const TilePosition *tiles, ptrdiff_t count) noexcept nogil:
    cdef const View *x = &worker.job.x
    cdef ptrdiff_t channels = worker.plan.placement.channels
    find_lines(&worker.plan.grid, x, False, tiles, count, &worker.tables.inputs)
    return prefetcher_for(&worker.tables.inputs, x, worker.group * channels, channels)


cdef Prefetcher upcoming_prefetcher(TileWorker *worker, ptrdiff_t first, ptrdiff_t most) noexcept nogil:
    """For the tiles from number `first` on, if there are any."""
    cdef ptrdiff_t count = max(0, min(most, worker.plan.tiles - first))
    list_tiles(&worker.plan.grid, first, count, worker.upcoming)
    return input_prefetcher(worker, worker.upcoming, count)


cdef ptrdiff_t count_tiles(const TilePosition *tiles, ptrdiff_t count, Verdict verdict) noexcept nogil:
    cdef ptrdiff_t i, found = 0
    for i in range(count):
        found += tiles[i].verdict == verdict
    return found


cdef void queue_tiles(Queue *queue, const TilePosition *tiles, ptrdiff_t count, Verdict verdict) noexcept nogil:
    cdef ptrdiff_t i
    for i in range(count):
        if tiles[i].verdict == verdict:
            queue.tiles[queue.count] = tiles[i]
            queue.count += 1


cdef void aim_panel(
    TileWorker *worker, const TilePosition *tiles, ptrdiff_t width, ptrdiff_t count, ptrdiff_t at_once, Verdict skipped
) noexcept nogil:
    """Find where a panel's outputs go, for values that come `at_once` vectors at a time."""
    cdef const WinogradJob *job = worker.job
    cdef const TileGrid *grid = &job.plan.grid
    cdef ptrdiff_t v, outputs = outputs_in(grid)
    for v in range(width):
        find_targets(
            grid, &job.out, tiles + v * LANES, count - v * LANES, at_once * LANES, skipped,
            &worker.tables.targets[v],
            worker.tables.kept + v * LANES * (outputs if at_once == 1 else 1) if job.post.may_spoil else NULL,
        )


cdef inline void finish_tiles(
    TileWorker *worker, ptrdiff_t first, ptrdiff_t vectors, real *values, ptrdiff_t filter
) noexcept nogil:
    """Apply the post steps to one filter's [output][vector] values, from vector `first` of the panel on."""
    cdef const WinogradJob *job = worker.job
    cdef const TileGrid *grid = &job.plan.grid
    cdef ptrdiff_t outputs = outputs_in(grid)
    cdef real *out = job.out.data + (worker.group * job.plan.placement.filters + filter) * job.out.strides[1]
    cdef const Targets *targets = &worker.tables.targets[first]
    cdef ptrdiff_t v
    if job.post.count:
        worker.spoiled += apply_post(job.post, values, outputs * vectors, worker.tables.kept + first * outputs * LANES)
    for v in range(vectors):
        store_tiles(targets + v, values + v * LANES, vectors * LANES, out, out + job.out.strides[1])


cdef inline const real *group_bias(const TileWorker *worker) noexcept nogil:
    cdef ptrdiff_t panels = ceil_div(worker.plan.placement.filters, PANEL_FILTERS)
    return worker.job.bias + worker.group * panels * PANEL_FILTERS


cdef inline ptrdiff_t first_p_group(const WinogradPlan *plan, ptrdiff_t part) noexcept nogil:
    return part * plan.placement.p_groups // plan.parts
