# Reads one channel of a vector of tiles into lanes, and gives the guard its evidence on the way.


cdef struct Reading:
    const real *channel
    const Sources *sources
    ptrdiff_t rows
    int columns
    bint gathers  # the columns are not neighbours in memory, or a whole load would leave the array
    Evidence *evidence
    const real *shares  # for support and for energy
    real *pixels
    ptrdiff_t step  # between them


cdef inline void read_rows_by(int columns, bint gathers, bint padded, const Reading *job) noexcept nogil:
    cdef vec x[MAX_POINTS + PIECE]
    cdef vec even = vsplat(0), odd = vsplat(0), share = vsplat(job.shares[0])
    cdef real *magnitudes = <real *> job.evidence.magnitudes
    cdef const Sources *sources = job.sources
    cdef const ptrdiff_t *offsets = &sources.rows[0]
    cdef const real *channel = job.channel
    cdef real *pixels = job.pixels
    cdef ptrdiff_t places[LANES]
    cdef ptrdiff_t row, step = job.step
    cdef int piece, i, lane
    for row in range(job.rows):
        if not gathers:
            for piece in range(ceil_div(columns, PIECE)):
                for i in range(PIECE):
                    x[piece * PIECE + i] = vload_pieces(channel + piece * PIECE, offsets + i)
                vtranspose_pieces(x + piece * PIECE)
        for i in range(columns):
            if gathers:
                for lane in range(LANES):
                    places[lane] = offsets[lane] + sources.columns[i * LANES + lane]
                x[i] = vgather(channel, places)
            if padded:
                x[i] = vand(x[i], vand(sources.row_masks[row], sources.column_masks[i]))
            vstore(pixels, x[i])
            pixels += step
            vstore(magnitudes + i * LANES, vfma(vabs(x[i]), share, vload(magnitudes + i * LANES)))
            if i % 2:
                odd = vfma(x[i], x[i], odd)
            else:
                even = vfma(x[i], x[i], even)
        offsets += LANES
        magnitudes += columns * LANES
    share = vsplat(job.shares[1])
    job.evidence.energy = vfma(vmul(vadd(even, odd), share), share, job.evidence.energy)


cdef inline void load_rows(int columns, const Reading *job) noexcept nogil:
    if job.sources.padded:
        read_rows_by(columns, False, True, job)
    else:
        read_rows_by(columns, False, False, job)


cdef void read_rows(const Reading *job) noexcept nogil:
    """The number of columns is a constant in each branch, which keeps a row in registers."""
    if job.gathers:
        read_rows_by(job.columns, True, True, job)
    elif job.columns == 8:
        load_rows(8, job)
    elif job.columns == 9:
        load_rows(9, job)
    elif job.columns == 7:
        load_rows(7, job)
    elif job.columns == 6:
        load_rows(6, job)
    elif job.columns == 5:
        load_rows(5, job)
    elif job.columns == 4:
        load_rows(4, job)
    else:
        read_rows_by(job.columns, False, True, job)
