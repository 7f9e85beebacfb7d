# Winograd convolution. Each Q group goes all the way through before the next is touched, so the
# transformed image never exists whole.

from libc.string cimport memset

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
    const real *strains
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
    Lines inputs, outputs
    real kept[MAX_TILE * PANEL]  # for apply_post


cdef struct TileWorker:
    WinogradJob *job
    Tables *tables
    real *tiles  # I' of one Q group
    real *sums  # O' of one (Q, P) pair
    Place *members  # the tiles of the Q group, and of the next
    Place *waiting  # failed tiles, all of one group and part
    ptrdiff_t waiting_count
    ptrdiff_t *offsets  # of the direct sum's terms
    ptrdiff_t group, part
    ptrdiff_t redone, spoiled


cdef inline ptrdiff_t taps_of(const Axis *axes) noexcept nogil:
    return axes[0].taps * axes[1].taps * axes[2].taps


cdef ptrdiff_t equip_tile_worker(const WinogradPlan *plan, char *scratch, TileWorker *worker) noexcept nogil:
    cdef const Layout *layout = &plan.layout
    cdef const Grid *grid = &plan.grid
    cdef ptrdiff_t used = 0
    # The direct sum borrows I' and O' for one panel of tiles.
    cdef ptrdiff_t raw_tiles = layout.points * raw_stride(layout)
    cdef ptrdiff_t raw_sums = grid.outputs[0] * grid.outputs[1] * grid.outputs[2] * (REDO_FILTERS * PANEL + LINE)
    cdef ptrdiff_t tiles = max(layout.channel_groups * layout.tile_block, raw_tiles)
    cdef ptrdiff_t sums = max((1 + splits_runs(layout)) * layout.sum_block, raw_sums)
    worker.tiles = <real *> claim(scratch, &used, tiles * REAL_BYTES)
    worker.sums = <real *> claim(scratch, &used, sums * REAL_BYTES)
    worker.tables = <Tables *> claim(scratch, &used, sizeof(Tables))
    worker.members = <Place *> claim(scratch, &used, 2 * layout.group_tiles * sizeof(Place))
    worker.waiting = <Place *> claim(scratch, &used, (REDO_BATCH + layout.group_tiles + FEW_TILES * MAX_ROWS) * sizeof(Place))
    worker.offsets = <ptrdiff_t *> claim(scratch, &used, layout.channels * taps_of(grid.axes) * sizeof(ptrdiff_t))
    return used


cdef inline ptrdiff_t raw_stride(const Layout *layout) noexcept nogil:
    return layout.channels * PANEL + LINE


cdef inline void read_channel(
    TileWorker *worker, ptrdiff_t channel, ptrdiff_t v, real *pixels, ptrdiff_t step
) noexcept nogil:
    """One channel of the tiles in vector v of the panel."""
    cdef const WinogradJob *job = worker.job
    cdef const Sources *sources = &worker.tables.sources[v]
    cdef Reading rows
    channel += worker.group * job.plan.layout.channels
    cdef ptrdiff_t offset = channel * job.x.strides[1]
    rows.channel = job.x.data + offset
    rows.grid, rows.sources, rows.strains = &job.plan.grid, sources, job.strains
    rows.evidence, rows.shares = &worker.tables.evidence[v], job.shares + 2 * channel
    rows.pixels, rows.step = pixels, step
    rows.gathers = not (
        sources.regular
        and offset + sources.reach.first >= job.bounds.first
        and offset + sources.reach.stop <= job.bounds.stop
    )
    read_rows(&rows)


