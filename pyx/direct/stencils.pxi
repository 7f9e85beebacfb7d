# The direct sum of a brick, a plane at a time. What a stencil cannot read in place is left to sweeps.


cdef Bounds lay_out_stencil(BrickWorker *worker, const Brick *brick, Stencil *stencil) noexcept nogil:
    """Make the tables that serve all planes of a brick. Returns where a plane may start, for its loads to be safe."""
    cdef const DirectJob *job = worker.job
    cdef const Window *down = &job.plan.staging.axes[1]
    cdef const Window *across = &job.plan.staging.axes[2]
    cdef ptrdiff_t start = brick.first[2] * across.stride, columns = stencil_columns(across, brick.outputs[2])
    cdef ptrdiff_t left = max(0, across.before - start)
    cdef ptrdiff_t right = min(across.before + across.size, positions_end(across)) - start
    cdef ptrdiff_t first = source_index(across, start + left) - left
    cdef ptrdiff_t i, index, offset, tap, rows = (brick.outputs[1] - 1) * down.stride + down.taps
    cdef Bounds reach = Bounds(0, 0)
    stencil.height, stencil.width = brick.outputs[1], brick.outputs[2]
    stencil.plane_count, stencil.inside = job.plan.staging.axes[0].taps, worker.inside
    stencil.streams = job.plan.streams and not job.post.count
    stencil.ahead = AHEAD if columns > 8 * AHEAD else BAND_ROWS * down.stride * down.stride * job.x.strides[3]
    # The hardware follows long rows, and short ones as one stream, but not those between.
    stencil.prefetches = job.plan.streams and 5 * LINE < columns <= 8 * AHEAD
    for i in range(ceil_div(columns, LANES)):
        vstore(worker.inside + i * LANES, lanes_between(left - i * LANES, right - i * LANES))
        vstore(worker.zeros + i * LANES, vopaque(vsplat(0)))
    worker.padded_count = 0
    for i in range(stencil_rows(down, stencil.height)):
        index = source_index(down, brick.first[1] * down.stride + i) if i < rows else -1
        offset = max(index, 0) * job.x.strides[3] + first
        for tap in range(stencil.plane_count + 1):
            worker.row_offsets[tap * worker.plane_rows + i] = offset if tap else 0
        reach = Bounds(min(reach.first, offset), max(reach.stop, offset + columns))
        if index < 0 and i < rows:
            worker.padded_rows[worker.padded_count] = i
            worker.padded_count += 1
    return Bounds(job.bounds.first - reach.first, job.bounds.stop - reach.stop + 1)


cdef inline bint find_planes(
    const BrickWorker *worker, ptrdiff_t channel, const ptrdiff_t *plane_offsets, ptrdiff_t count, Bounds safe,
    InputPlane *inputs
) noexcept nogil:
    """From the offsets of a channel and of its planes. Returns whether all can be read in place."""
    cdef const real *values
    cdef ptrdiff_t *rows
    cdef ptrdiff_t tap, to_zeros, i
    for tap in range(count):
        if plane_offsets[tap] == NOWHERE:
            inputs[tap] = InputPlane(worker.zeros, worker.row_offsets)
            continue
        if not safe.first <= channel + plane_offsets[tap] < safe.stop:
            return False
        values = worker.job.x.data + channel + plane_offsets[tap]
        rows = worker.row_offsets + (tap + 1) * worker.plane_rows
        inputs[tap], to_zeros = InputPlane(values, rows), worker.zeros - values
        for i in range(worker.padded_count):
            rows[worker.padded_rows[i]] = to_zeros
    return True


