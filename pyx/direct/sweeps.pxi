# The direct sum of a brick, one filter at a time. A wide brick is read in place, all but its padded edges.

cdef enum:
    LEAST_IN_PLACE = 10 * LANES  # of a row; staging a shorter one whole costs no more than staging its ends


cdef inline RowCopy in_thirds(RowCopy copy) noexcept nogil:
    """One row, as the three of a sweep tile."""
    copy.source.row = copy.target.row = copy.width // SWEEP_ROWS
    copy.rows, copy.width = SWEEP_ROWS, copy.width - (SWEEP_ROWS - 1) * copy.source.row
    return copy


cdef RowCopy rows_of_sweep(
    const DirectJob *job, const Sweep *sweep, const Brick *brick, Strides source, Strides target
) noexcept nogil:
    cdef RowCopy copy = rows_of(brick, source, target)
    copy.planes += sweep.halos[0]
    copy.rows += sweep.halos[1]
    copy.width += sweep.halos[2]
    if sweep.across_planes:
        copy.planes, copy.rows = copy.rows, copy.planes
        copy.source = Strides(source.image, source.row, source.plane)
        copy.target = Strides(target.image, target.row, target.plane)
    elif copy.rows == 1 and copy.width >= SWEEP_ROWS * LANES and job.rounds[sweep.first_round].of[<int> APART]:
        copy = in_thirds(copy)
    return copy


cdef inline bint is_exact(RowCopy copy) noexcept nogil:
    """Whether tiles touch nothing beyond it. They then compute some values twice, rather than spill."""
    return copy.rows >= SWEEP_ROWS and copy.width >= LANES


cdef void run_sweeps(
    BrickWorker *worker, const Brick *brick, Operand source, ptrdiff_t filter, real *sums, Strides steps
) noexcept nogil:
    """The last sweep writes `sums`. The others write buffers in the layout of a staged brick."""
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef const Sweep *sweep
    cdef SweepJob sweep_job
    cdef RowCopy copy
    cdef int left
    for left in range(plan.sweep_count - 1, -1, -1):
        sweep = &plan.sweeps[plan.sweep_count - 1 - left]
        sweep_job.rounds = job.rounds + sweep.first_round
        sweep_job.stop = sweep_job.rounds + sweep.rounds
        sweep_job.values, sweep_job.offsets = source.values, source.offsets + sweep.first_load
        sweep_job.weights = job.weights + filter * plan.terms + sweep.first_weight
        sweep_job.bias = 0 if left else job.bias[filter]
        if left:
            sweep_job.target = worker.between if left == 1 else worker.spare
            copy = rows_of_sweep(job, sweep, brick, source.steps, staged_strides(&plan.staging))
        else:
            sweep_job.target, copy = sums, rows_of_sweep(job, sweep, brick, source.steps, steps)
        sweep_job.newest = NOWHERE
        if source.offsets == worker.input_offsets:
            sweep_job.newest = source.offsets[plan.input_loads - 1] - (
                0 if sweep_job.rounds.of[<int> APART] else (SWEEP_ROWS - 1) * copy.source.row
            )
        run_sweep(&sweep_job, &copy, worker.bands)
        source = Operand(sweep_job.target, job.offsets, staged_strides(&plan.staging))