cdef void transform_panel(TileWorker *worker, ptrdiff_t vector, ptrdiff_t width, ptrdiff_t count) noexcept nogil:
    cdef const WinogradPlan *plan = worker.job.plan
    cdef const Layout *layout = &plan.layout
    cdef Tables *tables = worker.tables
    cdef ptrdiff_t at_once = min(width, vectors_at_once(&plan.grid))
    cdef ptrdiff_t v, i, c, channel, first
    cdef real *pixels = tables.buffers.first
    cdef real *target
    for v in range(width):
        first = (vector + v) * LANES
        find_sources(&plan.grid, &worker.job.x, worker.members + first, count - first, &tables.sources[v])
        clear_evidence(&plan.grid, &tables.evidence[v])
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
    for v in range(width if plan.tolerance >= 0 else 0):
        first = (vector + v) * LANES
        judge_tiles(
            &plan.grid, &tables.sources[v], &tables.evidence[v], plan.tolerance, <Support *> &tables.buffers,
            worker.members + first, count - first,
        )


cdef inline void finish_tiles(
    TileWorker *worker, ptrdiff_t first, ptrdiff_t vectors, real *values, ptrdiff_t filter
) noexcept nogil:
    """Apply the post steps to one filter's [output][vector] values, from vector `first` of the panel on."""
    cdef const WinogradJob *job = worker.job
    cdef const Grid *grid = &job.plan.grid
    cdef ptrdiff_t outputs = grid.outputs[0] * grid.outputs[1] * grid.outputs[2]
    cdef real *out = job.out.data + (worker.group * job.plan.layout.filters + filter) * job.out.strides[1]
    cdef ptrdiff_t v
    if job.post.count:
        worker.spoiled += apply_post(job.post, values, outputs * vectors, worker.tables.kept + first * outputs * LANES)
    for v in range(vectors):
        store_tiles(&worker.tables.targets[first + v], values + v * LANES, vectors * LANES, out)


cdef void aim_panel(
    TileWorker *worker, const Place *places, ptrdiff_t width, ptrdiff_t count, ptrdiff_t at_once
) noexcept nogil:
    """Find where a panel's outputs go, for values that come `at_once` vectors at a time."""
    cdef const WinogradJob *job = worker.job
    cdef const Grid *grid = &job.plan.grid
    cdef ptrdiff_t v, outputs = grid.outputs[0] * grid.outputs[1] * grid.outputs[2]
    for v in range(width):
        find_targets(
            grid, &job.out, places + v * LANES, count - v * LANES, at_once * LANES, &worker.tables.targets[v],
            worker.tables.kept + v * LANES * (outputs if at_once == 1 else 1) if job.post.has_log else NULL,
        )


cdef inline const real *group_bias(const TileWorker *worker) noexcept nogil:
    cdef ptrdiff_t panels = ceil_div(worker.job.plan.layout.filters, PANEL_FILTERS)
    return worker.job.bias + worker.group * panels * PANEL_FILTERS


cdef void restore_panel(
    TileWorker *worker, ptrdiff_t vector, ptrdiff_t width, ptrdiff_t count, ptrdiff_t p
) noexcept nogil:
    cdef const WinogradJob *job = worker.job
    cdef const Grid *grid = &job.plan.grid
    cdef const Layout *layout = &job.plan.layout
    cdef real *sums = worker.sums + vector * LANES * layout.padded_filters
    cdef const real *bias = group_bias(worker)
    cdef ptrdiff_t first = vector * LANES, at_once = min(width, vectors_at_once(grid))
    cdef real *values
    cdef ptrdiff_t v, filter
    aim_panel(worker, worker.members + first, width, count - first, at_once)
    for filter in range(p * layout.group_filters, p * layout.group_filters + filters_in(layout, p)):
        v = 0
        while v < width:
            values = restore_tiles(grid, sums, layout.sum_point, at_once, bias[filter], &worker.tables.buffers)
            sums += at_once * LANES
            finish_tiles(worker, v, at_once, values, filter)
            v += at_once


cdef inline ptrdiff_t first_p_group(const WinogradPlan *plan, ptrdiff_t part) noexcept nogil:
    return part * plan.layout.p_groups // plan.parts


cdef inline ptrdiff_t tiles_in(const WinogradPlan *plan, ptrdiff_t q) noexcept nogil:
    return min(plan.layout.group_tiles, plan.tiles - q * plan.layout.group_tiles)


