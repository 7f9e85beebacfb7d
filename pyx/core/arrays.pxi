# Arrays as the kernels see them.

from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer


cdef struct View:
    # (batch, channel, z, y, x). Missing space axes are the first ones, of length 1. Strides count values.
    real *data
    ptrdiff_t shape[5]
    ptrdiff_t strides[5]


cdef View view_of(array, bint writable) except *:
    """The caller keeps `array`, which is (batch, channel, *space), alive while it uses the view."""
    cdef Py_buffer buffer
    cdef View view
    cdef int axis, place
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES | (PyBUF_WRITABLE if writable else 0))
    try:
        if buffer.itemsize != REAL_BYTES or not 3 <= buffer.ndim <= 5:
            raise TypeError("the engine takes arrays of its own precision with 3 to 5 axes")
        view.data = <real *> buffer.buf
        for axis in range(5):
            view.shape[axis] = 1
            view.strides[axis] = 0
        for axis in range(buffer.ndim):
            place = axis if axis < 2 else axis + 5 - buffer.ndim
            view.shape[place] = buffer.shape[axis]
            view.strides[place] = buffer.strides[axis] // <ptrdiff_t> REAL_BYTES
    finally:
        PyBuffer_Release(&buffer)
    return view


cdef void *address_of(array) except? NULL:
    """The first byte of a contiguous array that the caller keeps alive, or NULL for None."""
    cdef Py_buffer buffer
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &buffer, 0)
    cdef void *address = buffer.buf
    PyBuffer_Release(&buffer)
    return address


cdef real *values_of(array) except? NULL:
    if array is not None and array.itemsize != REAL_BYTES:
        raise TypeError("the engine takes arrays of its own precision")
    return <real *> address_of(array)


cdef double *doubles_of(array) except? NULL:
    if array.itemsize != sizeof(double):
        raise TypeError("this array must be float64")
    return <double *> address_of(array)


cdef inline ptrdiff_t ceil_div(ptrdiff_t count, ptrdiff_t size) noexcept nogil:
    return (count + size - 1) // size
