# Copies between arrays whose values follow each other along different axes, as where the channels come last.

cdef enum:
    STRETCH = 16 * LANES  # so many columns at a time keep the lines of both arrays in L1
    PIECES_AT_ONCE = 4  # a line of each row, since rows that lie 2ⁿ values apart evict each other from L1


cdef struct TransposeJob:
    View source, target  # the source is contiguous along y, and the target along x
    TaskCounter tasks


cdef void transpose_stretch(
    const real *source, ptrdiff_t source_step, real *target, ptrdiff_t target_step, ptrdiff_t rows, ptrdiff_t columns
) noexcept nogil:
    """The last piece of rows and the last vector of columns overlap those before."""
    cdef const real *starts[LANES]
    cdef vec values[PIECE]
    cdef ptrdiff_t piece, vector, row, column
    cdef int i
    for i in range(LANES):
        starts[i] = source + i * source_step
    for piece in range(ceil_div(rows, PIECE)):
        row = min(piece * PIECE, rows - PIECE)
        for vector in range(ceil_div(columns, LANES)):
            column = min(vector * LANES, columns - LANES)
            for i in range(PIECE):
                values[i] = vload_pieces(starts + i, column * source_step + row)
            vtranspose_pieces(values)
            for i in range(PIECE):
                vstore(target + (row + i) * target_step + column, values[i])


cdef inline void pieces_into_lanes(int pieces, const real **rows, ptrdiff_t offset, real *target) noexcept nogil:
    cdef vec values[PIECES_AT_ONCE * PIECE]
    cdef int piece, i
    for i in range(PIECE):
        for piece in range(pieces):
            values[piece * PIECE + i] = vload_pieces(rows + i, offset + piece * PIECE)
    for piece in range(pieces):
        vtranspose_pieces(values + piece * PIECE)
        for i in range(PIECE):
            vstore(target + (piece * PIECE + i) * LANES, values[piece * PIECE + i])


cdef void rows_into_lanes(const real **rows, ptrdiff_t offset, ptrdiff_t count, real *target) noexcept nogil:
    """So many values of one row for each lane, as [value][lane]. The last piece overlaps the one before."""
    cdef ptrdiff_t i, column = 0
    if count < PIECE:
        for i in range(count * LANES):
            target[i] = rows[i % LANES][offset + i // LANES]
        return
    while column + PIECES_AT_ONCE * PIECE <= count:
        pieces_into_lanes(PIECES_AT_ONCE, rows, offset + column, target + column * LANES)
        column += PIECES_AT_ONCE * PIECE
    while column < count:
        column = min(column, count - PIECE)
        pieces_into_lanes(1, rows, offset + column, target + column * LANES)
        column += PIECE


cdef inline real *plane_at(const View *view, ptrdiff_t plane) noexcept nogil:
    return (
        view.data + plane // view.shape[2] // view.shape[1] * view.strides[0]
        + plane // view.shape[2] % view.shape[1] * view.strides[1] + plane % view.shape[2] * view.strides[2]
    )


cdef void transpose_stretches(void *shared, int _thread) noexcept nogil:
    cdef TransposeJob *job = <TransposeJob *> shared
    cdef ptrdiff_t columns = job.target.shape[4], stretches = ceil_div(columns, STRETCH), first
    cdef TaskRange share = TaskRange(0, 0)
    while next_task(&job.tasks, &share):
        first = min(share.task % stretches * STRETCH, columns - LANES)
        transpose_stretch(
            plane_at(&job.source, share.task // stretches) + first * job.source.strides[4], job.source.strides[4],
            plane_at(&job.target, share.task // stretches) + first, job.target.strides[3],
            job.target.shape[3], min(<ptrdiff_t> STRETCH, columns - first),
        )


def copy_transposed(target, source, int threads):
    """Both have five axes and one shape, with at least 128 bits along y and a vector along x."""
    cdef TransposeJob job
    job.source, job.target = view_of(source, False), view_of(target, True)
    planes = target.shape[0] * target.shape[1] * target.shape[2]
    job.tasks = TaskCounter(planes * ceil_div(target.shape[4], STRETCH), 0, threads)
    with nogil:
        run_threads(transpose_stretches, &job, threads)
