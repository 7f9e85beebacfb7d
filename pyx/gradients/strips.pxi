# The gradient of the weights sums over tiles, so here the lanes of a vector are channels. A strip is a few tiles that
# follow each other along x. It is staged once, as [z][y][x][lane], and its tiles share their overlaps.

cdef enum:
    STRIP_PITCH = (STRIP_TILES * MAX_POINTS | 1) * LANES  # odd, so that the rows fall in different cache sets


cdef struct TileStrip:
    ptrdiff_t image
    ptrdiff_t first[3]  # output
    ptrdiff_t number, tiles  # of its first tile, and how many it has


cdef struct GradientOperand:
    # The input, or the gradient of the output.
    View array
    const Window *axes
    const ptrdiff_t *extents  # of a tile
    # The weights of a tile's energy.
    const real *row_weights  # of values
    const real *column_weights  # of squares
    real *energies  # [vector][tile], of all tiles
    real *points  # of one Q group: [point][span of channels][tile][channel]
    ptrdiff_t span, point_step


cdef inline ptrdiff_t strips_in_row(const GradientPlan *plan) noexcept nogil:
    return ceil_div(plan.grid.counts[2], plan.strip_tiles)


cdef inline ptrdiff_t first_tile_of(const GradientPlan *plan, ptrdiff_t strip) noexcept nogil:
    return strip // strips_in_row(plan) * plan.grid.counts[2] + strip % strips_in_row(plan) * plan.strip_tiles


cdef TileStrip strip_from(const GradientPlan *plan, ptrdiff_t tile, ptrdiff_t most) noexcept nogil:
    """With a dilation, the tiles along an axis are numbered phase by phase."""
    cdef const TileGrid *grid = &plan.grid
    cdef TileStrip strip
    cdef int a
    strip.number, strip.tiles = tile, min(most, grid.counts[2] - tile % grid.counts[2])
    for a in range(2, -1, -1):
        strip.first[a] = tile % grid.counts[a] * grid.outputs[a] * plan.output_axes[a].dilation
        tile //= grid.counts[a]
        strip.first[a] += tile % plan.phases[a]
        tile //= plan.phases[a]
    strip.image = tile
    return strip


cdef inline ptrdiff_t strip_index(
    const GradientOperand *operand, const TileStrip *strip, int a, ptrdiff_t i
) noexcept nogil:
    return source_index(operand.axes + a, strip.first[a] * operand.axes[a].stride + i * operand.axes[a].dilation)


cdef inline ptrdiff_t strip_row(
    const GradientOperand *operand, const TileStrip *strip, ptrdiff_t z, ptrdiff_t y
) noexcept nogil:
    """Its offset in a channel, or NOWHERE for zero padding."""
    cdef const ptrdiff_t *strides = &operand.array.strides[0]
    z, y = strip_index(operand, strip, 0, z), strip_index(operand, strip, 1, y)
    return NOWHERE if z < 0 or y < 0 else strip.image * strides[0] + z * strides[2] + y * strides[3]


cdef struct StripColumns:
    ptrdiff_t count
    ptrdiff_t first, stop  # those that are not padding
    ptrdiff_t offset, step  # of the first of them in a row, and to the next


cdef StripColumns strip_columns(
    const TileGrid *grid, const GradientOperand *operand, const TileStrip *strip
) noexcept nogil:
    cdef const Window *axis = operand.axes + 2
    cdef ptrdiff_t start = strip.first[2] * axis.stride - axis.before
    cdef ptrdiff_t end = min(axis.size, positions_end(axis) - axis.before)
    cdef StripColumns columns
    columns.count = (strip.tiles - 1) * grid.outputs[2] + operand.extents[2]
    columns.first = min(columns.count, ceil_div(max(0, -start), axis.dilation))
    columns.stop = max(columns.first, min(columns.count, ceil_div(max(0, end - start), axis.dilation)))
    columns.offset = (start + columns.first * axis.dilation) * operand.array.strides[4]
    columns.step = axis.dilation * operand.array.strides[4]
    return columns


cdef void stage_strip(
    const TileGrid *grid, const GradientOperand *operand, const TileStrip *strip, ptrdiff_t vector, real *staged
) noexcept nogil:
    """Lanes past the last channel repeat it."""
    cdef const View *array = &operand.array
    cdef const real *channels[LANES]
    cdef ptrdiff_t lanes[LANES]
    cdef StripColumns columns = strip_columns(grid, operand, strip)
    cdef ptrdiff_t z, y, i, row, index, inside = columns.stop - columns.first
    cdef bint lanes_follow = array.strides[1] == 1 and (vector + 1) * LANES <= array.shape[1]
    cdef real *target
    for i in range(LANES):
        lanes[i] = min(vector * LANES + i, array.shape[1] - 1) * array.strides[1]
        channels[i] = array.data + lanes[i]
    for z in range(operand.extents[0]):
        for y in range(operand.extents[1]):
            row, target = strip_row(operand, strip, z, y), staged + (z * grid.points[1] + y) * STRIP_PITCH
            if row == NOWHERE:
                for i in range(columns.count):
                    vstore(target + i * LANES, vsplat(0))
                continue
            for i in range(columns.count - inside):
                if i >= columns.first:
                    i += inside
                index = strip_index(operand, strip, 2, i)
                vstore(
                    target + i * LANES,
                    vsplat(0) if index < 0 else vgather(array.data + row + index * array.strides[4], lanes),
                )
            row, target = row + columns.offset, target + columns.first * LANES
            if lanes_follow:
                for i in range(inside):
                    vstore(target + i * LANES, vload(channels[0] + row + i * columns.step))
            elif columns.step == 1:
                rows_into_lanes(channels, row, inside, target)
            else:
                for i in range(inside):
                    vstore(target + i * LANES, vgather(array.data + row + i * columns.step, lanes))


cdef Prefetcher strip_prefetcher(
    const TileGrid *grid, const GradientOperand *operand, const TileStrip *strip, ptrdiff_t vector, CacheLines *lines
) noexcept nogil:
    cdef StripColumns columns = strip_columns(grid, operand, strip)
    cdef ptrdiff_t z, y, row, length = (columns.stop - columns.first - 1) * columns.step + 1
    lines.count = 0
    for z in range(operand.extents[0] if operand.array.strides[4] == 1 and length > 0 else 0):
        for y in range(operand.extents[1]):
            row = strip_row(operand, strip, z, y)
            if row != NOWHERE:
                add_lines(lines, row + columns.offset, length)
    cdef Prefetcher prefetcher = prefetcher_for(
        lines, &operand.array, vector * LANES, min(<ptrdiff_t> LANES, operand.array.shape[1] - vector * LANES)
    )
    prefetcher.quota = MAX_QUOTA
    return prefetcher
