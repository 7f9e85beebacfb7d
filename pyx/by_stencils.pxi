# The direct sum of a block, a plane at a time. What a stencil cannot read in place is left to sweeps.


cdef Bounds lay_out_stencil(BlockWorker *worker, const Block *block, Stencil *stencil) noexcept nogil:
    """Make the tables that serve all planes of a block. Returns the reach of their loads."""
    cdef const View *x = &worker.job.x
    cdef const Axis *down = &worker.job.plan.staging.axes[1]
    cdef const Axis *across = &worker.job.plan.staging.axes[2]
    cdef ptrdiff_t start = block.first[2] * across.stride, columns = stencil_columns(across, block.outputs[2])
    cdef ptrdiff_t i, index, first, rows = (block.outputs[1] - 1) * down.stride + down.taps
    cdef ptrdiff_t left = max(0, across.before - start)
    cdef ptrdiff_t right = min(across.before + across.size, positions_end(across)) - start
    cdef Bounds reach = Bounds(0, 0)
    stencil.height, stencil.width = block.outputs[1], block.outputs[2]
    first = source_index(across, start + left) - left
    for i in range(ceil_div(columns, LANES)):
        vstore(worker.inside + i * LANES, lanes_between(left - i * LANES, right - i * LANES))
        vstore(worker.zeros + i * LANES, vopaque(vsplat(0)))
    worker.padded_count = 0
    for i in range(stencil_rows(down, stencil.height)):
        index = source_index(down, block.first[1] * down.stride + i) if i < rows else -1
        worker.row_offsets[i] = max(index, 0) * x.strides[3] + first
        reach = Bounds(min(reach.first, worker.row_offsets[i]), max(reach.stop, worker.row_offsets[i] + columns))
        if index < 0 and i < rows:
            worker.padded_rows[worker.padded_count] = i
            worker.padded_count += 1
    stencil.rows, stencil.inside = worker.row_offsets, worker.inside
    stencil.ahead = AHEAD if columns > 8 * AHEAD else BAND_ROWS * down.stride * x.strides[3]
    return reach


cdef inline void turn_to_plane(BlockWorker *worker, const real *plane, Stencil *stencil) noexcept nogil:
    cdef ptrdiff_t i
    stencil.values = plane
    for i in range(worker.padded_count):
        worker.row_offsets[worker.padded_rows[i]] = worker.zeros - plane


cdef void stencil_planes(BlockWorker *worker, const Block *block, Task task) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef const ptrdiff_t *steps = &job.out.strides[0]
    cdef real *corner = output_corner(plan.staging.axes, block, &job.out, 0)
    cdef Stencil stencil
    cdef Bounds reach = lay_out_stencil(worker, block, &stencil)
    cdef ptrdiff_t size = stencil.height * stencil.width
    cdef ptrdiff_t first_group = task.group, last_filter = (task.group + task.groups - 1) * plan.filters + task.stop - 1
    cdef ptrdiff_t image, group, filter, offset
    # A narrow row may spill into the next plane, if that is the next to be written.
    cdef bint to_output, is_dense = steps[3] == stencil.width and size >= LANES and plan.parts == 1
    cdef bint filters_follow = is_dense and steps[1] == size
    cdef bint images_follow = is_dense and steps[0] == size and plan.groups == plan.filters == 1
    cdef Block plane = block[0]
    plane.images = 1
    stencil.streams = plan.streams and not job.post.count
    for image in range(block.images):
        plane.image = block.image + image
        for group in range(first_group, first_group + task.groups):
            offset = plane.image * job.x.strides[0] + group * job.x.strides[1]
            if offset + reach.first < job.bounds.first or offset + reach.stop > job.bounds.stop:
                task.group = group
                sweep_block(worker, &plane, &task)
                continue
            turn_to_plane(worker, job.x.data + offset, &stencil)
            for filter in range(group * plan.filters + task.first, group * plan.filters + task.stop):
                stencil.weights = job.weights + filter * plan.terms + plan.stencil_weight
                stencil.bias = job.bias[filter]
                to_output = not job.post.count and (
                    stencil.width >= LANES
                    or (filters_follow and filter < last_filter)
                    or (images_follow and image + 1 < block.images)
                )
                stencil.target = corner + image * steps[0] + filter * steps[1] if to_output else worker.sums
                stencil.target_step = steps[3] if to_output else stencil.width
                apply_stencil_of[plan.stencil](&stencil)
                if not to_output:
                    finish_block(worker, &plane, worker.sums, filter)
    if stencil.streams:
        finish_streams()


cdef Block middle_of(const DirectJob *job, const Block *block, const Task *task) noexcept nogil:
    """Masks make only zero padding, so other ends of the rows are peeled off, at the output's cache lines."""
    cdef const Axis *axes = &job.plan.staging.axes[0]
    cdef ptrdiff_t margins[3]
    cdef Block middle = block[0]
    if axes[2].boundary == CONSTANT:
        return middle
    margins[:] = [0, 0, 0]
    cdef Block interior = interior_of(axes, block, margins)
    cdef ptrdiff_t first = interior.first[2] - block.first[2], stop = first + interior.outputs[2]
    cdef ptrdiff_t skew = <size_t> output_corner(axes, block, &job.out, task.group) // REAL_BYTES % LANES
    if first > 0:
        first += -(first + skew) & (LANES - 1)
    if stop < block.outputs[2]:
        stop -= (stop + skew) & (LANES - 1)
    middle.first[2], middle.outputs[2] = block.first[2] + first, stop - first
    return middle


cdef void stencil_block(BlockWorker *worker, const Block *block, Task task) noexcept nogil:
    cdef Block middle = middle_of(worker.job, block, &task)
    cdef ptrdiff_t _group
    cdef bint peels = middle.outputs[2] != block.outputs[2]
    cdef bint in_place = worker.job.x.strides[4] == 1 and (not peels or middle.outputs[2] >= LEAST_IN_PLACE)
    if in_place:
        stencil_planes(worker, &middle, task)
    for _group in range(task.groups if peels or not in_place else 0):
        if in_place:
            sweep_edges(worker, block[0], &middle, &task)
        else:
            sweep_block(worker, block, &task)
        task.group += 1
