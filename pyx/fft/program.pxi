# Convolution by Fourier transforms, a tile at a time, by overlap-save. All that decides a result lies in its tile.


cdef void stage_tile(FftWorker *worker, ptrdiff_t number) noexcept nogil:
    cdef const FftJob *job = worker.job
    cdef const FftPlan *plan = job.plan
    cdef Staging staging = plan.staging
    cdef Brick *tile = &worker.tile
    cdef bint is_full = plan.planes == plan.channels
    cdef int axis
    for axis in range(2, -1, -1):
        tile.first[axis] = staging.axes[axis].start + number % plan.counts[axis] * staging.brick[axis]
        tile.outputs[axis] = min(staging.brick[axis], staging.axes[axis].stop - tile.first[axis])
        staging.axes[axis].stop = tile.first[axis] + tile.outputs[axis]  # else a stride's phases would read on
        is_full &= tile.outputs[axis] == staging.brick[axis]
        number //= plan.counts[axis]
    tile.image, tile.images, worker.first_filter = number // plan.groups, 1, number % plan.groups * plan.filters
    if not is_full:
        memset(worker.staged, 0, plan.channels * staging.channel_stride * REAL_BYTES)
    stage_brick(
        &staging, tile, &job.x, job.bounds, number % plan.groups * plan.channels, plan.channels, worker.rows,
        find_rows(&staging, tile, &job.x, worker.rows), worker.staged,
    )
    blank_outside(&staging, tile, &job.x, plan.outside, worker.staged)


cdef void transform_signal(FftWorker *worker, Signal *signal) noexcept nogil:
    cdef const FftJob *job = worker.job
    cdef ptrdiff_t plane
    screen_tile(worker, signal)
    for plane in range(0 if signal.is_summed else job.plan.planes):
        if signal.sizes[plane].peak > 0:
            signal.sizes[plane].spectrum_peak = transform_plane(&job.tree, signal.spectra + plane * 2 * job.tree.half)


cdef void transform_tile(FftWorker *worker) noexcept nogil:
    cdef const FftJob *job = worker.job
    worker.has_nan = worker.has_infinity = worker.is_redone = False
    worker.values.values, worker.presence.values = worker.staged, worker.present
    load_planes(job.plan, &worker.values, job.ceiling)
    if worker.values.outliers:
        set_aside_non_finite(worker)
        worker.values.values = worker.finite
        load_planes(job.plan, &worker.values, job.ceiling)
    transform_signal(worker, &worker.values)
    if worker.has_nan and job.plan.renormalizes:
        load_planes(job.plan, &worker.presence, job.ceiling)
        transform_signal(worker, &worker.presence)


cdef void filter_signal(FftWorker *worker, Signal *signal, const FourierFilter *filter) noexcept nogil:
    cdef const FftJob *job = worker.job
    cdef const FftPlan *plan = job.plan
    cdef SpectrumProduct product = SpectrumProduct(signal.spectra, filter.spectra, plan.planes, signal.results)
    cdef real needed = 0
    if signal.is_summed:
        sum_tile(worker, signal, filter)
        return
    if signal.peak > 0:
        restore_stretch(&job.tree, 0, 0, 0, &product)
        needed = needed_support(plan, signal, filter, largest_size(signal.results, plan.levels.length))
    else:
        memset(signal.results, 0, plan.levels.length * REAL_BYTES)
    if signal.outliers:
        scatter_outliers(worker, filter, signal.values, signal.cutoff, signal.results)
    if needed > 0:
        guard_results(worker, signal, filter, needed)


