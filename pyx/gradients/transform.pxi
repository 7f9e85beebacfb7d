# I' = Bᵀ I B of the input and D' = A D Aᵀ of the output's gradient, a strip at a time, with what the guard needs.


cdef inline void transposed_lines(bint collects, int kind, const Pass *job) noexcept nogil:
    cdef vec x[MAX_POINTS]
    cdef PassSide source = job.source, target = job.target
    cdef ptrdiff_t _run, line, lines = job.lines
    cdef const real *values
    cdef real *results
    cdef int i
    for _run in range(job.runs):
        for line in range(lines):
            values, results = opaque(source.start + line * LANES), opaque(target.start + line * LANES)
            for i in range(points_of(kind) if collects else outputs_of(kind)):
                x[i] = vopaque(vload(values + i * source.point))
            if collects:
                collect_line(kind, x, results, target.point, vsplat(0))
            else:
                spread_line(kind, x, results, target.point)
        source.start += source.run
        target.start += target.run


cdef inline void spread_lines(int kind, const Pass *job) noexcept nogil:
    transposed_lines(False, kind, job)


cdef inline void collect_lines(int kind, const Pass *job) noexcept nogil:
    transposed_lines(True, kind, job)


include "specialised_gradient_passes.pxi"


cdef void find_strongest(const TileGrid *grid, ptrdiff_t tiles, const real *staged, ptrdiff_t *offsets) noexcept nogil:
    """Where each tile's gradient is largest. Under a mask, a fixed place would mostly sample zeros."""
    cdef real sizes[LANES]
    cdef word places[LANES]
    cdef vec largest, place, size
    cdef ptrdiff_t tile, z, y, x, offset, lane, best
    for tile in range(tiles):
        largest, place = vsplat(0), vsplat_word(tile * grid.outputs[2] * LANES)
        for z in range(grid.outputs[0]):
            for y in range(grid.outputs[1]):
                for x in range(tile * grid.outputs[2], (tile + 1) * grid.outputs[2]):
                    offset = staged_offset(grid, z, y, x)
                    size = vabs(vload(staged + offset))
                    place = vselect(vless(largest, size), vsplat_word(offset), place)
                    largest = vmax(size, largest)
        vstore(sizes, largest)
        vstore(<real *> places, place)
        best = 0
        for lane in range(1, LANES):
            best = lane if sizes[lane] > sizes[best] else best
        offsets[tile] = places[best]


cdef struct ColumnSums:
    vec energy, bits, total


cdef inline ColumnSums sum_column(
    const TileGrid *grid, const GradientOperand *operand, const real *column
) noexcept nogil:
    cdef vec energy = vsplat(0), bits = vsplat(0), total = vsplat(0)
    cdef vec value, weighted
    cdef const real *weight = operand.row_weights
    cdef ptrdiff_t z, y
    for z in range(operand.extents[0]):
        for y in range(operand.extents[1]):
            value = vload(column + staged_offset(grid, z, y, 0))
            weighted = vmul(value, vsplat(weight[y]))
            energy, bits, total = vfma(weighted, weighted, energy), vor(bits, value), vadd(total, value)
        weight += operand.extents[1]
    cdef ColumnSums sums
    sums.energy, sums.bits, sums.total = energy, bits, total
    return sums


cdef struct StripJob:
    # One vector of channels of one strip.
    const GradientOperand *operand
    const TileStrip *strip
    ptrdiff_t vector
    real *staged
    real *points  # of its first tile
    Prefetcher next
    ptrdiff_t turns  # of the prefetcher, for each tile and each row


cdef inline void prefetch_next_strip(StripJob *job) noexcept nogil:
    cdef ptrdiff_t _turn
    for _turn in range(job.turns):
        if job.next.channels:
            prefetch_some(&job.next)


cdef void measure_strip(const GradientPlan *plan, StripJob *job, real *totals) noexcept nogil:
    """An energy is zero only for a tile of zeros, and else so large that no product of two underflows."""
    cdef const TileGrid *grid = &plan.grid
    cdef const GradientOperand *operand = job.operand
    cdef ColumnSums columns[STRIP_TILES * MAX_POINTS]
    cdef vec least = vsplat(2.0 ** -62 if REAL_BYTES == 4 else 2.0 ** -510), total = vsplat(0)
    cdef vec energy, bits
    cdef ptrdiff_t tile, i, first, summed = 0
    for tile in range(job.strip.tiles):
        prefetch_next_strip(job)
        first, energy, bits = tile * grid.outputs[2], least, vsplat(0)
        while summed < first + operand.extents[2]:
            columns[summed] = sum_column(grid, operand, job.staged + summed * LANES)
            total = vadd(total, columns[summed].total)
            summed += 1
        for i in range(operand.extents[2]):
            energy = vfma(columns[first + i].energy, vsplat(operand.column_weights[i]), energy)
            bits = vor(bits, columns[first + i].bits)
        energy = vselect(vequal(bits, vsplat(0)), vsplat(0), energy)
        vstore(job.points + energy_point(plan) * operand.point_step + tile * operand.span, energy)
        vstore(operand.energies + (job.vector * plan.tiles + job.strip.number + tile) * LANES, energy)
    if totals != NULL:
        vstore(totals, total)


