# Copies a brick's input into scratch, padded and with strides taken out, so that each term of a direct
# sum is one constant offset. planning.staging has the layout.


cdef inline ptrdiff_t staged_rows(const Staging *staging) noexcept nogil:
    return staging.copies[0] * staging.copies[1] * staging.images * staging.extents[0] * staging.extents[1]


cdef inline Strides staged_strides(const Staging *staging) noexcept nogil:
    cdef ptrdiff_t plane = staging.extents[1] * staging.pitch
    return Strides(staging.extents[0] * plane, plane, staging.pitch)


cdef inline ptrdiff_t staged_extent(const Staging *staging, const Brick *brick, int axis) noexcept nogil:
    return brick.outputs[axis] + staging.extents[axis] - staging.brick[axis]


cdef inline ptrdiff_t staged_position(
    const Staging *staging, const Brick *brick, int axis, ptrdiff_t copy, ptrdiff_t index
) noexcept nogil:
    return (brick.first[axis] + index) * staging.axes[axis].stride + copy * staging.copy_steps[axis]


cdef ptrdiff_t find_rows(const Staging *staging, const Brick *brick, const View *x, Offsets *rows) noexcept nogil:
    """Each row to stage, in the order of the targets. Returns how many there are."""
    cdef Strides steps = staged_strides(staging)
    cdef ptrdiff_t copy, image, z, y, plane, row, count = 0
    for copy in range(staging.copies[0] * staging.copies[1]):
        for image in range(brick.images):
            for z in range(staged_extent(staging, brick, 0)):
                plane = source_index(&staging.axes[0], staged_position(staging, brick, 0, copy // staging.copies[1], z))
                for y in range(staged_extent(staging, brick, 1)):
                    row = source_index(
                        &staging.axes[1], staged_position(staging, brick, 1, copy % staging.copies[1], y)
                    )
                    rows[count].source = NOWHERE if plane < 0 or row < 0 else (
                        (brick.image + image) * x.strides[0] + plane * x.strides[2] + row * x.strides[3]
                    )
                    rows[count].target = copy * staging.volume + image * steps.image + z * steps.plane + y * steps.row
                    count += 1
    return count


cdef struct Span:
    # One copy of the x axis.
    ptrdiff_t start  # its first padded position
    ptrdiff_t extent
    ptrdiff_t left, right  # the columns between are inside the input,
    ptrdiff_t first, step  # and column i is at first + i * step in its row


cdef Span span_of(const Staging *staging, const Brick *brick, ptrdiff_t copy, const View *x) noexcept nogil:
    cdef const Window *axis = &staging.axes[2]
    cdef Span span
    span.start = staged_position(staging, brick, 2, copy, 0)
    span.extent = min(staged_extent(staging, brick, 2), ceil_div(positions_end(axis) - span.start, axis.stride))
    span.left = max(0, min(span.extent, ceil_div(axis.before - span.start, axis.stride)))
    span.right = max(span.left, min(span.extent, ceil_div(axis.before + axis.size - span.start, axis.stride)))
    span.step = axis.stride * x.strides[4]
    span.first = source_index(axis, span.start + span.left * axis.stride) * x.strides[4] - span.left * span.step
    return span


cdef inline void fill_zeros(real *target, ptrdiff_t start, ptrdiff_t stop) noexcept nogil:
    """In whole vectors."""
    while start < stop:
        vstore(target + start, vopaque(vsplat(0)))
        start += LANES


cdef void gather_row(const Span *span, const real *source, real *target) noexcept nogil:
    """Reads nothing but the values themselves."""
    cdef ptrdiff_t offsets[LANES]
    cdef ptrdiff_t i
    for i in range(LANES):
        offsets[i] = i * span.step
    fill_zeros(target, 0, span.left)
    i = span.left
    while i + LANES <= span.right:
        vstore(target + i, vgather(source + i * span.step, offsets))
        i += LANES
    while i < span.right:
        target[i] = source[i * span.step]
        i += 1
    fill_zeros(target, span.right, span.extent)


cdef inline vec load_every(int step, const real *source) noexcept nogil:
    return vopaque(vload(source)) if step == 1 else vload_even(source)


cdef inline vec lanes_between(ptrdiff_t first, ptrdiff_t stop) noexcept nogil:
    cdef real numbers[LANES]
    cdef int lane
    for lane in range(LANES):
        numbers[lane] = lane
    return vand(vless(vsplat(first - 1), vload(numbers)), vless(vload(numbers), vsplat(stop)))


cdef inline const Offsets *stage_rows_by(
    int step, int vectors, const Span *span, const real *values, Bounds bounds, const Offsets *rows,
    const Offsets *stop, real *staged,
) noexcept nogil:
    """In so many vectors or, for zero, any number; the first and last are masked to make the padding.

    Returns the first row whose loads would leave the array.
    """
    cdef ptrdiff_t head = 0 if vectors else span.left & -LANES
    cdef ptrdiff_t tail = (vectors - 1) * LANES if vectors else (span.right - 1) & -LANES
    cdef ptrdiff_t i, extent = vectors * LANES or span.extent
    cdef ptrdiff_t lowest = bounds.first - head * step, highest = bounds.stop - (tail + LANES) * step
    cdef vec head_mask = lanes_between(span.left - head, span.right - head)
    cdef vec tail_mask = lanes_between(span.left - tail, span.right - tail)
    cdef const real *source
    cdef real *target
    while rows != stop:
        target = staged + rows.target
        if lowest <= rows.source <= highest:
            source = values + rows.source
            fill_zeros(target, 0, head)
            vstore(target + head, vand(load_every(step, source + head * step), head_mask))
            i = head + LANES
            while i < tail:
                vstore(target + i, load_every(step, source + i * step))
                i += LANES
            vstore(target + tail, vand(load_every(step, source + tail * step), tail_mask))
            fill_zeros(target, tail + LANES, extent)
        elif rows.source == NOWHERE:
            fill_zeros(target, 0, extent)
        else:
            break
        rows += 1
    return rows


cdef inline const Offsets *stage_rows_of(
    int step, const Span *span, const real *values, Bounds bounds, const Offsets *rows, const Offsets *stop,
    real *staged
) noexcept nogil:
    """A loop over a short row would cost more than its copies."""
    cdef ptrdiff_t vectors = ceil_div(span.extent, LANES)
    if span.left < LANES and ceil_div(span.right, LANES) == vectors:
        if vectors == 2:
            return stage_rows_by(step, 2, span, values, bounds, rows, stop, staged)
        if vectors == 3:
            return stage_rows_by(step, 3, span, values, bounds, rows, stop, staged)
        if vectors == 4:
            return stage_rows_by(step, 4, span, values, bounds, rows, stop, staged)
    return stage_rows_by(step, 0, span, values, bounds, rows, stop, staged)


cdef void stage_rows(
    const Span *span, const real *values, Bounds bounds, const Offsets *rows, ptrdiff_t count, real *staged
) noexcept nogil:
    """One copy of one channel. A row may spill into the next, which follows it."""
    cdef const Offsets *stop = rows + count
    while rows < stop:
        if span.step == 1 and span.left < span.right:
            rows = stage_rows_of(1, span, values, bounds, rows, stop, staged)
        elif span.step == 2 and span.left < span.right:
            rows = stage_rows_of(2, span, values, bounds, rows, stop, staged)
        if rows == stop:
            break
        if rows.source == NOWHERE:
            fill_zeros(staged + rows.target, 0, span.extent)
        else:
            gather_row(span, values + rows.source, staged + rows.target)
        rows += 1


cdef void stage_boundary(
    const Window *axis, const Span *span, const real *values, ptrdiff_t stride, const Offsets *rows, ptrdiff_t count,
    real *staged,
) noexcept nogil:
    """The columns outside the input, where they are not zero."""
    cdef ptrdiff_t offsets[LINE]
    cdef ptrdiff_t row, column, columns, i = 0 if span.left else span.right
    cdef const real *source
    cdef real *target
    while i < span.extent:
        columns = min(<ptrdiff_t> LINE, (span.left if i < span.left else span.extent) - i)  # a cache line at a time
        for column in range(columns):
            offsets[column] = source_index(axis, span.start + (i + column) * axis.stride) * stride
        for row in range(count):
            if rows[row].source != NOWHERE:
                source, target = values + rows[row].source, staged + rows[row].target + i
                for column in range(columns):
                    target[column] = source[offsets[column]]
        i = span.right if i + columns == span.left else i + columns


cdef void stage_brick(
    const Staging *staging, const Brick *brick, const View *x, Bounds bounds, ptrdiff_t first_channel,
    ptrdiff_t channels, const Offsets *rows, ptrdiff_t count, real *staged,
) noexcept nogil:
    cdef ptrdiff_t copy, channel, base
    cdef real *target
    cdef Span span
    for copy in range(staging.copies[2]):
        span = span_of(staging, brick, copy, x)
        target = staged + copy * staged_rows(staging) * staging.pitch
        for channel in range(first_channel, first_channel + channels):
            base = channel * x.strides[1] + span.first
            stage_rows(&span, x.data + base, Bounds(bounds.first - base, bounds.stop - base), rows, count, target)
            if staging.axes[2].boundary != CONSTANT:
                stage_boundary(&staging.axes[2], &span, x.data + base - span.first, x.strides[4], rows, count, target)
            target += staging.channel_stride
