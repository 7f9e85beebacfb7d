# The direct sum of a brick, a panel of filters at a time. The filters stay in L1 while the brick passes,
# so that only a panel's few rows of the output are written at once.


cdef Operand panel_input(BrickWorker *worker, const Brick *brick, ptrdiff_t group) noexcept nogil:
    cdef ptrdiff_t margins[3]
    cdef Brick interior
    if worker.input_offsets != NULL and brick.outputs[2] >= LANES:
        margins[:] = [0, 0, 0]
        interior = interior_of(worker.job.plan.staging.axes, brick, margins)
        if same_brick(&interior, brick):
            return input_in_place(worker, brick, group)
    return staged_input(worker, brick, group)


cdef void multiply_brick(
    BrickWorker *worker, const Brick *brick, const BrickTask *task, Prefetcher *inputs
) noexcept nogil:
    """`inputs` fetches those of the next brick meanwhile."""
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef Operand source = panel_input(worker, brick, task.group)
    cdef RowCopy dense = joined(rows_of(brick, source.steps, dense_strides(brick)))
    cdef RowCopy copy = joined(rows_of(brick, source.steps, output_strides(&job.out)))
    # Short rows that cannot be joined in the output would leave many lanes idle.
    cdef bint to_output = (
        not job.post.count and copy.width >= LANES and 16 * vectors_of(&copy) <= 17 * vectors_of(&dense)
    )
    cdef ptrdiff_t i, channel, padded, turns, first = task.first, skews = job.out.strides[1]
    cdef Prefetcher outputs
    cdef PanelJob panel
    if not to_output:
        copy = dense
        find_brick_lines(plan.staging.axes, brick, &job.out, True, worker.output_lines)
    list_bands(copy, 1, worker.bands)
    cdef Walk walk = walk_over(worker.bands, copy.width)
    panel.values, panel.offsets = source.values, source.offsets
    panel.vectors, panel.packed = worker.vectors, worker.packed
    panel.vector_count, panel.terms = vectors_of(&copy), plan.terms
    panel.inputs, panel.outputs = inputs, &outputs
    for i in range(panel.vector_count):
        worker.vectors[i] = next_vector(&walk)
        skews |= worker.vectors[i].target
    skews |= <size_t> output_corner(plan.staging.axes, brick, &job.out, 0) // REAL_BYTES
    panel.streams = plan.streams and to_output and skews % LANES == 0
    note_route(job.routes, STREAMED, HAS_STREAMS and panel.streams)
    note_route(job.routes, PACKED_TERMS, plan.packs)
    turns = ceil_div(panel.vector_count, PANEL_VECTORS)
    pace_prefetcher(inputs, turns * ceil_div(task.stop - task.first, PANEL_FILTERS))
    while first < task.stop:
        channel = task.group * plan.filters + first
        padded = task.group * ceil_div(plan.filters, PANEL_FILTERS) * PANEL_FILTERS + first
        panel.weights, panel.bias = job.weights + padded * plan.terms, job.bias + padded
        panel.feed = SCATTERED if not plan.packs else PACKING if first == task.first else PACKED
        panel.filters = min(<ptrdiff_t> PANEL_FILTERS, task.stop - first)
        if to_output:
            panel.target = output_corner(plan.staging.axes, brick, &job.out, channel)
            panel.filter_stride, outputs.channels = job.out.strides[1], 0
        else:
            panel.target, panel.filter_stride = worker.sums, sum_stride_of(plan)
            outputs = prefetcher_for(worker.output_lines, &job.out, channel, panel.filters)
            pace_prefetcher(&outputs, turns)
        sum_panel(&panel)
        for i in range(0 if to_output else panel.filters):
            finish_brick(worker, brick, worker.sums + i * panel.filter_stride, channel + i)
        first += PANEL_FILTERS
    if panel.streams:
        finish_streams()
