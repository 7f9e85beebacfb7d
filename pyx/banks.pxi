# Measures a filter bank for the planner, which sets the guard by it.

from libc.math cimport fabs


cdef double measure_filter(
    const real *weights, ptrdiff_t channels, ptrdiff_t taps, real *sizes, real *second_taps, real *alignment
) noexcept nogil:
    cdef double tap_sums[MAX_TILE]
    cdef double total = 0, apart = 0, together = 0, scale
    cdef double size, squares, weight, smallest, second
    cdef ptrdiff_t channel, tap
    for tap in range(taps):
        tap_sums[tap] = 0
    for channel in range(channels):
        size = squares = 0
        smallest = second = INFINITY
        for tap in range(taps):
            tap_sums[tap] += weights[tap]
            weight = fabs(weights[tap])
            size += weight
            squares += weight * weight
            second = min(second, max(smallest, weight))
            smallest = min(smallest, weight)
        sizes[channel], second_taps[channel] = size, second
        total += size
        apart += squares
        weights += taps
    scale = 1 / total if total >= DBL_MIN else 1
    for channel in range(channels):
        sizes[channel] *= scale
        second_taps[channel] *= scale
    for tap in range(taps):
        together += tap_sums[tap] * tap_sums[tap]
    alignment[0] = together / (apart * channels) if apart >= DBL_MIN else total > 0
    return total


def measure_kernels(weights, sizes, second_taps, alignments):
    """Fill in, for (groups, filters, channels, taps) weights, what planning.risk judges a bank by.

    For each kernel, its absolute weight and its second smallest tap, as parts of its filter's absolute weight.
    For each filter, how far its kernels point one way, from 0 to 1. Returns the largest filter's absolute weight.
    """
    cdef ptrdiff_t filter, count = alignments.size, channels = weights.shape[2], taps = weights.shape[3]
    cdef const real *values = values_of(weights)
    cdef real *size = values_of(sizes)
    cdef real *second = values_of(second_taps)
    cdef real *alignment = values_of(alignments)
    cdef double total, largest = 0
    if taps > MAX_TILE:
        raise ValueError("no tile holds a kernel of this size")
    with nogil:
        for filter in range(count):
            total = measure_filter(
                values + filter * channels * taps, channels, taps,
                size + filter * channels, second + filter * channels, alignment + filter,
            )
            largest = max(largest, total) if total == total else INFINITY
    return largest
