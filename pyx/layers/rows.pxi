# How the kernels between convolutions walk over rows and share them among threads.

cdef enum:
    SEGMENT = 1024  # the values of a row that pass through L1 together


cdef struct Cursor:
    # One thread's place in a grid of (batch, channel, z, y, segment of x).
    ptrdiff_t index[5]
    ptrdiff_t counts[5]
    ptrdiff_t left


cdef Cursor cursor_of(
    const View *view, ptrdiff_t channels, ptrdiff_t segments, ptrdiff_t thread, ptrdiff_t threads
) noexcept nogil:
    """Just before this thread's even share of the grid."""
    cdef Cursor cursor
    cdef ptrdiff_t first, total = 1
    cdef int axis
    for axis in range(5):
        cursor.counts[axis] = channels if axis == 1 else segments if axis == 4 else view.shape[axis]
        total *= cursor.counts[axis]
    first = total * thread // threads
    cursor.left = total * (thread + 1) // threads - first
    for axis in range(4, -1, -1):
        cursor.index[axis] = first % max(cursor.counts[axis], 1)
        first //= max(cursor.counts[axis], 1)
    cursor.index[4] -= 1
    return cursor


cdef inline bint advance_cursor(Cursor *cursor) noexcept nogil:
    cdef int axis
    for axis in range(4, -1, -1):
        cursor.index[axis] += 1
        if cursor.index[axis] < cursor.counts[axis]:
            break
        cursor.index[axis] = 0
    cursor.left -= 1
    return cursor.left >= 0


cdef inline real *row_of(
    const View *view, const Cursor *cursor, ptrdiff_t z, ptrdiff_t y
) noexcept nogil:
    """Row (z, y) in the cursor's batch entry and channel."""
    return (
        view.data + cursor.index[0] * view.strides[0] + cursor.index[1] * view.strides[1]
        + z * view.strides[2] + y * view.strides[3]
    )


cdef inline real *segment_of(const View *view, const Cursor *cursor) noexcept nogil:
    return row_of(view, cursor, cursor.index[2], cursor.index[3]) + cursor.index[4] * SEGMENT * view.strides[4]


cdef void join_rows(View *views, int count) noexcept nogil:
    """Make rows as long as the strides of all these views, of one shape, allow."""
    cdef int axis, view
    if views[0].shape[4] == 1:  # then the last stride may be anything
        return
    for axis in range(3, 1, -1):
        if views[0].shape[axis] == 1:
            continue
        for view in range(count):
            if views[view].strides[axis] != views[view].shape[4] * views[view].strides[4]:
                return
        for view in range(count):
            views[view].shape[4] *= views[view].shape[axis]
            views[view].shape[axis] = 1
