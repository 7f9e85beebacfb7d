# The register tile: a few vectors of values times a panel of filters. Winograd's accumulation and the direct sum
# both spend their time here.

cdef enum:
    UNROLL = 4
    REGISTER_SUMS = PANEL_FILTERS * PANEL_VECTORS  # as [filter][vector]


cdef enum Feed:
    # Where the values come from: each term at its offset, or in one stream, which PACKING writes on the way.
    SCATTERED, PACKING, PACKED


cdef struct Terms:
    real *packed  # [term][vector]
    const real *vectors[PANEL_VECTORS]
    const ptrdiff_t *offsets
    const real *weights  # [term][filter]


cdef inline ptrdiff_t panel_width(ptrdiff_t vectors) noexcept nogil:
    """The vectors in the next panel, of so many left. One alone has too few sums to hide FMA latency."""
    return PANEL_VECTORS - 1 if vectors == PANEL_VECTORS + 1 else min(vectors, PANEL_VECTORS)


cdef inline void add_terms(int width, Feed feed, int count, Terms *terms, vec *sums) noexcept nogil:
    cdef vec x[PANEL_VECTORS]
    cdef vec weight
    cdef real *packed
    cdef int term, f, v
    for term in range(count):
        packed = terms.packed + term * width * LANES
        for v in range(width):
            x[v] = vload(packed + v * LANES) if feed == PACKED else vload(terms.vectors[v] + terms.offsets[term])
            x[v] = vopaque(x[v])
        for v in range(width if feed == PACKING else 0):
            vstore(packed + v * LANES, x[v])
        for f in range(PANEL_FILTERS):
            weight = vsplat(terms.weights[term * PANEL_FILTERS + f])
            for v in range(width):
                sums[f * PANEL_VECTORS + v] = vfma_in_place(x[v], weight, sums[f * PANEL_VECTORS + v])
    terms.weights += count * PANEL_FILTERS
    if feed != SCATTERED:
        terms.packed = opaque(terms.packed + count * width * LANES)
    if feed != PACKED:
        terms.offsets += count


cdef inline void add_run(int width, Feed feed, ptrdiff_t count, Terms *terms, Streams *ahead, vec *sums) noexcept nogil:
    """`ahead` may be NULL."""
    cdef const real *stop = terms.weights + (count & -UNROLL) * PANEL_FILTERS
    while terms.weights != stop:
        if ahead != NULL:
            prefetch_streams(ahead)
        add_terms(width, feed, UNROLL, terms, sums)
    stop += (count & (UNROLL - 1)) * PANEL_FILTERS
    while terms.weights != stop:
        add_terms(width, feed, 1, terms, sums)


cdef enum Move:
    CLEAR, LOAD, ADD_STORED, STORE


cdef inline void move_sums(Move move, int width, vec *sums, real *stored) noexcept nogil:
    """Between the registers and [filter][vector] in memory."""
    cdef int f, v
    stored = opaque(stored)
    for f in range(PANEL_FILTERS):
        for v in range(width):
            if move == STORE:
                vstore(stored + (f * width + v) * LANES, sums[f * PANEL_VECTORS + v])
            elif move == ADD_STORED:
                sums[f * PANEL_VECTORS + v] = vadd(sums[f * PANEL_VECTORS + v], vload(stored + (f * width + v) * LANES))
            else:
                sums[f * PANEL_VECTORS + v] = vload(stored + (f * width + v) * LANES) if move == LOAD else vsplat(0)
