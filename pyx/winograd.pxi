# Winograd convolution. Each Q group goes all the way through before the next is touched, so the
# transformed image never exists whole.

from libc.string cimport memset

cdef enum:
    PANEL = PANEL_VECTORS * LANES
    CHANNELS_AHEAD = 2
    REDO_BATCH = 16 * PANEL  # failed tiles wait until there are this many, so that they fill whole vectors
    REDO_FILTERS = 64


cdef struct WinogradPlan:
    Grid grid
    Layout layout
    ptrdiff_t groups  # of a grouped convolution
    ptrdiff_t tiles  # in each of them
    ptrdiff_t parts  # where Q groups are few, so many threads share the P groups of one
    double tolerance  # the guard's, or negative for no guard


cdef struct WinogradJob:
    const WinogradPlan *plan
    const Post *post
    View x, out
    Bounds bounds
    const real *transformed
    const real *weights  # as DirectFilters has them, group after group
    const real *bias  # each group's padded to whole panels, and one more
    const real *shares
    char *scratch
    ptrdiff_t scratch_bytes
    ptrdiff_t *trace
    Tasks tasks
    ptrdiff_t redone, spoiled


cdef struct Tables:
    Buffers buffers
    Evidence evidence[PANEL_VECTORS]
    Sources sources[PANEL_VECTORS]
    Targets targets[PANEL_VECTORS]


cdef struct TileWorker:
    WinogradJob *job
    Tables *tables
    real *tiles  # I' of one Q group
    real *sums  # O' of one (Q, P) pair
    ptrdiff_t *members  # the tiles of the Q group
    unsigned char *failed
    ptrdiff_t *waiting  # failed tiles, all of one group and part
    ptrdiff_t waiting_count
    ptrdiff_t *offsets  # of the direct sum's terms
    ptrdiff_t group, part
    ptrdiff_t redone, spoiled


cdef inline ptrdiff_t taps_of(const Axis *axes) noexcept nogil:
    return axes[0].taps * axes[1].taps * axes[2].taps


cdef ptrdiff_t equip_tile_worker(const WinogradPlan *plan, char *scratch, TileWorker *worker) noexcept nogil:
    cdef const Layout *layout = &plan.layout
    cdef const Grid *grid = &plan.grid
    cdef ptrdiff_t used = 0, members = ceil_div(layout.group_tiles, LANES) * LANES
    # The direct sum borrows I' and O' for one panel of tiles.
    cdef ptrdiff_t raw_tiles = grid.points[0] * grid.points[1] * MAX_POINTS * raw_stride(layout)
    cdef ptrdiff_t raw_sums = grid.outputs[0] * grid.outputs[1] * grid.outputs[2] * (REDO_FILTERS * PANEL + LINE)
    cdef ptrdiff_t tiles = max(layout.channel_groups * layout.tile_block, raw_tiles)
    cdef ptrdiff_t sums = max((1 + splits_runs(layout)) * layout.sum_block, raw_sums)
    worker.tiles = <real *> claim(scratch, &used, tiles * REAL_BYTES)
    worker.sums = <real *> claim(scratch, &used, sums * REAL_BYTES)
    worker.tables = <Tables *> claim(scratch, &used, sizeof(Tables))
    worker.members = <ptrdiff_t *> claim(scratch, &used, members * sizeof(ptrdiff_t))
    worker.failed = <unsigned char *> claim(scratch, &used, members)
    worker.waiting = <ptrdiff_t *> claim(scratch, &used, (REDO_BATCH + members) * sizeof(ptrdiff_t))
    worker.offsets = <ptrdiff_t *> claim(scratch, &used, layout.channels * taps_of(grid.axes) * sizeof(ptrdiff_t))
    return used


cdef inline ptrdiff_t raw_stride(const Layout *layout) noexcept nogil:
    return layout.channels * PANEL + LINE


