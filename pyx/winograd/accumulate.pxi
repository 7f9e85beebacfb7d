# Blocked accumulation: O' += I' ⊙ f' for one block of each.


cdef inline ptrdiff_t filters_in(const Placement *placement, ptrdiff_t p) noexcept nogil:
    return min(placement.group_filters, placement.filters - p * placement.group_filters)


cdef inline ptrdiff_t filter_block_at(const Placement *placement, ptrdiff_t p, ptrdiff_t c) noexcept nogil:
    return (p * placement.channel_groups + c) * placement.filter_block


cdef inline bint splits_runs(const Placement *placement) noexcept nogil:
    """Whether a channel group may end inside a run other than the first, which then needs sums of its own."""
    return placement.channels > RUN and placement.channel_groups > 1 and placement.group_channels % RUN != 0


cdef struct Product:
    # One run, or a part of one, for one panel of tiles and all filters of a P group.
    const real *tiles  # [channel][vector]
    const real *filters  # [panel][channel][filter]
    ptrdiff_t channels, filter_panels, panel_stride
    # Sums are [filter][vector].
    real *resumed  # those of an unfinished run to start from, or NULL
    real *earlier  # those of earlier runs to add at the end, or NULL
    real *sums
    Streams next_point
    Prefetcher *prefetcher  # gets a turn for each panel of filters


cdef inline void multiply_panel(int width, Product *product) noexcept nogil:
    cdef vec sums[REGISTER_SUMS]
    cdef Streams next_point = product.next_point
    cdef Terms terms
    cdef ptrdiff_t panel, offset
    for panel in range(product.filter_panels):
        if product.prefetcher.channels:
            prefetch_some(product.prefetcher)
        offset = panel * PANEL_FILTERS * width * LANES
        move_sums(CLEAR, width, sums, NULL)
        if product.resumed != NULL:
            move_sums(LOAD, width, sums, product.resumed + offset)
        terms.packed, terms.weights = <real *> product.tiles, product.filters + panel * product.panel_stride
        add_run(width, PACKED, product.channels, &terms, &next_point, sums)
        if product.earlier != NULL:
            move_sums(ADD_STORED, width, sums, product.earlier + offset)
        move_sums(STORE, width, sums, product.sums + offset)
    product.next_point = next_point


cdef void multiply(ptrdiff_t width, Product *product) noexcept nogil:
    if width == PANEL_VECTORS:
        multiply_panel(PANEL_VECTORS, product)
    elif width == 2:
        multiply_panel(2, product)
    else:
        multiply_panel(1, product)


cdef void accumulate_block(
    const Placement *placement, const real *tiles, const real *filters, real *sums,
    ptrdiff_t vectors, ptrdiff_t filter_panels, ptrdiff_t first_channel, Prefetcher *prefetcher,
) noexcept nogil:
    """The sums of an unfinished run wait in a second block, behind `sums`."""
    cdef ptrdiff_t size = placement.group_channels, stop_channel = min(first_channel + size, placement.channels)
    cdef ptrdiff_t point, channel, vector, width
    cdef bint finishes
    cdef real *total
    cdef real *unfinished
    cdef Product product
    # Each point's operands are fetched at an even pace while the point before is multiplied.
    cdef ptrdiff_t turns = ceil_div(vectors, PANEL_VECTORS) * filter_panels * max(
        1, (stop_channel - first_channel) // UNROLL
    )
    product.next_point.pace[0] = ceil_div(filter_panels * PANEL_FILTERS * size * REAL_BYTES, turns)
    product.next_point.pace[1] = ceil_div(vectors * LANES * size * REAL_BYTES, turns)
    product.filter_panels, product.panel_stride, product.prefetcher = filter_panels, size * PANEL_FILTERS, prefetcher
    for point in range(placement.points):
        product.next_point.next[0] = <const char *> (filters + placement.filter_point)
        product.next_point.next[1] = <const char *> (tiles + placement.tile_point)
        channel = first_channel
        while channel < stop_channel:
            product.channels = min(RUN - channel % RUN, stop_channel - channel)
            product.filters = filters + (channel - first_channel) * PANEL_FILTERS
            finishes = (channel + product.channels) % RUN == 0 or channel + product.channels == placement.channels
            vector = 0
            while vector < vectors:
                width = panel_width(vectors - vector)
                product.tiles = tiles + (vector * size + (channel - first_channel) * width) * LANES
                total = sums + vector * LANES * placement.padded_filters
                unfinished = total if channel < RUN else total + placement.sum_block
                product.resumed = unfinished if channel % RUN else NULL
                product.earlier = total if finishes and channel >= RUN else NULL
                product.sums = total if finishes else unfinished
                multiply(width, &product)
                vector += width
            channel += product.channels
        tiles += placement.tile_point
        filters += placement.filter_point
        sums += placement.sum_point
