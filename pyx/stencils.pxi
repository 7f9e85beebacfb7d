# The register tile for one small, square filter over one channel: a band of rows by one vector, fully unrolled.
# It reads the input in place, padding included, and adds the terms in the order of the plan's sweep.

cdef enum:
    LEAST_ALIGNED = 8 * LANES  # of a row that repays one more vector, to have the others stored in whole lines


cdef struct Stencil:
    # One plane. Rows and columns count from the corner of its first window.
    const real **rows  # those of zero padding point to zeros
    const real *inside  # a mask for each column, clear for padding
    const real *weights
    real bias
    real *target
    ptrdiff_t target_step
    ptrdiff_t height, width  # in outputs
    bint streams  # past the caches


cdef inline ptrdiff_t stencil_columns(const Axis *axis, ptrdiff_t width) noexcept nogil:
    """Those that the loads for so many outputs touch."""
    return max(width, <ptrdiff_t> LANES) * axis.stride + axis.taps - 1


cdef inline ptrdiff_t stencil_rows(const Axis *axis, ptrdiff_t height) noexcept nogil:
    """In whole bands and whole lines of pointers."""
    return (ceil_div(height, BAND_ROWS) * BAND_ROWS * axis.stride + axis.taps - axis.stride + 7) & -8


include "bands.pxi"


cdef inline void store_band(
    bint streams, const vec *sums, ptrdiff_t height, real *target, ptrdiff_t step
) noexcept nogil:
    cdef int row
    for row in range(BAND_ROWS):
        if row < height:
            if streams:
                vstream(target, sums[row])
            else:
                vstore(target, sums[row])
            target = opaque(target + step)


cdef inline void apply_stencil(int kind, int stride, const Stencil *job) noexcept nogil:
    """A row's last vector overlaps the one before, or spills."""
    cdef vec sums[BAND_ROWS]
    cdef const real **rows = job.rows
    cdef real *target = job.target
    cdef ptrdiff_t x, height = job.height, last = max(0, job.width - LANES)
    cdef bint aligns = job.width >= LEAST_ALIGNED and job.target_step % LANES == 0
    cdef ptrdiff_t skew = <size_t> target // REAL_BYTES % LANES if aligns else 0
    cdef int i
    while height > 0:
        x = 0
        while True:
            for i in range(BAND_ROWS):
                sums[i] = vsplat(job.bias)
            add_band(kind, rows, job.inside, x * stride, job.weights, sums)
            if job.streams and aligns and (x + skew) % LANES == 0:
                store_band(True, sums, height, target + x, job.target_step)
            else:
                store_band(False, sums, height, target + x, job.target_step)
            if x == last:
                break
            x = min(last, x + LANES - (0 if x else skew))
        rows += BAND_ROWS * stride
        target += BAND_ROWS * job.target_step
        height -= BAND_ROWS


ctypedef void (*StencilFunction)(const Stencil *job) noexcept nogil

include "specialised_stencils.pxi"
