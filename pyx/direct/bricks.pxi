# The bricks of a direct sum: boxes of outputs, and where they and their inputs lie in the arrays.


cdef struct Brick:
    ptrdiff_t image, images
    ptrdiff_t first[3]
    ptrdiff_t outputs[3]


cdef struct Strides:
    ptrdiff_t image, plane, row


cdef inline Strides input_strides(const Window *axes, const View *x) noexcept nogil:
    """From one output's window to the next."""
    return Strides(x.strides[0], x.strides[2] * axes[0].stride, x.strides[3] * axes[1].stride)


cdef inline Strides output_strides(const View *out) noexcept nogil:
    return Strides(out.strides[0], out.strides[2], out.strides[3])


cdef inline Strides dense_strides(const Brick *brick) noexcept nogil:
    cdef ptrdiff_t plane = brick.outputs[1] * brick.outputs[2]
    return Strides(brick.outputs[0] * plane, plane, brick.outputs[2])


cdef inline const real *input_corner(
    const Window *axes, const Brick *brick, const View *x, ptrdiff_t channel
) noexcept nogil:
    """Of a brick that reads no padding."""
    cdef const real *corner = x.data + brick.image * x.strides[0] + channel * x.strides[1]
    cdef int a
    for a in range(3):
        corner += source_index(&axes[a], brick.first[a] * axes[a].stride) * x.strides[2 + a]
    return corner


cdef inline real *output_corner(
    const Window *axes, const Brick *brick, const View *out, ptrdiff_t channel
) noexcept nogil:
    cdef real *corner = out.data + brick.image * out.strides[0] + channel * out.strides[1]
    cdef int a
    for a in range(3):
        corner += (brick.first[a] - axes[a].start) * out.strides[2 + a]
    return corner


cdef Brick interior_of(const Window *axes, const Brick *brick, const ptrdiff_t *margins) noexcept nogil:
    """The outputs that read no padding, less enough to make each edge a margin wide. A side may be negative."""
    cdef Brick interior = brick[0]
    cdef const Window *axis
    cdef ptrdiff_t first, stop, end
    cdef int a
    for a in range(3):
        axis, first, end = &axes[a], brick.first[a], brick.first[a] + brick.outputs[a]
        if first * axis.stride < axis.before:
            first = max(ceil_div(axis.before, axis.stride), first + margins[a])
        stop = ceil_div(axis.before + axis.size - (axis.taps - 1) * axis.dilation, axis.stride)
        stop = min(stop, end - margins[a]) if stop < end else end
        interior.first[a], interior.outputs[a] = first, stop - first
    return interior


cdef void find_brick_lines(
    const Window *axes, const Brick *brick, const View *view, bint outputs, CacheLines *lines
) noexcept nogil:
    """The lines that a brick reads, short of its padding, or, for `outputs`, writes."""
    cdef ptrdiff_t first[3]
    cdef ptrdiff_t counts[3]
    cdef ptrdiff_t steps[3]
    cdef const Window *axis
    cdef ptrdiff_t image, z, y, start = brick.image * view.strides[0]
    cdef int a
    for a in range(3):
        axis = &axes[a]
        steps[a] = view.strides[2 + a]
        first[a], counts[a] = brick.first[a] - axis.start, brick.outputs[a]
        if not outputs:
            first[a] = brick.first[a] * axis.stride - axis.before - axis.origin
            counts[a] = (counts[a] - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1
            counts[a] = min(first[a] + counts[a], view.shape[2 + a]) - max(first[a], 0)
            if axis.taps == 1 and a < 2:  # the rows between are skipped
                counts[a], steps[a] = ceil_div(counts[a], axis.stride), steps[a] * axis.stride
        start += max(first[a], 0) * view.strides[2 + a]
    lines.count = 0
    for image in range(brick.images if steps[2] == 1 and counts[2] > 0 else 0):
        for z in range(counts[0]):
            for y in range(min(counts[1], MAX_LINES)):
                add_lines(lines, start + image * view.strides[0] + z * steps[0] + y * steps[1], counts[2])
