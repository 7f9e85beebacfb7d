# A kernel of equal taps over y and x, a row at a time. Each sum adds only values of its own window, so neither NaN nor
# rounding travels as in a running sum.
#
# Along x, the sums of every fourth value of the windows give those of all. Along y, the rows fall into segments of the
# box's height, counted from the dataset's first, and a window is the end of one segment plus the start of the next.


cdef struct BoxJob:
    const BoxPlan *plan
    const PostSteps *post
    View x, out
    Bounds bounds
    real weight
    char *scratch
    ptrdiff_t scratch_bytes
    TaskCounter tasks
    ptrdiff_t spoiled


cdef struct BoxWorker:
    # To renormalize, each row of sums is followed by one of their coverage.
    BoxJob *job
    Brick brick
    Span span
    ptrdiff_t vectors  # in a row of the brick's outputs
    ptrdiff_t *folded  # the offsets of the columns outside the input
    real *staged
    real *presence
    real *partial  # the sums of every fourth value, or sixteenth, and so on
    real *segment  # its rows so far, and then the last segment's, each summed up to that one's end
    real *started  # the sum of its rows so far
    real *results


cdef inline ptrdiff_t box_pitch(const BoxPlan *plan) noexcept nogil:
    return (ceil_div(plan.staging.brick[2], LANES) * (1 + plan.renormalizes) | 1) * LANES


cdef void carve_box_scratch(const BoxPlan *plan, Arena *arena, BoxWorker *worker) noexcept nogil:
    cdef ptrdiff_t staged = (plan.staging.pitch + 4 * LANES) * REAL_BYTES, row = box_pitch(plan) * REAL_BYTES
    worker.staged = <real *> claim(arena, staged)
    worker.presence = <real *> claim(arena, staged * plan.renormalizes)
    worker.partial = <real *> claim(arena, staged)
    worker.started = <real *> claim(arena, row)
    worker.results = <real *> claim(arena, row)
    worker.segment = <real *> claim(arena, row * plan.staging.axes[1].taps)
    worker.folded = <ptrdiff_t *> claim(arena, plan.staging.pitch * sizeof(ptrdiff_t))


cdef void start_box_brick(BoxWorker *worker, ptrdiff_t number) noexcept nogil:
    cdef const BoxJob *job = worker.job
    cdef const Staging *staging = &job.plan.staging
    cdef Brick *brick = &worker.brick
    cdef Span *span = &worker.span
    cdef ptrdiff_t side, i
    cdef int axis
    for axis in range(2, -1, -1):
        side = job.plan.rows if axis == 1 else staging.brick[axis]
        brick.first[axis] = staging.axes[axis].start + number % job.plan.counts[1 + axis] * side
        brick.outputs[axis] = min(side, staging.axes[axis].stop - brick.first[axis])
        number //= job.plan.counts[1 + axis]
    brick.image, brick.images = number, 1
    worker.span, worker.vectors = span_of(staging, brick, 0, &job.x), ceil_div(brick.outputs[2], LANES)
    for i in range(span.left):
        worker.folded[i] = source_index(&staging.axes[2], span.start + i) * job.x.strides[4]
    for i in range(span.right, span.extent):
        worker.folded[i] = source_index(&staging.axes[2], span.start + i) * job.x.strides[4]


cdef inline ptrdiff_t box_row_offset(const BoxWorker *worker, ptrdiff_t position) noexcept nogil:
    cdef const BoxJob *job = worker.job
    cdef ptrdiff_t plane = source_index(&job.plan.staging.axes[0], worker.brick.first[0])
    cdef ptrdiff_t row = source_index(&job.plan.staging.axes[1], position)
    if plane < 0 or row < 0:
        return NOWHERE
    return worker.brick.image * job.x.strides[0] + plane * job.x.strides[2] + row * job.x.strides[3]


