# Copies a block's input into scratch, padded and with strides taken out, so that each term of a direct
# sum is one constant offset; and copies finished rows to the output. planning.staging has the layout.


cdef struct Staging:
    Axis axes[3]
    ptrdiff_t images  # per block
    ptrdiff_t block[3]  # outputs per block
    ptrdiff_t extents[3]  # staged positions: the block and its halo
    ptrdiff_t copies[3]  # of each axis, each starting at another position,
    ptrdiff_t copy_steps[3]  # this far from the one before
    ptrdiff_t pitch  # from row to row
    ptrdiff_t volume  # of one copy
    ptrdiff_t channel_stride


cdef struct Block:
    ptrdiff_t image, images
    ptrdiff_t first[3]
    ptrdiff_t outputs[3]


cdef inline ptrdiff_t staged_rows(const Staging *staging) noexcept nogil:
    return staging.copies[0] * staging.copies[1] * staging.images * staging.extents[0] * staging.extents[1]


cdef inline ptrdiff_t staged_position(
    const Staging *staging, const Block *block, int axis, ptrdiff_t copy, ptrdiff_t index
) noexcept nogil:
    return (block.first[axis] + index) * staging.axes[axis].stride + copy * staging.copy_steps[axis]


cdef void find_rows(const Staging *staging, const Block *block, const View *x, ptrdiff_t *rows) noexcept nogil:
    """The offset in x of each staged row."""
    cdef ptrdiff_t copy_z, copy_y, image, z, y, plane, row
    for copy_z in range(staging.copies[0]):
        for copy_y in range(staging.copies[1]):
            for image in range(staging.images):
                for z in range(staging.extents[0]):
                    plane = source_index(&staging.axes[0], staged_position(staging, block, 0, copy_z, z))
                    for y in range(staging.extents[1]):
                        row = source_index(&staging.axes[1], staged_position(staging, block, 1, copy_y, y))
                        rows[0] = NOWHERE if plane < 0 or row < 0 or image >= block.images else (
                            (block.image + image) * x.strides[0] + plane * x.strides[2] + row * x.strides[3]
                        )
                        rows += 1


cdef inline void fill_zeros(real *target, ptrdiff_t count) noexcept nogil:
    """In whole vectors."""
    cdef ptrdiff_t i = 0
    while i < count:
        vstore(target + i, vopaque(vsplat(0)))
        i += LANES


cdef inline void copy_vectors(real *target, const real *source, ptrdiff_t count) noexcept nogil:
    """In whole vectors."""
    cdef ptrdiff_t i = 0
    while i < count:
        vstore(target + i, vopaque(vload(source + i)))
        i += LANES


cdef inline void copy_strided(real *target, const real *source, ptrdiff_t count, ptrdiff_t step) noexcept nogil:
    cdef ptrdiff_t i
    if step == 2:  # a constant lets the compiler load whole vectors
        for i in range(count):
            target[i] = source[2 * i]
    else:
        for i in range(count):
            target[i] = source[step * i]


