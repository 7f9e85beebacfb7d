# Threads, and the tasks that they share.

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

ctypedef void (*ThreadFunction)(void *job, int thread) noexcept nogil


cdef void run_threads(ThreadFunction function, void *job, int threads) noexcept nogil:
    cdef int thread
    if threads == 1:
        function(job, 0)
        return
    for thread in prange(threads, num_threads=threads, schedule="static"):
        function(job, thread)


cdef struct Range:
    ptrdiff_t first, stop


cdef struct TaskCounter:
    ptrdiff_t count
    ptrdiff_t taken
    int threads


cdef struct TaskRange:
    # The tasks that one thread has taken and not yet finished.
    ptrdiff_t task
    ptrdiff_t stop


cdef bint next_task(TaskCounter *tasks, TaskRange *own) noexcept nogil:
    """Ranges start long, so that neighbours stay on one core, and shrink, so that all end together."""
    own.task += 1
    if own.task < own.stop:
        return True
    cdef ptrdiff_t size = max(1, (tasks.count - own.stop) // (4 * tasks.threads))
    size = min(size, max(1, (tasks.count - fetch_add(&tasks.taken, 0)) // (2 * tasks.threads)))
    own.task = fetch_add(&tasks.taken, size)
    own.stop = min(own.task + size, tasks.count)
    return own.task < own.stop
