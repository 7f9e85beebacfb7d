# Writes one channel of a vector of tiles from lanes to rows, by tables that serve all channels.

cdef enum:
    MAX_PIECES = MAX_ROWS * (MAX_POINTS // PIECE + 1)


cdef struct SingleValue:
    ptrdiff_t offset
    ptrdiff_t index


cdef struct RowPart:
    ptrdiff_t index  # of its first column among the values
    ptrdiff_t offsets[LANES]


cdef struct Targets:
    # Rows are stored in pieces, of which the last may overlap its neighbour; what is left, singly.
    ptrdiff_t piece_count, single_count
    bint whole  # no piece is NOWHERE in any lane
    RowPart pieces[MAX_PIECES]
    SingleValue singles[MAX_TILE * LANES]


cdef void find_targets(
    const TileGrid *grid, const View *out, const TilePosition *tiles, ptrdiff_t count, ptrdiff_t step, Verdict skipped,
    Targets *targets, real *kept,
) noexcept nogil:
    """For outputs that lie `step` values apart. Lanes past `count`, and skipped tiles, store nothing."""
    cdef int width = grid.outputs[2]
    cdef ptrdiff_t steps[3]
    cdef ptrdiff_t lane, start, offset, index, present, covered, column
    cdef int a, z, y, i, row_pieces
    cdef RowPart *piece
    cdef TilePosition tile
    for a in range(3):
        steps[a] = out.strides[2 + a] * grid.axes[a].dilation
    row_pieces = ceil_div(width, PIECE) if width >= PIECE and steps[2] == 1 else 0
    targets.piece_count, targets.single_count = grid.outputs[0] * grid.outputs[1] * row_pieces, 0
    targets.whole = True
    for lane in range(LANES):
        tile = tiles[min(lane, count - 1)]
        if lane >= count or tile.verdict == skipped:
            tile.outputs[0] = 0
        start, index, piece = tile.image * out.strides[0], 0, targets.pieces
        for a in range(3):
            start += (tile.first[a] - grid.axes[a].start) * out.strides[2 + a]
        for z in range(grid.outputs[0]):
            for y in range(grid.outputs[1]):
                offset = start + z * steps[0] + y * steps[1]
                present = tile.outputs[2] if z < tile.outputs[0] and y < tile.outputs[1] else 0
                covered = 0
                for i in range(row_pieces):
                    column = min(i * PIECE, width - PIECE)
                    piece.index = index + column * step
                    if column + PIECE <= present:
                        piece.offsets[lane], covered = offset + column, column + PIECE
                    else:
                        piece.offsets[lane], targets.whole = NOWHERE, False
                    piece += 1
                for column in range(covered, present):
                    targets.singles[targets.single_count] = SingleValue(
                        offset + column * steps[2], index + column * step + lane
                    )
                    targets.single_count += 1
                if kept != NULL:
                    for column in range(width):
                        kept[index + column * step + lane] = column < present
                index += width * step


cdef inline void store_pieces(
    bint whole, const Targets *targets, const real *values, ptrdiff_t step, real *out, real *next_out
) noexcept nogil:
    cdef vec columns[PIECE]
    cdef const RowPart *piece = &targets.pieces[0]
    cdef const RowPart *stop = piece + targets.piece_count
    cdef ptrdiff_t offset
    cdef int i, part
    while piece != stop:
        for i in range(PIECE):
            columns[i] = vload(values + piece.index + i * step)
        vtranspose_pieces(columns)
        for i in range(PIECE):
            for part in range(LANES // PIECE):
                offset = piece.offsets[part * PIECE + i]
                if whole or offset != NOWHERE:
                    vstore_piece(out + offset, columns[i], part)
                    if i % TILES_PER_LINE == 0:
                        prefetch_near(next_out + offset)
        piece += 1


cdef void store_tiles(
    const Targets *targets, const real *values, ptrdiff_t step, real *out, real *next_out
) noexcept nogil:
    """Store one channel of a vector of tiles, and prefetch their place in the next."""
    cdef ptrdiff_t i
    if targets.whole:
        store_pieces(True, targets, values, step, out, next_out)
    else:
        store_pieces(False, targets, values, step, out, next_out)
    for i in range(targets.single_count):
        out[targets.singles[i].offset] = values[targets.singles[i].index]
        if i % PIECE == 0:
            prefetch_near(next_out + targets.singles[i].offset)
