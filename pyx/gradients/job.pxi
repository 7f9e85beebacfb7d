# What the threads of a weight gradient work with. They are one team on one Q group: they share its strips for the
# transforms, and then its points for the products. So each sum takes the tiles in order, on any number of threads.
#
# Behind a tile's points come the guard's: one for each tap, with one term of its support, and then the tile's energy.

cdef enum:
    FILTER_SPAN = LANES * (LANES > PANEL_FILTERS) + PANEL_FILTERS * (LANES <= PANEL_FILTERS)  # whole in both units
    REDONE_FILTERS = 32  # share each tile that is read again


cdef struct GradientJob:
    const GradientPlan *plan
    GradientOperand x, gradient
    real *sums  # [point][panel of channels][filter][vector]
    real *failures  # [vector of channels][filter], as masks
    real *strip_totals  # [strip][filter], of the gradient
    View out  # (filter, channel, *taps)
    const real *point_weights  # planning/gradients.py explains these three
    real energy_weight, scale
    ptrdiff_t first_strip, stop_strip  # of the Q group
    ptrdiff_t parts  # into which a strip's vectors are cut
    char *scratch
    ptrdiff_t scratch_bytes
    TaskCounter tasks
    ptrdiff_t failed, redone


cdef struct RedoneTap:
    # Of one filter and a vector of channels.
    vec run, earlier  # the direct sums over this run of tiles, and over those before
    vec shortfall  # of the support that is known so far


cdef struct GradientWorker:
    real *staged
    CacheLines *lines
    RedoneTap *redone  # [filter][tap]


cdef inline ptrdiff_t channel_vectors(const GradientPlan *plan) noexcept nogil:
    return ceil_div(plan.channels, LANES)


cdef inline ptrdiff_t filter_vectors(const GradientPlan *plan) noexcept nogil:
    return ceil_div(plan.filters, FILTER_SPAN) * (FILTER_SPAN // LANES)


cdef inline ptrdiff_t channel_panels(const GradientPlan *plan) noexcept nogil:
    return ceil_div(channel_vectors(plan), PANEL_VECTORS)


cdef inline ptrdiff_t first_vector_of(const GradientPlan *plan, ptrdiff_t panel) noexcept nogil:
    """The panels are nearly equal, since one vector alone has too few sums to hide FMA latency."""
    return panel * channel_vectors(plan) // channel_panels(plan)


cdef inline ptrdiff_t summed_filters(const GradientPlan *plan) noexcept nogil:
    return ceil_div(plan.filters, PANEL_FILTERS) * PANEL_FILTERS


cdef inline ptrdiff_t energy_point(const GradientPlan *plan) noexcept nogil:
    return points_in(&plan.grid) + taps_of(plan.grid.axes)


cdef inline ptrdiff_t in_odd_lines(ptrdiff_t values) noexcept nogil:
    """Points that lie so far apart fall in different cache sets."""
    return (ceil_div(values, LINE) | 1) * LINE


cdef inline ptrdiff_t sum_step(const GradientPlan *plan) noexcept nogil:
    return in_odd_lines(channel_vectors(plan) * LANES * summed_filters(plan))


cdef inline real *sums_of(const GradientJob *job, ptrdiff_t filter, ptrdiff_t vector) noexcept nogil:
    """At the first point."""
    cdef ptrdiff_t panel = ((vector + 1) * channel_panels(job.plan) - 1) // channel_vectors(job.plan)
    cdef ptrdiff_t first = first_vector_of(job.plan, panel), width = first_vector_of(job.plan, panel + 1) - first
    return job.sums + (first * summed_filters(job.plan) + filter * width + vector - first) * LANES


cdef inline real *failures_of(const GradientJob *job, ptrdiff_t filter, ptrdiff_t vector) noexcept nogil:
    return job.failures + (vector * job.plan.filters + filter) * LANES


cdef inline vec lanes_not_below(vec values, real limit) noexcept nogil:
    """NaN is not."""
    return vselect(vless(values, vsplat(limit)), vsplat(0), vsplat_word(-1))


cdef void carve_operand(
    const GradientPlan *plan, Arena *arena, GradientOperand *operand, ptrdiff_t vectors, ptrdiff_t span
) noexcept nogil:
    operand.span, operand.point_step = span, in_odd_lines(vectors * LANES * plan.group_tiles)
    operand.points = <real *> claim(arena, (energy_point(plan) + 1) * operand.point_step * REAL_BYTES)
    operand.energies = <real *> claim(arena, vectors * LANES * plan.tiles * REAL_BYTES)


cdef void carve_gradient_job(const GradientPlan *plan, Arena *arena, GradientJob *job) noexcept nogil:
    carve_operand(plan, arena, &job.x, channel_vectors(plan), LANES)
    carve_operand(plan, arena, &job.gradient, filter_vectors(plan), FILTER_SPAN)
    job.sums = <real *> claim(arena, (energy_point(plan) + 1) * sum_step(plan) * REAL_BYTES)
    job.failures = <real *> claim(arena, channel_vectors(plan) * LANES * plan.filters * REAL_BYTES)
    job.strip_totals = <real *> claim(arena, plan.strips * filter_vectors(plan) * LANES * REAL_BYTES)


cdef GradientWorker carve_gradient_worker(const GradientPlan *plan, Arena *arena) noexcept nogil:
    cdef GradientWorker worker
    worker.staged = <real *> claim(arena, plan.grid.points[0] * plan.grid.points[1] * STRIP_PITCH * REAL_BYTES)
    worker.lines = <CacheLines *> claim(arena, sizeof(CacheLines))
    worker.redone = <RedoneTap *> claim(arena, REDONE_FILTERS * taps_of(plan.grid.axes) * sizeof(RedoneTap))
    return worker


cdef GradientWorker gradient_worker(const GradientJob *job, int thread) noexcept nogil:
    cdef Arena arena
    start_arena(&arena, job.scratch + thread * job.scratch_bytes)
    return carve_gradient_worker(job.plan, &arena)


cdef inline ptrdiff_t staged_offset(const TileGrid *grid, ptrdiff_t z, ptrdiff_t y, ptrdiff_t x) noexcept nogil:
    return (z * grid.points[1] + y) * STRIP_PITCH + x * LANES


cdef void list_staged_taps(const TileGrid *grid, ptrdiff_t *offsets) noexcept nogil:
    cdef ptrdiff_t z, y, x
    for z in range(grid.axes[0].taps):
        for y in range(grid.axes[1].taps):
            for x in range(grid.axes[2].taps):
                offsets[0] = staged_offset(grid, z, y, x)
                offsets += 1


cdef inline void store_tap(
    const GradientJob *job, ptrdiff_t filter, ptrdiff_t vector, ptrdiff_t offset, const real *values, const word *mask
) noexcept nogil:
    """The lanes that are channels and, unless it is NULL, in the mask."""
    cdef ptrdiff_t lane, step = job.out.strides[1]
    cdef real *target = job.out.data + filter * job.out.strides[0] + vector * LANES * step + offset
    for lane in range(min(<ptrdiff_t> LANES, job.plan.channels - vector * LANES)):
        if mask == NULL or mask[lane]:
            target[lane * step] = values[lane]


cdef inline ptrdiff_t tap_in_result(const GradientJob *job, ptrdiff_t z, ptrdiff_t y, ptrdiff_t x) noexcept nogil:
    return z * job.out.strides[2] + y * job.out.strides[3] + x * job.out.strides[4]