cdef inline void aim_at_channel(TileWorker *worker, ptrdiff_t channel, ptrdiff_t v, Pass *rows) noexcept nogil:
    """Point `rows` at one channel of the tiles in vector v of the panel."""
    cdef const WinogradJob *job = worker.job
    cdef const Sources *sources = &worker.tables.sources[v]
    channel += worker.group * job.plan.layout.channels
    cdef ptrdiff_t offset = channel * job.x.strides[1]
    rows.source, rows.ahead = job.x.data + offset, CHANNELS_AHEAD * job.x.strides[1]
    rows.sources, rows.evidence, rows.shares = sources, &worker.tables.evidence[v], job.shares + 2 * channel
    rows.gathers = not (
        sources.contiguous
        and offset + sources.reach.first >= job.bounds.first
        and offset + sources.reach.stop <= job.bounds.stop
    )


cdef void transform_panel(TileWorker *worker, ptrdiff_t vector, ptrdiff_t width, ptrdiff_t count) noexcept nogil:
    cdef const WinogradPlan *plan = worker.job.plan
    cdef const Layout *layout = &plan.layout
    cdef Tables *tables = worker.tables
    cdef ptrdiff_t v, c, channel, first
    cdef real *target
    cdef Pass rows
    for v in range(width):
        first = (vector + v) * LANES
        find_sources(&plan.grid, &worker.job.x, worker.members + first, count - first, &tables.sources[v])
        clear_evidence(&plan.grid, &tables.evidence[v])
    for c in range(layout.channel_groups):
        target = worker.tiles + c * layout.tile_block + vector * LANES * layout.group_channels
        for channel in range(c * layout.group_channels, min((c + 1) * layout.group_channels, layout.channels)):
            for v in range(width):
                aim_at_channel(worker, channel, v, &rows)
                transform_tiles(&plan.grid, &rows, &tables.buffers, target, layout.tile_point, lookahead(target))
                target += LANES
    for v in range(width):
        first = (vector + v) * LANES
        if plan.tolerance < 0:
            memset(worker.failed + first, 0, LANES)
        else:
            judge_tiles(&plan.grid, &tables.sources[v], &tables.evidence[v], plan.tolerance, worker.failed + first)


cdef inline ptrdiff_t lookahead(const real *address) noexcept nogil:
    """How far to prefetch in each point of I' or O': once per cache line, and otherwise not at all."""
    return 2 * max(<ptrdiff_t> LINE, <ptrdiff_t> LANES) if <size_t> address % LINE_BYTES == 0 else 0


cdef inline void finish_tiles(TileWorker *worker, ptrdiff_t v, real *values, ptrdiff_t filter) noexcept nogil:
    """Apply the post steps to one filter's outputs in vector v of the panel, and store them."""
    cdef const WinogradJob *job = worker.job
    cdef const Grid *grid = &job.plan.grid
    cdef const Targets *targets = &worker.tables.targets[v]
    cdef ptrdiff_t stride = job.out.strides[1]
    if job.post.count:
        worker.spoiled += apply_post(
            job.post, values, grid.outputs[0] * grid.outputs[1] * grid.outputs[2], targets.kept
        )
    filter += worker.group * job.plan.layout.filters
    store_tiles(grid, targets, values, job.out.data + filter * stride, CHANNELS_AHEAD * stride)


cdef inline const real *group_bias(const TileWorker *worker) noexcept nogil:
    cdef ptrdiff_t panels = ceil_div(worker.job.plan.layout.filters, PANEL_FILTERS)
    return worker.job.bias + worker.group * panels * PANEL_FILTERS


cdef void restore_panel(
    TileWorker *worker, ptrdiff_t vector, ptrdiff_t width, ptrdiff_t count, ptrdiff_t p
) noexcept nogil:
    cdef const WinogradJob *job = worker.job
    cdef const Grid *grid = &job.plan.grid
    cdef const Layout *layout = &job.plan.layout
    cdef const real *sums = worker.sums + vector * LANES * layout.padded_filters
    cdef const real *bias = group_bias(worker)
    cdef real *values
    cdef ptrdiff_t v, first, filter
    for v in range(width):
        first = (vector + v) * LANES
        find_targets(
            grid, &job.out, worker.members + first, worker.failed + first, count - first,
            job.post.has_log, &worker.tables.targets[v],
        )
    for filter in range(p * layout.group_filters, p * layout.group_filters + filters_in(layout, p)):
        for v in range(width):
            values = restore_tiles(grid, sums, layout.sum_point, lookahead(sums), bias[filter], &worker.tables.buffers)
            finish_tiles(worker, v, values, filter)
            sums += LANES


