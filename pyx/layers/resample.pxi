# Pooling, resizing and padding: each output blends the inputs that a table per axis names.
# The rows behind an output row are blended first, and then the columns of that one row.

cdef enum Blend:
    BLEND_COPY, BLEND_SUM, BLEND_MAXIMUM


cdef struct TapTable:
    const ptrdiff_t *indices  # (output, tap)
    const real *weights
    ptrdiff_t taps  # one, or an even number


cdef struct TapPair:
    const real *first
    const real *second
    real first_weight
    real second_weight


cdef struct Pattern:
    # From `start` to `stop`, every `phases` outputs lie `step` inputs further, with the same weights.
    int step
    int phases
    ptrdiff_t start
    ptrdiff_t stop


cdef struct ResampleJob:
    View x
    View out
    TapTable tables[3]
    Pattern pattern
    Blend blend
    real *rows  # one for each thread
    ptrdiff_t row_stride
    int threads


cdef inline void blend_into(Blend blend, bint continues, real *target, TapPair pair, ptrdiff_t i) noexcept nogil:
    cdef real value = pair.first[i]
    if blend == BLEND_SUM:
        value = value * pair.first_weight + pair.second[i] * pair.second_weight
        if continues:
            value += target[0]
    elif blend == BLEND_MAXIMUM:
        value = larger_or_nan(value, pair.second[i])
        if continues:
            value = larger_or_nan(value, target[0])
    target[0] = value


cdef inline void blend_pattern(
    Blend blend, bint continues, int step, int phases, real *out, TapPair even, TapPair odd, ptrdiff_t count
) noexcept nogil:
    """A plain loop, which the compiler vectorises once the first four arguments are constants."""
    cdef ptrdiff_t i
    for i in range(count):
        blend_into(blend, continues, out + i * phases, even, i * step)
        if phases == 2:
            blend_into(blend, continues, out + i * phases + 1, odd, i * step)


cdef inline void blend_any_way(
    Blend blend, bint continues, int step, int phases, real *out, TapPair even, TapPair odd, ptrdiff_t count
) noexcept nogil:
    if blend == BLEND_COPY:
        blend_pattern(BLEND_COPY, False, step, phases, out, even, odd, count)
    elif blend == BLEND_SUM and continues:
        blend_pattern(BLEND_SUM, True, step, phases, out, even, odd, count)
    elif blend == BLEND_SUM:
        blend_pattern(BLEND_SUM, False, step, phases, out, even, odd, count)
    elif continues:
        blend_pattern(BLEND_MAXIMUM, True, step, phases, out, even, odd, count)
    else:
        blend_pattern(BLEND_MAXIMUM, False, step, phases, out, even, odd, count)


cdef inline TapPair column_pair(const TapTable *table, const real *row, ptrdiff_t x, ptrdiff_t tap) noexcept nogil:
    cdef ptrdiff_t first = x * table.taps + tap
    cdef ptrdiff_t second = first + (table.taps > 1)
    return TapPair(
        row + table.indices[first], row + table.indices[second], table.weights[first], table.weights[second]
    )


cdef void blend_columns(const ResampleJob *job, const real *row, real *out) noexcept nogil:
    cdef const TapTable *table = &job.tables[2]
    cdef Pattern pattern = job.pattern
    cdef Blend blend = BLEND_COPY if table.taps == 1 else job.blend
    cdef ptrdiff_t count = (pattern.stop - pattern.start) >> (pattern.phases - 1)
    cdef ptrdiff_t x, tap
    cdef TapPair even, odd
    for tap in range(0, table.taps, 2):
        for x in range(pattern.start):
            blend_into(blend, tap > 0, out + x, column_pair(table, row, x, tap), 0)
        even = column_pair(table, row, pattern.start, tap)
        if pattern.phases == 2:
            odd = column_pair(table, row, pattern.start + 1, tap)
            blend_any_way(blend, tap > 0, 1, 2, out + pattern.start, even, odd, count)
        elif pattern.step == 2:
            blend_any_way(blend, tap > 0, 2, 1, out + pattern.start, even, even, count)
        else:
            blend_any_way(blend, tap > 0, 1, 1, out + pattern.start, even, even, count)
        for x in range(pattern.stop, job.out.shape[4]):
            blend_into(blend, tap > 0, out + x, column_pair(table, row, x, tap), 0)


