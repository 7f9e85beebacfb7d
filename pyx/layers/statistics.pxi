# The mean, variance and maximum of each channel, for normalisation and global pooling.

cdef struct Moments:
    # In the order of Moment.
    double mean
    double variance
    double largest


cdef struct MomentsJob:
    View x
    Moments *results
    int threads


cdef inline real larger_or_nan(real a, real b) noexcept nogil:
    cdef real larger = a if a > b else b
    return a if a != a else larger


cdef Moments moments_of_segment(const real *values, ptrdiff_t count) noexcept nogil:
    """The second pass, about the first one's mean, keeps the digits of data with a large offset."""
    cdef real sums[LANES]
    cdef real squares[LANES]
    cdef real maxima[LANES]
    cdef vec total = vsplat(0), square = vsplat(0), largest = vsplat(values[0])
    cdef vec value
    cdef ptrdiff_t i, whole = count // LANES * LANES
    cdef double rest = 0, deviation
    cdef Moments moments = Moments(0, 0, values[0])
    for i in range(whole // LANES):
        value = vload(values + i * LANES)
        total, largest = vadd(total, value), vmax(value, largest)
    vstore(sums, total)
    vstore(maxima, largest)
    for i in range(LANES):
        moments.mean += sums[i]
        moments.largest = larger_or_nan(maxima[i], moments.largest)
    for i in range(whole, count):
        moments.mean += values[i]
        moments.largest = larger_or_nan(values[i], moments.largest)
    moments.mean = <real> (moments.mean / count)

    total = vsplat(0)
    for i in range(whole // LANES):
        value = vsub(vload(values + i * LANES), vsplat(moments.mean))
        total, square = vadd(total, value), vfma(value, value, square)
    vstore(sums, total)
    vstore(squares, square)
    for i in range(LANES):
        rest += sums[i]
        moments.variance += squares[i]
    for i in range(whole, count):
        deviation = values[i] - moments.mean
        rest += deviation
        moments.variance += deviation * deviation
    if rest == rest:
        moments.mean += rest / count
    else:
        for i in range(count):  # vmax may have passed over a NaN
            moments.largest = larger_or_nan(values[i], moments.largest)
    moments.variance = moments.variance / count - (rest / count) * (rest / count)
    return moments


cdef void measure_channels(void *address, int thread) noexcept nogil:
    cdef MomentsJob *job = <MomentsJob *> address
    cdef const View *x = &job.x
    cdef ptrdiff_t planes = x.shape[0] * x.shape[1]
    cdef ptrdiff_t plane, count, seen
    cdef Cursor cursor
    cdef Moments segment, total
    cdef double share, shift
    for plane in range(planes * thread // job.threads, planes * (thread + 1) // job.threads):
        cursor = cursor_of(x, x.shape[1], ceil_div(x.shape[4], SEGMENT), plane, planes)
        total, seen = Moments(0, 0, -INFINITY), 0
        while advance_cursor(&cursor):
            count = min(SEGMENT, x.shape[4] - cursor.index[4] * SEGMENT)
            segment = moments_of_segment(segment_of(x, &cursor), count)
            seen += count
            share, shift = <double> count / seen, segment.mean - total.mean
            total.mean = total.mean * (1 - share) + segment.mean * share
            total.variance = (total.variance + shift * shift * share) * (1 - share) + segment.variance * share
            total.largest = larger_or_nan(segment.largest, total.largest)
        job.results[plane] = total


def channel_moments(x, out, int threads):
    """`out` is a contiguous float64 array (batch, channel, 3)."""
    cdef MomentsJob job = MomentsJob(view_of(x, False), <Moments *> address_of(out), threads)
    with nogil:
        join_rows(&job.x, 1)
        run_threads(measure_channels, &job, job.threads)
