# What a thread of a Winograd convolution works with, and the steps that it shares with the direct sum
# behind the guard.

from libc.string cimport memset

cdef enum:
    PANEL = PANEL_VECTORS * LANES
    REDO_BATCH = 16 * PANEL  # failed tiles wait until there are this many, so that they fill whole vectors
    REDO_FILTERS = 64
    FEW_TILES = 3 * LANES // 2  # would leave so many lanes idle that each row of theirs gets one
    RAW = -1  # in place of a panel's place in I': its tiles are not transformed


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
    ptrdiff_t arena_bytes  # of each team
    const ptrdiff_t *cache_of_cpu
    ptrdiff_t *trace  # NULL, or where to record the accumulations for the tests
    TaskCounter tasks
    bint *routes
    ptrdiff_t redone, spoiled


cdef struct Tables:
    # Each member of a team has its own.
    PassBuffers buffers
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
    ptrdiff_t p_groups
    ptrdiff_t serial  # with the number of one of its vectors added, no other vector's


cdef struct TileWorker:
    WinogradJob *job
    const WinogradPlan *plan
    Tables *tables
    ptrdiff_t group
    ptrdiff_t fetched  # the serial of the tiles whose output lines its tables hold,
    ptrdiff_t aimed[PANEL_VECTORS]  # and of those whose targets they hold
    Prefetcher next_inputs, outputs
    real *direct_sums  # its own part of O', which the direct sum borrows
    ptrdiff_t redone, spoiled
    # The team's.
    Team *team
    real *tiles  # I' of one Q group
    real *sums  # O' of one (Q, P) pair
    PixelSums *pixel_sums  # of one panel, as [chunk][vector][pixel]
    ptrdiff_t *offsets  # of the direct sum's terms
    # The leader's.
    TilePosition *members  # the tiles of a task
    TilePosition *upcoming  # those whose inputs are prefetched
    Queue failed, passed  # tiles that wait for their route, all of one group
    TaskRange tasks
    bint holds_task, screens
    QGroup q_group


cdef struct Stage:
    # Work that a leader shares out. Each kind sets only what it needs.
    void (*function)(TileWorker *worker, const Stage *stage, Range units) noexcept nogil
    ptrdiff_t group
    TilePosition *tiles
    ptrdiff_t count, serial
    ptrdiff_t width, vector, at_once  # of a panel
    ptrdiff_t p, c
    const real *tile_block
    const real *filter_block
    real *sum_block
    Queue upcoming  # tiles to prefetch meanwhile

ctypedef void (*StageFunction)(TileWorker *worker, const Stage *stage, Range units) noexcept nogil


cdef inline bint is_alone(const TileWorker *worker) noexcept nogil:
    return worker.plan.teams.size == 1


cdef void do_part(void *worker, const void *shared, Range units) noexcept nogil:
    cdef const Stage *stage = <const Stage *> shared
    (<TileWorker *> worker).group = stage.group
    stage.function(<TileWorker *> worker, stage, units)


cdef inline void share(TileWorker *worker, StageFunction function, Stage *stage, ptrdiff_t units) noexcept nogil:
    if is_alone(worker):
        function(worker, stage, Range(0, units))
    else:
        stage.function, stage.group = function, worker.group
        share_out(worker.team, worker, do_part, stage, units)


cdef inline ptrdiff_t at_once_for(const TileWorker *worker, ptrdiff_t width, ptrdiff_t units) noexcept nogil:
    """The vectors of a panel to transform at once, where each has so many units of work to keep a team busy."""
    cdef ptrdiff_t size = worker.plan.teams.size
    return min(width, vectors_at_once(&worker.plan.grid)) if 4 * ceil_div(units, size) * size <= 5 * units else 1


cdef inline Range part_of(Range units, ptrdiff_t vector, ptrdiff_t together, ptrdiff_t count) noexcept nogil:
    """Each vector has `count` units. Which of them does the range hold, for so many vectors that go together?"""
    cdef ptrdiff_t start = vector * count, size = together * count
    return Range(
        min(max(units.first - start, 0), size) // together, min(max(units.stop - start, 0), size) // together
    )


cdef inline ptrdiff_t raw_stride(const Placement *placement) noexcept nogil:
    return placement.channels * PANEL + LINE


cdef inline ptrdiff_t outputs_in(const TileGrid *grid) noexcept nogil:
    return grid.outputs[0] * grid.outputs[1] * grid.outputs[2]


