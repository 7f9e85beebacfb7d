# Reads a panel of tiles into I', transformed or raw, and has the guard judge them.
# The guard's sums over the channels are formed in fixed chunks, so that a team changes no verdict.


cdef inline PixelSums *pixel_sums_of(const TileWorker *worker, ptrdiff_t chunk, ptrdiff_t v) noexcept nogil:
    """A thread by itself adds each chunk to the first at once, and so needs only two places."""
    if is_alone(worker):
        chunk = min(chunk, 1)
    return worker.pixel_sums + (chunk * PANEL_VECTORS + v) * points_in(&worker.plan.grid)


cdef void add_chunk(const TileWorker *worker, ptrdiff_t chunk, ptrdiff_t v) noexcept nogil:
    add_pixel_sums(&worker.plan.grid, pixel_sums_of(worker, 0, v), pixel_sums_of(worker, chunk, v))


cdef inline void read_channel(
    TileWorker *worker, ptrdiff_t chunk, ptrdiff_t channel, ptrdiff_t v, real *pixels, ptrdiff_t step
) noexcept nogil:
    """One channel of the tiles in vector v of the panel."""
    cdef const WinogradJob *job = worker.job
    cdef const Sources *sources = &worker.tables.sources[v]
    cdef LoadJob rows
    channel += worker.group * job.plan.placement.channels
    cdef ptrdiff_t offset = channel * job.x.strides[1]
    rows.channel, rows.channel_step = job.x.data + offset, job.x.strides[1]
    rows.grid, rows.sources = &job.plan.grid, sources
    rows.pixel_sums, rows.shares = pixel_sums_of(worker, chunk, v), job.guard.channel_shares + 2 * channel
    rows.pixels, rows.step = pixels, step
    rows.gathers = not (
        sources.regular
        and offset + sources.reach.first >= job.bounds.first
        and offset + sources.reach.stop <= job.bounds.stop
    )
    read_rows(&rows)


cdef void read_chunk(TileWorker *worker, const Stage *stage, ptrdiff_t chunk, Range vectors) noexcept nogil:
    cdef const WinogradPlan *plan = worker.plan
    cdef const Placement *placement = &plan.placement
    cdef ptrdiff_t first = chunk * plan.chunk_channels, at_once = stage.at_once
    cdef ptrdiff_t v, i, channel, c = first // placement.group_channels
    cdef real *pixels = worker.tables.buffers.first
    cdef real *target
    for channel in range(first, min(first + plan.chunk_channels, placement.channels)):
        if stage.vector == RAW:
            target = worker.tiles + channel * PANEL
            for v in range(vectors.first, vectors.stop):
                read_channel(worker, chunk, channel, v, target + v * LANES, raw_stride(placement))
            continue
        c += channel == (c + 1) * placement.group_channels
        target = worker.tiles + c * placement.tile_block + LANES * (
            stage.vector * placement.group_channels + (channel - c * placement.group_channels) * stage.width
        )
        v = vectors.first
        while v < vectors.stop:
            for i in range(at_once):
                read_channel(worker, chunk, channel, v + i, pixels + i * LANES, at_once * LANES)
            transform_tiles(&plan.grid, pixels, at_once, target + v * LANES, placement.tile_point)
            v += at_once


cdef void read_part(TileWorker *worker, const Stage *stage, Range units) noexcept nogil:
    """A unit is one chunk of one vector."""
    cdef const TileGrid *grid = &worker.plan.grid
    cdef ptrdiff_t v, chunk, first = 0, together = stage.width if is_alone(worker) else stage.at_once
    cdef Range chunks
    while first < stage.width:
        chunks = part_of(units, first, together, chunks_of(worker.plan))
        for v in range(first, first + together * (chunks.first < chunks.stop)):
            find_sources(
                grid, &worker.job.x, stage.tiles + v * LANES, stage.count - v * LANES, &worker.tables.sources[v]
            )
        for chunk in range(chunks.first, chunks.stop):
            for v in range(first, first + together):
                clear_pixel_sums(grid, pixel_sums_of(worker, chunk, v))
            read_chunk(worker, stage, chunk, Range(first, first + together))
            for v in range(stage.width if chunk and is_alone(worker) else 0):
                add_chunk(worker, chunk, v)
        first += together


cdef void judge_part(TileWorker *worker, const Stage *stage, Range vectors) noexcept nogil:
    cdef PassBuffers *buffers = &worker.tables.buffers
    cdef ptrdiff_t v, chunk
    for v in range(vectors.first, vectors.stop):
        for chunk in range(1, 1 if is_alone(worker) else chunks_of(worker.plan)):
            add_chunk(worker, chunk, v)
        judge_tiles(
            &worker.plan.grid, &worker.job.guard, pixel_sums_of(worker, 0, v), <vec *> buffers.first,
            <vec *> buffers.second, stage.tiles + v * LANES, stage.count - v * LANES,
        )


cdef void read_panel(
    TileWorker *worker, TilePosition *tiles, ptrdiff_t width, ptrdiff_t count, ptrdiff_t vector, bint judges
) noexcept nogil:
    """`vector` is the number of its first in the Q group, or RAW."""
    cdef Stage stage
    stage.tiles, stage.width, stage.count, stage.vector = tiles, width, count, vector
    stage.at_once = at_once_for(worker, width, chunks_of(worker.plan))
    share(worker, read_part, &stage, width * chunks_of(worker.plan))
    if judges and worker.job.guard.bounds != NULL:
        share(worker, judge_part, &stage, width)
