# DepthToSpace, and the last step of a transposed convolution.

cdef struct InterleaveJob:
    View *phases
    View out
    int factors[3]
    int threads


cdef void interleave_rows(void *address, int thread) noexcept nogil:
    cdef InterleaveJob *job = <InterleaveJob *> address
    cdef Cursor cursor = cursor_of(&job.out, job.out.shape[1], 1, thread, job.threads)
    cdef ptrdiff_t i, z, y, width = job.out.shape[4]
    cdef int phase, factor = job.factors[2]
    cdef const View *phases
    cdef const real *even
    cdef const real *odd
    cdef real *out
    while advance_cursor(&cursor):
        z, y, out = cursor.index[2], cursor.index[3], segment_of(&job.out, &cursor)
        phases = job.phases + (z % job.factors[0] * job.factors[1] + y % job.factors[1]) * factor
        z, y = z // job.factors[0], y // job.factors[1]
        if factor == 2:
            even, odd = row_of(phases, &cursor, z, y), row_of(phases + 1, &cursor, z, y)
            for i in range(width // 2):
                out[2 * i], out[2 * i + 1] = even[i], odd[i]
            if width % 2:
                out[width - 1] = even[width // 2]
            continue
        for phase in range(factor):
            even = row_of(phases + phase, &cursor, z, y)
            for i in range(ceil_div(width - phase, factor)):
                out[i * factor + phase] = even[i]


def interleave_phases(phases, factors, out, int threads):
    """`phases` are in C order over `factors`, which are for z, y and x. The first starts `out`."""
    cdef InterleaveJob job
    views = bytearray(len(phases) * sizeof(View))
    job.phases, job.out, job.threads = <View *> address_of(views), view_of(out, True), threads
    job.factors = factors
    for number, phase in enumerate(phases):
        job.phases[number] = view_of(phase, False)
    with nogil:
        run_threads(interleave_rows, &job, job.threads)
