# The tile grid. Each lane of a vector holds one tile, from any row of any image; the tables made here
# say where each lane reads, and serve all channels.

cdef enum:
    MAX_ROWS = MAX_POINTS * MAX_POINTS
    MAX_TILE = MAX_ROWS * MAX_POINTS
    LEAST_COLUMNS = 4  # narrower tiles are always gathered
    TILES_PER_LINE = PIECE // 2  # at least, where they follow each other along x


cdef enum Verdict:  # the guard's
    PASSED
    FAILED
    BLANK  # all zero, for which both routes give the same bits


cdef struct TilePosition:
    ptrdiff_t image
    ptrdiff_t first[3]  # the first output, counted in the whole array
    ptrdiff_t outputs[3]  # how many of its outputs exist
    Verdict verdict


cdef inline void position_along(const TileGrid *grid, int a, ptrdiff_t index, TilePosition *tile) noexcept nogil:
    """With a dilation d, a tile takes every d-th value, and d tiles interleave."""
    cdef const Window *axis = &grid.axes[a]
    cdef ptrdiff_t step = axis.dilation
    if step == 1:
        tile.first[a] = axis.start + index * grid.outputs[a]
        tile.outputs[a] = min(grid.outputs[a], axis.stop - tile.first[a])
    else:
        tile.first[a] = axis.start + index // step * step * grid.outputs[a] + index % step
        tile.outputs[a] = min(grid.outputs[a], ceil_div(axis.stop - tile.first[a], step))


