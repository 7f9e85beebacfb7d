# Threads, the tasks that they share, and the scratch that each owns.

from cython.parallel cimport prange

cdef extern from * nogil:
    """
    static inline ptrdiff_t fetch_add(ptrdiff_t *counter, ptrdiff_t amount) {
        ptrdiff_t before;
        _Pragma("omp atomic capture")
        { before = *counter; *counter += amount; }
        return before;
    }
    """
    ptrdiff_t fetch_add(ptrdiff_t *counter, ptrdiff_t amount)

cdef enum:
    LINE = LINE_BYTES // REAL_BYTES
    SCRATCH_ALIGNMENT = 256  # the longest cache line

ctypedef void (*ThreadFunction)(void *job, int thread) noexcept nogil


cdef void run_threads(ThreadFunction function, void *job, int threads) noexcept nogil:
    cdef int thread
    if threads == 1:
        function(job, 0)
        return
    for thread in prange(threads, num_threads=threads, schedule="static"):
        function(job, thread)


cdef struct Tasks:
    ptrdiff_t count
    ptrdiff_t taken
    int threads


cdef struct Share:
    # The tasks that one thread has taken and not yet finished.
    ptrdiff_t task
    ptrdiff_t stop


cdef bint next_task(Tasks *tasks, Share *share) noexcept nogil:
    """Shares start long, so that neighbours stay on one core, and shrink, so that all end together."""
    share.task += 1
    if share.task < share.stop:
        return True
    cdef ptrdiff_t size = max(1, (tasks.count - share.stop) // (4 * tasks.threads))
    size = min(size, max(1, (tasks.count - fetch_add(&tasks.taken, 0)) // (2 * tasks.threads)))
    share.task = fetch_add(&tasks.taken, size)
    share.stop = min(share.task + size, tasks.count)
    return share.task < share.stop


cdef inline void *claim(char *scratch, ptrdiff_t *used, ptrdiff_t size) noexcept nogil:
    """The next `size` bytes of a scratch area. With no area, this only adds up the size."""
    cdef ptrdiff_t start = used[0]
    used[0] += ceil_div(size, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
    return scratch + start if scratch != NULL else NULL
