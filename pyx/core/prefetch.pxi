# Prefetching images. Rows of many channels are more streams than the hardware follows, and waiting for them
# would take as long as transforming them; so they are fetched a few lines at a time, between other work.

cdef enum:
    MAX_LINES = 2048
    MAX_QUOTA = 32  # more misses than a core has buffers for would only stall it
    AHEAD = 4 * LINE  # of a loop that fetches its own few rows


cdef struct CacheLines:
    # The cache lines that some work touches in each channel, as offsets from the channel's start.
    ptrdiff_t count
    ptrdiff_t stretch  # the entry from which on they follow each other without a gap
    ptrdiff_t offsets[MAX_LINES]


cdef inline void add_lines(CacheLines *lines, ptrdiff_t first, ptrdiff_t count) noexcept nogil:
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


cdef struct Prefetcher:
    const CacheLines *lines
    const real *channel
    ptrdiff_t stride, channels  # those left
    ptrdiff_t position
    ptrdiff_t quota  # lines per turn
    Prefetcher *then


cdef inline Prefetcher prefetcher_for(
    const CacheLines *lines, const View *view, ptrdiff_t first, ptrdiff_t channels
) noexcept nogil:
    cdef ptrdiff_t stride = view.strides[1]
    return Prefetcher(lines, view.data + first * stride, stride, channels if lines.count else 0, 0, 0, NULL)


cdef inline void narrow_prefetcher(Prefetcher *prefetcher, Range part, ptrdiff_t units) noexcept nogil:
    """To the same part of its channels."""
    cdef ptrdiff_t first = prefetcher.channels * part.first // units
    prefetcher.channel += first * prefetcher.stride
    prefetcher.channels = prefetcher.channels * part.stop // units - first


cdef inline void pace_prefetcher(Prefetcher *prefetcher, ptrdiff_t turns) noexcept nogil:
    if prefetcher.channels:
        prefetcher.quota = min(MAX_QUOTA, 1 + ceil_div(prefetcher.channels * prefetcher.lines.count, turns))


cdef inline void chain_prefetchers(Prefetcher *first, Prefetcher *second, ptrdiff_t turns) noexcept nogil:
    """Make `first` do both, evenly over so many turns. Too few turns leave the rest undone."""
    cdef ptrdiff_t lines = first.channels * first.lines.count + second.channels * second.lines.count
    first.quota = second.quota = min(MAX_QUOTA, 1 + ceil_div(lines, turns))
    if first.channels:
        first.then = second
    else:
        first[0] = second[0]


cdef void prefetch_some(Prefetcher *prefetcher) noexcept nogil:
    """Take one turn of a prefetcher that has channels left."""
    cdef const ptrdiff_t *offsets = &prefetcher.lines.offsets[0]
    cdef const real *channel = prefetcher.channel
    cdef ptrdiff_t i, stop = min(prefetcher.position + prefetcher.quota, prefetcher.lines.count)
    for i in range(prefetcher.position, stop):
        prefetch_far(channel + offsets[i])
    prefetcher.position = stop
    if stop == prefetcher.lines.count:
        prefetcher.channel += prefetcher.stride
        prefetcher.channels -= 1
        prefetcher.position = 0
        if prefetcher.channels == 0 and prefetcher.then != NULL:
            prefetcher[0] = prefetcher.then[0]


cdef struct Streams:
    # Two that a loop prefetches at an even pace, in bytes a turn.
    const char *next[2]
    ptrdiff_t pace[2]


cdef inline void prefetch_streams(Streams *streams) noexcept nogil:
    prefetch_far(streams.next[0])
    prefetch_far(streams.next[1])
    streams.next[0] += streams.pace[0]
    streams.next[1] += streams.pace[1]