cdef const real *blend_rows(const ResampleJob *job, const Cursor *cursor, real *scratch) noexcept nogil:
    cdef const TapTable *planes = &job.tables[0]
    cdef const TapTable *rows = &job.tables[1]
    cdef ptrdiff_t z, y, seen = 0
    cdef TapPair pair = TapPair(NULL, NULL, 0, 0)
    for z in range(cursor.index[2] * planes.taps, (cursor.index[2] + 1) * planes.taps):
        for y in range(cursor.index[3] * rows.taps, (cursor.index[3] + 1) * rows.taps):
            pair.first, pair.first_weight = pair.second, pair.second_weight
            pair.second = row_of(&job.x, cursor, planes.indices[z], rows.indices[y])
            pair.second_weight = planes.weights[z] * rows.weights[y]
            seen += 1
            if seen % 2 == 0:
                blend_any_way(job.blend, seen > 2, 1, 1, scratch, pair, pair, job.x.shape[4])
    if seen == 1:
        return pair.second
    return scratch


cdef void resample_rows(void *address, int thread) noexcept nogil:
    cdef ResampleJob *job = <ResampleJob *> address
    cdef Cursor cursor = cursor_of(&job.out, job.out.shape[1], 1, thread, job.threads)
    cdef real *scratch = job.rows + thread * job.row_stride
    while advance_cursor(&cursor):
        blend_columns(job, blend_rows(job, &cursor, scratch), segment_of(&job.out, &cursor))


cdef bint pattern_repeats(const TapTable *table, const Pattern *pattern, ptrdiff_t x) noexcept nogil:
    cdef ptrdiff_t tap, later
    for tap in range(x * table.taps, (x + 1) * table.taps):
        later = tap + pattern.phases * table.taps
        if table.indices[later] != table.indices[tap] + pattern.step or table.weights[later] != table.weights[tap]:
            return False
    return True


cdef Pattern longest_pattern(const TapTable *table, ptrdiff_t width) noexcept nogil:
    """Among keeping, halving and doubling the width; the outputs outside it go through the table."""
    cdef Pattern best = Pattern(1, 1, 0, 1)
    cdef Pattern pattern
    cdef ptrdiff_t x
    cdef int kind
    for kind in range(3):
        pattern = Pattern(1 + (kind == 1), 1 + (kind == 2), 0, 0)
        for x in range(width - pattern.phases):
            if not pattern_repeats(table, &pattern, x):
                pattern.start = x + 1
            pattern.stop = x + 1 + pattern.phases - (x + 1 - pattern.start) % pattern.phases
            if pattern.stop - pattern.start > best.stop - best.start:
                best = pattern
    return best


def resample_by_tables(x, tables, bint takes_maximum, out, int threads):
    """`tables` holds, for z, y and x, contiguous indices and weights of the shape (output, tap)."""
    cdef ResampleJob job
    job.x, job.out, job.threads = view_of(x, False), view_of(out, True), threads
    job.blend = BLEND_MAXIMUM if takes_maximum else BLEND_SUM
    for axis, (indices, weights) in enumerate(tables):
        job.tables[axis] = TapTable(<ptrdiff_t *> address_of(indices), <real *> address_of(weights), indices.shape[1])
    job.row_stride = job.x.shape[4] + LONGEST_LINE // REAL_BYTES
    rows = bytearray(job.threads * job.row_stride * REAL_BYTES)
    job.rows = <real *> address_of(rows)
    with nogil:
        job.pattern = longest_pattern(&job.tables[2], job.out.shape[4])
        run_threads(resample_rows, &job, job.threads)
