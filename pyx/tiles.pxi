# The tile grid. Each lane of a vector holds one tile, from any row of any image; the tables made here
# say where each lane reads and writes, and serve all channels.

cdef enum:
    MAX_ROWS = MAX_POINTS * MAX_POINTS
    MAX_TILE = MAX_ROWS * MAX_POINTS
    ROW_PIECES = MAX_POINTS // PIECE


cdef struct Grid:
    Axis axes[3]
    int kinds[3]  # the transform of each axis
    int points[3]
    int outputs[3]
    ptrdiff_t counts[3]  # tiles along each axis of one image


cdef struct Place:
    ptrdiff_t image
    ptrdiff_t first[3]  # the first output, counted in the whole array
    ptrdiff_t outputs[3]  # how many of its outputs exist


cdef Place place_of(const Grid *grid, ptrdiff_t tile) noexcept nogil:
    """With a dilation d, a tile takes every d-th value, and d tiles interleave."""
    cdef Place place
    cdef const Axis *axis
    cdef ptrdiff_t index, step
    cdef int a
    for a in range(2, -1, -1):
        axis = &grid.axes[a]
        index, tile, step = tile % grid.counts[a], tile // grid.counts[a], axis.dilation
        if step == 1:
            place.first[a] = axis.start + index * grid.outputs[a]
            place.outputs[a] = min(grid.outputs[a], axis.stop - place.first[a])
        else:
            place.first[a] = axis.start + index // step * step * grid.outputs[a] + index % step
            place.outputs[a] = min(grid.outputs[a], ceil_div(axis.stop - place.first[a], step))
    place.image = tile
    return place


cdef struct Sources:
    vec row_masks[MAX_ROWS]  # clear where a lane's row is zero padding
    vec column_masks[MAX_POINTS]
    vec outputs[3]  # Place.outputs of each lane
    ptrdiff_t rows[MAX_ROWS * LANES]  # the offset of each lane's first column
    ptrdiff_t columns[MAX_POINTS * LANES]  # from there to each column, for gathers
    Bounds reach  # of the loads, unless they gather
    bint contiguous  # every lane's columns are neighbours in memory
    bint padded


cdef void find_sources(
    const Grid *grid, const View *x, const ptrdiff_t *tiles, ptrdiff_t count, Sources *sources
) noexcept nogil:
    """Lanes past `count` repeat the last tile."""
    cdef ptrdiff_t indices[3][MAX_POINTS]
    cdef word *row_masks = <word *> sources.row_masks
    cdef word *column_masks = <word *> sources.column_masks
    cdef const Axis *axis
    cdef ptrdiff_t lane, row, start, offset, first_column
    cdef int a, i, z, y
    cdef bint present
    cdef Place place
    sources.contiguous = x.strides[4] == 1 and grid.axes[2].dilation == 1
    sources.padded = False
    sources.reach = Bounds(0, 0)
    for lane in range(LANES):
        place = place_of(grid, tiles[min(lane, count - 1)])
        for a in range(3):
            axis = &grid.axes[a]
            (<real *> &sources.outputs[a])[lane] = place.outputs[a]
            for i in range(grid.points[a]):
                indices[a][i] = source_index(axis, place.first[a] * axis.stride + i * axis.dilation)
                sources.padded |= indices[a][i] < 0
        first_column = place.first[2] * grid.axes[2].stride - grid.axes[2].before - grid.axes[2].origin
        for i in range(MAX_POINTS):
            present = i < grid.points[2] and indices[2][i] >= 0
            column_masks[i * LANES + lane] = -<word> present
            sources.columns[i * LANES + lane] = ((indices[2][i] if present else 0) - first_column) * x.strides[4]
            sources.contiguous &= not present or indices[2][i] == first_column + i
        start, row = place.image * x.strides[0] + first_column * x.strides[4], 0
        for z in range(grid.points[0]):
            for y in range(grid.points[1]):
                offset = start + max(indices[0][z], 0) * x.strides[2] + max(indices[1][y], 0) * x.strides[3]
                sources.rows[row * LANES + lane] = offset
                row_masks[row * LANES + lane] = -<word> (indices[0][z] >= 0 and indices[1][y] >= 0)
                sources.reach.first = min(sources.reach.first, offset)
                sources.reach.stop = max(sources.reach.stop, offset + MAX_POINTS)
                row += 1


