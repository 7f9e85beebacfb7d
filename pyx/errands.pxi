# Prefetching images. Rows of many channels are more streams than the hardware follows, and waiting for them
# would take as long as transforming them; so they are fetched a few lines at a time, between other work.

cdef enum:
    MAX_LINES = 2048
    MAX_QUOTA = 32  # more misses than a core has buffers for would only stall it
    AHEAD = 4 * LINE  # of a loop that fetches its own few rows


cdef struct Lines:
    # The cache lines that some work touches in each channel, as offsets from the channel's start.
    ptrdiff_t count
    ptrdiff_t stretch  # the entry from which on they follow each other without a gap
    ptrdiff_t offsets[MAX_LINES]


cdef inline void add_lines(Lines *lines, ptrdiff_t first, ptrdiff_t count) noexcept nogil:
    """Those of `count` values, wherever a line may start. Any past the limit are left to the hardware."""
    cdef ptrdiff_t i, last = first + count - 1
    if lines.count and lines.offsets[lines.stretch] <= first <= lines.offsets[lines.count - 1] + 1:
        first, last = lines.offsets[lines.stretch], max(last, lines.offsets[lines.count - 1])
        i = lines.count - 1 - lines.stretch
    elif lines.count < MAX_LINES:
        lines.stretch, i = lines.count, 0
    else:
        return
    lines.count = min(lines.stretch + ceil_div(last - first, LINE) + 1, <ptrdiff_t> MAX_LINES)
    for i in range(i, lines.count - lines.stretch):
        lines.offsets[lines.stretch + i] = min(first + i * LINE, last)


cdef struct Errand:
    const Lines *lines
    const real *channel
    ptrdiff_t stride, channels  # those left
    ptrdiff_t position
    ptrdiff_t quota  # lines per turn
    Errand *then


cdef inline Errand errand_for(const Lines *lines, const View *view, ptrdiff_t first, ptrdiff_t channels) noexcept nogil:
    cdef ptrdiff_t stride = view.strides[1]
    return Errand(lines, view.data + first * stride, stride, channels if lines.count else 0, 0, 0, NULL)


cdef inline void pace_errand(Errand *errand, ptrdiff_t turns) noexcept nogil:
    if errand.channels:
        errand.quota = min(MAX_QUOTA, 1 + ceil_div(errand.channels * errand.lines.count, turns))


cdef inline void spread_errands(Errand *first, Errand *second, ptrdiff_t turns) noexcept nogil:
    """Make `first` do both, evenly over so many turns. Too few turns leave the rest undone."""
    cdef ptrdiff_t lines = first.channels * first.lines.count + second.channels * second.lines.count
    first.quota = second.quota = min(MAX_QUOTA, 1 + ceil_div(lines, turns))
    if first.channels:
        first.then = second
    else:
        first[0] = second[0]


cdef void run_errand(Errand *errand) noexcept nogil:
    """Take one turn of an errand that has channels left."""
    cdef const ptrdiff_t *offsets = &errand.lines.offsets[0]
    cdef const real *channel = errand.channel
    cdef ptrdiff_t i, stop = min(errand.position + errand.quota, errand.lines.count)
    for i in range(errand.position, stop):
        prefetch_far(channel + offsets[i])
    errand.position = stop
    if stop == errand.lines.count:
        errand.channel += errand.stride
        errand.channels -= 1
        errand.position = 0
        if errand.channels == 0 and errand.then != NULL:
            errand[0] = errand.then[0]
