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


cdef inline void copy_even(real *target, const real *source, ptrdiff_t count) noexcept nogil:
    """In whole vectors."""
    cdef ptrdiff_t i = 0
    while i < count:
        vstore(target + i, vload_even(source + 2 * i))
        i += LANES


cdef inline void copy_strided(real *target, const real *source, ptrdiff_t count, ptrdiff_t step) noexcept nogil:
    cdef ptrdiff_t offsets[LANES]
    cdef ptrdiff_t i
    for i in range(LANES):
        offsets[i] = i * step
    for i in range(count // LANES):
        vstore(target + i * LANES, vgather(source + i * LANES * step, offsets))
    for i in range(count - count % LANES, count):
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
    cdef ptrdiff_t last_safe = bounds.stop - base - first - (right - left + LANES) * step
    cdef ptrdiff_t count = staged_rows(staging)
    cdef bint zeros_outside = axis.boundary == CONSTANT
    cdef const real *values = x.data + base
    cdef const real *inside = values + first * x.strides[4]
    cdef ptrdiff_t row, i, offset
    for row in range(count):
        offset = rows[row]
        if offset == NOWHERE:
            fill_zeros(target + row * pitch, extent)
            continue
        if zeros_outside:
            fill_zeros(target + row * pitch, left)
        if step == 1 and offset <= last_safe:
            copy_vectors(target + row * pitch + left, inside + offset, right - left)
        elif step == 2 and offset + first <= last_safe:
            copy_even(target + row * pitch + left, inside + offset, right - left)
        else:
            copy_strided(target + row * pitch + left, inside + offset, right - left, step)
        if zeros_outside:
            fill_zeros(target + row * pitch + right, extent - right)
    i = 0 if left else right
    while i < extent and not zeros_outside:
        offset = source_index(axis, start + i * axis.stride) * x.strides[4]
        for row in range(count):
            if rows[row] != NOWHERE:
                target[row * pitch + i] = values[rows[row] + offset]
        i = right if i + 1 == left else i + 1


cdef void find_block_lines(
    const Staging *staging, const Block *block, const View *view, bint outputs, Lines *lines
) noexcept nogil:
    """The lines that a block reads, short of its padding, or, for `outputs`, writes."""
    cdef ptrdiff_t first[3]
    cdef ptrdiff_t counts[3]
    cdef ptrdiff_t steps[3]
    cdef const Axis *axis
    cdef ptrdiff_t image, z, y, start = block.image * view.strides[0]
    cdef int a
    for a in range(3):
        axis = &staging.axes[a]
        steps[a] = view.strides[2 + a]
        first[a], counts[a] = block.first[a] - axis.start, block.outputs[a]
        if not outputs:
            first[a] = block.first[a] * axis.stride - axis.before - axis.origin
            counts[a] = (counts[a] - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1
            counts[a] = min(first[a] + counts[a], view.shape[2 + a]) - max(first[a], 0)
            if axis.taps == 1 and a < 2:  # the rows between are skipped
                counts[a], steps[a] = ceil_div(counts[a], axis.stride), steps[a] * axis.stride
        start += max(first[a], 0) * view.strides[2 + a]
    if counts[2] == steps[1]:
        counts[1], counts[2] = 1, counts[1] * counts[2]
    lines.count = 0
    for image in range(block.images if steps[2] == 1 and counts[2] > 0 else 0):
        for z in range(counts[0]):
            for y in range(min(counts[1], MAX_LINES)):
                add_lines(lines, start + image * view.strides[0] + z * steps[0] + y * steps[1], counts[2])


cdef inline real *block_corner(
    const Staging *staging, const Block *block, const View *out, ptrdiff_t channel
) noexcept nogil:
    cdef real *corner = out.data + block.image * out.strides[0] + channel * out.strides[1]
    cdef int axis
    for axis in range(3):
        corner += (block.first[axis] - staging.axes[axis].start) * out.strides[2 + axis]
    return corner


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


cdef void store_block(
    const Staging *staging, const Block *block, const real *sums, const View *out, ptrdiff_t channel
) noexcept nogil:
    cdef ptrdiff_t rows = block.outputs[1], count = block.outputs[2], pitch = staging.pitch
    cdef ptrdiff_t row_stride = out.strides[3]
    cdef real *corner = block_corner(staging, block, out, channel)
    cdef real *target
    cdef const real *source
    cdef ptrdiff_t image, z, y
    if count == pitch == row_stride:
        rows, count = 1, rows * count
    for image in range(block.images):
        for z in range(block.outputs[0]):
            source = sums + (image * staging.extents[0] + z) * staging.extents[1] * pitch
            target = corner + image * out.strides[0] + z * out.strides[2]
            for y in range(rows):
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
