# The values that stay out of the transform, since it would spread their errors, or their NaN, over the whole tile.

cdef enum:
    SCATTER_RUN = 1024  # values in one chain of additions, as in a sweep


cdef void set_aside_non_finite(FftWorker *worker) noexcept nogil:
    cdef const FftPlan *plan = worker.job.plan
    cdef vec value, is_number, nans = vsplat(0), infinities = vsplat(0)
    cdef ptrdiff_t plane, first, i, at
    for plane in range(plan.planes):
        first = plane_start(plan, plane)
        for i in range(plan.staging.volume // LANES):
            at = first + i * LANES
            value = vload(worker.staged + at)
            is_number = vequal(value, value)
            nans = vor(nans, unless(is_number, vsplat(1)))
            infinities = vor(infinities, vequal(vabs(value), vsplat(INFINITY)))
            vstore(worker.finite + at, vand(vless(vabs(value), vsplat(INFINITY)), value))
            if plan.renormalizes:
                vstore(worker.present + at, vand(is_number, vsplat(1)))
    worker.has_nan, worker.has_infinity = any_lane(nans), any_lane(infinities)


cdef inline void scatter_value(
    const FftJob *job, const TapRun *run, const TapRun *stop, real value, ptrdiff_t place, real *sums
) noexcept nogil:
    cdef vec factor = vsplat(value), before
    cdef const real *weights
    cdef ptrdiff_t at, end
    while run != stop and run.offset <= place:
        end = place - run.offset + 1
        at = max(0, end - run.length)
        weights = job.reversed_weights + run.weights + run.length - end
        while at + LANES <= end:
            vstore(sums + at, vfma(factor, vload(weights + at), vload(sums + at)))
            at += LANES
        before = vload(sums + at)
        vstore(sums + at, vselect(lanes_between(0, end - at), vfma(factor, vload(weights + at), before), before))
        run += 1


cdef void move_scattered(real *sums, real *results, ptrdiff_t count) noexcept nogil:
    cdef ptrdiff_t i
    for i in range(count // LANES):
        vstore(results + i * LANES, vadd(vload(results + i * LANES), vload(sums + i * LANES)))
        vstore(sums + i * LANES, vsplat(0))


cdef void scatter_outliers(
    FftWorker *worker, const FourierFilter *filter, const real *values, real cutoff, real *results
) noexcept nogil:
    """Add the terms of each staged value that has this size or more."""
    cdef const FftJob *job = worker.job
    cdef ptrdiff_t plane, i, place, count = 0, volume = job.plan.staging.volume
    cdef const real *source
    memset(worker.spare, 0, (volume + LANES) * REAL_BYTES)
    for plane in range(job.plan.planes):
        source = values + plane_start(job.plan, plane)
        for i in range(volume // LANES):
            if not any_lane(unless(vless(vabs(vload(source + i * LANES)), vsplat(cutoff)), vsplat(1))):
                continue
            for place in range(i * LANES, (i + 1) * LANES):
                if source[place] >= cutoff or source[place] <= -cutoff:
                    scatter_value(
                        job, job.runs + filter.first_runs[plane], job.runs + filter.first_runs[plane + 1],
                        source[place], place, worker.spare,
                    )
                    count += 1
                    if count % SCATTER_RUN == 0:
                        move_scattered(worker.spare, results, volume)
    move_scattered(worker.spare, results, volume)


cdef void count_footprint(
    const TapRun *run, const TapRun *stop, ptrdiff_t first, ptrdiff_t end, word *changes
) noexcept nogil:
    """A stretch of values under a run of taps reaches a stretch of outputs."""
    while run != stop and run.offset < end:
        changes[max(0, first - run.offset - run.length + 1)] += 1
        changes[end - run.offset] -= 1
        run += 1


cdef void mark_footprints(
    FftWorker *worker, const FourierFilter *filter, const real *values, bint of_nan
) noexcept nogil:
    """Make `spare` a mask of the outputs that have a term which is NaN or, otherwise, which is not zero."""
    cdef const FftJob *job = worker.job
    cdef ptrdiff_t plane, i, place, first, end, bridged, volume = job.plan.staging.volume
    cdef word *changes = <word *> worker.spare
    cdef word depth = 0
    cdef const TapRun *runs
    cdef const TapRun *stop
    cdef const real *source
    cdef vec value, is_other
    memset(changes, 0, (volume + 1) * REAL_BYTES)
    for plane in range(job.plan.planes):
        source = values + plane_start(job.plan, plane)
        runs, stop = job.runs + filter.first_runs[plane], job.runs + filter.first_runs[plane + 1]
        bridged, first, end = volume, 0, 0  # a gap that is shorter than all runs leaves none in the footprint
        for i in range(stop - runs):
            bridged = min(bridged, runs[i].length)
        for i in range(volume // LANES):
            value = vload(source + i * LANES)
            is_other = vequal(value, value if of_nan else vsplat(0))
            if end and end == i * LANES and not any_lane(is_other):
                end += LANES
            elif any_lane(unless(is_other, vsplat(1))):
                for place in range(i * LANES, (i + 1) * LANES):
                    if source[place] != (source[place] if of_nan else 0):
                        if end == 0 or place - end >= bridged:
                            count_footprint(runs, stop, first, end, changes)
                            first = place
                        end = place + 1
        count_footprint(runs, stop, first, end, changes)
    for i in range(volume):
        depth += changes[i]
        changes[i] = -(depth > 0)


cdef void spread_nan(FftWorker *worker, const FourierFilter *filter, real *results) noexcept nogil:
    cdef ptrdiff_t i
    mark_footprints(worker, filter, worker.staged, True)
    for i in range(worker.job.plan.staging.volume // LANES):
        vstore(results + i * LANES, vselect(vload(worker.spare + i * LANES), vsplat(NAN), vload(results + i * LANES)))
