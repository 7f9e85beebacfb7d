# The direct sum for one panel of filters, over any list of vectors of outputs.


cdef struct Offsets:
    # Where a row, or a vector of it, starts.
    ptrdiff_t source, target


cdef struct PanelJob:
    const real *values
    const ptrdiff_t *offsets  # of each term
    ptrdiff_t terms
    Feed feed
    real *packed  # [panel of vectors][term][vector], with a spare line after each panel
    const Offsets *vectors
    ptrdiff_t vector_count
    const real *weights  # [term][filter]
    const real *bias  # or NULL, for one more run that adds to the target
    ptrdiff_t filters  # those of the panel that exist
    real *target
    ptrdiff_t filter_stride
    bint streams
    Prefetcher *inputs  # each gets a turn for each panel of vectors
    Prefetcher *outputs


cdef enum Storing:
    PLAIN, PREFETCHING, STREAMING, ADDING


cdef inline void store_vectors(
    int width, Storing storing, const PanelJob *job, const Offsets *vectors, const vec *sums
) noexcept nogil:
    cdef ptrdiff_t targets[PANEL_VECTORS]
    cdef real *place = job.target
    cdef int f, v
    for v in range(width):
        targets[v] = vectors[v].target
    for f in range(PANEL_FILTERS):
        if f < job.filters:
            for v in range(width):
                if storing == ADDING:
                    vstore(place + targets[v], vadd(sums[f * PANEL_VECTORS + v], vload(place + targets[v])))
                elif storing == STREAMING:
                    vstream(place + targets[v], sums[f * PANEL_VECTORS + v])
                else:
                    vstore(place + targets[v], sums[f * PANEL_VECTORS + v])
                if storing == PREFETCHING and v * LANES % LINE == 0:
                    prefetch_near(place + targets[v] + AHEAD)
            place = opaque(place + job.filter_stride)


cdef inline void sum_vectors(
    int width, Feed feed, const PanelJob *job, const Offsets *vectors, real *packed
) noexcept nogil:
    cdef vec sums[REGISTER_SUMS]
    cdef real earlier[REGISTER_SUMS * LANES]
    cdef ptrdiff_t count, left = job.terms
    cdef Terms terms
    cdef int f, v
    terms.packed, terms.offsets, terms.weights = packed, job.offsets, job.weights
    for v in range(0 if feed == PACKED else width):
        terms.vectors[v] = opaque(job.values + vectors[v].source)
    move_sums(CLEAR, width, sums, NULL)
    if feed != SCATTERED or job.bias != NULL:
        for f in range(PANEL_FILTERS):
            for v in range(width):
                sums[f * PANEL_VECTORS + v] = vsplat(opaque(job.bias)[f])
    while True:
        count = min(left, <ptrdiff_t> RUN)
        add_run(width, feed, count, &terms, NULL, sums)
        if left != job.terms:
            move_sums(ADD_STORED, width, sums, earlier)
        left -= count
        if left == 0:
            break
        move_sums(STORE, width, sums, earlier)
        move_sums(CLEAR, width, sums, earlier)
    if feed == SCATTERED and job.bias == NULL:
        store_vectors(width, ADDING, job, vectors, sums)
    elif HAS_STREAMS and job.streams:
        store_vectors(width, STREAMING, job, vectors, sums)
    else:
        store_vectors(width, PREFETCHING if feed == SCATTERED else PLAIN, job, vectors, sums)


cdef inline void sum_panel_by(Feed feed, PanelJob job) noexcept nogil:
    cdef real *packed = job.packed
    cdef ptrdiff_t width, vector = 0
    while vector < job.vector_count:
        if job.inputs.channels:
            prefetch_some(job.inputs)
        if job.outputs.channels:
            prefetch_some(job.outputs)
        width = panel_width(job.vector_count - vector)
        if width == PANEL_VECTORS:
            sum_vectors(PANEL_VECTORS, feed, &job, job.vectors + vector, packed)
        elif width == 2:
            sum_vectors(2, feed, &job, job.vectors + vector, packed)
        else:
            sum_vectors(1, feed, &job, job.vectors + vector, packed)
        if feed != SCATTERED:
            packed += job.terms * width * LANES + LINE
        vector += width


cdef void sum_panel(const PanelJob *job) noexcept nogil:
    if job.feed == PACKED:
        sum_panel_by(PACKED, job[0])
    elif job.feed == PACKING:
        sum_panel_by(PACKING, job[0])
    else:
        sum_panel_by(SCATTERED, job[0])