cdef void stage_copy(
    const Staging *staging, const Block *block, ptrdiff_t copy, const View *x, Bounds bounds, ptrdiff_t channel,
    const ptrdiff_t *rows, real *target,
) noexcept nogil:
    """One copy of the x axis, of all rows of one channel. A row may spill into the next, which follows it."""
    cdef const Axis *axis = &staging.axes[2]
    cdef ptrdiff_t start = staged_position(staging, block, 2, copy, 0)
    cdef ptrdiff_t extent = min(staging.extents[2], ceil_div(positions_end(axis) - start, axis.stride))
    # The columns from `left` to `right` are inside the input, and neighbours in x.
    cdef ptrdiff_t left = max(0, min(extent, ceil_div(axis.before - start, axis.stride)))
    cdef ptrdiff_t first = source_index(axis, start + left * axis.stride) if left < extent else -1
    cdef ptrdiff_t right = max(left, min(extent, ceil_div(axis.before + axis.size - start, axis.stride)))
    cdef ptrdiff_t step = axis.stride * x.strides[4], pitch = staging.pitch
    cdef ptrdiff_t base = channel * x.strides[1]
    cdef ptrdiff_t last_safe = bounds.stop - (right - left) - LANES - first
    cdef bint zeros_outside = axis.boundary == CONSTANT
    cdef const real *source
    cdef ptrdiff_t row, i
    for row in range(staged_rows(staging)):
        if rows[row] == NOWHERE:
            fill_zeros(target, extent)
        else:
            source = x.data + base + rows[row]
            if zeros_outside:
                fill_zeros(target, left)
            if step == 1 and base + rows[row] <= last_safe:
                copy_vectors(target + left, source + first, right - left)
            else:
                copy_strided(target + left, source + first * x.strides[4], right - left, step)
            if zeros_outside:
                fill_zeros(target + right, extent - right)
            else:
                for i in range(left):
                    target[i] = source[source_index(axis, start + i * axis.stride) * x.strides[4]]
                for i in range(right, extent):
                    target[i] = source[source_index(axis, start + i * axis.stride) * x.strides[4]]
        target += pitch


cdef inline void copy_row(real *target, const real *source, ptrdiff_t count) noexcept nogil:
    """Exactly `count` values: the last store overlaps the one before."""
    cdef ptrdiff_t i
    if count >= LANES:
        copy_vectors(target, source, count - LANES)
        vstore(target + count - LANES, vload(source + count - LANES))
    elif count >= PIECE:
        for i in range(LANES // PIECE):
            memcpy(target + min(i * PIECE, count - PIECE), source + min(i * PIECE, count - PIECE), 16)
    else:
        for i in range(min(count, PIECE)):
            target[i] = source[i]


cdef inline void stream_row(real *target, const real *source, ptrdiff_t count) noexcept nogil:
    """Whole cache lines go past the caches, which saves reading them first."""
    cdef ptrdiff_t head = (-<size_t> target) % LINE_BYTES // REAL_BYTES
    cdef ptrdiff_t stop = count - (count - head) % LINE
    cdef ptrdiff_t i = head
    copy_row(target, source, head)
    while i < stop:
        vstream(target + i, vload(source + i))
        i += LANES
    copy_row(target + stop, source + stop, count - stop)


cdef void store_block(
    const Staging *staging, const Block *block, const real *sums, const View *out, ptrdiff_t channel, bint streams
) noexcept nogil:
    cdef ptrdiff_t rows = block.outputs[1], count = block.outputs[2], pitch = staging.pitch
    cdef ptrdiff_t row_stride = out.strides[3]
    cdef real *corner = out.data + block.image * out.strides[0] + channel * out.strides[1]
    cdef real *target
    cdef const real *source
    cdef ptrdiff_t image, z, y
    cdef int axis
    for axis in range(3):
        corner += (block.first[axis] - staging.axes[axis].start) * out.strides[2 + axis]
    if count == pitch == row_stride:
        rows, count = 1, rows * count
    streams &= count >= 8 * LINE
    for image in range(block.images):
        for z in range(block.outputs[0]):
            source = sums + (image * staging.extents[0] + z) * staging.extents[1] * pitch
            target = corner + image * out.strides[0] + z * out.strides[2]
            for y in range(rows):
                if streams:
                    stream_row(target + y * row_stride, source + y * pitch, count)
                else:
                    copy_row(target + y * row_stride, source + y * pitch, count)


cdef void mark_outputs(const Staging *staging, const Block *block, real *kept) noexcept nogil:
    """For apply_post: 1 where a staged position is a real output."""
    cdef ptrdiff_t image, z, y, x
    fill_zeros(kept, staging.volume)
    for image in range(block.images):
        for z in range(block.outputs[0]):
            for y in range(block.outputs[1]):
                for x in range(block.outputs[2]):
                    kept[((image * staging.extents[0] + z) * staging.extents[1] + y) * staging.pitch + x] = 1
