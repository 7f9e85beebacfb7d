# Measures a filter bank for planning/bank_profile.py, which explains the terms. Training does so at every step, so each
# lane takes a filter. No sum runs across lanes or is fused, so neither the ISA nor the threads change a bit.

from libc.float cimport DBL_MIN, FLT_MIN
from libc.stdint cimport int32_t


cdef struct BankSizes:
    double weight, alignment


cdef struct KernelSizes:
    # Of one channel's kernels, over a vector of filters.
    double largest_squares, least_weight


cdef struct BankJob:
    const real *weights
    ptrdiff_t filters, channels, taps
    BankSizes *totals
    TaskCounter tasks
    # For measuring.
    KernelSizes *sizes
    double *tap_weights
    # For counting.
    const double *shares
    const double *tap_shares
    double *counts


cdef struct FilterLanes:
    # Lanes past a group's last filter repeat it.
    ptrdiff_t group, first, count
    const real *rows[LANES]
    ptrdiff_t staged_channels
    real staged[MAX_TILE * LANES]  # [channel][tap][lane]


cdef void choose_filters(const BankJob *job, ptrdiff_t task, FilterLanes *filters) noexcept nogil:
    cdef ptrdiff_t lane, vectors = ceil_div(job.filters, LANES), first = task % vectors * LANES
    filters.group, filters.count = task // vectors, min(<ptrdiff_t> LANES, job.filters - first)
    filters.first, filters.staged_channels = filters.group * job.filters + first, MAX_TILE // job.taps
    for lane in range(LANES):
        filters.rows[lane] = job.weights + (filters.first + min(lane, filters.count - 1)) * job.channels * job.taps


cdef inline const real *kernels_of(const BankJob *job, FilterLanes *filters, ptrdiff_t channel) noexcept nogil:
    """As [tap][lane]. The channels must be asked for in their order."""
    cdef ptrdiff_t place = channel % filters.staged_channels
    cdef ptrdiff_t count = min(filters.staged_channels, job.channels - channel)
    if place == 0:
        rows_into_lanes(filters.rows, channel * job.taps, count * job.taps, filters.staged)
    return filters.staged + place * job.taps * LANES


cdef inline real least_normal() noexcept nogil:
    return FLT_MIN if REAL_BYTES == 4 else DBL_MIN


cdef vec filter_scales(const BankJob *job, const FilterLanes *filters, real *scales) noexcept nogil:
    """Those that make each filter's absolute weight 1. One that has no say gets zero."""
    cdef ptrdiff_t lane
    cdef double total
    for lane in range(LANES):
        total = job.totals[filters.first + min(lane, filters.count - 1)].weight
        scales[lane] = <real> (1 / total) if least_normal() <= total < INFINITY else 0
    return vload(scales)


cdef void weigh_filters(const BankJob *job, FilterLanes *filters) noexcept nogil:
    cdef real totals[LANES]
    cdef vec size, total = vsplat(0)
    cdef const real *kernels
    cdef ptrdiff_t channel, i
    for channel in range(job.channels):
        kernels, size = kernels_of(job, filters, channel), vsplat(0)
        for i in range(job.taps):
            size = vadd(size, vabs(vload(kernels + i * LANES)))
        total = vadd(total, size)
    vstore(totals, total)
    for i in range(filters.count):
        job.totals[filters.first + i].weight = totals[i]


cdef KernelSizes extremes_of(vec squares, vec sizes) noexcept nogil:
    cdef real largest[LANES]
    cdef real least[LANES]
    cdef int i, half = LANES // 2
    vstore(largest, squares)
    vstore(least, sizes)
    while half:
        for i in range(half):
            largest[i], least[i] = max(largest[i], largest[half + i]), min(least[i], least[half + i])
        half //= 2
    return KernelSizes(largest[0], least[0])


cdef void measure_filters(const BankJob *job, FilterLanes *filters, KernelSizes *sizes) noexcept nogil:
    cdef real tap_sums[MAX_TILE * LANES]
    cdef real tap_weights[MAX_TILE * LANES]
    cdef real scales[LANES]
    cdef real energies[LANES]
    cdef vec scale = filter_scales(job, filters, scales), idle = vequal(scale, vsplat(0)), apart = vsplat(0)
    cdef vec size, squares, weight
    cdef const real *kernels
    cdef ptrdiff_t channel, tap, lane, taps = job.taps
    cdef double together
    memset(tap_sums, 0, taps * LANES * REAL_BYTES)
    memset(tap_weights, 0, taps * LANES * REAL_BYTES)
    for channel in range(job.channels):
        kernels = kernels_of(job, filters, channel)
        size = squares = vsplat(0)
        for tap in range(taps):
            weight = vselect(idle, vsplat(0), vmul(vload(kernels + tap * LANES), scale))
            vstore(tap_sums + tap * LANES, vadd(vload(tap_sums + tap * LANES), weight))
            vstore(tap_weights + tap * LANES, vadd(vload(tap_weights + tap * LANES), vabs(weight)))
            size, squares = vadd(size, vabs(weight)), vadd(squares, vmul(weight, weight))
        sizes[channel] = extremes_of(squares, vselect(idle, vsplat(1), size))
        apart = vadd(apart, squares)
    vstore(energies, apart)
    for lane in range(filters.count):
        together = 0
        for tap in range(taps):
            together += <double> tap_sums[tap * LANES + lane] * tap_sums[tap * LANES + lane]
            job.tap_weights[(filters.first + lane) * taps + tap] = tap_weights[tap * LANES + lane]
        job.totals[filters.first + lane].alignment = together / (energies[lane] * job.channels) if scales[lane] else 0