cdef void stage_box_row(BoxWorker *worker, ptrdiff_t position) noexcept nogil:
    cdef const BoxJob *job = worker.job
    cdef const Staging *staging = &job.plan.staging
    cdef Span span = worker.span
    cdef Offsets row = Offsets(box_row_offset(worker, position), 0)
    cdef const ptrdiff_t *folded = worker.folded
    cdef const real *source
    cdef real *staged = worker.staged
    cdef ptrdiff_t i
    cdef Brick line = worker.brick
    stage_rows(
        &span, job.x.data + span.first, Bounds(job.bounds.first - span.first, job.bounds.stop - span.first), &row, 1,
        staged,
    )
    if row.source != NOWHERE and staging.axes[2].boundary != CONSTANT:
        source = job.x.data + row.source
        for i in range(span.left):
            staged[i] = source[folded[i]]
        for i in range(span.right, span.extent):
            staged[i] = source[folded[i]]
    line.first[1], line.outputs[1] = position, 1
    blank_outside(staging, &line, &job.x, job.plan.outside, staged)


cdef struct BoxLevel:
    const real *coarser  # NULL at the top
    const real *rest  # the values that it leaves out
    real *target
    ptrdiff_t step, vectors
    const real *later_input  # the first level fetches it meanwhile,
    const real *later_output  # and the last this


cdef inline void sum_level_by(bint is_top, int rest, bint is_last, BoxLevel level, real weight) noexcept nogil:
    cdef ptrdiff_t v, at, step = level.step
    cdef vec total, factor = vsplat(weight)
    cdef int j
    for v in range(level.vectors):
        at, total = v * LANES, vsplat(0)
        if not is_top:
            total = vadd(
                vadd(vload(level.coarser + at), vload(level.coarser + at + step)),
                vadd(vload(level.coarser + at + 2 * step), vload(level.coarser + at + 3 * step)),
            )
        for j in range(rest):
            total = vfma(vload(level.rest + at + j * step), factor, total)
        vstore(level.target + at, total)
        if is_top:
            prefetch_far(level.later_input + at)
        if is_last:
            prefetch_far(level.later_output + at)


cdef inline void sum_level(bint is_top, int rest, bint is_last, const BoxLevel *level, real weight) noexcept nogil:
    if rest == 0:
        sum_level_by(is_top, 0, is_last, level[0], weight)
    elif rest == 1:
        sum_level_by(is_top, 1, is_last, level[0], weight)
    elif rest == 2:
        sum_level_by(is_top, 2, is_last, level[0], weight)
    else:
        sum_level_by(is_top, 3, is_last, level[0], weight)


cdef void sum_along_row(BoxWorker *worker, const real *values, real *sums, BoxLevel *level) noexcept nogil:
    """A level for each digit of the width in base 4."""
    cdef ptrdiff_t terms, width = worker.job.plan.staging.axes[2].taps
    cdef int shift = 0
    while width >> shift >= 4:
        shift += 2
    level.coarser = NULL
    while shift >= 0:
        level.step, terms = 1 << shift, width >> shift
        level.rest, level.target = values + (terms & -4) * level.step, worker.partial if shift else sums
        level.vectors = ceil_div(worker.brick.outputs[2] + level.step - 1, LANES)
        if level.coarser == NULL:
            sum_level(True, terms, shift == 0, level, worker.job.weight)
        elif shift:
            sum_level(False, terms & 3, False, level, worker.job.weight)
        else:
            sum_level(False, terms & 3, True, level, worker.job.weight)
        level.coarser, shift = worker.partial, shift - 2


cdef void sum_box_row(BoxWorker *worker, real *sums, BoxLevel *level) noexcept nogil:
    cdef vec value, is_present
    cdef ptrdiff_t v
    if worker.job.plan.renormalizes:
        for v in range(ceil_div(worker.span.extent, LANES)):
            value = vload(worker.staged + v * LANES)
            is_present = vequal(value, value)
            vstore(worker.staged + v * LANES, vand(is_present, value))
            vstore(worker.presence + v * LANES, vand(is_present, vsplat(1)))
        sum_along_row(worker, worker.presence, sums + worker.vectors * LANES, level)
    sum_along_row(worker, worker.staged, sums, level)


cdef void add_rows(real *target, const real *one, const real *other, ptrdiff_t vectors) noexcept nogil:
    cdef ptrdiff_t v
    for v in range(vectors):
        vstore(target + v * LANES, vadd(vload(one + v * LANES), vload(other + v * LANES)))


