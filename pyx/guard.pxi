# The accuracy guard. Winograd's error follows all the values of a tile, while the promise is relative to each
# output's own window; a tile with an output where the two differ too much is redone. docs/accuracy.md has the rule.

from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON, FLT_MIN

cdef enum:
    SUPPORT_BOUNDS = 8

support_bounds = SUPPORT_BOUNDS


cdef struct Guard:
    # planning.guard.Guard, which explains these. Without a guard, all but the first are NULL.
    const real *channel_shares  # [channel][for the support, for the error]
    const real *tap_shares
    const real *bounds  # [bound][of the sum, of the norm]
    const real *amplifications  # [axis][output][pixel], MAX_POINTS apart


cdef Guard guard_of(channel_shares, tap_shares, bounds, amplifications) except *:
    if bounds is None:
        return Guard(values_of(channel_shares), NULL, NULL, NULL)
    return Guard(values_of(channel_shares), values_of(tap_shares), values_of(bounds), values_of(amplifications))


cdef struct Evidence:
    # Of one pixel of a vector of tiles, over the channels so far.
    vec magnitude  # Σ share · |x|
    vec energy  # Σ (share · x)²


cdef inline int points_in(const Grid *grid) noexcept nogil:
    return grid.points[0] * grid.points[1] * grid.points[2]


cdef void clear_evidence(const Grid *grid, Evidence *evidence) noexcept nogil:
    cdef int pixel
    for pixel in range(points_in(grid)):
        evidence[pixel].magnitude = evidence[pixel].energy = vsplat(0)


cdef inline vec root_or_more(vec square) noexcept nogil:
    """At most 6% more, by halving the exponent. A square root would block the A64FX's pipe for a hundred cycles."""
    cdef word half_of_one = 127 << 22 if REAL_BYTES == 4 else <word> (1023LL << 51)
    return vsub_words(vshift_words(square, 1), vsplat_word(-half_of_one - 1))


cdef void amplify_along(
    const Grid *grid, const real *amplifications, int axis, ptrdiff_t outer, ptrdiff_t inner, const vec *pixels,
    vec *outputs,
) noexcept nogil:
    """Along the middle axis of [outer][pixel][inner]."""
    cdef ptrdiff_t line, output, pixel, i
    cdef const real *row
    cdef vec total
    for line in range(outer):
        for output in range(grid.outputs[axis]):
            row = amplifications + (axis * MAX_POINTS + output) * MAX_POINTS
            for i in range(inner):
                total = vsplat(0)
                for pixel in range(grid.points[axis]):
                    total = vfma(pixels[(line * grid.points[axis] + pixel) * inner + i], vsplat(row[pixel]), total)
                outputs[0] = total
                outputs += 1


cdef const vec *squared_errors(const Grid *grid, const Guard *guard, vec *first, vec *second) noexcept nogil:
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


cdef inline vec is_supported(
    const Grid *grid, const Guard *guard, const Evidence *window, const int *tap_offsets, vec squared_error
) noexcept nogil:
    """A mask of the lanes where one output's support covers its error."""
    # Below this, squares have underflowed.
    cdef real least_energy = FLT_MIN / FLT_EPSILON if REAL_BYTES == 4 else DBL_MIN / DBL_EPSILON
    cdef vec total = vsplat(0), squares = vsplat(0), support = vsplat(0)
    cdef vec share, norm
    cdef int i
    for i in range(taps_of(grid.axes)):
        share = vsplat(guard.tap_shares[i])
        total = vfma(window[tap_offsets[i]].magnitude, share, total)
        squares = vfma(vmul(window[tap_offsets[i]].energy, share), share, squares)
    norm = root_or_more(squares)
    for i in range(SUPPORT_BOUNDS):
        support = vmax(vfnma(norm, vsplat(guard.bounds[2 * i + 1]), vmul(total, vsplat(guard.bounds[2 * i]))), support)
    return vand(
        vless(root_or_more(vadd(squared_error, vsplat(least_energy))), support),
        vless(vadd(squared_error, squares), vsplat(INFINITY)),
    )


cdef void list_tap_offsets(const Grid *grid, int *offsets) noexcept nogil:
    cdef int z, y, x
    for z in range(grid.axes[0].taps):
        for y in range(grid.axes[1].taps):
            for x in range(grid.axes[2].taps):
                offsets[0] = (z * grid.points[1] + y) * grid.points[2] + x
                offsets += 1


cdef void judge_tiles(
    const Grid *grid, const Guard *guard, const Sources *sources, const Evidence *evidence, vec *first, vec *second,
    Place *places, ptrdiff_t count,
) noexcept nogil:
    """A tile passes if each of its outputs is supported. The two buffers hold a tile each."""
    cdef int tap_offsets[MAX_TILE]
    cdef real failures[LANES]
    cdef real contents[LANES]
    cdef vec failed = vsplat(0), content = vsplat(0)
    cdef vec in_row, exists
    cdef const Evidence *row
    cdef int i, z, y, x
    for i in range(points_in(grid)):
        first[i] = evidence[i].energy
        content = vadd(content, vadd(evidence[i].magnitude, evidence[i].energy))
    cdef const vec *errors = squared_errors(grid, guard, first, second)
    list_tap_offsets(grid, tap_offsets)
    for z in range(grid.outputs[0]):
        for y in range(grid.outputs[1]):
            in_row = vand(vless(vsplat(z), sources.outputs[0]), vless(vsplat(y), sources.outputs[1]))
            row = evidence + (z * grid.axes[0].stride * grid.points[1] + y * grid.axes[1].stride) * grid.points[2]
            for x in range(grid.outputs[2]):
                exists = vand(in_row, vless(vsplat(x), sources.outputs[2]))
                failed = vselect(
                    is_supported(grid, guard, row + x * grid.axes[2].stride, tap_offsets, errors[0]),
                    failed, vor(failed, exists),
                )
                errors += 1
    vstore(failures, vand(failed, vsplat(1)))
    vstore(contents, content)
    for i in range(min(count, LANES)):
        places[i].verdict = BLANK if contents[i] == 0 else FAILED if failures[i] else PASSED
