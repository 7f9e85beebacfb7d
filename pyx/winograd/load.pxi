# Reads one channel of a vector of tiles into lanes, and gives the guard its sums on the way.


cdef struct LoadJob:
    const real *channel
    ptrdiff_t channel_step  # to the next, which is prefetched
    const TileGrid *grid
    const Sources *sources
    bint gathers  # the tiles are not regular, or whole loads would leave the array
    PixelSums *pixel_sums
    const real *shares  # for the support and for the error
    real *pixels
    ptrdiff_t step  # between them


cdef inline vec gather_pixel(const real *channel, const ptrdiff_t *rows, const ptrdiff_t *columns) noexcept nogil:
    cdef ptrdiff_t offsets[LANES]
    cdef int lane
    for lane in range(LANES):
        offsets[lane] = rows[lane] + columns[lane]
    return vgather(channel, offsets)


cdef inline void read_rows_by(int columns, bint gathers, bint padded, const LoadJob *job) noexcept nogil:
    cdef vec x[MAX_POINTS + PIECE]
    cdef vec support_share = vsplat(job.shares[0]), error_share = vsplat(job.shares[1])
    cdef vec weighted
    cdef const Sources *sources = job.sources
    cdef const SourceRow *row = &sources.rows[0]
    cdef const SourceRow *stop = row + job.grid.points[0] * job.grid.points[1]
    cdef const real *corners[LANES]
    cdef PixelSums *pixel_sums = job.pixel_sums
    cdef real *pixels = job.pixels
    cdef ptrdiff_t step = job.step, channel_step = job.channel_step
    cdef int piece, i
    for i in range(0 if gathers else LANES):
        corners[i] = opaque(job.channel + sources.corners[i])
    while row != stop:
        for i in range(LANES):
            if i % TILES_PER_LINE == 0:
                prefetch_near(
                    (job.channel + row.starts[i] + sources.columns[columns // 2][i] if gathers
                     else corners[i] + row.offset + PIECE) + channel_step
                )
        for piece in range(ceil_div(columns, PIECE)):
            if not gathers:
                for i in range(PIECE):
                    x[i] = vload_pieces(corners + i, row.offset + piece * PIECE)
                vtranspose_pieces(x)
            for i in range(min(<int> PIECE, columns - piece * PIECE)):
                if gathers:
                    x[i] = gather_pixel(job.channel, row.starts, sources.columns[piece * PIECE + i])
                if padded:
                    x[i] = vand(x[i], vand(row.mask, sources.column_masks[piece * PIECE + i]))
                vstore(pixels, x[i])
                pixels = opaque(pixels + step)
                weighted = vmul(x[i], error_share)
                pixel_sums.magnitude = vfma(vabs(x[i]), support_share, pixel_sums.magnitude)
                pixel_sums.energy = vfma(weighted, weighted, pixel_sums.energy)
                pixel_sums += 1
        pixel_sums = <PixelSums *> opaque(<real *> pixel_sums)
        row += 1


cdef inline void read_columns(int columns, const LoadJob *job) noexcept nogil:
    if job.gathers:
        read_rows_by(columns, True, True, job)
    elif job.sources.padded:
        read_rows_by(columns, False, True, job)
    else:
        read_rows_by(columns, False, False, job)


cdef void read_rows(const LoadJob *job) noexcept nogil:
    """The number of columns is a constant in each branch, which keeps a row in registers."""
    cdef int columns = job.grid.points[2]
    if columns == 9:
        read_columns(9, job)
    elif columns == 8:
        read_columns(8, job)
    elif columns == 7:
        read_columns(7, job)
    elif columns == 6:
        read_columns(6, job)
    elif columns == 5:
        read_columns(5, job)
    elif columns == LEAST_COLUMNS:
        read_columns(LEAST_COLUMNS, job)
    else:
        read_rows_by(columns, True, True, job)
