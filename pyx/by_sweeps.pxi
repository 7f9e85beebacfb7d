# The direct sum of a block, one filter at a time. A wide block is read in place, all but its padded edges.

from libc.math cimport NAN

cdef enum:
    LEAST_IN_PLACE = 10 * LANES  # of a row; staging a shorter one whole costs no more than staging its ends


cdef inline Route in_thirds(Route route) noexcept nogil:
    """One row, as the three of a patch."""
    route.source.row = route.target.row = route.width // PATCH_ROWS
    route.rows, route.width = PATCH_ROWS, route.width - (PATCH_ROWS - 1) * route.source.row
    return route


cdef Route sweep_route(
    const DirectJob *job, const Sweep *sweep, const Block *block, Steps source, Steps target
) noexcept nogil:
    cdef Route route = route_of(block, source, target)
    route.planes += sweep.halos[0]
    route.rows += sweep.halos[1]
    route.width += sweep.halos[2]
    if sweep.across_planes:
        route.planes, route.rows = route.rows, route.planes
        route.source = Steps(source.image, source.row, source.plane)
        route.target = Steps(target.image, target.row, target.plane)
    elif route.rows == 1 and route.width >= PATCH_ROWS * LANES and job.stanzas[sweep.first_stanza].apart:
        route = in_thirds(route)
    return route


cdef inline bint is_exact(Route route) noexcept nogil:
    """Whether patches touch nothing beyond it. They then compute some values twice, rather than spill."""
    return route.rows >= PATCH_ROWS and route.width >= LANES


cdef void run_sweeps(
    BlockWorker *worker, const Block *block, Operand source, ptrdiff_t filter, real *sums, Steps steps
) noexcept nogil:
    """The last sweep writes `sums`. The others write buffers in the layout of a staged block."""
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef const Sweep *sweep
    cdef Patches patches
    cdef Route route
    cdef int left
    for left in range(plan.sweep_count - 1, -1, -1):
        sweep = &plan.sweeps[plan.sweep_count - 1 - left]
        patches.stanzas = job.stanzas + sweep.first_stanza
        patches.stop = patches.stanzas + sweep.stanzas
        patches.values, patches.offsets = source.values, source.offsets + sweep.first_load
        patches.weights = job.weights + filter * plan.terms + sweep.first_weight
        patches.bias = 0 if left else job.bias[filter]
        if left:
            patches.target = worker.between if left == 1 else worker.spare
            route = sweep_route(job, sweep, block, source.steps, staged_steps(&plan.staging))
        else:
            patches.target, route = sums, sweep_route(job, sweep, block, source.steps, steps)
        patches.newest = NOWHERE
        if source.offsets == worker.input_offsets:
            patches.newest = source.offsets[plan.input_loads - 1] - (
                0 if patches.stanzas.apart else (PATCH_ROWS - 1) * route.source.row
            )
        sweep_patches(&patches, &route, worker.bands)
        source = Operand(patches.target, job.offsets, staged_steps(&plan.staging))


cdef void sweep_around_holes(BlockWorker *worker, const Block *block, Operand source) noexcept nogil:
    """The weighted mean of the neighbours that are not NaN, times the kernel's sum."""
    cdef const DirectPlan *plan = worker.job.plan
    cdef Steps dense = dense_steps(block)
    cdef vec value, present
    cdef ptrdiff_t i
    for i in range(ceil_div(plan.staging.channel_stride, LANES)):
        value = vload(worker.staged + i * LANES)
        present = vequal(value, value)
        vstore(worker.staged + i * LANES, vand(present, value))
        vstore(worker.presence + i * LANES, vand(present, vsplat(1)))
    run_sweeps(worker, block, source, 0, worker.sums, dense)
    source.values = worker.presence
    run_sweeps(worker, block, source, 0, worker.coverage, dense)
    copy_along(route_of(block, source.steps, dense), worker.presence + plan.centre, worker.staged)
    for i in range(ceil_div(block.images * dense.image, LANES)):
        value = vdiv(vload(worker.sums + i * LANES), vload(worker.coverage + i * LANES))
        present = vless(vsplat(0), vload(worker.staged + i * LANES))
        vstore(worker.sums + i * LANES, vselect(present, vmul(value, vsplat(plan.kernel_sum)), vsplat(NAN)))


cdef void sweep_filters(BlockWorker *worker, const Block *block, Operand source, const Task *task) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef Steps steps = output_steps(&job.out)
    cdef ptrdiff_t filter
    cdef bint to_output = not plan.renormalizes and not job.post.count and is_exact(
        sweep_route(job, &plan.sweeps[plan.sweep_count - 1], block, source.steps, steps)
    )
    for filter in range(task.group * plan.filters + task.first, task.group * plan.filters + task.stop):
        if to_output:
            run_sweeps(worker, block, source, filter, output_corner(plan.staging.axes, block, &job.out, filter), steps)
            continue
        if plan.renormalizes:
            sweep_around_holes(worker, block, source)
        else:
            run_sweeps(worker, block, source, filter, worker.sums, dense_steps(block))
        finish_block(worker, block, worker.sums, filter)


cdef void sweep_edges(BlockWorker *worker, Block rest, const Block *interior, const Task *task) noexcept nogil:
    """Peel the slabs around the interior off a block, an axis at a time."""
    cdef Block edge
    cdef int a
    for a in range(3):
        edge = rest
        edge.outputs[a] = interior.first[a] - rest.first[a]
        if edge.outputs[a]:
            sweep_filters(worker, &edge, staged_input(worker, &edge, task.group), task)
        edge.first[a] = interior.first[a] + interior.outputs[a]
        edge.outputs[a] = rest.first[a] + rest.outputs[a] - edge.first[a]
        if edge.outputs[a]:
            sweep_filters(worker, &edge, staged_input(worker, &edge, task.group), task)
        rest.first[a], rest.outputs[a] = interior.first[a], interior.outputs[a]


cdef void sweep_block(BlockWorker *worker, const Block *block, const Task *task) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef Steps steps = dense_steps(block)
    cdef ptrdiff_t margins[3]
    cdef Block interior
    if worker.input_offsets != NULL:
        margins[:] = [1, PATCH_ROWS, LANES]
        interior = interior_of(plan.staging.axes, block, margins)
        if (
            interior.outputs[0] > 0 and interior.outputs[1] > 0 and interior.outputs[2] >= LEAST_IN_PLACE
            and is_exact(sweep_route(job, &plan.sweeps[0], &interior, steps, steps))
        ):
            sweep_filters(worker, &interior, input_in_place(worker, &interior, task.group), task)
            sweep_edges(worker, block[0], &interior, task)
            return
    sweep_filters(worker, block, staged_input(worker, block, task.group), task)