cdef Errand input_errand(TileWorker *worker, const Place *places, ptrdiff_t count) noexcept nogil:
    cdef const View *x = &worker.job.x
    cdef ptrdiff_t channels = worker.job.plan.layout.channels
    find_lines(&worker.job.plan.grid, x, False, places, count, &worker.tables.inputs)
    return errand_for(&worker.tables.inputs, x, worker.group * channels, channels)


cdef void multiply_and_restore(TileWorker *worker, ptrdiff_t q, ptrdiff_t p, Trace *trace) noexcept nogil:
    """While the pair is multiplied, its outputs are fetched and, after the last pair's, the next Q group's inputs."""
    cdef const WinogradJob *job = worker.job
    cdef const WinogradPlan *plan = job.plan
    cdef const Layout *layout = &plan.layout
    cdef const real *filters = job.transformed + filter_block_at(layout, worker.group * layout.p_groups, 0)
    cdef ptrdiff_t count = tiles_in(plan, q), vectors = ceil_div(count, LANES)
    cdef ptrdiff_t width, vector = 0, upcoming = 0
    if p == first_p_group(plan, worker.part + 1) - 1:
        upcoming = tiles_in(plan, q + 1)
        list_places(&plan.grid, (q + 1) * layout.group_tiles, upcoming, worker.members + count)
    cdef Errand inputs = input_errand(worker, worker.members + count, upcoming)
    cdef Errand outputs = errand_for(
        &worker.tables.outputs, &job.out, worker.group * layout.filters + p * layout.group_filters,
        filters_in(layout, p),
    )
    spread_errands(&outputs, &inputs, layout.points * turns_of(vectors, filters_in(layout, p), layout.channels))
    accumulate_pair(layout, worker.tiles, filters, worker.sums, vectors, p, &outputs, trace)
    while vector < vectors:
        width = panel_width(vectors - vector)
        restore_panel(worker, vector, width, count, p)
        vector += width


cdef void convolve_q_group(TileWorker *worker, ptrdiff_t q, Trace *trace) noexcept nogil:
    cdef const WinogradPlan *plan = worker.job.plan
    cdef ptrdiff_t count = tiles_in(plan, q), vectors = ceil_div(count, LANES)
    cdef ptrdiff_t i, p, width, vector = 0, failures = 0
    list_places(&plan.grid, q * plan.layout.group_tiles, count, worker.members)
    while vector < vectors:
        width = panel_width(vectors - vector)
        transform_panel(worker, vector, width, count)
        vector += width
    for i in range(count):
        if worker.members[i].failed:
            worker.waiting[worker.waiting_count] = worker.members[i]
            worker.waiting[worker.waiting_count].failed = False
            worker.waiting_count += 1
            failures += 1
    if worker.part == 0:
        worker.redone += failures
    if failures == count:
        return
    find_lines(&plan.grid, &worker.job.out, True, worker.members, count, &worker.tables.outputs)
    trace.q = q
    for p in range(first_p_group(plan, worker.part), first_p_group(plan, worker.part + 1)):
        multiply_and_restore(worker, q, p, trace)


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

    def run(self, x, out, scratch, int threads, transformed, weights, bias, shares, strains, trace=None):
        """Returns the tiles, those redone, and the values spoiled by a log. A trace needs one thread."""
        cdef WinogradJob job
        job.plan, job.post = &self.plan, &self.post
        job.x, job.out = view_of(x, False), view_of(out, True)
        job.bounds = bounds_of(&job.x)
        job.transformed = values_of(transformed)
        job.weights = values_of(weights)
        job.bias = values_of(bias)
        job.shares, job.strains = values_of(shares), values_of(strains)
        job.scratch, job.scratch_bytes = <char *> address_of(scratch), self.scratch_bytes
        job.trace = NULL if trace is None else <ptrdiff_t *> address_of(trace)
        job.tasks = Tasks(self.tasks, 0, threads)
        job.redone = job.spoiled = 0
        with nogil:
            run_threads(convolve_tiles, &job, threads)
        return self.plan.groups * self.plan.tiles, job.redone, job.spoiled