cdef struct Single:
    ptrdiff_t offset
    ptrdiff_t index


cdef struct Targets:
    # Rows are stored in pieces, of which the last may overlap its neighbour; what is left, singly.
    real kept[MAX_TILE * LANES]  # for apply_post
    ptrdiff_t pieces[MAX_ROWS * ROW_PIECES * LANES]
    Single singles[MAX_TILE * LANES]
    ptrdiff_t single_count
    int row_pieces
    bint whole  # no piece is NOWHERE


cdef inline int piece_start(int piece, int width) noexcept nogil:
    return min(piece * PIECE, width - PIECE)


cdef void find_targets(
    const Grid *grid, const View *out, const ptrdiff_t *tiles, const unsigned char *skipped, ptrdiff_t count,
    bint marks_kept, Targets *targets,
) noexcept nogil:
    """Lanes past `count`, and those marked in `skipped`, store nothing."""
    cdef int width = grid.outputs[2]
    cdef ptrdiff_t steps[3]
    cdef ptrdiff_t lane, start, offset, row, present, covered, column
    cdef int a, z, y, piece
    cdef Place place
    for a in range(3):
        steps[a] = out.strides[2 + a] * grid.axes[a].dilation
    targets.row_pieces = ceil_div(width, PIECE) if width >= PIECE and steps[2] == 1 else 0
    targets.single_count = 0
    targets.whole = True
    for lane in range(LANES):
        place = place_of(grid, tiles[min(lane, count - 1)])
        if lane >= count or (skipped != NULL and skipped[lane]):
            place.outputs[0] = 0
        start, row = place.image * out.strides[0], 0
        for a in range(3):
            start += (place.first[a] - grid.axes[a].start) * out.strides[2 + a]
        for z in range(grid.outputs[0]):
            for y in range(grid.outputs[1]):
                offset = start + z * steps[0] + y * steps[1]
                present = place.outputs[2] if z < place.outputs[0] and y < place.outputs[1] else 0
                covered = 0
                for piece in range(targets.row_pieces):
                    column = piece_start(piece, width)
                    if column + PIECE <= present:
                        targets.pieces[(row * targets.row_pieces + piece) * LANES + lane] = offset + column
                        covered = column + PIECE
                    else:
                        targets.pieces[(row * targets.row_pieces + piece) * LANES + lane] = NOWHERE
                        targets.whole = False
                for column in range(covered, present):
                    targets.singles[targets.single_count] = Single(
                        offset + column * steps[2], (row * width + column) * LANES + lane
                    )
                    targets.single_count += 1
                if marks_kept:
                    for column in range(width):
                        targets.kept[(row * width + column) * LANES + lane] = column < present
                row += 1


cdef inline void store_pieces(
    bint whole, const Targets *targets, const real *values, int rows, int width, real *out, ptrdiff_t ahead
) noexcept nogil:
    cdef vec columns[PIECE]
    cdef const ptrdiff_t *offsets = &targets.pieces[0]
    cdef int row_pieces = targets.row_pieces
    cdef int row, piece, i, part
    for row in range(rows):
        for piece in range(row_pieces):
            for i in range(PIECE):
                columns[i] = vload(values + (row * width + piece_start(piece, width) + i) * LANES)
            vtranspose_pieces(columns)
            for part in range(LANES // PIECE):
                for i in range(PIECE):
                    if whole or offsets[part * PIECE + i] != NOWHERE:
                        vstore_piece(out + offsets[part * PIECE + i], columns[i], part)
                        if piece == 0 and i % 2 == 0:
                            prefetch_near(out + offsets[part * PIECE + i] + ahead)
            offsets += LANES


cdef void store_tiles(
    const Grid *grid, const Targets *targets, const real *values, real *out, ptrdiff_t ahead
) noexcept nogil:
    """Store one channel's [output][lane] values, and prefetch the same places `ahead` values on."""
    cdef int rows = grid.outputs[0] * grid.outputs[1]
    cdef ptrdiff_t i
    if targets.whole:
        store_pieces(True, targets, values, rows, grid.outputs[2], out, ahead)
    else:
        store_pieces(False, targets, values, rows, grid.outputs[2], out, ahead)
    for i in range(targets.single_count):
        out[targets.singles[i].offset] = values[targets.singles[i].index]
