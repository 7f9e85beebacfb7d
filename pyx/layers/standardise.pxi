# LayerNorm over the channels of each position.

from libc.math cimport sqrt

cdef enum:
    STANDARDISED_TOGETHER = 128  # positions; all their channels are read three times, so they should stay in cache


cdef struct StandardiseJob:
    View views[2]  # source and target
    const real *scale
    const real *bias
    real epsilon
    int threads


cdef void standardise_segments(void *address, int thread) noexcept nogil:
    cdef StandardiseJob *job = <StandardiseJob *> address
    cdef const View *x = &job.views[0]
    cdef const View *out = &job.views[1]
    cdef Cursor cursor = cursor_of(x, 1, ceil_div(x.shape[4], STANDARDISED_TOGETHER), thread, job.threads)
    cdef real mean[STANDARDISED_TOGETHER]
    cdef real factor[STANDARDISED_TOGETHER]
    cdef const real *source
    cdef const real *row
    cdef real *target
    cdef real scale, bias
    cdef ptrdiff_t channel, first, count, i
    while advance_cursor(&cursor):
        first = cursor.index[4] * STANDARDISED_TOGETHER
        count = min(STANDARDISED_TOGETHER, x.shape[4] - first)
        source = row_of(x, &cursor, cursor.index[2], cursor.index[3]) + first
        target = row_of(out, &cursor, cursor.index[2], cursor.index[3]) + first
        for i in range(count):
            mean[i], factor[i] = 0, 0
        for channel in range(x.shape[1]):
            row = source + channel * x.strides[1]
            for i in range(count):
                mean[i] += row[i]
        for i in range(count):
            mean[i] /= <real> x.shape[1]
        for channel in range(x.shape[1]):
            row = source + channel * x.strides[1]
            for i in range(count):
                factor[i] += (row[i] - mean[i]) * (row[i] - mean[i])
        for i in range(count):
            factor[i] = <real> 1 / <real> sqrt(factor[i] / <real> x.shape[1] + job.epsilon)
        for channel in range(x.shape[1]):
            row, scale, bias = source + channel * x.strides[1], job.scale[channel], job.bias[channel]
            for i in range(count):
                target[i] = (row[i] - mean[i]) * factor[i] * scale + bias
            target += out.strides[1]


def standardise_channels(x, scale, bias, real epsilon, out, int threads):
    """`scale` and `bias` are contiguous, with one value for each channel."""
    cdef StandardiseJob job
    job.views[0], job.views[1] = view_of(x, False), view_of(out, True)
    job.scale, job.bias = <real *> address_of(scale), <real *> address_of(bias)
    job.epsilon, job.threads = epsilon, threads
    with nogil:
        join_rows(job.views, 2)
        run_threads(standardise_segments, &job, job.threads)
