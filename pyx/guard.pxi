# The accuracy guard. Winograd's error follows the largest values in a tile, while the promise is relative
# to each output's own window; a tile where the two differ too much is redone. docs/accuracy.md has the rule.

from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON, FLT_MIN

cdef enum:
    RINGS = 3  # of a row's pixels, each with one strain: as in planning.risk


cdef inline int ring_of(int column, int columns) noexcept nogil:
    return max(0, min(column - 1, columns - column - 2, RINGS - 1))


cdef struct Evidence:
    # For one vector of tiles, over the channels so far.
    vec energy  # Σ strain · (energy share · x)² over the tile
    vec magnitudes[MAX_TILE]  # Σ support share · |x| at each pixel


cdef void clear_evidence(const Grid *grid, Evidence *evidence) noexcept nogil:
    cdef int pixel
    evidence.energy = vsplat(0)
    for pixel in range(grid.points[0] * grid.points[1] * grid.points[2]):
        evidence.magnitudes[pixel] = vsplat(0)


cdef struct Support:
    # The largest pixel is kept apart and never counted, since it might meet a tap that is nearly zero.
    vec largest, rest


cdef inline void widen_supports(
    const Grid *grid, int axis, ptrdiff_t outer, ptrdiff_t inner, Support *supports
) noexcept nogil:
    """Join the supports of each window along the middle axis of [outer][pixel][inner], in place."""
    cdef ptrdiff_t taps = grid.axes[axis].taps, stride = grid.axes[axis].stride
    cdef const Support *part
    cdef Support *window = supports
    cdef vec largest, rest
    cdef ptrdiff_t line, output, i, _tap
    for line in range(outer):
        for output in range(grid.outputs[axis]):
            for i in range(inner):
                part = supports + (line * grid.points[axis] + output * stride) * inner + i
                largest, rest = part.largest, part.rest
                for _tap in range(1, taps):
                    part += inner
                    rest = vadd(rest, vadd(part.rest, vmin(part.largest, largest)))
                    largest = vmax(part.largest, largest)
                window.largest, window.rest = largest, rest
                window += 1


cdef vec weakest_support(const Grid *grid, const Sources *sources, Support *supports) noexcept nogil:
    """From the supports of single pixels, which it overwrites."""
    cdef vec weakest = vsplat(INFINITY)
    cdef vec exists, row
    cdef int z, y, x
    if grid.points[0] > 1:
        widen_supports(grid, 0, 1, grid.points[1] * grid.points[2], supports)
    widen_supports(grid, 1, grid.outputs[0], grid.points[2], supports)
    widen_supports(grid, 2, grid.outputs[0] * grid.outputs[1], 1, supports)
    for z in range(grid.outputs[0]):
        for y in range(grid.outputs[1]):
            row = vsplat(INFINITY)
            for x in range(grid.outputs[2]):
                row = vmin(vselect(vless(vsplat(x), sources.outputs[2]), supports.rest, vsplat(INFINITY)), row)
                supports += 1
            exists = vand(vless(vsplat(z), sources.outputs[0]), vless(vsplat(y), sources.outputs[1]))
            weakest = vmin(vselect(exists, row, vsplat(INFINITY)), weakest)
    return weakest


cdef void judge_tiles(
    const Grid *grid, const Sources *sources, const Evidence *evidence, double tolerance, Support *windows,
    Place *places, ptrdiff_t count,
) noexcept nogil:
    """A tile passes if √energy ≤ tolerance · its weakest support, or if it is all zero."""
    # Below this, squares have underflowed. Above the float range they are infinite, and so fail too.
    cdef double least_energy = FLT_MIN / FLT_EPSILON if REAL_BYTES == 4 else DBL_MIN / DBL_EPSILON
    cdef real energies[LANES]
    cdef real supports[LANES]
    cdef real peaks[LANES]
    cdef vec peak = vsplat(0)
    cdef double allowed
    cdef int pixel, lane
    for pixel in range(grid.points[0] * grid.points[1] * grid.points[2]):
        peak = vor(peak, evidence.magnitudes[pixel])
        windows[pixel].largest, windows[pixel].rest = evidence.magnitudes[pixel], vsplat(0)
    vstore(peaks, peak)
    vstore(energies, evidence.energy)
    vstore(supports, weakest_support(grid, sources, windows))
    for lane in range(min(count, LANES)):
        allowed = tolerance * supports[lane]
        places[lane].failed = not (
            (least_energy <= energies[lane] < INFINITY and energies[lane] <= allowed * allowed)
            or (peaks[lane] == 0 and energies[lane] == 0)
        )
