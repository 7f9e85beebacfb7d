# The transforms of a few vectors of tiles, in one channel: a pass per axis, through [pixel][vector] buffers
# in L1. Short, separate loops run faster than one fused loop, whose chains outgrow the CPU's window.
# The generated specialised_passes.pxi compiles each pass for each kind of transform, as `<name>_of[kind]`.


cdef struct PassSide:
    # Where a pass reads or writes, in values.
    real *start
    ptrdiff_t point  # from one point of a line to the next
    ptrdiff_t run  # from one run of lines to the next


cdef struct Pass:
    PassSide source, target
    ptrdiff_t runs, lines  # the lines of a run are neighbouring vectors
    real bias


cdef inline void pass_lines(bint restores, int kind, const Pass *job) noexcept nogil:
    cdef vec x[MAX_POINTS]
    cdef vec bias = vsplat(job.bias)
    cdef PassSide source = job.source, target = job.target
    cdef ptrdiff_t _run, _line, runs = job.runs, lines = job.lines, source_step = LANES, target_step = LANES
    cdef const real *values
    cdef real *results
    cdef int i
    if lines == 1:  # as one run, since starting each would cost half as much as its line
        runs, lines, source_step, target_step = 1, runs, source.run, target.run
    for _run in range(runs):
        values, results = source.start, target.start
        for _line in range(lines):
            for i in range(points_of(kind)):
                x[i] = vopaque(vload(values + i * source.point))
            if restores:
                restore_line(kind, x, results, target.point, bias)
            else:
                transform_line(kind, x, results, target.point)
            values, results = opaque(values + source_step), opaque(results + target_step)
        source.start += source.run
        target.start += target.run


cdef inline void transform_lines(int kind, const Pass *job) noexcept nogil:
    pass_lines(False, kind, job)


cdef inline void restore_lines(int kind, const Pass *job) noexcept nogil:
    pass_lines(True, kind, job)


include "specialised_passes.pxi"


cdef struct PassBuffers:
    real first[MAX_TILE * LANES + 4 * LINE]  # the spare lines keep the two off the same cache sets
    real second[MAX_TILE * LANES]


cdef inline ptrdiff_t vectors_at_once(const TileGrid *grid) noexcept nogil:
    """A whole panel of small tiles, which spreads the cost of each pass's start; else what L1 holds."""
    cdef ptrdiff_t points = grid.points[0] * grid.points[1] * grid.points[2]
    return PANEL_VECTORS if points * LANES * REAL_BYTES <= 5120 and points * PANEL_VECTORS <= MAX_TILE else 1


cdef inline int first_axis(const TileGrid *grid) noexcept nogil:
    """The outermost axis that has a transform."""
    return 0 if grid.points[0] > 1 else 1 if grid.points[1] > 1 else 2


cdef inline void transform_tiles(
    const TileGrid *grid, real *pixels, ptrdiff_t vectors, real *points, ptrdiff_t step
) noexcept nogil:
    """I' = Bᵀ I B, in place but for the last pass, whose points go `step` values apart."""
    cdef int last = first_axis(grid)
    cdef ptrdiff_t width = vectors * LANES, inner = 1
    cdef Pass lines
    cdef int axis
    for axis in range(2, last, -1):
        lines.runs, lines.lines = grid.points[0] * (grid.points[1] if axis == 2 else 1), inner * vectors
        lines.source = lines.target = PassSide(pixels, inner * width, grid.points[axis] * inner * width)
        transform_lines_of[grid.kinds[axis]](&lines)
        inner *= grid.points[axis]
    lines.runs, lines.lines = inner, vectors
    lines.source, lines.target = PassSide(pixels, inner * width, width), PassSide(points, inner * step, step)
    transform_lines_of[grid.kinds[last]](&lines)


cdef inline real *restore_tiles(
    const TileGrid *grid, real *points, ptrdiff_t step, ptrdiff_t vectors, real bias, PassBuffers *buffers
) noexcept nogil:
    """O = Aᵀ O' A + bias, as [output][vector] in one of the buffers."""
    cdef int first = first_axis(grid)
    cdef ptrdiff_t width = vectors * LANES, outer = 1
    cdef ptrdiff_t inner
    cdef real *target
    cdef Pass lines
    cdef int axis
    for axis in range(first, 3):
        inner = (grid.points[1] if axis < 1 else 1) * (grid.points[2] if axis < 2 else 1)
        target = <real *> buffers.second if axis == 1 else <real *> buffers.first
        if axis == first:
            lines.runs, lines.lines = inner, vectors
            lines.source, lines.target = PassSide(points, inner * step, step), PassSide(target, inner * width, width)
        else:
            lines.runs, lines.lines = outer, inner * vectors
            lines.source = PassSide(points, inner * width, grid.points[axis] * inner * width)
            lines.target = PassSide(target, inner * width, grid.outputs[axis] * inner * width)
        lines.bias = bias if axis == 2 else 0
        restore_lines_of[grid.kinds[axis]](&lines)
        points = target
        outer *= grid.outputs[axis]
    return points
