# The rows of a block, on their way from a source to a target, and the vectors that cover them.


cdef struct Route:
    ptrdiff_t images, planes, rows, width
    Steps source, target


cdef struct Strip:
    # Where a row, or a vector of it, starts.
    ptrdiff_t source, target


cdef inline Route route_of(const Block *block, Steps source, Steps target) noexcept nogil:
    return Route(block.images, block.outputs[0], block.outputs[1], block.outputs[2], source, target)


cdef inline Route joined(Route route) noexcept nogil:
    """With rows that follow each other without a gap on both sides as one."""
    if route.source.row == route.target.row == route.width:
        route.width, route.rows = route.width * route.rows, 1
    if route.rows == 1 and route.source.plane == route.target.plane == route.width:
        route.width, route.planes = route.width * route.planes, 1
    if route.rows == route.planes == 1 and route.source.image == route.target.image == route.width:
        route.width, route.images = route.width * route.images, 1
    return route


cdef inline ptrdiff_t vectors_of(const Route *route) noexcept nogil:
    return route.images * route.planes * route.rows * ceil_div(route.width, LANES)


cdef inline ptrdiff_t list_bands(Route route, ptrdiff_t height, Strip *bands) noexcept nogil:
    """Bands of so many rows. A plane's last overlaps the one before, or spills where there is none."""
    cdef ptrdiff_t image, plane, index, row, count = ceil_div(route.rows, height)
    cdef Strip *band = bands + count
    cdef Strip corner
    for index in range(count):
        row = max(0, min(index * height, route.rows - height))
        bands[index] = Strip(row * route.source.row, row * route.target.row)
    for image in range(route.images):
        for plane in range(image == 0, route.planes):
            corner.source = image * route.source.image + plane * route.source.plane
            corner.target = image * route.target.image + plane * route.target.plane
            for index in range(count):
                band[0] = Strip(corner.source + bands[index].source, corner.target + bands[index].target)
                band += 1
    return band - bands


cdef struct Walk:
    const Strip *band
    ptrdiff_t x
    ptrdiff_t last  # where a band's last vector starts: it overlaps the one before, or spills


cdef inline Walk walk_over(const Strip *bands, ptrdiff_t width) noexcept nogil:
    return Walk(bands, 0, max(0, width - LANES))


cdef inline Strip next_strip(Walk *walk) noexcept nogil:
    cdef const Strip *band = walk.band
    cdef ptrdiff_t x = walk.x
    walk.x += LANES
    if x >= walk.last:
        x, walk.x, walk.band = walk.last, 0, band + 1
    return Strip(band.source + x, band.target + x)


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


cdef void copy_along(Route route, const real *source, real *target) noexcept nogil:
    cdef ptrdiff_t image, plane, row
    for image in range(route.images):
        for plane in range(route.planes):
            for row in range(route.rows):
                copy_row(
                    target + image * route.target.image + plane * route.target.plane + row * route.target.row,
                    source + image * route.source.image + plane * route.source.plane + row * route.source.row,
                    route.width,
                )