cdef inline ptrdiff_t first_p_group(const WinogradPlan *plan, ptrdiff_t part) noexcept nogil:
    return part * plan.layout.p_groups // plan.parts


cdef void convolve_q_group(TileWorker *worker, ptrdiff_t q, Trace *trace) noexcept nogil:
    cdef const WinogradPlan *plan = worker.job.plan
    cdef const Layout *layout = &plan.layout
    cdef const real *filters = worker.job.transformed + filter_block_at(layout, worker.group * layout.p_groups, 0)
    cdef ptrdiff_t count = min(layout.group_tiles, plan.tiles - q * layout.group_tiles)
    cdef ptrdiff_t vectors = ceil_div(count, LANES)
    cdef ptrdiff_t i, p, width, vector = 0, failures = 0
    for i in range(count):
        worker.members[i] = q * layout.group_tiles + i
    while vector < vectors:
        width = panel_width(vectors - vector)
        transform_panel(worker, vector, width, count)
        vector += width
    for i in range(count):
        if worker.failed[i]:
            worker.waiting[worker.waiting_count + failures] = worker.members[i]
            failures += 1
    worker.waiting_count += failures
    if worker.part == 0:
        worker.redone += failures
    if failures == count:
        return
    trace.q = q
    for p in range(first_p_group(plan, worker.part), first_p_group(plan, worker.part + 1)):
        accumulate_pair(layout, worker.tiles, filters, worker.sums, vectors, p, trace)
        vector = 0
        while vector < vectors:
            width = panel_width(vectors - vector)
            restore_panel(worker, vector, width, count, p)
            vector += width


include "redo.pxi"


cdef void convolve_tiles(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef const WinogradPlan *plan = job.plan
    cdef ptrdiff_t q_groups = ceil_div(plan.tiles, plan.layout.group_tiles)
    cdef ptrdiff_t group, part
    cdef Share share = Share(0, 0)
    cdef Trace trace = Trace(job.trace, 0)
    cdef TileWorker worker
    memset(&worker, 0, sizeof(worker))
    worker.job = job
    equip_tile_worker(plan, job.scratch + thread * job.scratch_bytes, &worker)
    while next_task(&job.tasks, &share):
        group, part = share.task // q_groups // plan.parts, share.task // q_groups % plan.parts
        if worker.waiting_count >= REDO_BATCH or group != worker.group or part != worker.part:
            redo_waiting_tiles(&worker)
        worker.group, worker.part = group, part
        convolve_q_group(&worker, share.task % q_groups, &trace)
    redo_waiting_tiles(&worker)
    fetch_add(&job.redone, worker.redone)
    fetch_add(&job.spoiled, worker.spoiled)


cdef class WinogradProgram:
    """The work of one region, ready to run on any arrays of its shape."""

    cdef WinogradPlan plan
    cdef Post post
    cdef readonly ptrdiff_t scratch_bytes, tasks

    def __init__(self, WinogradPlan plan, steps):
        cdef TileWorker worker
        self.plan = plan
        self.post = post_of(steps)
        self.scratch_bytes = equip_tile_worker(&self.plan, NULL, &worker)
        self.tasks = plan.groups * plan.parts * ceil_div(plan.tiles, plan.layout.group_tiles)

    def run(self, x, out, scratch, int threads, transformed, weights, bias, shares, trace=None):
        """Returns the tiles, those redone, and the values spoiled by a log. A trace needs one thread."""
        cdef WinogradJob job
        job.plan, job.post = &self.plan, &self.post
        job.x, job.out = view_of(x, False), view_of(out, True)
        job.bounds = bounds_of(&job.x)
        job.transformed = values_of(transformed)
        job.weights = values_of(weights)
        job.bias = values_of(bias)
        job.shares = values_of(shares)
        job.scratch, job.scratch_bytes = <char *> address_of(scratch), self.scratch_bytes
        job.trace = NULL if trace is None else <ptrdiff_t *> address_of(trace)
        job.tasks = Tasks(self.tasks, 0, threads)
        job.redone = job.spoiled = 0
        with nogil:
            run_threads(convolve_tiles, &job, threads)
        return self.plan.groups * self.plan.tiles, job.redone, job.spoiled
