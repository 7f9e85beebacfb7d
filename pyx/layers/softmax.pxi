# The softmax over the channels.


cdef struct SoftmaxJob:
    View views[2]  # source and target
    int threads


cdef void softmax_segments(void *address, int thread) noexcept nogil:
    cdef SoftmaxJob *job = <SoftmaxJob *> address
    cdef const View *x = &job.views[0]
    cdef const View *out = &job.views[1]
    cdef Cursor cursor = cursor_of(x, 1, ceil_div(x.shape[4], SEGMENT), thread, job.threads)
    cdef real values[SEGMENT]
    cdef real largest[SEGMENT]
    cdef real total[SEGMENT]
    cdef const real *source
    cdef real *target
    cdef ptrdiff_t channel, count, vectors, i
    cdef vec power
    while advance_cursor(&cursor):
        source, target = segment_of(x, &cursor), segment_of(out, &cursor)
        count = min(SEGMENT, x.shape[4] - cursor.index[4] * SEGMENT)
        vectors = load_vectors(largest, source, count)
        for channel in range(1, x.shape[1]):
            load_vectors(values, source + channel * x.strides[1], count)
            for i in range(vectors):
                vstore(largest + i * LANES, vmax(vload(largest + i * LANES), vload(values + i * LANES)))
        for i in range(vectors):
            vstore(total + i * LANES, vsplat(0))
        for channel in range(x.shape[1]):
            load_vectors(values, source + channel * x.strides[1], count)
            for i in range(vectors):
                power = exp_below_zero(vsub(vload(values + i * LANES), vload(largest + i * LANES)))
                vstore(values + i * LANES, power)
                vstore(total + i * LANES, vadd(vload(total + i * LANES), power))
            memcpy(target + channel * out.strides[1], values, count * REAL_BYTES)
        for channel in range(x.shape[1]):
            for i in range(count):
                target[channel * out.strides[1] + i] /= total[i]


def softmax_channels(x, out, int threads):
    cdef SoftmaxJob job
    job.views[0], job.views[1] = view_of(x, False), view_of(out, True)
    job.threads = threads
    with nogil:
        join_rows(job.views, 2)
        run_threads(softmax_segments, &job, job.threads)
