# The direct sum of a block, a panel of filters at a time. The filters stay in L1 while the block passes,
# so that only a panel's few rows of the output are written at once.


cdef enum Feed:
    # Where the values come from. The first panel of filters packs them for the others.
    SCATTERED, PACKING, PACKED


cdef struct Passage:
    Operand source
    Feed feed
    real *packed  # [panel of strips][term][strip], with a spare line after each panel
    const Strip *strips
    ptrdiff_t vectors, terms
    const real *weights  # [term][filter]
    const real *bias
    ptrdiff_t filters  # those of the panel that exist
    real *target
    ptrdiff_t filter_stride
    bint streams
    Errand *inputs
    Errand *outputs


cdef struct Terms:
    real *packed
    const real *strips[PANEL_VECTORS]
    const ptrdiff_t *offsets
    const real *weights


cdef inline void add_terms(int width, Feed feed, int count, Terms *terms, vec *sums) noexcept nogil:
    cdef vec x[PANEL_VECTORS]
    cdef real *packed
    cdef ptrdiff_t offset
    cdef int term, v
    for term in range(count):
        packed, offset = terms.packed + term * width * LANES, terms.offsets[term]
        for v in range(width):
            x[v] = vopaque(vload(packed + v * LANES) if feed == PACKED else vload(terms.strips[v] + offset))
        for v in range(width if feed == PACKING else 0):
            vstore(packed + v * LANES, x[v])
        add_products(width, x, terms.weights + term * PANEL_FILTERS, sums)
    terms.weights += count * PANEL_FILTERS
    if feed != SCATTERED:
        terms.packed = opaque(terms.packed + count * width * LANES)
    if feed != PACKED:
        terms.offsets += count


cdef inline void store_strips(
    int width, bint streams, bint prefetches, const Passage *passage, const Strip *strips, const vec *sums
) noexcept nogil:
    cdef ptrdiff_t targets[PANEL_VECTORS]
    cdef real *place = passage.target
    cdef int f, v
    for v in range(width):
        targets[v] = strips[v].target
    for f in range(PANEL_FILTERS):
        if f < passage.filters:
            for v in range(width):
                if streams:
                    vstream(place + targets[v], sums[f * PANEL_VECTORS + v])
                else:
                    vstore(place + targets[v], sums[f * PANEL_VECTORS + v])
                if prefetches and v * LANES % LINE == 0:
                    prefetch_near(place + targets[v] + AHEAD)
            place = opaque(place + passage.filter_stride)


cdef inline void multiply_strips(
    int width, Feed feed, const Passage *passage, const Strip *strips, real *values
) noexcept nogil:
    cdef vec sums[PANEL_FILTERS * PANEL_VECTORS]
    cdef real earlier[PANEL_FILTERS * PANEL_VECTORS * LANES]
    cdef ptrdiff_t count, left = passage.terms
    cdef const real *stop
    cdef real *place
    cdef Terms terms
    cdef int f, v
    terms.packed, terms.offsets, terms.weights = values, passage.source.offsets, passage.weights
    for v in range(0 if feed == PACKED else width):
        terms.strips[v] = opaque(passage.source.values + strips[v].source)
    for f in range(PANEL_FILTERS):
        for v in range(width):
            sums[f * PANEL_VECTORS + v] = vsplat(opaque(passage.bias)[f])
    while True:
        count = min(left, <ptrdiff_t> RUN)
        stop = terms.weights + (count & -UNROLL) * PANEL_FILTERS
        while terms.weights != stop:
            add_terms(width, feed, UNROLL, &terms, sums)
        stop += (count & (UNROLL - 1)) * PANEL_FILTERS
        while terms.weights != stop:
            add_terms(width, feed, 1, &terms, sums)
        if left != passage.terms:
            place = opaque(earlier)
            for f in range(PANEL_FILTERS):
                for v in range(width):
                    sums[f * PANEL_VECTORS + v] = vadd(
                        sums[f * PANEL_VECTORS + v], vload(place + (f * width + v) * LANES)
                    )
        left -= count
        if left == 0:
            break
        place = opaque(earlier)
        for f in range(PANEL_FILTERS):
            for v in range(width):
                vstore(place + (f * width + v) * LANES, sums[f * PANEL_VECTORS + v])
                sums[f * PANEL_VECTORS + v] = vsplat(0)
    if HAS_STREAMS and passage.streams:
        store_strips(width, True, False, passage, strips, sums)
    else:
        store_strips(width, False, feed == SCATTERED, passage, strips, sums)


