# Where each position of the padded input lies in the array at hand.

cdef extern from "<stdint.h>":
    const ptrdiff_t NOWHERE "PTRDIFF_MIN"  # the offset of a value that is in no array


cdef inline ptrdiff_t taps_of(const Window *axes) noexcept nogil:
    return axes[0].taps * axes[1].taps * axes[2].taps


cdef inline ptrdiff_t positions_end(const Window *axis) noexcept nogil:
    """The first padded position past those that the outputs read."""
    return (axis.stop - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1


cdef ptrdiff_t fold(ptrdiff_t index, ptrdiff_t size, int boundary) noexcept nogil:
    if boundary == EDGE or size == 1:
        return 0 if index < 0 else size - 1
    cdef ptrdiff_t period = size if boundary == WRAP else 2 * size - 2 * (boundary == REFLECT)
    index = (index % period + period) % period
    return index if index < size else period - index - (boundary == SYMMETRIC)


cdef inline ptrdiff_t source_index(const Window *axis, ptrdiff_t position) noexcept nogil:
    """The index at hand of a padded position, or -1 where the value is zero."""
    cdef ptrdiff_t index = position - axis.before
    if position >= positions_end(axis):
        return -1
    if index < 0 or index >= axis.size:
        if axis.boundary == CONSTANT:
            return -1
        index = fold(index, axis.size, axis.boundary)
    index -= axis.origin
    return index if index >= 0 else index + axis.size


cdef struct Bounds:
    # A vector load may pass the end of a row as long as it stays between these offsets.
    ptrdiff_t first
    ptrdiff_t stop


cdef Bounds bounds_of(const View *view) noexcept nogil:
    cdef Bounds bounds = Bounds(0, 1)
    cdef int axis
    for axis in range(5):
        if view.strides[axis] < 0:
            bounds.first += (view.shape[axis] - 1) * view.strides[axis]
        else:
            bounds.stop += (view.shape[axis] - 1) * view.strides[axis]
    return bounds