cdef void measure_bank(void *shared, int _thread) noexcept nogil:
    cdef BankJob *job = <BankJob *> shared
    cdef TaskRange share = TaskRange(0, 0)
    cdef FilterLanes filters
    while next_task(&job.tasks, &share):
        choose_filters(job, share.task, &filters)
        weigh_filters(job, &filters)
        measure_filters(job, &filters, job.sizes + share.task * job.channels)


cdef BankJob bank_job(weights, totals, int threads) except *:
    cdef BankJob job
    groups, job.filters, job.channels, job.taps = weights.shape
    if job.taps > MAX_TILE:
        raise ValueError("no tile holds a kernel of this size")
    job.weights, job.totals = values_of(weights), <BankSizes *> doubles_of(totals)
    job.tasks = TaskCounter(groups * ceil_div(job.filters, LANES), 0, threads)
    return job


def measure_kernels(weights, totals, sizes, tap_weights, int threads):
    """Of (groups, filters, channels, taps) weights: each filter's BankSizes.

    With its absolute weight scaled to 1, also its weight at each tap, and each vector of filters' KernelSizes.
    """
    cdef BankJob job = bank_job(weights, totals, threads)
    job.sizes, job.tap_weights = <KernelSizes *> doubles_of(sizes), doubles_of(tap_weights)
    with nogil:
        run_threads(measure_bank, &job, threads)


cdef inline int bin_of(float weight) noexcept nogil:
    cdef int32_t bits
    memcpy(&bits, &weight, 4)
    return max(0, min((bits >> BIN_SHIFT) - FIRST_BIN, BINS - 1))


cdef inline void count_lanes(vec weights, double worth, double *counts) noexcept nogil:
    """Into [lane][histogram][bin]."""
    cdef real values[LANES]
    cdef int32_t bins[LANES]
    cdef int32_t *stored = <int32_t *> opaque(<real *> bins)  # which costs less than taking each from a register
    cdef int lane
    vstore(values, weights)
    for lane in range(LANES):
        bins[lane] = bin_of(<float> values[lane])
    for lane in range(LANES):
        counts[lane * 3 * BINS + stored[lane]] += worth


cdef void count_filters(const BankJob *job, FilterLanes *filters) noexcept nogil:
    cdef double counts[LANES * 3 * BINS]
    cdef real tap_sums[MAX_TILE * LANES]
    cdef real tap_scales[MAX_TILE]
    cdef real scales[LANES]
    cdef ptrdiff_t live[MAX_TILE]
    cdef const double *shares = job.shares + filters.group * 2 * job.channels
    cdef ptrdiff_t channel, i, live_taps = 0
    cdef double worth, all_worth = 0
    cdef vec scale = filter_scales(job, filters, scales), most = vsplat(1e30)
    cdef vec weight, kernel_sum, channel_scale
    cdef const real *kernels
    for i in range(job.taps):
        if job.tap_shares[i] >= least_normal():
            live[live_taps], tap_scales[live_taps] = i, <real> (1 / job.tap_shares[i])
            live_taps += 1
    memset(counts, 0, sizeof(counts))
    memset(tap_sums, 0, live_taps * LANES * REAL_BYTES)
    for channel in range(job.channels):
        kernels = kernels_of(job, filters, channel)
        if shares[2 * channel] >= least_normal():
            channel_scale, kernel_sum = vsplat(<real> (1 / shares[2 * channel])), vsplat(0)
            worth = (shares[2 * channel] / shares[2 * channel + 1]) ** 2
            for i in range(live_taps):
                weight = vmul(vmul(vabs(vload(kernels + live[i] * LANES)), scale), channel_scale)
                weight = vmin(vmul(weight, vsplat(tap_scales[i])), most)
                count_lanes(weight, worth, counts)
                kernel_sum = vadd(kernel_sum, weight)
                vstore(tap_sums + i * LANES, vadd(vload(tap_sums + i * LANES), vmul(weight, vsplat(<real> worth))))
            count_lanes(vmul(kernel_sum, vsplat(<real> (1.0 / live_taps))), worth * live_taps, counts + BINS)
            all_worth += worth
    for i in range(live_taps if all_worth else 0):
        weight = vdiv(vload(tap_sums + i * LANES), vsplat(max(<real> all_worth, least_normal())))
        count_lanes(weight, all_worth, counts + 2 * BINS)
    for i in range(filters.count):
        if scales[i]:
            memcpy(job.counts + (filters.first + i) * 3 * BINS, counts + i * 3 * BINS, 3 * BINS * sizeof(double))


cdef void count_bank(void *shared, int _thread) noexcept nogil:
    cdef BankJob *job = <BankJob *> shared
    cdef TaskRange share = TaskRange(0, 0)
    cdef FilterLanes filters
    while next_task(&job.tasks, &share):
        choose_filters(job, share.task, &filters)
        count_filters(job, &filters)


def count_weights(weights, totals, shares, tap_shares, counts, int threads):
    """Fill three histograms for each filter that has a say: of u, of its mean in each channel, and at each tap.

    `shares` is (groups, channels, 2). A weight counts as the square of its channel's first share over its second.
    """
    cdef BankJob job = bank_job(weights, totals, threads)
    job.shares, job.tap_shares, job.counts = doubles_of(shares), doubles_of(tap_shares), doubles_of(counts)
    with nogil:
        run_threads(count_bank, &job, threads)
