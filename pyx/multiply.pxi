# Blocked accumulation: O' += I' ⊙ f' for one Q group and one P group, a channel group at a time.


cdef struct Layout:
    # planning.layout.Layout, which documents the order of the values.
    ptrdiff_t points, channels, filters
    ptrdiff_t group_tiles, group_filters, group_channels
    ptrdiff_t p_groups, channel_groups, padded_filters
    ptrdiff_t tile_point, tile_block
    ptrdiff_t filter_point, filter_block
    ptrdiff_t sum_point, sum_block


cdef inline ptrdiff_t filters_in(const Layout *layout, ptrdiff_t p) noexcept nogil:
    return min(layout.group_filters, layout.filters - p * layout.group_filters)


cdef inline ptrdiff_t filter_block_at(const Layout *layout, ptrdiff_t p, ptrdiff_t c) noexcept nogil:
    return (p * layout.channel_groups + c) * layout.filter_block


cdef inline bint splits_runs(const Layout *layout) noexcept nogil:
    """Whether a channel group may end inside a run other than the first, which then needs sums of its own."""
    return layout.channels > RUN and layout.channel_groups > 1 and layout.group_channels % RUN != 0


cdef void accumulate_block(
    const Layout *layout, const real *tiles, const real *filters, real *sums,
    ptrdiff_t vectors, ptrdiff_t filter_panels, ptrdiff_t first_channel, Errand *errand,
) noexcept nogil:
    """One step. The sums of an unfinished run wait in a second block, behind `sums`."""
    cdef ptrdiff_t stop_channel = min(first_channel + layout.group_channels, layout.channels)
    cdef ptrdiff_t point, channel, vector, width
    cdef bint finishes
    cdef real *total
    cdef real *unfinished
    cdef Product product
    # Each point's operands are fetched at an even pace while the point before is multiplied.
    cdef ptrdiff_t turns = ceil_div(vectors, PANEL_VECTORS) * filter_panels * max(
        1, (stop_channel - first_channel) // UNROLL
    )
    product.filter_pace = ceil_div(filter_panels * PANEL_FILTERS * layout.group_channels * REAL_BYTES, turns)
    product.value_pace = ceil_div(vectors * LANES * layout.group_channels * REAL_BYTES, turns)
    product.filter_panels = filter_panels
    product.panel_stride = layout.group_channels * PANEL_FILTERS
    product.errand = errand
    for point in range(layout.points):
        product.next_filters = <const char *> (filters + layout.filter_point)
        product.next_values = <const char *> (tiles + layout.tile_point)
        channel = first_channel
        while channel < stop_channel:
            product.terms = min(RUN - channel % RUN, stop_channel - channel)
            product.filters = filters + (channel - first_channel) * PANEL_FILTERS
            finishes = (channel + product.terms) % RUN == 0 or channel + product.terms == layout.channels
            vector = 0
            while vector < vectors:
                width = panel_width(vectors - vector)
                product.values = tiles + (vector * layout.group_channels + (channel - first_channel) * width) * LANES
                total = sums + vector * LANES * layout.padded_filters
                unfinished = total if channel < RUN else total + layout.sum_block
                product.resumed = unfinished if channel % RUN else NULL
                product.earlier = total if finishes and channel >= RUN else NULL
                product.sums = total if finishes else unfinished
                multiply_packed(width, &product)
                vector += width
            channel += product.terms
        tiles += layout.tile_point
        filters += layout.filter_point
        sums += layout.sum_point


cdef struct Trace:
    # A record of the steps taken, for tests and for cache models: (Q, P, I' offset, f' offset) each.
    ptrdiff_t *cursor
    ptrdiff_t q


cdef inline void accumulate_step(
    const Layout *layout, const real *tiles, const real *filters, real *sums,
    ptrdiff_t vectors, ptrdiff_t p, ptrdiff_t c, Errand *errand, Trace *trace,
) noexcept nogil:
    cdef ptrdiff_t tile_offset = c * layout.tile_block, filter_offset = filter_block_at(layout, p, c)
    accumulate_block(
        layout, tiles + tile_offset, filters + filter_offset, sums,
        vectors, ceil_div(filters_in(layout, p), PANEL_FILTERS), c * layout.group_channels, errand,
    )
    if trace.cursor != NULL:
        trace.cursor[0], trace.cursor[1] = trace.q, p
        trace.cursor[2], trace.cursor[3] = tile_offset, filter_offset
        trace.cursor += 4


cdef void accumulate_pair(
    const Layout *layout, const real *tiles, const real *filters, real *sums,
    ptrdiff_t vectors, ptrdiff_t p, Errand *errand, Trace *trace,
) noexcept nogil:
    cdef ptrdiff_t c
    filters = in_sector(filters, filter_sector)
    tiles = in_sector(tiles, tile_sector)
    sums = in_sector(sums, sum_sector)
    if uses_pragmas:
        begin_sectors(filters, tiles, sums)
        for c in range(layout.channel_groups):
            accumulate_step(layout, tiles, filters, sums, vectors, p, c, errand, trace)
        end_sectors()
    else:  # a pragma cannot be turned off while the program runs
        for c in range(layout.channel_groups):
            accumulate_step(layout, tiles, filters, sums, vectors, p, c, errand, trace)
