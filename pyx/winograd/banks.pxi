# Measures a filter bank for planning/bank_profile.py, which explains the terms.

from libc.math cimport fabs
from libc.stdint cimport int32_t


cdef inline int bin_of(float weight) noexcept nogil:
    cdef int32_t bits
    memcpy(&bits, &weight, 4)
    return max(0, min((bits >> BIN_SHIFT) - FIRST_BIN, BINS - 1))


cdef inline double absolute_sum(const real *weights, ptrdiff_t count) noexcept nogil:
    cdef double total = 0
    cdef ptrdiff_t i
    for i in range(count):
        total += fabs(weights[i])
    return total


cdef struct KernelSizes:
    # Of one channel's kernels, over all filters.
    double largest_squares, least_weight, all_weight


cdef double measure_filter(
    const real *weights, ptrdiff_t channels, ptrdiff_t taps, double scale, KernelSizes *sizes, double *tap_weights
) noexcept nogil:
    """Returns its alignment."""
    cdef double tap_sums[MAX_TILE]
    cdef double apart = 0, together = 0
    cdef double size, squares, weight
    cdef ptrdiff_t channel, tap
    for tap in range(taps):
        tap_sums[tap] = 0
    for channel in range(channels):
        size = squares = 0
        for tap in range(taps):
            weight = weights[channel * taps + tap] * scale
            tap_sums[tap] += weight
            tap_weights[tap] += fabs(weight)
            size += fabs(weight)
            squares += weight * weight
        sizes[channel] = KernelSizes(
            max(sizes[channel].largest_squares, squares), min(sizes[channel].least_weight, size),
            sizes[channel].all_weight + size,
        )
        apart += squares
    for tap in range(taps):
        together += tap_sums[tap] * tap_sums[tap]
    return together / (apart * channels)


def measure_kernels(weights, totals, sizes, tap_weights):
    """Of (groups, filters, channels, taps) weights. Returns the largest alignment.

    Adds up each filter's absolute weight. With that scaled to 1, updates each channel's KernelSizes and tap's weight.
    """
    cdef ptrdiff_t filter, filters = weights.shape[1], channels = weights.shape[2], taps = weights.shape[3]
    cdef ptrdiff_t channel, count = totals.size
    cdef const real *values = values_of(weights)
    cdef double *total = doubles_of(totals)
    cdef double *of_taps = doubles_of(tap_weights)
    cdef KernelSizes *of_channels = <KernelSizes *> doubles_of(sizes)
    cdef double alignment = 0
    if taps > MAX_TILE:
        raise ValueError("no tile holds a kernel of this size")
    with nogil:
        for filter in range(count):
            for channel in range(channels):
                total[filter] += absolute_sum(values + channel * taps, taps)
            if DBL_MIN <= total[filter] < INFINITY:
                alignment = max(alignment, measure_filter(
                    values, channels, taps, 1 / total[filter], of_channels + filter // filters * channels, of_taps
                ))
            values += channels * taps
    return alignment


cdef void count_filter(
    const real *weights, ptrdiff_t channels, ptrdiff_t taps, double total, const double *shares,
    const double *tap_shares, double *counts,
) noexcept nogil:
    cdef double scales[MAX_TILE]
    cdef double tap_sums[MAX_TILE]
    cdef ptrdiff_t live[MAX_TILE]
    cdef ptrdiff_t channel, tap, i, live_taps = 0
    cdef double scale, weight, kernel_sum, worth, all_worth = 0
    for tap in range(taps):
        if tap_shares[tap] >= DBL_MIN:
            live[live_taps], scales[live_taps], tap_sums[live_taps] = tap, 1 / tap_shares[tap], 0
            live_taps += 1
    for channel in range(channels):
        if shares[2 * channel] * total >= DBL_MIN:
            scale, kernel_sum = 1 / (shares[2 * channel] * total), 0
            worth = (shares[2 * channel] / shares[2 * channel + 1]) ** 2
            for i in range(live_taps):
                weight = fabs(weights[channel * taps + live[i]]) * scale * scales[i]
                counts[bin_of(<float> weight)] += worth
                kernel_sum += weight
                tap_sums[i] += worth * weight
            counts[BINS + bin_of(<float> (kernel_sum / live_taps))] += worth * live_taps
            all_worth += worth
    for i in range(live_taps if all_worth else 0):
        counts[2 * BINS + bin_of(<float> (tap_sums[i] / all_worth))] += all_worth


def count_weights(weights, totals, shares, tap_shares, counts):
    """Add up three histograms for each filter: of u, of its mean in each channel, and of its mean at each tap.

    `shares` is (groups, channels, 2). A weight counts as the square of its channel's first share over its second.
    """
    cdef ptrdiff_t filter, filters = weights.shape[1], channels = weights.shape[2], taps = weights.shape[3]
    cdef const real *values = values_of(weights)
    cdef ptrdiff_t count = totals.size
    cdef const double *total = doubles_of(totals)
    cdef const double *of_channels = doubles_of(shares)
    cdef const double *of_taps = doubles_of(tap_shares)
    cdef double *histograms = doubles_of(counts)
    with nogil:
        for filter in range(count):
            count_filter(
                values + filter * channels * taps, channels, taps, total[filter],
                of_channels + filter // filters * 2 * channels, of_taps, histograms + filter * 3 * BINS,
            )
