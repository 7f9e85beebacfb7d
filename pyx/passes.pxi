# The transforms of one vector of tiles, in one channel: a pass per axis, through L1.
# The generated specialised.pxi compiles each pass for each kind of transform, as `<name>_of[kind]`.


cdef struct Pass:
    # Lines run along the middle axis of [outer][line][inner]. Vectors lie `step` values apart.
    const real *source
    real *target
    ptrdiff_t step  # in I' or O'; the scratch side is dense
    ptrdiff_t outer, inner
    ptrdiff_t ahead  # prefetch this many values on
    real bias
    # For load_rows alone.
    const Sources *sources
    bint gathers
    Evidence *evidence
    const real *shares  # for support and for energy


ctypedef void (*PassFunction)(const Pass *job) noexcept nogil


cdef inline vec witness(vec value, vec share, vec *magnitude, vec squares) noexcept nogil:
    """Give the guard its evidence of one pixel. Returns the sum of squares so far."""
    magnitude[0] = vfma(vabs(value), share, magnitude[0])
    return vopaque(vfma(value, value, squares))


cdef inline void add_energy(const Pass *job, const vec *squares) noexcept nogil:
    cdef vec share = vsplat(job.shares[1])
    job.evidence.energy = vfma(vmul(vadd(squares[0], squares[1]), share), share, job.evidence.energy)