cdef void list_tiles(const TileGrid *grid, ptrdiff_t first, ptrdiff_t count, TilePosition *tiles) noexcept nogil:
    """Of so many tiles, numbered along x, y, z and the batch."""
    cdef ptrdiff_t i, row, column = first % grid.counts[2]
    cdef TilePosition tile
    tile.verdict = PASSED
    for i in range(count):
        if i == 0 or column == 0:
            row = (first + i) // grid.counts[2]
            position_along(grid, 1, row % grid.counts[1], &tile)
            position_along(grid, 0, row // grid.counts[1] % grid.counts[0], &tile)
            tile.image = row // grid.counts[1] // grid.counts[0]
        position_along(grid, 2, column, &tile)
        tiles[i] = tile
        column = column + 1 if column + 1 < grid.counts[2] else 0


cdef inline bint share_rows(const TilePosition *a, const TilePosition *b) noexcept nogil:
    return a.image == b.image and a.first[0] == b.first[0] and a.first[1] == b.first[1]


cdef inline bint find_indices(const TileGrid *grid, const TilePosition *tile, int a, ptrdiff_t *indices) noexcept nogil:
    """The source_index of each point along an axis. Returns whether any is zero padding."""
    cdef Window axis = grid.axes[a]
    cdef ptrdiff_t signs = 0
    cdef int i
    for i in range(grid.points[a]):
        indices[i] = source_index(&axis, tile.first[a] * axis.stride + i * axis.dilation)
        signs |= indices[i]
    return signs < 0


cdef struct SourceRow:
    vec mask  # clear where a lane's row is zero padding
    ptrdiff_t offset  # from the corner of a regular tile
    ptrdiff_t starts[LANES]  # for gathers


cdef struct Sources:
    SourceRow rows[MAX_ROWS]
    vec column_masks[MAX_POINTS]
    ptrdiff_t columns[MAX_POINTS][LANES]  # from the start of a row, for gathers
    # Regular tiles lie in the array as they are, but for zero padding, which is read from beyond the edge.
    bint regular
    ptrdiff_t corners[LANES]
    Bounds reach  # of their loads
    bint padded


cdef inline ptrdiff_t row_offset(const TileGrid *grid, const View *x, ptrdiff_t z, ptrdiff_t y) noexcept nogil:
    return z * grid.axes[0].dilation * x.strides[2] + y * grid.axes[1].dilation * x.strides[3]


cdef bint find_inner_sources(
    const TileGrid *grid, const View *x, const TilePosition *tiles, ptrdiff_t count, Sources *sources
) noexcept nogil:
    """Declines unless all loads stay within their own rows. Then no masks and no tables for gathers are needed."""
    cdef const Window *axis
    cdef ptrdiff_t lane, first, extent, z, y
    cdef int a
    if x.strides[4] != 1 or grid.axes[2].dilation > 1 or grid.points[2] < LEAST_COLUMNS or count < LANES:
        return False
    for lane in range(LANES):
        sources.corners[lane] = tiles[lane].image * x.strides[0]
        for a in range(3):
            axis = &grid.axes[a]
            extent = (grid.points[a] - 1) * axis.dilation + 1 + (a == 2) * PIECE
            first = tiles[lane].first[a] * axis.stride - axis.before
            if not axis.origin <= first <= min(axis.size, positions_end(axis) - axis.before) - extent:
                return False
            sources.corners[lane] += (first - axis.origin) * x.strides[2 + a]
    for z in range(grid.points[0]):
        for y in range(grid.points[1]):
            sources.rows[z * grid.points[1] + y].offset = row_offset(grid, x, z, y)
    sources.reach, sources.padded, sources.regular = Bounds(0, 0), False, True
    return True


cdef void find_sources(
    const TileGrid *grid, const View *x, const TilePosition *tiles, ptrdiff_t count, Sources *sources
) noexcept nogil:
    """Lanes past `count` repeat the last tile."""
    cdef ptrdiff_t indices[3][MAX_POINTS]
    cdef ptrdiff_t firsts[3]
    cdef ptrdiff_t offsets[3][MAX_POINTS * LANES]
    cdef word masks[3][MAX_POINTS * LANES]
    cdef const Window *axes = &grid.axes[0]
    cdef const TilePosition *tile
    cdef ptrdiff_t lane, index, start
    cdef bint padded = False, regular = x.strides[4] == 1 and axes[2].dilation == 1
    cdef SourceRow *row = sources.rows
    cdef Bounds corners = Bounds(~NOWHERE, NOWHERE), rows = Bounds(0, 0)
    cdef int a, i, z, y
    if find_inner_sources(grid, x, tiles, count, sources):
        return
    for lane in range(LANES):
        tile = tiles + min(lane, count - 1)
        for a in range(2 if lane and share_rows(tile, tiles + min(lane - 1, count - 1)) else 0, 3):
            padded |= find_indices(grid, tile, a, indices[a])
            firsts[a] = tile.first[a] * axes[a].stride - axes[a].before - axes[a].origin
            for i in range(grid.points[a]):
                regular &= indices[a][i] < 0 or indices[a][i] == firsts[a] + i * axes[a].dilation
        sources.corners[lane] = tile.image * x.strides[0]
        for a in range(3):
            start = tile.image * x.strides[0] if a == 0 else 0
            for i in range(grid.points[a]):
                index = indices[a][i]
                masks[a][i * LANES + lane] = -<word> (index >= 0)
                offsets[a][i * LANES + lane] = start + max(index, 0) * x.strides[2 + a]
            sources.corners[lane] += firsts[a] * x.strides[2 + a]
        corners = Bounds(min(corners.first, sources.corners[lane]), max(corners.stop, sources.corners[lane]))
    for z in range(grid.points[0]):
        for y in range(grid.points[1]):
            row.mask = vand(vload(<real *> masks[0] + z * LANES), vload(<real *> masks[1] + y * LANES))
            row.offset = row_offset(grid, x, z, y)
            for lane in range(LANES):
                row.starts[lane] = offsets[0][z * LANES + lane] + offsets[1][y * LANES + lane]
            rows = Bounds(min(rows.first, row.offset), max(rows.stop, row.offset))
            row += 1
    for i in range(grid.points[2]):
        sources.column_masks[i] = vload(<real *> masks[2] + i * LANES)
    memcpy(sources.columns, offsets[2], grid.points[2] * LANES * sizeof(ptrdiff_t))
    sources.reach = Bounds(corners.first + rows.first, corners.stop + rows.stop + grid.points[2] + PIECE)
    sources.padded, sources.regular = padded, regular


cdef void find_lines(
    const TileGrid *grid, const View *view, bint outputs, const TilePosition *tiles, ptrdiff_t count, CacheLines *lines
) noexcept nogil:
    """The lines that these tiles read or, for `outputs`, write."""
    cdef ptrdiff_t indices[2][MAX_POINTS]
    cdef int sides[2]
    cdef const Window *axis = &grid.axes[2]
    cdef const TilePosition *end = tiles + count
    cdef const TilePosition *last
    cdef ptrdiff_t first, stop, start
    cdef int a, i, z, y
    lines.count = 0
    while tiles < end and view.strides[4] == 1:
        last = tiles
        while last + 1 < end and share_rows(tiles, last + 1) and (
            0 < last[1].first[2] - last.first[2] <= grid.outputs[2] * axis.dilation
        ):
            last += 1
        first, stop = tiles.first[2], last.first[2] + (last.outputs[2] - 1) * axis.dilation + 1
        if outputs:
            first, stop = first - axis.start, stop - axis.start
        else:
            first = max(0, first * axis.stride - axis.before - axis.origin)
            stop = min(view.shape[4], (stop - 1) * axis.stride + axis.taps - axis.before - axis.origin)
        for a in range(2):
            sides[a] = tiles.outputs[a] if outputs else grid.points[a]
            if outputs:
                for i in range(sides[a]):
                    indices[a][i] = tiles.first[a] - grid.axes[a].start + i * grid.axes[a].dilation
            else:
                find_indices(grid, tiles, a, indices[a])
        for z in range(sides[0] if first < stop else 0):
            for y in range(sides[1]):
                if indices[0][z] >= 0 and indices[1][y] >= 0:
                    start = indices[0][z] * view.strides[2] + indices[1][y] * view.strides[3] + first
                    add_lines(lines, tiles.image * view.strides[0] + start, stop - first)
        tiles = last + 1