cdef inline ptrdiff_t chunks_of(const WinogradPlan *plan) noexcept nogil:
    return ceil_div(plan.placement.channels, plan.chunk_channels)


cdef inline ptrdiff_t redo_filters(const WinogradPlan *plan) noexcept nogil:
    """That one member sums at a time."""
    cdef ptrdiff_t panels = ceil_div(plan.placement.filters, plan.teams.size * PANEL_FILTERS)
    return min(<ptrdiff_t> REDO_FILTERS, panels * PANEL_FILTERS)


cdef void carve_tile_scratch(const WinogradPlan *plan, Arena *arena, TileWorker *worker, ptrdiff_t seat) noexcept nogil:
    cdef const Placement *placement = &plan.placement
    cdef ptrdiff_t size = placement.group_tiles, position = sizeof(TilePosition), members = plan.teams.size
    cdef ptrdiff_t tables = ceil_div(sizeof(Tables), LONGEST_LINE) * LONGEST_LINE
    cdef ptrdiff_t chunks = chunks_of(plan) if members > 1 else 2
    # The direct sum borrows I' and O' for one panel of tiles.
    cdef ptrdiff_t tiles = max(
        placement.channel_groups * placement.tile_block, placement.points * raw_stride(placement)
    )
    cdef ptrdiff_t direct_sums = redo_filters(plan) * (outputs_in(&plan.grid) * PANEL + LINE)
    cdef ptrdiff_t sums = max((1 + splits_runs(placement)) * placement.sum_block, members * direct_sums)
    worker.team = claim_team(arena, &plan.teams)
    worker.tiles = <real *> claim(arena, tiles * REAL_BYTES)
    worker.sums = <real *> claim(arena, sums * REAL_BYTES)
    worker.direct_sums = worker.sums + seat * direct_sums
    worker.pixel_sums = <PixelSums *> claim(arena, chunks * PANEL_VECTORS * placement.points * sizeof(PixelSums))
    worker.tables = <Tables *> (<char *> claim(arena, members * tables) + seat * tables)
    worker.members = <TilePosition *> claim(arena, size * position)
    worker.upcoming = <TilePosition *> claim(arena, max(size, PANEL) * position)
    worker.failed = Queue(<TilePosition *> claim(arena, max(REDO_BATCH + size, FEW_TILES * MAX_ROWS) * position), 0)
    worker.passed = Queue(<TilePosition *> claim(arena, 2 * size * position), 0)
    worker.offsets = <ptrdiff_t *> claim(arena, placement.channels * taps_of(plan.grid.axes) * sizeof(ptrdiff_t))


cdef Queue list_upcoming(TileWorker *worker, ptrdiff_t first, ptrdiff_t most) noexcept nogil:
    """The tiles from number `first` on, if there are any."""
    cdef ptrdiff_t count = max(0, min(most, worker.plan.tiles - first))
    list_tiles(&worker.plan.grid, first, count, worker.upcoming)
    return Queue(worker.upcoming, count)


cdef Prefetcher input_prefetcher(TileWorker *worker, const Stage *stage, Range part, ptrdiff_t units) noexcept nogil:
    """For this part of the channels of the upcoming tiles."""
    cdef const View *x = &worker.job.x
    cdef ptrdiff_t channels = worker.plan.placement.channels
    find_lines(&worker.plan.grid, x, False, stage.upcoming.tiles, stage.upcoming.count, &worker.tables.inputs)
    cdef Prefetcher prefetcher = prefetcher_for(&worker.tables.inputs, x, worker.group * channels, channels)
    narrow_prefetcher(&prefetcher, part, units)
    return prefetcher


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


cdef void aim_vector(
    TileWorker *worker, const TilePosition *tiles, ptrdiff_t count, ptrdiff_t v, ptrdiff_t at_once, Verdict skipped
) noexcept nogil:
    """Find where the outputs of a panel's vector go, for values that come `at_once` vectors at a time."""
    cdef const WinogradJob *job = worker.job
    cdef const TileGrid *grid = &job.plan.grid
    find_targets(
        grid, &job.out, tiles + v * LANES, count - v * LANES, at_once * LANES, skipped, &worker.tables.targets[v],
        worker.tables.kept + v * LANES * (outputs_in(grid) if at_once == 1 else 1) if job.post.may_spoil else NULL,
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
