# The accuracy guard. Winograd's error follows the largest values in a tile, while the promise is relative
# to each output's own window; a tile where the two differ too much is redone. docs/accuracy.md has the rule.

from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON, FLT_MIN


cdef struct Evidence:
    # For one vector of tiles, over the channels so far.
    vec energy  # Σ (energy share · x)² over the tile
    vec magnitudes[MAX_TILE]  # Σ support share · |x| at each pixel


cdef void clear_evidence(const Grid *grid, Evidence *evidence) noexcept nogil:
    cdef int pixel
    evidence.energy = vsplat(0)
    for pixel in range(grid.points[0] * grid.points[1] * grid.points[2]):
        evidence.magnitudes[pixel] = vsplat(0)


cdef inline vec window_support(const Grid *grid, const vec *corner) noexcept nogil:
    """The magnitudes in one window, without its largest pixel, which might meet a tap that is nearly zero."""
    cdef vec largest = vsplat(0), rest = vsplat(0)
    cdef vec magnitude
    cdef ptrdiff_t z, y, x
    for z in range(grid.axes[0].taps):
        for y in range(grid.axes[1].taps):
            for x in range(grid.axes[2].taps):
                magnitude = corner[(z * grid.points[1] + y) * grid.points[2] + x]
                rest = vadd(rest, vmin(magnitude, largest))
                largest = vmax(magnitude, largest)
    return rest


cdef vec weakest_support(const Grid *grid, const Sources *sources, const Evidence *evidence) noexcept nogil:
    cdef vec weakest = vsplat(INFINITY)
    cdef vec exists, support
    cdef ptrdiff_t row
    cdef int z, y, x
    for z in range(grid.outputs[0]):
        for y in range(grid.outputs[1]):
            row = z * grid.axes[0].stride * grid.points[1] + y * grid.axes[1].stride
            exists = vand(vless(vsplat(z), sources.outputs[0]), vless(vsplat(y), sources.outputs[1]))
            for x in range(grid.outputs[2]):
                support = window_support(grid, evidence.magnitudes + row * grid.points[2] + x * grid.axes[2].stride)
                support = vselect(vand(exists, vless(vsplat(x), sources.outputs[2])), support, weakest)
                weakest = vmin(support, weakest)
    return weakest


cdef void judge_tiles(
    const Grid *grid, const Sources *sources, const Evidence *evidence, double tolerance, unsigned char *failed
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
    vstore(peaks, peak)
    vstore(energies, evidence.energy)
    vstore(supports, weakest_support(grid, sources, evidence))
    for lane in range(LANES):
        allowed = tolerance * supports[lane]
        failed[lane] = not (
            (least_energy <= energies[lane] < INFINITY and energies[lane] <= allowed * allowed)
            or (peaks[lane] == 0 and energies[lane] == 0)
        )