cdef inline void pass_strips_by(Feed feed, Passage passage) noexcept nogil:
    cdef real *values = passage.packed
    cdef ptrdiff_t width, vector = 0
    while vector < passage.vectors:
        if passage.inputs.channels:
            run_errand(passage.inputs)
        if passage.outputs.channels:
            run_errand(passage.outputs)
        width = panel_width(passage.vectors - vector)
        if width == PANEL_VECTORS:
            multiply_strips(PANEL_VECTORS, feed, &passage, passage.strips + vector, values)
        elif width == 2:
            multiply_strips(2, feed, &passage, passage.strips + vector, values)
        else:
            multiply_strips(1, feed, &passage, passage.strips + vector, values)
        if feed != SCATTERED:
            values += passage.terms * width * LANES + LINE
        vector += width


cdef void pass_strips(const Passage *passage) noexcept nogil:
    if passage.feed == PACKED:
        pass_strips_by(PACKED, passage[0])
    elif passage.feed == PACKING:
        pass_strips_by(PACKING, passage[0])
    else:
        pass_strips_by(SCATTERED, passage[0])


cdef Operand panel_input(BlockWorker *worker, const Block *block, ptrdiff_t group) noexcept nogil:
    cdef ptrdiff_t margins[3]
    cdef Block interior
    if worker.input_offsets != NULL and block.outputs[2] >= LANES:
        margins[:] = [0, 0, 0]
        interior = interior_of(worker.job.plan.staging.axes, block, margins)
        if same_block(&interior, block):
            return input_in_place(worker, block, group)
    return staged_input(worker, block, group)


cdef void multiply_block(BlockWorker *worker, const Block *block, const Task *task, Errand *inputs) noexcept nogil:
    """`inputs` fetches those of the next block meanwhile."""
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef Operand source = panel_input(worker, block, task.group)
    cdef Route dense = joined(route_of(block, source.steps, dense_steps(block)))
    cdef Route route = joined(route_of(block, source.steps, output_steps(&job.out)))
    # Short rows that cannot be joined in the output would leave many lanes idle.
    cdef bint to_output = (
        not job.post.count and route.width >= LANES and 16 * vectors_of(&route) <= 17 * vectors_of(&dense)
    )
    cdef ptrdiff_t i, channel, padded, turns, first = task.first, skews = job.out.strides[1]
    cdef Errand outputs
    cdef Passage passage
    if not to_output:
        route = dense
        find_block_lines(plan.staging.axes, block, &job.out, True, worker.output_lines)
    list_bands(route, 1, worker.bands)
    cdef Walk walk = walk_over(worker.bands, route.width)
    passage.source, passage.strips, passage.packed = source, worker.strips, worker.packed
    passage.vectors, passage.terms = vectors_of(&route), plan.terms
    passage.inputs, passage.outputs = inputs, &outputs
    for i in range(passage.vectors):
        worker.strips[i] = next_strip(&walk)
        skews |= worker.strips[i].target
    skews |= <size_t> output_corner(plan.staging.axes, block, &job.out, 0) // REAL_BYTES
    passage.streams = plan.streams and to_output and skews % LANES == 0
    turns = ceil_div(passage.vectors, PANEL_VECTORS)
    pace_errand(inputs, turns * ceil_div(task.stop - task.first, PANEL_FILTERS))
    while first < task.stop:
        channel = task.group * plan.filters + first
        padded = task.group * ceil_div(plan.filters, PANEL_FILTERS) * PANEL_FILTERS + first
        passage.weights, passage.bias = job.weights + padded * plan.terms, job.bias + padded
        passage.feed = SCATTERED if not plan.packs else PACKING if first == task.first else PACKED
        passage.filters = min(<ptrdiff_t> PANEL_FILTERS, task.stop - first)
        if to_output:
            passage.target = output_corner(plan.staging.axes, block, &job.out, channel)
            passage.filter_stride, outputs.channels = job.out.strides[1], 0
        else:
            passage.target, passage.filter_stride = worker.sums, sum_stride_of(plan)
            outputs = errand_for(worker.output_lines, &job.out, channel, passage.filters)
            pace_errand(&outputs, turns)
        pass_strips(&passage)
        for i in range(0 if to_output else passage.filters):
            finish_block(worker, block, worker.sums + i * passage.filter_stride, channel + i)
        first += PANEL_FILTERS
    if passage.streams:
        finish_streams()
