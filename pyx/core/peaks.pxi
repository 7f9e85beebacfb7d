# A loop of nothing but multiply-adds, which finds the machine's peak.


cdef struct PeakJob:
    ptrdiff_t rounds
    real factor
    real result[LANES]


cdef void spin_chains(void *shared, int thread) noexcept nogil:
    cdef PeakJob *spin = <PeakJob *> shared
    cdef vec sums[REGISTER_SUMS]
    cdef vec factor = vsplat(spin.factor)
    cdef ptrdiff_t _round
    cdef int f, v
    for f in range(PANEL_FILTERS):
        for v in range(PANEL_VECTORS):
            sums[f * PANEL_VECTORS + v] = vopaque(factor)
    for _round in range(spin.rounds):
        for f in range(PANEL_FILTERS):
            for v in range(PANEL_VECTORS):
                sums[f * PANEL_VECTORS + v] = vfma_in_place(factor, factor, sums[f * PANEL_VECTORS + v])
    for f in range(PANEL_FILTERS):
        for v in range(PANEL_VECTORS):
            factor = vadd(factor, sums[f * PANEL_VECTORS + v])
    if thread == 0:
        vstore(spin.result, factor)


def spin_multiply_adds(ptrdiff_t rounds, int threads):
    """Returns the floating-point operations made."""
    cdef PeakJob spin
    spin.rounds, spin.factor = rounds, 1e-12
    with nogil:
        run_threads(spin_chains, &spin, threads)
    return 2.0 * rounds * REGISTER_SUMS * LANES * threads
