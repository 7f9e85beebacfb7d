# W' += D' ⊙ I', summed over the tiles of one Q group, which are one run.


cdef struct TileProduct:
    # Of one point, for one panel of channels and all filters.
    const real *x  # [vector][tile]
    const real *gradient  # [span][tile][filter]
    const ptrdiff_t *offsets  # of each tile in a vector's
    ptrdiff_t tiles, group_tiles, filters
    real *sums
    bint adds
    Streams ahead


cdef inline void add_tile(int width, Terms *terms, vec *sums) noexcept nogil:
    add_terms(width, SCATTERED, 1, terms, sums)
    terms.weights += FILTER_SPAN - PANEL_FILTERS


cdef inline void sum_over_tiles(int width, const TileProduct *product) noexcept nogil:
    cdef vec sums[REGISTER_SUMS]
    cdef Streams ahead = product.ahead
    cdef real *stored = product.sums
    cdef const ptrdiff_t *whole_rounds = product.offsets + (product.tiles & -UNROLL)
    cdef ptrdiff_t filter = 0
    cdef Terms terms
    cdef int i
    for i in range(width):
        terms.vectors[i] = opaque(product.x + i * product.group_tiles * LANES)
    while filter < product.filters:
        for i in range(ceil_div(PANEL_FILTERS * width * LANES, LINE)):
            prefetch_far(stored + i * LINE)
        terms.offsets = product.offsets
        terms.weights = (
            product.gradient + filter // FILTER_SPAN * product.group_tiles * FILTER_SPAN + filter % FILTER_SPAN
        )
        move_sums(CLEAR, width, sums, NULL)
        while terms.offsets != whole_rounds:
            for i in range(UNROLL):
                if i % 2 == 0:
                    prefetch_streams(&ahead)
                add_tile(width, &terms, sums)
        while terms.offsets != product.offsets + product.tiles:
            add_tile(width, &terms, sums)
        if product.adds:
            move_sums(ADD_STORED, width, sums, stored)
        move_sums(STORE, width, sums, stored)
        stored += PANEL_FILTERS * width * LANES
        filter += PANEL_FILTERS


cdef void multiply_tiles(ptrdiff_t width, const TileProduct *product) noexcept nogil:
    if width == PANEL_VECTORS:
        sum_over_tiles(PANEL_VECTORS, product)
    elif width == 2:
        sum_over_tiles(2, product)
    else:
        sum_over_tiles(1, product)


cdef inline const real *gradient_point(const GradientJob *job, ptrdiff_t point) noexcept nogil:
    if point < energy_point(job.plan):
        point = min(point, <ptrdiff_t> points_in(&job.plan.grid))
    return job.gradient.points + point * job.gradient.point_step


cdef void accumulate_points(void *shared, int _thread) noexcept nogil:
    """The next panel of channels, and this one's share of the next point's filters, are fetched on the way."""
    cdef GradientJob *job = <GradientJob *> shared
    cdef const GradientPlan *plan = job.plan
    cdef ptrdiff_t offsets[RUN]
    cdef ptrdiff_t i, point, panel, vector, width, panels = channel_panels(plan)
    cdef ptrdiff_t vector_values = plan.group_tiles * LANES, filter_share = job.gradient.point_step // panels
    cdef TaskRange share = TaskRange(0, 0)
    cdef TileProduct product
    product.tiles = first_tile_of(plan, job.stop_strip) - first_tile_of(plan, job.first_strip)
    product.group_tiles, product.filters, product.adds = plan.group_tiles, plan.filters, job.first_strip > 0
    product.offsets = offsets
    for i in range(product.tiles):
        offsets[i] = i * LANES
    cdef ptrdiff_t turns = ceil_div(plan.filters, PANEL_FILTERS) * max(1, product.tiles // UNROLL * 2)
    product.ahead.pace[0] = ceil_div(ceil_div(channel_vectors(plan), panels) * vector_values * REAL_BYTES, turns)
    product.ahead.pace[1] = ceil_div(filter_share * REAL_BYTES, turns)
    while next_task(&job.tasks, &share):
        point, panel = share.task // panels, share.task % panels
        vector = first_vector_of(plan, panel)
        width = first_vector_of(plan, panel + 1) - vector
        product.x = job.x.points + point * job.x.point_step + vector * vector_values
        product.gradient = gradient_point(job, point)
        product.sums = sums_of(job, 0, vector) + point * sum_step(plan)
        product.ahead.next[0] = <const char *> (product.x + width * vector_values)
        product.ahead.next[1] = <const char *> (gradient_point(job, point + 1) + panel * filter_share)
        multiply_tiles(width, &product)