cdef inline void stencil_plane(
    BrickWorker *worker, const Brick *brick, BrickTask task, ptrdiff_t inputs, Bounds safe, Stencil *stencil
) noexcept nogil:
    """A brick of one plane, in each of its images and each of the task's groups."""
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef const Window *deep = &plan.staging.axes[0]
    cdef const ptrdiff_t *steps = &job.out.strides[0]
    cdef real *corner = output_corner(plan.staging.axes, brick, &job.out, 0)
    cdef ptrdiff_t first_group = task.group, last_filter = (task.group + task.groups - 1) * plan.filters + task.stop - 1
    cdef ptrdiff_t image, group, filter, tap, index, channel, size = stencil.height * stencil.width
    cdef ptrdiff_t plane_offsets[MAX_STENCIL]
    # A narrow row may spill into the next plane, if that is the next to be written.
    cdef bint to_output, is_dense = steps[3] == stencil.width and size >= LANES and plan.parts == 1
    cdef bint filters_follow = is_dense and steps[1] == size
    cdef bint images_follow = is_dense and steps[0] == size and plan.groups == plan.filters == 1
    cdef Brick one = brick[0]
    one.images = 1
    for tap in range(inputs):
        index = source_index(deep, brick.first[0] * deep.stride + tap * deep.dilation)
        plane_offsets[tap] = NOWHERE if index < 0 else index * job.x.strides[2]
    for image in range(brick.images):
        one.image = brick.image + image
        for group in range(first_group, first_group + task.groups):
            channel = one.image * job.x.strides[0] + group * job.x.strides[1]
            if not find_planes(worker, channel, plane_offsets, inputs, safe, stencil.inputs):
                task.group = group
                sweep_brick(worker, &one, &task)
                continue
            for filter in range(group * plan.filters + task.first, group * plan.filters + task.stop):
                stencil.weights = job.weights + filter * plan.terms + plan.stencil_weight
                stencil.bias = job.bias[filter]
                to_output = not job.post.count and (
                    stencil.width >= LANES
                    or (filters_follow and filter < last_filter)
                    or (images_follow and image + 1 < brick.images)
                )
                stencil.target = corner + image * steps[0] + filter * steps[1] if to_output else worker.sums
                stencil.target_step = steps[3] if to_output else stencil.width
                note_route(job.routes, STENCIL, True)
                apply_stencil_of[plan.stencil](stencil)
                if not to_output:
                    finish_brick(worker, &one, worker.sums, filter)


cdef void stencil_planes(BrickWorker *worker, const Brick *brick, const BrickTask *task) noexcept nogil:
    cdef Stencil stencil
    cdef Bounds safe = lay_out_stencil(worker, brick, &stencil)
    cdef Brick plane = brick[0]
    cdef ptrdiff_t z
    plane.outputs[0] = 1
    for z in range(brick.outputs[0]):
        plane.first[0] = brick.first[0] + z
        if stencil.plane_count == 1:  # as a constant, which matters for small planes
            stencil_plane(worker, &plane, task[0], 1, safe, &stencil)
        else:
            stencil_plane(worker, &plane, task[0], stencil.plane_count, safe, &stencil)
    note_route(worker.job.routes, STREAMED, HAS_STREAMS and stencil.streams)
    if stencil.streams:
        finish_streams()


cdef Brick middle_of(const DirectJob *job, const Brick *brick, const BrickTask *task) noexcept nogil:
    """Masks make only zero padding, so other ends of the rows are peeled off, at the output's cache lines."""
    cdef const Window *axes = &job.plan.staging.axes[0]
    cdef ptrdiff_t margins[3]
    cdef Brick middle = brick[0]
    if axes[2].boundary == CONSTANT:
        return middle
    margins[:] = [0, 0, 0]
    cdef Brick interior = interior_of(axes, brick, margins)
    cdef ptrdiff_t first = interior.first[2] - brick.first[2], stop = first + interior.outputs[2]
    cdef ptrdiff_t skew = <size_t> output_corner(axes, brick, &job.out, task.group) // REAL_BYTES % LANES
    if first > 0:
        first += -(first + skew) & (LANES - 1)
    if stop < brick.outputs[2]:
        stop -= (stop + skew) & (LANES - 1)
    middle.first[2], middle.outputs[2] = brick.first[2] + first, stop - first
    return middle


cdef void stencil_brick(BrickWorker *worker, const Brick *brick, BrickTask task) noexcept nogil:
    cdef Brick middle = middle_of(worker.job, brick, &task)
    cdef ptrdiff_t _group
    cdef bint peels = middle.outputs[2] != brick.outputs[2]
    cdef bint in_place = worker.job.x.strides[4] == 1 and (not peels or middle.outputs[2] >= LEAST_IN_PLACE)
    if in_place:
        stencil_planes(worker, &middle, &task)
    for _group in range(task.groups if peels or not in_place else 0):
        if in_place:
            sweep_edges(worker, brick[0], &middle, &task)
        else:
            sweep_brick(worker, brick, &task)
        task.group += 1
