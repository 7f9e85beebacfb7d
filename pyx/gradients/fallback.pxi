# The direct sum for the kernels that fail the guard. Most are those of a channel and a filter that are seldom active
# together, so it takes only the tiles where both are, and there only the gradient's values that are not zero.
# The sums of single tiles also bound the support from below. Once they cover Winograd's error, its result stands.

cdef enum:
    TAPS_AT_ONCE = 9


cdef struct TileOutputs:
    ptrdiff_t count
    Offsets offsets[MAX_TILE]  # in a channel of the gradient, and in the staged input


cdef struct TileTerms:
    ptrdiff_t count
    ptrdiff_t offsets[MAX_TILE]  # in the staged input
    real values[MAX_TILE]


cdef void list_tile_outputs(const GradientJob *job, const TileStrip *tile, TileOutputs *outputs) noexcept nogil:
    cdef const TileGrid *grid = &job.plan.grid
    cdef StripColumns columns = strip_columns(grid, &job.gradient, tile)
    cdef ptrdiff_t z, y, x, row, count = 0
    for z in range(grid.outputs[0]):
        for y in range(grid.outputs[1]):
            row = strip_row(&job.gradient, tile, z, y)
            for x in range(columns.stop if row != NOWHERE else 0):
                outputs.offsets[count] = Offsets(row + columns.offset + x * columns.step, staged_offset(grid, z, y, x))
                count += 1
    outputs.count = count


cdef void list_gradient_terms(
    const TileOutputs *outputs, const real *gradient, bint with_zeros, TileTerms *terms
) noexcept nogil:
    cdef ptrdiff_t i, count = 0
    cdef real value
    for i in range(outputs.count):
        value = gradient[outputs.offsets[i].source]
        terms.offsets[count], terms.values[count] = outputs.offsets[i].target, value
        count += with_zeros | (value != 0)
    terms.count = count


cdef inline vec add_tile_terms(
    int count, const TileTerms *terms, const real *staged, const ptrdiff_t *offsets, RedoneTap *taps
) noexcept nogil:
    """Returns the lanes that still fall short."""
    cdef vec sums[TAPS_AT_ONCE]
    cdef vec value, failed = vsplat(0)
    cdef const real *window
    cdef ptrdiff_t term
    cdef int i
    for i in range(count):
        sums[i] = vsplat(0)
    for term in range(terms.count):
        value, window = vsplat(terms.values[term]), opaque(staged + terms.offsets[term])
        for i in range(count):
            sums[i] = vfma(vload(window + offsets[i]), value, sums[i])
    for i in range(count):
        taps[i].run, taps[i].shortfall = vadd(taps[i].run, sums[i]), vsub(taps[i].shortfall, vabs(sums[i]))
        failed = vor(failed, lanes_not_below(taps[i].shortfall, 0))
    return failed


cdef vec add_tile_directly(
    const TileTerms *terms, const real *staged, const ptrdiff_t *offsets, ptrdiff_t count, RedoneTap *taps
) noexcept nogil:
    cdef ptrdiff_t i = 0
    cdef vec failed = vsplat(0)
    while i + TAPS_AT_ONCE <= count:
        failed = vor(failed, add_tile_terms(TAPS_AT_ONCE, terms, staged, offsets + i, taps + i))
        i += TAPS_AT_ONCE
    while i < count:
        failed = vor(failed, add_tile_terms(1, terms, staged, offsets + i, taps + i))
        i += 1
    return failed


cdef struct RedoneKernels:
    # Of one vector of channels.
    ptrdiff_t vector, count
    ptrdiff_t filters[REDONE_FILTERS]
    RedoneTap *taps[REDONE_FILTERS]
    ptrdiff_t offsets[MAX_TILE]  # of the taps in the staged input
    real *staged