cdef void finish_row(FftWorker *worker, const FourierFilter *filter, ptrdiff_t first, ptrdiff_t count) noexcept nogil:
    """The division by the coverage, and the bias."""
    cdef const FftPlan *plan = worker.job.plan
    cdef const real *excusing = excusing_values(worker, filter)
    cdef real *results = worker.values.results
    cdef ptrdiff_t v, at
    cdef vec mean
    if worker.has_nan and plan.renormalizes:
        for v in range(first // LANES, ceil_div(first + count, LANES)):
            at = v * LANES
            mean = vmul(vdiv(vload(results + at), vload(worker.presence.results + at)), vsplat(filter.total))
            vstore(results + at, vselect(lanes_to_judge(excusing, at, vsplat_word(-1)), mean, vsplat(NAN)))
    if filter.bias != 0:
        for v in range(first // LANES, ceil_div(first + count, LANES)):
            vstore(results + v * LANES, vadd(vload(results + v * LANES), vsplat(filter.bias)))


cdef ptrdiff_t store_results(FftWorker *worker, const FourierFilter *filter, ptrdiff_t channel) noexcept nogil:
    """Those that the region has. Returns how many were spoiled."""
    cdef const FftJob *job = worker.job
    cdef const Brick *tile = &worker.tile
    cdef Strides steps = staged_strides(&job.plan.staging)
    cdef real *corner = job.out.data + tile.image * job.out.strides[0] + channel * job.out.strides[1]
    cdef ptrdiff_t skipped[3]
    cdef ptrdiff_t counts[3]
    cdef ptrdiff_t z, y, first, place, spoiled = 0
    cdef int axis
    for axis in range(3):
        place = tile.first[axis] - job.plan.origin[axis]
        skipped[axis] = max(0, -place)
        counts[axis] = min(tile.outputs[axis], job.out.shape[2 + axis] - place) - skipped[axis]
        corner += (place + skipped[axis]) * job.out.strides[2 + axis]
    for z in range(counts[0]):
        for y in range(counts[1]):
            first = (skipped[0] + z) * steps.plane + (skipped[1] + y) * steps.row + skipped[2]
            finish_row(worker, filter, first, counts[2])
            if job.post.count:
                spoiled += apply_post_exactly(job.post, worker.values.results + first, counts[2])
            copy_row(corner + z * job.out.strides[2] + y * job.out.strides[3], worker.values.results + first, counts[2])
    return spoiled


cdef void convolve_tiles_by_fft(void *shared, int thread) noexcept nogil:
    cdef FftJob *job = <FftJob *> shared
    cdef TaskRange share = TaskRange(0, 0)
    cdef ptrdiff_t channel, redone = 0, spoiled = 0
    cdef FourierFilter filter
    cdef FftWorker worker
    cdef Arena arena
    worker.job = job
    start_arena(&arena, job.scratch + thread * job.scratch_bytes)
    carve_fft_scratch(job.plan, &arena, &worker)
    while next_task(&job.tasks, &share):
        stage_tile(&worker, share.task)
        transform_tile(&worker)
        for channel in range(worker.first_filter, worker.first_filter + job.plan.filters):
            filter = fourier_filter(job, channel)
            filter_signal(&worker, &worker.values, &filter)
            if worker.has_infinity:
                scatter_outliers(&worker, &filter, worker.staged, INFINITY, worker.values.results)
            if worker.has_nan and job.plan.renormalizes:
                filter_signal(&worker, &worker.presence, &filter)
            elif worker.has_nan:
                spread_nan(&worker, &filter, worker.values.results)
            spoiled += store_results(&worker, &filter, channel)
        redone += worker.is_redone
    fetch_add(&job.redone, redone)
    fetch_add(&job.spoiled, spoiled)


cdef class FftProgram(Program):
    cdef FftPlan plan
    cdef PostSteps post

    def __init__(self, FftPlan plan, steps):
        cdef FftWorker worker
        self.plan, self.post = plan, post_of(steps)
        self.tasks = plan.batch * plan.groups * plan.counts[0] * plan.counts[1] * plan.counts[2]
        carve_fft_scratch(&self.plan, &self.arena, &worker)

    def run(self, x, out, scratch, int threads, operands):
        """`operands` is a FourierFilters, of algorithms/fourier_filters.py."""
        cdef FftJob job
        job.plan, job.post = &self.plan, &self.post
        job.x, job.out = view_of(x, False), view_of(out, True)
        job.bounds = bounds_of(&job.x)
        job.tree = fourier_tree(&self.plan.levels, values_of(operands.twiddles))
        job.first.spectra = values_of(operands.spectra)
        job.first.sizes = <const FilterSizes *> doubles_of(operands.sizes)
        job.first.probe_offsets = <const ptrdiff_t *> address_of(operands.probe_offsets)
        job.first.probe_weights = values_of(operands.probe_weights)
        job.first.first_runs = <const ptrdiff_t *> address_of(operands.first_runs)
        job.first.sweep_weights = values_of(operands.sweep_weights)
        job.biases, job.totals, job.ceiling = values_of(operands.biases), doubles_of(operands.totals), operands.ceiling
        job.runs = <const TapRun *> address_of(operands.runs)
        job.reversed_weights = values_of(operands.reversed_weights)
        job.sweep_offsets = <const ptrdiff_t *> address_of(operands.sweep_offsets)
        job.sweep_rounds = <const LoadCounts *> address_of(operands.sweep_rounds)
        job.scratch, job.scratch_bytes = <char *> address_of(scratch), self.arena.used
        job.tasks, job.redone, job.spoiled = TaskCounter(self.tasks, 0, threads), 0, 0
        with nogil:
            run_threads(convolve_tiles_by_fft, &job, threads)
        return self.tasks, job.redone, job.spoiled