cdef inline void load_rows_if(bint padded, int kind, const Pass *job) noexcept nogil:
    cdef int points = points_of(kind)
    cdef vec x[MAX_POINTS]
    cdef vec y[MAX_POINTS]
    cdef vec squares[2]
    cdef vec share = vsplat(job.shares[0])
    cdef vec *magnitudes = job.evidence.magnitudes
    cdef const Sources *sources = job.sources
    cdef const ptrdiff_t *offsets = &sources.rows[0]
    cdef const real *channel = job.source
    cdef const real *later = channel + job.ahead
    cdef real *target = job.target
    cdef ptrdiff_t row, step = job.step
    cdef int piece, i
    squares[0] = squares[1] = vsplat(0)
    for row in range(job.outer):
        for i in range(LANES // 2):
            prefetch_near(later + offsets[2 * i + 1])
        for piece in range(ceil_div(points, PIECE)):
            for i in range(PIECE):
                x[piece * PIECE + i] = vload_pieces(channel + piece * PIECE, offsets + i)
            vtranspose_pieces(x + piece * PIECE)
        for i in range(points):
            if padded:
                x[i] = vand(x[i], vand(sources.row_masks[row], sources.column_masks[i]))
            squares[i % 2] = witness(x[i], share, magnitudes + i, squares[i % 2])
        transform_line(kind, x, y)
        for i in range(points):
            vstore(target, y[i])
            target += step
        offsets += LANES
        magnitudes += points
    add_energy(job, squares)


cdef inline void load_rows(int kind, const Pass *job) noexcept nogil:
    """Read the tiles' rows into lanes, give the guard its evidence, and transform along x."""
    if job.sources.padded:
        load_rows_if(True, kind, job)
    else:
        load_rows_if(False, kind, job)


cdef inline void transform_lines(int kind, const Pass *job) noexcept nogil:
    cdef int points = points_of(kind)
    cdef vec x[MAX_POINTS]
    cdef vec y[MAX_POINTS]
    cdef ptrdiff_t inner = job.inner, step = job.step, ahead = job.ahead
    cdef const real *source
    cdef real *target
    cdef ptrdiff_t outer, _line
    cdef int i
    for outer in range(job.outer):
        source = job.source + outer * points * inner * LANES
        target = job.target + outer * points * inner * step
        for _line in range(inner):
            for i in range(points):
                x[i] = vload(source + i * inner * LANES)
            transform_line(kind, x, y)
            for i in range(points):
                vstore(target + i * inner * step, y[i])
            if ahead:
                for i in range(points):
                    prefetch_near(target + i * inner * step + ahead)
            source += LANES
            target += step


cdef inline void restore_lines(int kind, const Pass *job) noexcept nogil:
    cdef int points = points_of(kind), outputs = outputs_of(kind)
    cdef vec x[MAX_POINTS]
    cdef vec y[MAX_POINTS]
    cdef vec bias = vsplat(job.bias)
    cdef ptrdiff_t inner = job.inner, step = job.step, ahead = job.ahead
    cdef const real *source
    cdef real *target
    cdef ptrdiff_t outer, _line
    cdef int i
    for outer in range(job.outer):
        source = job.source + outer * points * inner * step
        target = job.target + outer * outputs * inner * LANES
        for _line in range(inner):
            for i in range(points):
                x[i] = vload(source + i * inner * step)
            if ahead:
                for i in range(points):
                    prefetch_near(source + i * inner * step + ahead)
            restore_line(kind, x, y)
            for i in range(outputs):
                vstore(target + i * inner * LANES, vadd(y[i], bias))
            source += step
            target += LANES


include "specialised.pxi"


cdef struct Buffers:
    real first[MAX_TILE * LANES + 4 * LINE]  # the spare lines keep the two off the same cache sets
    real second[MAX_TILE * LANES]


cdef void gather_rows(int kind, const Pass *job, real *gathered) noexcept nogil:
    """The same bits as load_rows, for tiles whose columns are not neighbours in memory."""
    cdef int points = points_of(kind)
    cdef const Sources *sources = job.sources
    cdef ptrdiff_t offsets[LANES]
    cdef vec squares[2]
    cdef vec share = vsplat(job.shares[0])
    cdef vec value
    cdef Pass lines = job[0]
    cdef ptrdiff_t row, pixel = 0
    cdef int i, lane
    squares[0] = squares[1] = vsplat(0)
    for row in range(job.outer):
        for i in range(points):
            for lane in range(LANES):
                offsets[lane] = sources.rows[row * LANES + lane] + sources.columns[i * LANES + lane]
            value = vand(vgather(job.source, offsets), vand(sources.row_masks[row], sources.column_masks[i]))
            squares[i % 2] = witness(value, share, job.evidence.magnitudes + pixel, squares[i % 2])
            vstore(gathered + pixel * LANES, value)
            pixel += 1
    add_energy(job, squares)
    lines.source, lines.inner, lines.ahead = gathered, 1, 0
    transform_lines_of[kind](&lines)


cdef inline void read_rows(int kind, const Pass *rows, Buffers *buffers) noexcept nogil:
    if rows.gathers:
        gather_rows(kind, rows, buffers.second)
    else:
        load_rows_of[kind](rows)


cdef inline int first_axis(const Grid *grid) noexcept nogil:
    """The outermost axis that has a transform."""
    return 0 if grid.points[0] > 1 else 1 if grid.points[1] > 1 else 2


cdef inline void transform_tiles(
    const Grid *grid, Pass *rows, Buffers *buffers, real *points, ptrdiff_t step, ptrdiff_t ahead
) noexcept nogil:
    """I' = Bᵀ I B. `rows` says where I is; the points of I' go `step` values apart."""
    cdef int last = first_axis(grid)
    cdef Pass lines
    cdef int axis
    rows.outer = lines.outer = grid.points[0] * grid.points[1]
    rows.target, rows.step = (points, step) if last == 2 else (<real *> buffers.first, <ptrdiff_t> LANES)
    read_rows(grid.kinds[2], rows, buffers)
    lines.source, lines.inner = buffers.first, grid.points[2]
    for axis in range(1, last - 1, -1):
        lines.outer = grid.points[0] if axis == 1 else 1
        if axis == last:
            lines.target, lines.step, lines.ahead = points, step, ahead
        else:
            lines.target, lines.step, lines.ahead = buffers.second, LANES, 0
        transform_lines_of[grid.kinds[axis]](&lines)
        lines.source = lines.target
        lines.inner *= grid.points[axis]


cdef inline real *restore_tiles(
    const Grid *grid, const real *points, ptrdiff_t step, ptrdiff_t ahead, real bias, Buffers *buffers
) noexcept nogil:
    """O = Aᵀ O' A + bias, as [output][lane] in one of the buffers."""
    cdef Pass lines
    cdef int axis
    lines.source, lines.step, lines.ahead, lines.outer = points, step, ahead, 1
    for axis in range(first_axis(grid), 3):
        lines.inner = (grid.points[1] if axis < 1 else 1) * (grid.points[2] if axis < 2 else 1)
        lines.target = <real *> buffers.second if axis == 1 else <real *> buffers.first
        lines.bias = bias if axis == 2 else 0
        restore_lines_of[grid.kinds[axis]](&lines)
        lines.source, lines.step, lines.ahead = lines.target, LANES, 0
        lines.outer *= grid.outputs[axis]
    return lines.target