cdef void sample_strip(
    const GradientPlan *plan, const StripJob *job, const ptrdiff_t *strongest, const ptrdiff_t *taps
) noexcept nogil:
    """The factors of one term of each tap's support. The gradient's, for which `taps` is NULL, serves all taps."""
    cdef real *points = job.points + points_in(&plan.grid) * job.operand.point_step
    cdef ptrdiff_t tap, tile, span = job.operand.span
    cdef const real *staged
    for tap in range(taps_of(plan.grid.axes) if taps != NULL else 1):
        staged = job.staged + (taps[tap] if taps != NULL else 0)
        for tile in range(job.strip.tiles):
            vstore(points + tile * span, vabs(vload(staged + strongest[tile])))
        points += job.operand.point_step


cdef void transform_strip(const TileGrid *grid, StripJob *job, bint spreads) noexcept nogil:
    """In place along z and y, for all tiles at once."""
    cdef const GradientOperand *operand = job.operand
    cdef ptrdiff_t row, plane = grid.points[1] * STRIP_PITCH
    cdef void (**passes)(const Pass *) noexcept nogil
    cdef Pass lines
    passes = &spread_lines_of[0] if spreads else &transform_lines_of[0]
    lines.lines = (job.strip.tiles - 1) * grid.outputs[2] + operand.extents[2]
    if grid.points[0] > 1:
        lines.runs = operand.extents[1]
        lines.source = lines.target = PassSide(job.staged, plane, STRIP_PITCH)
        passes[grid.kinds[0]](&lines)
    lines.source = lines.target = PassSide(job.staged, STRIP_PITCH, plane)
    lines.runs = grid.points[0]
    if grid.points[1] > 1:
        passes[grid.kinds[1]](&lines)
    lines.runs, lines.lines = job.strip.tiles, 1
    for row in range(grid.points[0] * grid.points[1]):
        prefetch_next_strip(job)
        lines.source = PassSide(job.staged + row * STRIP_PITCH, LANES, grid.outputs[2] * LANES)
        lines.target = PassSide(
            job.points + row * grid.points[2] * operand.point_step, operand.point_step, operand.span
        )
        passes[grid.kinds[2]](&lines)


cdef inline const GradientOperand *operand_of(const GradientJob *job, ptrdiff_t *vector) noexcept nogil:
    """A strip's vectors are numbered through the gradient and then the input. This renumbers one within its own."""
    if vector[0] < filter_vectors(job.plan):
        return &job.gradient
    vector[0] -= filter_vectors(job.plan)
    return &job.x


cdef Prefetcher prefetcher_after(
    const GradientJob *job, ptrdiff_t strip, ptrdiff_t vector, CacheLines *lines
) noexcept nogil:
    cdef const GradientPlan *plan = job.plan
    vector += 1
    if vector == filter_vectors(plan) + channel_vectors(plan):
        strip, vector = min(strip + 1, plan.strips - 1), 0
    cdef TileStrip tiles = strip_from(plan, first_tile_of(plan, strip), plan.strip_tiles)
    cdef const GradientOperand *operand = operand_of(job, &vector)
    cdef Prefetcher prefetcher = strip_prefetcher(&plan.grid, operand, &tiles, vector, lines)
    prefetcher.channels = max(0, prefetcher.channels)
    return prefetcher


cdef void transform_strips(void *shared, int thread) noexcept nogil:
    cdef GradientJob *job = <GradientJob *> shared
    cdef const GradientPlan *plan = job.plan
    cdef const TileGrid *grid = &plan.grid
    cdef GradientWorker worker = gradient_worker(job, thread)
    cdef ptrdiff_t vectors = filter_vectors(plan) + channel_vectors(plan)
    cdef ptrdiff_t strongest[STRIP_TILES]
    cdef ptrdiff_t taps[MAX_TILE]
    cdef ptrdiff_t number, part, vector, tile, channel, span
    cdef TaskRange share = TaskRange(0, 0)
    cdef TileStrip strip
    cdef StripJob work
    cdef bint is_gradient
    cdef real *totals
    list_staged_taps(grid, taps)
    work.strip, work.staged = &strip, worker.staged
    while next_task(&job.tasks, &share):
        number, part = job.first_strip + share.task // job.parts, share.task % job.parts
        strip = strip_from(plan, first_tile_of(plan, number), plan.strip_tiles)
        tile = strip.number - first_tile_of(plan, job.first_strip)
        totals = job.strip_totals + number * filter_vectors(plan) * LANES
        stage_strip(grid, &job.gradient, &strip, 0, worker.staged)
        find_strongest(grid, strip.tiles, worker.staged, strongest)
        for vector in range(part * vectors // job.parts, (part + 1) * vectors // job.parts):
            work.vector = vector
            work.operand = operand_of(job, &work.vector)
            is_gradient, channel, span = work.operand == &job.gradient, work.vector * LANES, work.operand.span
            work.points = work.operand.points + (channel // span * plan.group_tiles + tile) * span + channel % span
            work.next = prefetcher_after(job, number, vector, worker.lines)
            work.turns = ceil_div(
                LANES * ceil_div(worker.lines.count, MAX_QUOTA), strip.tiles + grid.points[0] * grid.points[1]
            )
            if vector:
                stage_strip(grid, work.operand, &strip, work.vector, worker.staged)
            measure_strip(plan, &work, totals + channel if is_gradient else NULL)
            sample_strip(plan, &work, strongest, NULL if is_gradient else &taps[0])
            transform_strip(grid, &work, is_gradient)