cdef void divide_box_row(BoxWorker *worker, real *sums, ptrdiff_t output) noexcept nogil:
    cdef const BoxPlan *plan = worker.job.plan
    cdef real total = <double> worker.job.weight * taps_of(plan.staging.axes)
    cdef ptrdiff_t v
    cdef vec mean, own
    if not plan.fills:
        stage_box_row(worker, output + plan.centre[1])
    for v in range(worker.vectors):
        mean = vmul(vdiv(vload(sums + v * LANES), vload(sums + (worker.vectors + v) * LANES)), vsplat(total))
        if not plan.fills:
            own = vload(worker.staged + plan.centre[2] + v * LANES)
            mean = vselect(vequal(own, own), mean, vsplat(NAN))
        vstore(sums + v * LANES, mean)


cdef ptrdiff_t sum_box_brick(BoxWorker *worker) noexcept nogil:
    """Returns how many values were spoiled."""
    cdef const BoxJob *job = worker.job
    cdef const BoxPlan *plan = job.plan
    cdef const Brick *brick = &worker.brick
    cdef ptrdiff_t height = plan.staging.axes[1].taps, pitch = box_pitch(plan), first = brick.first[1]
    cdef ptrdiff_t position, slot, _earlier, row, ahead, spoiled = 0
    cdef ptrdiff_t vectors = worker.vectors * (1 + plan.renormalizes)
    cdef real *corner = output_corner(plan.staging.axes, brick, &job.out, 0)
    cdef real *latest
    cdef real *sums
    cdef BoxLevel level
    for position in range(first, first + brick.outputs[1] + height - 1):
        slot, row, ahead = position % height, position - height + 1 - first, box_row_offset(worker, position + 2)
        latest = worker.segment + slot * pitch
        level.later_input = worker.staged if ahead == NOWHERE else job.x.data + ahead + worker.span.first
        level.later_output = corner + max(row + 2, 0) * job.out.strides[3]
        stage_box_row(worker, position)
        sum_box_row(worker, latest if slot else worker.started, &level)  # no window ends a segment from its first row
        if slot and position - slot >= first:
            add_rows(worker.started, worker.started, latest, vectors)
        sums = worker.started
        if slot == height - 1:
            for _earlier in range(slot - 1, max(0, first - 1 - position + slot), -1):
                add_rows(latest - pitch, latest - pitch, latest, vectors)
                latest -= pitch
        elif row >= 0:
            sums = worker.results
            add_rows(sums, latest + pitch, worker.started, vectors)
        if row < 0:
            continue
        if plan.renormalizes:
            divide_box_row(worker, sums, first + row)
        if job.post.count:
            spoiled += apply_post_exactly(job.post, sums, brick.outputs[2])
        copy_row(corner + row * job.out.strides[3], sums, brick.outputs[2])
    return spoiled


cdef void sum_boxes(void *shared, int thread) noexcept nogil:
    cdef BoxJob *job = <BoxJob *> shared
    cdef TaskRange share = TaskRange(0, 0)
    cdef ptrdiff_t spoiled = 0
    cdef BoxWorker worker
    cdef Arena arena
    worker.job = job
    start_arena(&arena, job.scratch + thread * job.scratch_bytes)
    carve_box_scratch(job.plan, &arena, &worker)
    while next_task(&job.tasks, &share):
        start_box_brick(&worker, share.task)
        spoiled += sum_box_brick(&worker)
    fetch_add(&job.spoiled, spoiled)


cdef class BoxProgram(Program):
    cdef BoxPlan plan
    cdef PostSteps post

    def __init__(self, BoxPlan plan, steps):
        cdef BoxWorker worker
        self.plan, self.post = plan, post_of(steps)
        self.tasks = plan.counts[0] * plan.counts[1] * plan.counts[2] * plan.counts[3]
        carve_box_scratch(&self.plan, &self.arena, &worker)

    def run(self, x, out, scratch, int threads, operands):
        cdef BoxJob job
        job.plan, job.post, job.weight = &self.plan, &self.post, values_of(operands[0])[0]
        job.x, job.out = view_of(x, False), view_of(out, True)
        job.bounds = bounds_of(&job.x)
        job.scratch, job.scratch_bytes = <char *> address_of(scratch), self.arena.used
        job.tasks, job.spoiled = TaskCounter(self.tasks, 0, threads), 0
        with nogil:
            run_threads(sum_boxes, &job, threads)
        return 0, 0, job.spoiled
