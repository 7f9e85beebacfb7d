# The register tile: a few vectors of values times a panel of filters, summed over a run of terms.
# Winograd's accumulation and the direct sum both spend their time here.

cdef enum:
    # Every sum is formed in runs of this many terms, which are then added up. One long chain would lose
    # digits, and the fixed length keeps the bits independent of the blocking.
    RUN = 128
    UNROLL = 4


cdef struct Product:
    # One run, or a part of one, for one panel of values and several panels of filters.
    const real *values  # [term][vector], or each term at its offset
    const ptrdiff_t *offsets
    ptrdiff_t terms
    const real *filters  # [panel][term][filter]
    ptrdiff_t filter_panels
    ptrdiff_t panel_stride
    # Sums are [filter][vector], and start from zero or from what follows.
    ptrdiff_t sum_stride  # for scattered values: from filter to filter,
    const real *seeds  # and a value for each to start from
    const real *resumed  # for packed values: the sums of an unfinished run
    const real *earlier  # the sums of earlier runs, to add at the end, or NULL
    real *sums
    # For packed values: two streams to prefetch meanwhile, each this many bytes per UNROLL terms.
    const char *next_filters
    ptrdiff_t filter_pace
    const char *next_values
    ptrdiff_t value_pace
    Errand *errand  # gets a turn for each panel of filters


cdef inline ptrdiff_t panel_width(ptrdiff_t vectors) noexcept nogil:
    """The vectors in the next panel, of so many left. One alone has too few sums to hide FMA latency."""
    return PANEL_VECTORS - 1 if vectors == PANEL_VECTORS + 1 else min(vectors, PANEL_VECTORS)


cdef inline ptrdiff_t turns_of(ptrdiff_t vectors, ptrdiff_t filters, ptrdiff_t terms) noexcept nogil:
    """How many turns an errand gets while so much is multiplied."""
    return ceil_div(vectors, PANEL_VECTORS) * ceil_div(filters, PANEL_FILTERS) * ceil_div(terms, RUN)


cdef inline void add_products(int width, const vec *x, const real *filters, vec *sums) noexcept nogil:
    cdef vec weight
    cdef int f, v
    for f in range(PANEL_FILTERS):
        weight = vsplat(filters[f])
        for v in range(width):
            sums[f * PANEL_VECTORS + v] = vfma_in_place(x[v], weight, sums[f * PANEL_VECTORS + v])


cdef inline void add_term(int width, const real *values, const real *filters, vec *sums) noexcept nogil:
    cdef vec x[PANEL_VECTORS]
    cdef int v
    for v in range(width):
        x[v] = vload(values + v * LANES)
    add_products(width, x, filters, sums)


cdef inline void multiply_panel(int width, bint scattered, Product *product) noexcept nogil:
    cdef vec sums[PANEL_FILTERS * PANEL_VECTORS]
    cdef const real *values
    cdef const real *filters
    cdef const real *stop
    cdef const ptrdiff_t *offsets
    cdef const char *next_filters = product.next_filters
    cdef const char *next_values = product.next_values
    cdef ptrdiff_t filter_pace = product.filter_pace, value_pace = product.value_pace
    cdef ptrdiff_t stride = product.sum_stride if scattered else width * LANES
    cdef ptrdiff_t panel
    cdef real *place
    cdef int f, v, term
    for panel in range(product.filter_panels):
        if product.errand.channels:
            run_errand(product.errand)
        for f in range(PANEL_FILTERS):
            for v in range(width):
                sums[f * PANEL_VECTORS + v] = vsplat(0)
        if scattered and product.seeds != NULL:
            for f in range(PANEL_FILTERS):
                for v in range(width):
                    sums[f * PANEL_VECTORS + v] = vsplat(product.seeds[panel * PANEL_FILTERS + f])
        elif not scattered and product.resumed != NULL:
            place = opaque(product.resumed + panel * PANEL_FILTERS * stride)
            for f in range(PANEL_FILTERS):
                for v in range(width):
                    sums[f * PANEL_VECTORS + v] = vload(place + f * stride + v * LANES)

        values, offsets = product.values, product.offsets
        filters = product.filters + panel * product.panel_stride
        stop = filters + (product.terms & -UNROLL) * PANEL_FILTERS
        while filters != stop:
            if not scattered:
                prefetch_far(next_filters)
                prefetch_far(next_values)
                next_filters += filter_pace
                next_values += value_pace
            for term in range(UNROLL):
                add_term(width, values + (offsets[term] if scattered else term * width * LANES), filters, sums)
                filters += PANEL_FILTERS
            if scattered:
                offsets += UNROLL
            else:
                values += UNROLL * width * LANES
        for term in range(product.terms & (UNROLL - 1)):
            add_term(width, values + (offsets[term] if scattered else term * width * LANES), filters, sums)
            filters += PANEL_FILTERS

        if product.earlier != NULL:
            place = opaque(product.earlier + panel * PANEL_FILTERS * stride)
            for f in range(PANEL_FILTERS):
                for v in range(width):
                    sums[f * PANEL_VECTORS + v] = vadd(sums[f * PANEL_VECTORS + v], vload(place + v * LANES))
                place += stride
        place = opaque(product.sums + panel * PANEL_FILTERS * stride)
        for f in range(PANEL_FILTERS):
            for v in range(width):
                vstore(place + v * LANES, sums[f * PANEL_VECTORS + v])
            place += stride
    product.next_filters = next_filters
    product.next_values = next_values


cdef inline void multiply_any_width(ptrdiff_t width, bint scattered, Product *product) noexcept nogil:
    if width == PANEL_VECTORS:
        multiply_panel(PANEL_VECTORS, scattered, product)
    elif width == 2:
        multiply_panel(2, scattered, product)
    else:
        multiply_panel(1, scattered, product)


cdef void multiply_packed(ptrdiff_t width, Product *product) noexcept nogil:
    multiply_any_width(width, False, product)


cdef void multiply_scattered(ptrdiff_t width, Product *product) noexcept nogil:
    multiply_any_width(width, True, product)


cdef struct DirectFilters:
    # Filters as they are, for a direct sum: [panel][term][filter], a term being a channel and a tap.
    const real *weights
    const real *bias
    ptrdiff_t panels
    ptrdiff_t terms


cdef void sum_directly(
    const DirectFilters *filters, const real *values, const ptrdiff_t *offsets, ptrdiff_t vectors,
    real *sums, ptrdiff_t sum_stride, Errand *errand,
) noexcept nogil:
    """sums[f][i] = bias[f] + Σ weights[f][term] · values[offsets[term] + i], for whole vectors of i."""
    cdef Product product
    cdef ptrdiff_t run, vector, width
    product.filter_panels = filters.panels
    product.panel_stride = filters.terms * PANEL_FILTERS
    product.sum_stride = sum_stride
    product.errand = errand
    for run in range(ceil_div(filters.terms, RUN)):
        product.terms = min(RUN, filters.terms - run * RUN)
        product.offsets = offsets + run * RUN
        product.filters = filters.weights + run * RUN * PANEL_FILTERS
        product.seeds = filters.bias if run == 0 else NULL
        vector = 0
        while vector < vectors:
            width = panel_width(vectors - vector)
            product.values = values + vector * LANES
            product.sums = sums + vector * LANES
            product.earlier = product.sums if run > 0 else NULL
            multiply_scattered(width, &product)
            vector += width
