# What joins the channels of each position: the softmax, and reductions.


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


cdef struct ReductionJob:
    View views[2]  # source and target
    int code  # of the step that joins two channels; below zero for argmax
    int threads


cdef void note_larger(const real *values, real channel, real *largest, real *places, ptrdiff_t vectors) noexcept nogil:
    """As in NumPy, the first of equal values wins, and so does the first NaN."""
    cdef vec value, best, wins
    cdef ptrdiff_t i
    for i in range(vectors):
        value, best = vload(values + i * LANES), vload(largest + i * LANES)
        wins = vselect(vequal(value, value), vless(best, value), vequal(best, best))
        vstore(largest + i * LANES, vselect(wins, value, best))
        vstore(places + i * LANES, vselect(wins, vsplat(channel), vload(places + i * LANES)))


cdef void reduce_segments(void *address, int thread) noexcept nogil:
    cdef ReductionJob *job = <ReductionJob *> address
    cdef const View *x = &job.views[0]
    cdef Cursor cursor = cursor_of(x, 1, ceil_div(x.shape[4], SEGMENT), thread, job.threads)
    cdef real values[SEGMENT]
    cdef real total[SEGMENT]
    cdef real places[SEGMENT]
    cdef StepJob step = StepJob(&total[0], 0, [&total[0], &values[0], &total[0]], [LANES, LANES, LANES])
    cdef ptrdiff_t channel, count, i
    while advance_cursor(&cursor):
        count = min(SEGMENT, x.shape[4] - cursor.index[4] * SEGMENT)
        step.vectors = load_vectors(total, segment_of(x, &cursor), count)
        for i in range(step.vectors):
            vstore(places + i * LANES, vsplat(0))
        for channel in range(1, x.shape[1]):
            step.operands[1] = segment_of(x, &cursor) + channel * x.strides[1]
            if count % LANES:
                load_vectors(values, step.operands[1], count)
                step.operands[1] = values
            if job.code < 0:
                note_larger(step.operands[1], channel, total, places, step.vectors)
            else:
                map_step_of[job.code](&step)
        memcpy(segment_of(&job.views[1], &cursor), &places[0] if job.code < 0 else &total[0], count * REAL_BYTES)


def reduce_channels(x, code, out, int threads):
    """Joins the channels, in their order, by the step of this code. With None, gives the number of the largest."""
    cdef ReductionJob job
    job.views[0], job.views[1] = view_of(x, False), view_of(out, True)
    job.code, job.threads = -1 if code is None else code, threads
    with nogil:
        join_rows(job.views, 2)
        run_threads(reduce_segments, &job, job.threads)