cdef void blank_outside(
    const Staging *staging, const Brick *brick, const View *x, const ptrdiff_t *outside, real *staged
) noexcept nogil:
    """Turn the padding along these axes to NaN, in one staged channel."""
    cdef Strides steps = staged_strides(staging)
    cdef ptrdiff_t copy, plane, z, y, i, left, right, per_span = staging.copies[0] * staging.copies[1]
    cdef bint is_plane_outside, is_outside
    cdef real *row
    cdef Span span
    for copy in range(per_span * staging.copies[2] if outside[0] or outside[1] or outside[2] else 0):
        span = span_of(staging, brick, copy // per_span, x)
        for plane in range(brick.images * staged_extent(staging, brick, 0)):
            z = plane // brick.images
            is_plane_outside = outside[0] and source_index(
                &staging.axes[0], staged_position(staging, brick, 0, copy % per_span // staging.copies[1], z)
            ) < 0
            for y in range(staged_extent(staging, brick, 1)):
                is_outside = is_plane_outside or outside[1] and source_index(
                    &staging.axes[1], staged_position(staging, brick, 1, copy % staging.copies[1], y)
                ) < 0
                left = span.left if outside[2] else 0
                right = 0 if is_outside else span.right if outside[2] else span.extent
                row = staged + copy * staging.volume + plane % brick.images * steps.image
                row += z * steps.plane + y * steps.row
                for i in range(left):
                    row[i] = NAN
                for i in range(right, span.extent):
                    row[i] = NAN


cdef void sweep_around_holes(BrickWorker *worker, const Brick *brick, Operand source) noexcept nogil:
    """The weighted mean of the neighbours that are not NaN, times the kernel's sum."""
    cdef const DirectPlan *plan = worker.job.plan
    cdef Strides dense = dense_strides(brick)
    cdef vec value, present
    cdef ptrdiff_t i
    blank_outside(&plan.staging, brick, &worker.job.x, plan.outside, worker.staged)
    for i in range(ceil_div(plan.staging.channel_stride, LANES)):
        value = vload(worker.staged + i * LANES)
        present = vequal(value, value)
        vstore(worker.staged + i * LANES, vand(present, value))
        vstore(worker.presence + i * LANES, vand(present, vsplat(1)))
    run_sweeps(worker, brick, source, 0, worker.sums, dense)
    source.values = worker.presence
    run_sweeps(worker, brick, source, 0, worker.coverage, dense)
    copy_rows(rows_of(brick, source.steps, dense), worker.presence + plan.centre, worker.staged)
    for i in range(ceil_div(brick.images * dense.image, LANES)):
        value = vdiv(vload(worker.sums + i * LANES), vload(worker.coverage + i * LANES))
        present = vless(vsplat(-1 if plan.fills else 0), vload(worker.staged + i * LANES))
        vstore(worker.sums + i * LANES, vselect(present, vmul(value, vsplat(plan.kernel_sum)), vsplat(NAN)))


cdef void sweep_filters(BrickWorker *worker, const Brick *brick, Operand source, const BrickTask *task) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef Strides steps = output_strides(&job.out)
    cdef ptrdiff_t filter
    cdef bint to_output = not plan.renormalizes and not job.post.count and is_exact(
        rows_of_sweep(job, &plan.sweeps[plan.sweep_count - 1], brick, source.steps, steps)
    )
    for filter in range(task.group * plan.filters + task.first, task.group * plan.filters + task.stop):
        if to_output:
            run_sweeps(worker, brick, source, filter, output_corner(plan.staging.axes, brick, &job.out, filter), steps)
            continue
        if plan.renormalizes:
            sweep_around_holes(worker, brick, source)
        else:
            run_sweeps(worker, brick, source, filter, worker.sums, dense_strides(brick))
        finish_brick(worker, brick, worker.sums, filter)


cdef void sweep_edges(BrickWorker *worker, Brick rest, const Brick *interior, const BrickTask *task) noexcept nogil:
    """Peel the slabs around the interior off a brick, an axis at a time."""
    cdef Brick edge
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


cdef void sweep_brick(BrickWorker *worker, const Brick *brick, const BrickTask *task) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef Strides steps = dense_strides(brick)
    cdef ptrdiff_t margins[3]
    cdef Brick interior
    if worker.input_offsets != NULL:
        margins[:] = [1, SWEEP_ROWS, LANES]
        interior = interior_of(plan.staging.axes, brick, margins)
        if (
            interior.outputs[0] > 0 and interior.outputs[1] > 0 and interior.outputs[2] >= LEAST_IN_PLACE
            and is_exact(rows_of_sweep(job, &plan.sweeps[0], &interior, steps, steps))
        ):
            sweep_filters(worker, &interior, input_in_place(worker, &interior, task.group), task)
            sweep_edges(worker, brick[0], &interior, task)
            return
    sweep_filters(worker, brick, staged_input(worker, brick, task.group), task)
