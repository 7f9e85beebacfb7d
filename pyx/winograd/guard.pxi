# The accuracy guard. Winograd's error follows all the values of a tile, while the promise is relative to each
# output's own window; a tile with an output where the two differ too much is redone. docs/accuracy.md has the rule.

from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON, FLT_MIN


cdef struct Guard:
    # planning.guard.Guard, which explains these. Without a guard, all but the first are NULL.
    const real *channel_shares  # [channel][for the support, for the error]
    const real *tap_shares  # [tap][as it is, squared]
    const real *bounds  # [bound][of the sum, of the norm]
    const real *amplifications  # [axis][output][pixel], MAX_POINTS apart


cdef struct PixelSums:
    # Of one pixel of a vector of tiles, over the channels so far.
    vec magnitude  # Σ share · |x|
    vec energy  # Σ (share · x)²


cdef inline int points_in(const TileGrid *grid) noexcept nogil:
    return grid.points[0] * grid.points[1] * grid.points[2]


cdef void clear_pixel_sums(const TileGrid *grid, PixelSums *pixel_sums) noexcept nogil:
    cdef int pixel
    for pixel in range(points_in(grid)):
        pixel_sums[pixel].magnitude = pixel_sums[pixel].energy = vsplat(0)


cdef void add_pixel_sums(const TileGrid *grid, PixelSums *totals, const PixelSums *more) noexcept nogil:
    cdef int pixel
    for pixel in range(points_in(grid)):
        totals[pixel].magnitude = vadd(totals[pixel].magnitude, more[pixel].magnitude)
        totals[pixel].energy = vadd(totals[pixel].energy, more[pixel].energy)


cdef inline vec root_or_more(vec square) noexcept nogil:
    """At most 6% more, by halving the exponent. A square root would block the A64FX's pipe for a hundred cycles."""
    cdef word half_of_one = 127 << 22 if REAL_BYTES == 4 else <word> (1023LL << 51)
    return vsub_words(vshift_words(square, 1), vsplat_word(-half_of_one - 1))


cdef void amplify_along(
    const TileGrid *grid, const real *amplifications, int axis, ptrdiff_t outer, ptrdiff_t inner, const vec *pixels,
    vec *outputs,
) noexcept nogil:
    """Along the middle axis of [outer][pixel][inner]. All outputs of a line are summed at once, as registers."""
    cdef ptrdiff_t line, pixel, i, points = grid.points[axis], count = grid.outputs[axis]
    cdef const real *matrix = amplifications + axis * MAX_POINTS * MAX_POINTS
    cdef vec totals[MAX_POINTS - 1]
    cdef vec energy
    cdef int output
    for line in range(outer):
        for i in range(inner):
            for output in range(MAX_POINTS - 1):
                totals[output] = vsplat(0)
            for pixel in range(points):
                energy = pixels[(line * points + pixel) * inner + i]
                for output in range(MAX_POINTS - 1):
                    totals[output] = vfma(energy, vsplat(matrix[output * MAX_POINTS + pixel]), totals[output])
            for output in range(MAX_POINTS - 1):
                if output < count:
                    outputs[(line * count + output) * inner + i] = totals[output]


cdef const vec *squared_errors(const TileGrid *grid, const Guard *guard, vec *first, vec *second) noexcept nogil:
    """Of each output, from each pixel's energy in `first`. Both buffers are overwritten."""
    cdef ptrdiff_t outer = 1, inner = points_in(grid)
    cdef int axis
    for axis in range(3):
        inner //= grid.points[axis]
        if grid.points[axis] > 1:
            amplify_along(grid, guard.amplifications, axis, outer, inner, first, second)
            first, second = second, first
        outer *= grid.outputs[axis]
    return first


cdef inline vec falls_short(
    int taps, const Guard *guard, const PixelSums *window, const int *tap_offsets, vec squared_error
) noexcept nogil:
    """A mask of the lanes where one output's support does not cover its error."""
    # Below this, squares have underflowed.
    cdef real least_energy = FLT_MIN / FLT_EPSILON if REAL_BYTES == 4 else DBL_MIN / DBL_EPSILON
    cdef vec total = vsplat(0), squares = vsplat(0), every = vsplat_word(-1)
    cdef int i
    for i in range(taps):
        total = vfma(window[tap_offsets[i]].magnitude, vsplat(guard.tap_shares[2 * i]), total)
        squares = vfma(window[tap_offsets[i]].energy, vsplat(guard.tap_shares[2 * i + 1]), squares)
    cdef vec norm = root_or_more(squares), short_lanes = every
    cdef vec error = vselect(
        vless(vadd(squared_error, squares), vsplat(INFINITY)), root_or_more(vadd(squared_error, vsplat(least_energy))),
        vsplat(INFINITY),
    )
    for i in range(SUPPORT_BOUNDS):
        short_lanes = vselect(
            vless(vfma(norm, vsplat(guard.bounds[2 * i + 1]), error), vmul(total, vsplat(guard.bounds[2 * i]))),
            vsplat(0), short_lanes,
        )
        if i == 1 and not vany(short_lanes, every):  # as on dense data
            break
    return short_lanes


cdef void list_tap_offsets(const TileGrid *grid, int *offsets) noexcept nogil:
    cdef int z, y, x
    for z in range(grid.axes[0].taps):
        for y in range(grid.axes[1].taps):
            for x in range(grid.axes[2].taps):
                offsets[0] = (z * grid.points[1] + y) * grid.points[2] + x
                offsets += 1


cdef void judge_tiles(
    const TileGrid *grid, const Guard *guard, const PixelSums *pixel_sums, vec *first, vec *second, TilePosition *tiles,
    ptrdiff_t count,
) noexcept nogil:
    """A tile passes if each of its outputs is supported. The two buffers hold a tile each."""
    cdef int tap_offsets[MAX_TILE]
    cdef real failures[LANES]
    cdef real contents[LANES]
    cdef real outputs[3][LANES]
    cdef vec failed = vsplat(0), content = vsplat(0)
    cdef vec in_row, exists
    cdef const PixelSums *row
    cdef const PixelSums *window
    cdef int i, z, y, x, taps = taps_of(grid.axes)
    for i in range(3 * LANES):
        outputs[i // LANES][i % LANES] = tiles[min(i % LANES, count - 1)].outputs[i // LANES]
    for i in range(points_in(grid)):
        first[i] = pixel_sums[i].energy
        content = vadd(content, vadd(pixel_sums[i].magnitude, pixel_sums[i].energy))
    cdef const vec *errors = squared_errors(grid, guard, first, second)
    list_tap_offsets(grid, tap_offsets)
    for z in range(grid.outputs[0]):
        for y in range(grid.outputs[1]):
            in_row = vand(vless(vsplat(z), vload(outputs[0])), vless(vsplat(y), vload(outputs[1])))
            row = pixel_sums + (z * grid.axes[0].stride * grid.points[1] + y * grid.axes[1].stride) * grid.points[2]
            for x in range(grid.outputs[2]):
                exists = vand(in_row, vless(vsplat(x), vload(outputs[2])))
                window = row + x * grid.axes[2].stride
                if taps == 9:  # as a constant, which unrolls the loop
                    failed = vor(failed, vand(exists, falls_short(9, guard, window, tap_offsets, errors[0])))
                else:
                    failed = vor(failed, vand(exists, falls_short(taps, guard, window, tap_offsets, errors[0])))
                errors += 1
    vstore(failures, vand(failed, vsplat(1)))
    vstore(contents, content)
    for i in range(min(count, LANES)):
        tiles[i].verdict = BLANK if contents[i] == 0 else FAILED if failures[i] else PASSED
