# dW = Gᵀ W' G, and the guard's verdict on each kernel of it. docs/training.md has the rule.


cdef void estimate_errors(const GradientJob *job, const real *sums, ptrdiff_t count, vec *errors) noexcept nogil:
    """Squared, scaled, and over the promised bound. Errors that agree from tile to tile follow the sums themselves."""
    cdef ptrdiff_t point, i, step = sum_step(job.plan)
    cdef vec weight, weighted
    for i in range(count):
        errors[i] = vmul(vload(sums + energy_point(job.plan) * step + i * LANES), vsplat(job.energy_weight))
    for point in range(points_in(&job.plan.grid)):
        weight = vsplat(job.point_weights[point] * job.scale)
        for i in range(count):
            weighted = vmul(vload(sums + point * step + i * LANES), weight)
            errors[i] = vfma(weighted, weighted, errors[i])


cdef void collect_taps(const TileGrid *grid, real *sums, ptrdiff_t step, ptrdiff_t count) noexcept nogil:
    """In place: each tap ends at the point that has its indices."""
    cdef ptrdiff_t z, row = grid.points[2] * step, plane = grid.points[1] * row
    cdef Pass lines
    lines.lines, lines.runs = count, grid.points[0] * grid.points[1]
    lines.source = lines.target = PassSide(sums, step, row)
    collect_lines_of[grid.kinds[2]](&lines)
    lines.runs = grid.axes[2].taps
    for z in range(grid.points[0] if grid.points[1] > 1 else 0):
        lines.source = lines.target = PassSide(sums + z * plane, row, step)
        collect_lines_of[grid.kinds[1]](&lines)
    for z in range(grid.axes[1].taps if grid.points[0] > 1 else 0):
        lines.source = lines.target = PassSide(sums + z * row, plane, step)
        collect_lines_of[grid.kinds[0]](&lines)


cdef bint finish_kernels(GradientJob *job, real *sums, vec error, ptrdiff_t filter, ptrdiff_t vector) noexcept nogil:
    """Store one filter's kernels for a vector of channels. Returns whether any has a tap whose support falls short.

    The sampled terms bound a support from below, and so does the result. Their place takes the support that a failed
    tap needs, or −1.
    """
    cdef const TileGrid *grid = &job.plan.grid
    cdef ptrdiff_t z, y, x, step = sum_step(job.plan)
    cdef real *sampled = sums + points_in(grid) * step
    cdef const real *values
    cdef vec spoiled = lanes_not_below(error, INFINITY), failed = spoiled, scale = vsplat(job.scale)
    cdef vec needed = vselect(spoiled, vsplat(INFINITY), vdiv(root_or_more(error), scale))
    cdef vec support, is_short
    for z in range(grid.axes[0].taps):
        for y in range(grid.axes[1].taps):
            for x in range(grid.axes[2].taps):
                values = sums + ((z * grid.points[1] + y) * grid.points[2] + x) * step
                support = vmul(vmax(vabs(vload(values)), vload(sampled)), scale)
                is_short = vor(spoiled, vless(vmul(support, support), error))
                failed = vor(failed, is_short)
                vstore(sampled, vselect(is_short, needed, vsplat(-1)))
                store_tap(job, filter, vector, tap_in_result(job, z, y, x), values, NULL)
                sampled += step
    vstore(failures_of(job, filter, vector), failed)
    return vany(failed, vsplat_word(-1))


cdef void restore_kernels(void *shared, int _thread) noexcept nogil:
    """A task is one register tile."""
    cdef GradientJob *job = <GradientJob *> shared
    cdef const GradientPlan *plan = job.plan
    cdef ptrdiff_t panel, first, vector, width, count, i, failed = 0
    cdef ptrdiff_t filter_panels = ceil_div(plan.filters, PANEL_FILTERS)
    cdef vec errors[REGISTER_SUMS]
    cdef TaskRange share = TaskRange(0, 0)
    cdef real *sums
    while next_task(&job.tasks, &share):
        panel, first = share.task // filter_panels, share.task % filter_panels * PANEL_FILTERS
        vector = first_vector_of(plan, panel)
        width = first_vector_of(plan, panel + 1) - vector
        count = min(<ptrdiff_t> PANEL_FILTERS, plan.filters - first) * width
        sums = sums_of(job, first, vector)
        estimate_errors(job, sums, count, errors)
        collect_taps(&plan.grid, sums, sum_step(plan), count)
        for i in range(count):
            failed += finish_kernels(job, sums + i * LANES, errors[i], first + i // width, vector + i % width)
    fetch_add(&job.failed, failed)
