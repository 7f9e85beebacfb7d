# The rows of a brick, on their way from a source to a target, and the vectors that cover them.


cdef struct RowCopy:
    ptrdiff_t images, planes, rows, width
    Strides source, target


cdef inline RowCopy rows_of(const Brick *brick, Strides source, Strides target) noexcept nogil:
    return RowCopy(brick.images, brick.outputs[0], brick.outputs[1], brick.outputs[2], source, target)


cdef inline RowCopy joined(RowCopy copy) noexcept nogil:
    """With rows that follow each other without a gap on both sides as one."""
    if copy.source.row == copy.target.row == copy.width:
        copy.width, copy.rows = copy.width * copy.rows, 1
    if copy.rows == 1 and copy.source.plane == copy.target.plane == copy.width:
        copy.width, copy.planes = copy.width * copy.planes, 1
    if copy.rows == copy.planes == 1 and copy.source.image == copy.target.image == copy.width:
        copy.width, copy.images = copy.width * copy.images, 1
    return copy


cdef inline ptrdiff_t vectors_of(const RowCopy *copy) noexcept nogil:
    return copy.images * copy.planes * copy.rows * ceil_div(copy.width, LANES)


cdef inline ptrdiff_t list_bands(RowCopy copy, ptrdiff_t height, Offsets *bands) noexcept nogil:
    """Bands of so many rows. A plane's last overlaps the one before, or spills where there is none."""
    cdef ptrdiff_t image, plane, index, row, count = ceil_div(copy.rows, height)
    cdef Offsets *band = bands + count
    cdef Offsets corner
    for index in range(count):
        row = max(0, min(index * height, copy.rows - height))
        bands[index] = Offsets(row * copy.source.row, row * copy.target.row)
    for image in range(copy.images):
        for plane in range(image == 0, copy.planes):
            corner.source = image * copy.source.image + plane * copy.source.plane
            corner.target = image * copy.target.image + plane * copy.target.plane
            for index in range(count):
                band[0] = Offsets(corner.source + bands[index].source, corner.target + bands[index].target)
                band += 1
    return band - bands


cdef struct Walk:
    const Offsets *band
    ptrdiff_t x
    ptrdiff_t last  # where a band's last vector starts: it overlaps the one before, or spills


cdef inline Walk walk_over(const Offsets *bands, ptrdiff_t width) noexcept nogil:
    return Walk(bands, 0, max(0, width - LANES))


cdef inline Offsets next_vector(Walk *walk) noexcept nogil:
    cdef const Offsets *band = walk.band
    cdef ptrdiff_t x = walk.x
    walk.x += LANES
    if x >= walk.last:
        x, walk.x, walk.band = walk.last, 0, band + 1
    return Offsets(band.source + x, band.target + x)


cdef inline void copy_row(real *target, const real *source, ptrdiff_t count) noexcept nogil:
    """Exactly `count` values: the last store overlaps the one before."""
    cdef ptrdiff_t i = 0
    if count >= LANES:
        while i < count - LANES:
            vstore(target + i, vopaque(vload(source + i)))
            i += LANES
        vstore(target + count - LANES, vload(source + count - LANES))
    elif count >= PIECE:
        for i in range(LANES // PIECE):
            memcpy(target + min(i * PIECE, count - PIECE), source + min(i * PIECE, count - PIECE), 16)
    else:
        for i in range(min(count, PIECE)):
            target[i] = source[i]


cdef void copy_rows(RowCopy copy, const real *source, real *target) noexcept nogil:
    cdef ptrdiff_t image, plane, row
    for image in range(copy.images):
        for plane in range(copy.planes):
            for row in range(copy.rows):
                copy_row(
                    target + image * copy.target.image + plane * copy.target.plane + row * copy.target.row,
                    source + image * copy.source.image + plane * copy.source.plane + row * copy.source.row,
                    copy.width,
                )