cdef ptrdiff_t redo_tile(const GradientJob *job, RedoneKernels *kernels, ptrdiff_t tile) noexcept nogil:
    """Returns how many filters took it. Those whose kernels now all pass leave the list."""
    cdef const GradientPlan *plan = job.plan
    cdef ptrdiff_t i, filter, redone = 0, taps = taps_of(plan.grid.axes)
    cdef vec every = vsplat_word(-1), energy = vload(job.x.energies + (kernels.vector * plan.tiles + tile) * LANES)
    cdef const real *energies = job.gradient.energies + tile * LANES
    cdef const View *gradient = &job.gradient.array
    cdef bint is_spoiled = vany(lanes_not_below(energy, INFINITY), every)
    cdef real *failures
    cdef TileOutputs outputs
    cdef vec meeting, failed
    cdef TileTerms terms
    cdef TileStrip strip
    for i in range(kernels.count - 1, -1, -1):
        filter = kernels.filters[i]
        failures = failures_of(job, filter, kernels.vector)
        # Zero times infinity is NaN, here as in the sum, so such a tile is not skipped.
        meeting = vmul(energy, vsplat(energies[filter // LANES * plan.tiles * LANES + filter % LANES]))
        if not vany(meeting, vload(failures)):
            continue
        if not redone:
            strip = strip_from(plan, tile, 1)
            stage_strip(&plan.grid, &job.x, &strip, kernels.vector, kernels.staged)
            list_tile_outputs(job, &strip, &outputs)
        redone += 1
        list_gradient_terms(&outputs, gradient.data + filter * gradient.strides[1], is_spoiled, &terms)
        failed = add_tile_directly(&terms, kernels.staged, kernels.offsets, taps, kernels.taps[i])
        vstore(failures, failed)
        if not vany(failed, every):
            kernels.count -= 1
            kernels.filters[i], kernels.taps[i] = kernels.filters[kernels.count], kernels.taps[kernels.count]
    return redone


cdef void list_failures(
    const GradientJob *job, ptrdiff_t first, RedoneTap *taps, RedoneKernels *kernels
) noexcept nogil:
    cdef ptrdiff_t filter, i, step = sum_step(job.plan)
    cdef const real *needed
    kernels.count = 0
    for filter in range(first, min(first + REDONE_FILTERS, job.plan.filters)):
        if vany(vload(failures_of(job, filter, kernels.vector)), vsplat_word(-1)):
            kernels.filters[kernels.count], kernels.taps[kernels.count] = filter, taps
            kernels.count += 1
            needed = sums_of(job, filter, kernels.vector) + points_in(&job.plan.grid) * step
            for i in range(taps_of(job.plan.grid.axes)):
                taps.run = taps.earlier = vsplat(0)
                taps.shortfall = vload(needed + i * step)
                taps += 1


cdef void end_run(const GradientJob *job, RedoneKernels *kernels) noexcept nogil:
    cdef ptrdiff_t i, j
    cdef RedoneTap *tap
    for i in range(kernels.count):
        for j in range(taps_of(job.plan.grid.axes)):
            tap = kernels.taps[i] + j
            tap.earlier, tap.run = vadd(tap.earlier, tap.run), vsplat(0)


cdef void store_redone(
    const GradientJob *job, ptrdiff_t filter, ptrdiff_t vector, const RedoneTap *taps
) noexcept nogil:
    cdef const Window *axes = &job.plan.grid.axes[0]
    cdef const word *failed = <const word *> failures_of(job, filter, vector)
    cdef ptrdiff_t z, y, x
    for z in range(axes[0].taps):
        for y in range(axes[1].taps):
            for x in range(axes[2].taps):
                store_tap(job, filter, vector, tap_in_result(job, z, y, x), <const real *> &taps.earlier, failed)
                taps += 1


cdef void redo_kernels(void *shared, int thread) noexcept nogil:
    cdef GradientJob *job = <GradientJob *> shared
    cdef const GradientPlan *plan = job.plan
    cdef GradientWorker worker = gradient_worker(job, thread)
    cdef ptrdiff_t tile, i, redone = 0
    cdef TaskRange share = TaskRange(0, 0)
    cdef RedoneKernels kernels
    kernels.staged = worker.staged
    list_staged_taps(&plan.grid, kernels.offsets)
    while next_task(&job.tasks, &share):
        kernels.vector = share.task % channel_vectors(plan)
        list_failures(job, share.task // channel_vectors(plan) * REDONE_FILTERS, worker.redone, &kernels)
        for tile in range(plan.tiles):
            if not kernels.count:
                break
            redone += redo_tile(job, &kernels, tile)
            if (tile + 1) % RUN == 0 or tile + 1 == plan.tiles:
                end_run(job, &kernels)
        for i in range(kernels.count):
            store_redone(job, kernels.filters[i], kernels.vector, kernels.taps[i])
    fetch_add(&job.redone, redone)
