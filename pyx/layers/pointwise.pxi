# Chains of element-wise steps whose operands are arrays, in one pass over memory.


cdef struct PointwiseJob:
    View *views  # source, target, then each step's operand
    int *codes
    int count
    int threads
    ptrdiff_t spoiled


cdef void step_through_segments(void *address, int thread) noexcept nogil:
    cdef PointwiseJob *job = <PointwiseJob *> address
    cdef const View *out = &job.views[1]
    cdef const View *operand
    cdef Cursor cursor = cursor_of(out, out.shape[1], ceil_div(out.shape[4], SEGMENT), thread, job.threads)
    cdef real values[SEGMENT]
    cdef real operands[SEGMENT]
    cdef StepJob segment = StepJob(&values[0], 0, &operands[0], 0)
    cdef ptrdiff_t count, spoiled = 0
    cdef int step
    while advance_cursor(&cursor):
        count = min(SEGMENT, out.shape[4] - cursor.index[4] * SEGMENT)
        segment.vectors = load_vectors(values, segment_of(&job.views[0], &cursor), count)
        for step in range(job.count):
            operand = &job.views[2 + step]
            segment.operand_step = LANES if operand.strides[4] else 0
            if segment.operand_step:
                load_vectors(operands, segment_of(operand, &cursor), count)
            else:
                vstore(operands, vsplat(segment_of(operand, &cursor)[0]))
            spoiled += count_spoiled(job.codes[step], values, NULL, segment.vectors)
            map_step_of[job.codes[step]](&segment)
        memcpy(segment_of(out, &cursor), values, count * REAL_BYTES)
    fetch_add(&job.spoiled, spoiled)


cdef View broadcast_view(array, const View *like) except *:
    cdef View view = view_of(array, False)
    cdef int axis
    for axis in range(5):
        if view.shape[axis] == 1:
            view.shape[axis], view.strides[axis] = like.shape[axis], 0
    return view


def apply_steps(x, steps, out, int threads):
    """Pass `x` through the steps into `out`, which may be `x`. Returns how many values a log spoiled.

    A step is a code and an array that broadcasts to `out`.
    """
    cdef PointwiseJob job
    job.count, job.threads, job.spoiled = len(steps), threads, 0
    views, codes = bytearray((2 + job.count) * sizeof(View)), bytearray((1 + job.count) * sizeof(int))
    job.views, job.codes = <View *> address_of(views), <int *> address_of(codes)
    job.views[1] = view_of(out, True)
    job.views[0] = broadcast_view(x, &job.views[1])
    for step, (code, operand) in enumerate(steps):
        job.codes[step], job.views[2 + step] = code, broadcast_view(operand, &job.views[1])
    with nogil:
        join_rows(job.views, 2 + job.count)
        run_threads(step_through_segments, &job, job.threads)
    return job.spoiled
