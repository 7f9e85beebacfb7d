# The direct sum of a block, a plane at a time. What a stencil cannot read in place is left to sweeps.


cdef Bounds lay_out_stencil(BlockWorker *worker, const Block *block, Stencil *stencil) noexcept nogil:
    """Make the tables that serve all planes of a block. Returns where a plane may start, for its loads to be safe."""
    cdef const DirectJob *job = worker.job
    cdef const Axis *down = &job.plan.staging.axes[1]
    cdef const Axis *across = &job.plan.staging.axes[2]
    cdef ptrdiff_t start = block.first[2] * across.stride, columns = stencil_columns(across, block.outputs[2])
    cdef ptrdiff_t left = max(0, across.before - start)
    cdef ptrdiff_t right = min(across.before + across.size, positions_end(across)) - start
    cdef ptrdiff_t first = source_index(across, start + left) - left
    cdef ptrdiff_t i, index, offset, sheet, rows = (block.outputs[1] - 1) * down.stride + down.taps
    cdef Bounds reach = Bounds(0, 0)
    stencil.height, stencil.width = block.outputs[1], block.outputs[2]
    stencil.sheet_count, stencil.inside = job.plan.staging.axes[0].taps, worker.inside
    stencil.streams = job.plan.streams and not job.post.count
    stencil.ahead = AHEAD if columns > 8 * AHEAD else BAND_ROWS * down.stride * down.stride * job.x.strides[3]
    # The hardware follows long rows, and short ones as one stream, but not those between.
    stencil.prefetches = job.plan.streams and 5 * LINE < columns <= 8 * AHEAD
    for i in range(ceil_div(columns, LANES)):
        vstore(worker.inside + i * LANES, lanes_between(left - i * LANES, right - i * LANES))
        vstore(worker.zeros + i * LANES, vopaque(vsplat(0)))
    worker.padded_count = 0
    for i in range(stencil_rows(down, stencil.height)):
        index = source_index(down, block.first[1] * down.stride + i) if i < rows else -1
        offset = max(index, 0) * job.x.strides[3] + first
        for sheet in range(stencil.sheet_count + 1):
            worker.row_offsets[sheet * worker.sheet_rows + i] = offset if sheet else 0
        reach = Bounds(min(reach.first, offset), max(reach.stop, offset + columns))
        if index < 0 and i < rows:
            worker.padded_rows[worker.padded_count] = i
            worker.padded_count += 1
    return Bounds(job.bounds.first - reach.first, job.bounds.stop - reach.stop + 1)


cdef inline bint find_sheets(
    const BlockWorker *worker, ptrdiff_t channel, const ptrdiff_t *planes, ptrdiff_t count, Bounds safe, Sheet *sheets
) noexcept nogil:
    """From the offsets of a channel and of its planes. Returns whether all can be read in place."""
    cdef const real *values
    cdef ptrdiff_t *rows
    cdef ptrdiff_t sheet, to_zeros, i
    for sheet in range(count):
        if planes[sheet] == NOWHERE:
            sheets[sheet] = Sheet(worker.zeros, worker.row_offsets)
            continue
        if not safe.first <= channel + planes[sheet] < safe.stop:
            return False
        values, rows = worker.job.x.data + channel + planes[sheet], worker.row_offsets + (sheet + 1) * worker.sheet_rows
        sheets[sheet], to_zeros = Sheet(values, rows), worker.zeros - values
        for i in range(worker.padded_count):
            rows[worker.padded_rows[i]] = to_zeros
    return True


cdef inline void stencil_plane(
    BlockWorker *worker, const Block *block, Task task, ptrdiff_t sheets, Bounds safe, Stencil *stencil
) noexcept nogil:
    """A block of one plane, in each of its images and each of the task's groups."""
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef const Axis *deep = &plan.staging.axes[0]
    cdef const ptrdiff_t *steps = &job.out.strides[0]
    cdef real *corner = output_corner(plan.staging.axes, block, &job.out, 0)
    cdef ptrdiff_t first_group = task.group, last_filter = (task.group + task.groups - 1) * plan.filters + task.stop - 1
    cdef ptrdiff_t image, group, filter, sheet, index, channel, size = stencil.height * stencil.width
    cdef ptrdiff_t planes[MAX_STENCIL]
    # A narrow row may spill into the next plane, if that is the next to be written.
    cdef bint to_output, is_dense = steps[3] == stencil.width and size >= LANES and plan.parts == 1
    cdef bint filters_follow = is_dense and steps[1] == size
    cdef bint images_follow = is_dense and steps[0] == size and plan.groups == plan.filters == 1
    cdef Block one = block[0]
    one.images = 1
    for sheet in range(sheets):
        index = source_index(deep, block.first[0] * deep.stride + sheet * deep.dilation)
        planes[sheet] = NOWHERE if index < 0 else index * job.x.strides[2]
    for image in range(block.images):
        one.image = block.image + image
        for group in range(first_group, first_group + task.groups):
            channel = one.image * job.x.strides[0] + group * job.x.strides[1]
            if not find_sheets(worker, channel, planes, sheets, safe, stencil.sheets):
                task.group = group
                sweep_block(worker, &one, &task)
                continue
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
                apply_stencil_of[plan.stencil](stencil)
                if not to_output:
                    finish_block(worker, &one, worker.sums, filter)


cdef void stencil_planes(BlockWorker *worker, const Block *block, const Task *task) noexcept nogil:
    cdef Stencil stencil
    cdef Bounds safe = lay_out_stencil(worker, block, &stencil)
    cdef Block plane = block[0]
    cdef ptrdiff_t z
    plane.outputs[0] = 1
    for z in range(block.outputs[0]):
        plane.first[0] = block.first[0] + z
        if stencil.sheet_count == 1:  # as a constant, which matters for small planes
            stencil_plane(worker, &plane, task[0], 1, safe, &stencil)
        else:
            stencil_plane(worker, &plane, task[0], stencil.sheet_count, safe, &stencil)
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
        stencil_planes(worker, &middle, &task)
    for _group in range(task.groups if peels or not in_place else 0):
        if in_place:
            sweep_edges(worker, block[0], &middle, &task)
        else:
            sweep_block(worker, block, &task)
        task.group += 1
