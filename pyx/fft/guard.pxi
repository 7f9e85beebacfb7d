# Shows for each output that its support covers the transforms' error, or sums it directly. See docs/accuracy.md.

from libc.float cimport DBL_MIN, FLT_MIN

cdef enum:
    # Probing is given up, though not before the first of these parts of the taps, unless the second promises to do.
    LEAST_PROBED = 32
    MOST_PROBED = 4
    ENDS_ROW = 1  # added to the place of a doubtful vector


cdef double needed_support(
    const FftPlan *plan, const Signal *signal, const FourierFilter *filter, double largest_result
) noexcept nogil:
    """Rounding leaves faint copies of the largest results, the filter's response to noise in proportion to the largest
    values, and an even haze."""
    cdef double norm, rounded = largest_result, root = sqrt(plan.levels.length)
    cdef const FilterSizes *kernel
    cdef const PlaneSizes *data
    cdef ptrdiff_t plane
    for plane in range(plan.planes):
        kernel, data = &filter.sizes[plane], &signal.sizes[plane]
        norm = sqrt(data.peak) * sqrt(data.total)  # a bound that cannot overflow
        rounded += min(data.peak * kernel.norm, 2 * norm * kernel.largest)
        rounded += 2 * min(norm * kernel.gain, data.spectrum_peak * kernel.norm) / root
    if rounded == 0:
        return 0
    return plan.tolerance * (rounded + root * (FLT_MIN if REAL_BYTES == 4 else DBL_MIN)) - abs(filter.bias)


cdef inline ptrdiff_t probe_support(
    const FftPlan *plan, const FourierFilter *filter, const real *values, real needed, vec doubtful, vec *found
) noexcept nogil:
    """Add up the sizes of terms, the strongest taps first. Returns how many it took, or 0 if they fall short."""
    cdef vec support = vsplat(0), more, term
    cdef ptrdiff_t taken = 0
    cdef int tap
    while True:
        more = vsplat(0)
        for tap in range(PROBE_ROUND):
            term = vmul(vload(values + filter.probe_offsets[taken + tap]), vsplat(filter.probe_weights[taken + tap]))
            more = vadd(more, vabs(term))
        support, taken = vadd(support, more), taken + PROBE_ROUND
        doubtful = vand(doubtful, vless(support, vsplat(needed)))
        if not any_lane(doubtful):
            return taken
        if taken * LEAST_PROBED >= plan.probes and vany(
            doubtful, vless(support, vsplat(needed * (<real> (MOST_PROBED * taken) / plan.probes)))
        ):
            found[0] = vselect(doubtful, support, vsplat(1))
            return 0


cdef inline const real *excusing_values(const FftWorker *worker, const FourierFilter *filter) noexcept nogil:
    """Where one of these is NaN, so will the output be, whatever its error. NULL for none."""
    cdef const FftPlan *plan = worker.job.plan
    if not worker.has_nan or plan.fills:
        return NULL
    return worker.staged + (plan.centre if plan.renormalizes else filter.probe_offsets[0])


cdef inline vec lanes_to_judge(const real *excusing, ptrdiff_t at, vec lanes) noexcept nogil:
    return lanes if excusing == NULL else vand(lanes, vequal(vload(excusing + at), vload(excusing + at)))


cdef inline ptrdiff_t list_band(FftWorker *worker, ptrdiff_t count, ptrdiff_t at) noexcept nogil:
    """The one that holds this vector, unless it is there. Returns the new count."""
    cdef ptrdiff_t step = band_step(worker.job)
    if count == 0:
        memset(worker.is_listed, 0, worker.job.plan.levels.length // LANES)
    at -= at // step % SWEEP_ROWS * step
    if worker.is_listed[at // LANES]:
        return count
    worker.is_listed[at // LANES], worker.bands[count] = True, Offsets(at, at)
    return count + 1


cdef void sum_bands(FftWorker *worker, Signal *signal, const FourierFilter *filter, ptrdiff_t count) noexcept nogil:
    cdef const FftJob *job = worker.job
    cdef Strides steps = Strides(0, 0, band_step(job))
    cdef RowCopy band = RowCopy(1, 1, SWEEP_ROWS, LANES, steps, steps)
    cdef SweepJob sweep = SweepJob(
        job.sweep_rounds, job.sweep_rounds + job.plan.sweep_rounds, job.sweep_offsets, filter.sweep_weights, 0,
        signal.values, signal.results, NOWHERE,
    )
    if count:
        worker.is_redone = True
        sweep_bands(&sweep, &band, worker.bands, count)


cdef void sum_tile(FftWorker *worker, Signal *signal, const FourierFilter *filter) noexcept nogil:
    cdef ptrdiff_t row, first, v, count = 0
    for row in range(tile_rows(worker)):
        first = row_start(worker, row)
        for v in range(ceil_div(worker.tile.outputs[2], LANES)):
            count = list_band(worker, count, first + v * LANES)
    sum_bands(worker, signal, filter, count)


cdef real largest_size(const real *values, ptrdiff_t count) noexcept nogil:
    cdef vec low = vsplat(0), high = vsplat(0)
    cdef ptrdiff_t i
    for i in range(count // 2 // LANES):
        low = vmax(low, vabs(vload(values + i * LANES)))
        high = vmax(high, vabs(vload(values + count // 2 + i * LANES)))
    return largest_lane(vmax(low, high))


cdef ptrdiff_t list_doubts(const FftWorker *worker, const real *results, real needed) noexcept nogil:
    """A result is a lower bound on its own support, and most need no other. A branch for those would be a coin toss."""
    cdef ptrdiff_t row, at, last, count = 0, width = worker.tile.outputs[2]
    cdef ptrdiff_t *doubts = worker.doubts
    cdef vec bound = vsplat(needed), last_bound = vand(lanes_between(0, (width - 1) % LANES + 1), bound)
    for row in range(tile_rows(worker)):
        at = row_start(worker, row)
        last = at + ((width - 1) & -LANES)
        while at < last:
            doubts[count] = at
            count += any_lane(vless(vabs(vload(results + at)), bound))
            at += LANES
        doubts[count] = at + ENDS_ROW
        count += any_lane(vless(vabs(vload(results + at)), last_bound))
    return count


cdef void guard_results(FftWorker *worker, Signal *signal, const FourierFilter *filter, real needed) noexcept nogil:
    cdef const real *excusing = excusing_values(worker, filter)
    cdef vec doubtful, support = vsplat(0), last_lanes = lanes_between(0, (worker.tile.outputs[2] - 1) % LANES + 1)
    cdef real *results = signal.results
    cdef ptrdiff_t number, at, count = 0
    cdef bint knows_zeros = False
    for number in range(list_doubts(worker, results, needed)):
        at = worker.doubts[number] & ~ENDS_ROW
        doubtful = lanes_to_judge(excusing, at, vless(vabs(vload(results + at)), vsplat(needed)))
        if worker.doubts[number] & ENDS_ROW:
            doubtful = vand(doubtful, last_lanes)
        while True:
            if knows_zeros:
                vstore(results + at, vand(vload(results + at), vload(worker.spare + at)))
                doubtful = vand(doubtful, vload(worker.spare + at))
            if probe_support(worker.job.plan, filter, signal.values + at, needed, doubtful, &support):
                break
            if knows_zeros or not any_lane(vequal(support, vsplat(0))):
                count = list_band(worker, count, at)
                break
            mark_footprints(worker, filter, signal.values, False)
            knows_zeros = True
    sum_bands(worker, signal, filter, count)
