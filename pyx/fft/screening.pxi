# Chooses a tile's route before its transform, from a sample of its outputs: how large a value may be transformed,
# or that all is summed directly. Only the speed depends on its foresight. Costs count direct sums of a vector.

cdef enum:
    MOST_SAMPLES = 32
    VECTORS_PER_SAMPLE = 64
    CUTOFF_STEP = 8
    MOST_CUTOFFS = 16
    UNSEEN_ERROR = 3  # of the whole error, over the part that is known before the transform


cdef struct Sample:
    vec size, support  # of the results; infinite in lanes that need no guard


cdef inline ptrdiff_t sample_place(const FftWorker *worker, ptrdiff_t number, vec *lanes) noexcept nogil:
    """Multiples of two irrational numbers spread evenly, and follow no pattern of the data."""
    cdef double down = 0.5 + 0.7548776662466927 * number, across = 0.5 + 0.5698402909980532 * number
    cdef ptrdiff_t width = worker.tile.outputs[2]
    cdef ptrdiff_t column = <ptrdiff_t> ((across - <ptrdiff_t> across) * width) & -LANES
    lanes[0] = lanes_between(0, width - column)
    return row_start(worker, <ptrdiff_t> ((down - <ptrdiff_t> down) * tile_rows(worker))) + column


cdef inline FourierFilter sample_filter(const FftWorker *worker, ptrdiff_t number) noexcept nogil:
    return fourier_filter(worker.job, worker.first_filter + number % worker.job.plan.filters)


cdef real foreseen_support(const FftPlan *plan, const Signal *signal, const FourierFilter *filter) noexcept nogil:
    return UNSEEN_ERROR * needed_support(plan, signal, filter, 0)


cdef double probing_cost(const FftWorker *worker, const Signal *signal, ptrdiff_t samples) noexcept nogil:
    """For each vector, at most."""
    cdef const FftPlan *plan = worker.job.plan
    cdef ptrdiff_t number, at, taps = 0
    cdef FourierFilter filter
    cdef vec lanes, support
    for number in range(samples):
        filter, at = sample_filter(worker, number), sample_place(worker, number, &lanes)
        lanes = lanes_to_judge(excusing_values(worker, &filter), at, lanes)
        taps += probe_support(
            plan, &filter, signal.values + at, foreseen_support(plan, signal, &filter), lanes, &support
        ) or plan.probes
    return <double> taps / (samples * plan.probes)


cdef Sample sum_sample(const FftWorker *worker, const Signal *signal, ptrdiff_t number) noexcept nogil:
    cdef FourierFilter filter = sample_filter(worker, number)
    cdef vec lanes, term, result = vsplat(0), support = vsplat(0)
    cdef ptrdiff_t tap, at = sample_place(worker, number, &lanes)
    for tap in range(worker.job.plan.probes):
        term = vmul(vload(signal.values + at + filter.probe_offsets[tap]), vsplat(filter.probe_weights[tap]))
        result, support = vadd(result, term), vadd(support, vabs(term))
    lanes = vand(lanes_to_judge(excusing_values(worker, &filter), at, lanes), vless(vsplat(0), support))
    return Sample(vselect(lanes, vabs(result), vsplat(INFINITY)), support)


cdef double guarding_cost(
    const FftWorker *worker, const Signal *signal, const Sample *samples, ptrdiff_t count
) noexcept nogil:
    """For each vector."""
    cdef FourierFilter filter
    cdef ptrdiff_t number
    cdef double cost = 0
    cdef vec needed, share
    for number in range(count):
        filter = sample_filter(worker, number)
        needed = vsplat(foreseen_support(worker.job.plan, signal, &filter))
        share = vand(vless(samples[number].size, needed), vdiv(needed, samples[number].support))
        cost += min(1.0, MOST_PROBED * largest_lane(share))
    return cost / count


cdef void screen_tile(FftWorker *worker, Signal *signal) noexcept nogil:
    """Its planes are loaded, before and after."""
    cdef const FftPlan *plan = worker.job.plan
    cdef ptrdiff_t number, _step, vectors = tile_rows(worker) * ceil_div(worker.tile.outputs[2], LANES)
    cdef ptrdiff_t count = min(<ptrdiff_t> MOST_SAMPLES, 2 + vectors // VECTORS_PER_SAMPLE)
    cdef double cost = signal.outliers * plan.scatter_cost, least = vectors
    cdef real best = 0
    cdef Sample samples[MOST_SAMPLES]
    signal.is_summed = False
    if signal.peak > 0:
        cost += vectors * probing_cost(worker, signal, count)
    if cost < plan.transform_cost:
        return
    for number in range(count):
        samples[number] = sum_sample(worker, signal, number)
    for _step in range(MOST_CUTOFFS):
        cost = signal.outliers * plan.scatter_cost
        if cost >= least:
            break
        if signal.peak > 0:
            cost += plan.transform_cost + vectors * guarding_cost(worker, signal, samples, count)
        if cost < least:
            least, best = cost, signal.cutoff
        if signal.peak / CUTOFF_STEP == 0:
            break
        measure_planes(plan, signal, signal.peak / CUTOFF_STEP)
    signal.is_summed = best == 0
    if not signal.is_summed:
        load_planes(plan, signal, best)
