# What a thread of the direct sum works with, and the steps that panels and sweeps have in common.

from libc.string cimport memcmp


cdef struct DirectJob:
    const DirectPlan *plan
    const PostSteps *post
    View x, out
    Bounds bounds
    const ptrdiff_t *offsets  # of each load, in a staged brick
    const ptrdiff_t *positions  # of each load in the input, as (channel, z, y, x)
    const LoadCounts *rounds
    const real *weights
    const real *bias
    char *scratch
    ptrdiff_t scratch_bytes
    TaskCounter tasks
    bint *routes
    ptrdiff_t spoiled


cdef struct BrickTask:
    ptrdiff_t brick, group, groups
    ptrdiff_t first, stop  # of each group's filters


cdef struct BrickWorker:
    DirectJob *job
    ptrdiff_t *input_offsets  # NULL where the input must be staged
    CacheLines *input_lines
    CacheLines *output_lines
    Brick listed  # whose rows are in `rows`
    Offsets *rows
    ptrdiff_t row_count
    Offsets *bands
    Offsets *vectors
    ptrdiff_t *row_offsets  # these six serve a Stencil: a table of zeros, then one for each input plane
    ptrdiff_t plane_rows
    ptrdiff_t *padded_rows
    ptrdiff_t padded_count
    real *zeros
    real *inside
    real *staged
    real *packed
    real *sums  # dense, where they cannot go straight to the output
    real *between  # the result of the last sweep but one,
    real *spare  # and of the one before
    real *presence  # 1 where a staged value is not NaN
    real *coverage  # the weight of those
    ptrdiff_t spoiled


cdef inline ptrdiff_t sum_stride_of(const DirectPlan *plan) noexcept nogil:
    """An odd number of cache lines, so that filters fall in different sets."""
    return (ceil_div(plan.staging.volume + plan.slack, LINE) | 1) * LINE


cdef void carve_brick_scratch(const DirectPlan *plan, Arena *arena, BrickWorker *worker) noexcept nogil:
    cdef const Staging *staging = &plan.staging
    cdef ptrdiff_t rows = 0, columns = 0
    cdef ptrdiff_t staged = (plan.channels * staging.channel_stride + plan.slack) * REAL_BYTES
    cdef ptrdiff_t sums = sum_stride_of(plan) * REAL_BYTES
    cdef ptrdiff_t vectors = staging.images * staging.brick[0] * staging.brick[1] * ceil_div(staging.brick[2], LANES)
    worker.staged = <real *> claim(arena, staged)
    worker.packed = <real *> claim(arena, plan.packs * vectors * (plan.terms * LANES + LINE) * REAL_BYTES)
    worker.sums = <real *> claim(arena, sums * (1 if plan.sweep_count else PANEL_FILTERS))
    worker.between = <real *> claim(arena, sums * (plan.sweep_count > 1))
    worker.spare = <real *> claim(arena, sums * (plan.sweep_count > 2))
    worker.presence = <real *> claim(arena, staged * plan.renormalizes)
    worker.coverage = <real *> claim(arena, sums * plan.renormalizes)
    worker.rows = <Offsets *> claim(arena, staged_rows(staging) * sizeof(Offsets))
    worker.bands = <Offsets *> claim(arena, (staged_rows(staging) + SWEEP_VECTORS) * sizeof(Offsets))
    worker.vectors = <Offsets *> claim(arena, vectors * (plan.sweep_count == 0) * sizeof(Offsets))
    worker.input_offsets = <ptrdiff_t *> claim(arena, plan.input_loads * sizeof(ptrdiff_t))
    if plan.stencil >= 0:
        rows = stencil_rows(&staging.axes[1], staging.brick[1])
        columns = stencil_columns(&staging.axes[2], staging.brick[2]) + LANES
    worker.plane_rows = rows
    worker.row_offsets = <ptrdiff_t *> claim(arena, (staging.axes[0].taps + 1) * rows * sizeof(ptrdiff_t))
    worker.padded_rows = <ptrdiff_t *> claim(arena, rows * sizeof(ptrdiff_t))
    worker.zeros = <real *> claim(arena, columns * REAL_BYTES)
    worker.inside = <real *> claim(arena, columns * REAL_BYTES)
    worker.input_lines = <CacheLines *> claim(arena, sizeof(CacheLines))
    worker.output_lines = <CacheLines *> claim(arena, sizeof(CacheLines))


cdef void start_brick_worker(DirectJob *job, int thread, BrickWorker *worker) noexcept nogil:
    cdef const ptrdiff_t *position
    cdef ptrdiff_t load
    cdef Arena arena
    worker.job, worker.spoiled, worker.listed.images = job, 0, 0
    start_arena(&arena, job.scratch + thread * job.scratch_bytes)
    carve_brick_scratch(job.plan, &arena, worker)
    if job.plan.input_loads == 0 or job.x.strides[4] != 1:
        worker.input_offsets = NULL
        return
    for load in range(job.plan.input_loads):
        position = job.positions + 4 * load
        worker.input_offsets[load] = (
            position[0] * job.x.strides[1] + position[1] * job.x.strides[2] + position[2] * job.x.strides[3]
            + position[3]
        )


cdef inline bint same_brick(const Brick *a, const Brick *b) noexcept nogil:
    return a.images == b.images and memcmp(a, b, sizeof(Brick)) == 0


cdef struct Operand:
    # A brick's input, wherever it is.
    const real *values
    const ptrdiff_t *offsets
    Strides steps


cdef Operand staged_input(BrickWorker *worker, const Brick *brick, ptrdiff_t group) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    note_route(job.routes, STAGED, True)
    if not same_brick(brick, &worker.listed):
        worker.listed, worker.row_count = brick[0], find_rows(&plan.staging, brick, &job.x, worker.rows)
    stage_brick(
        &plan.staging, brick, &job.x, job.bounds, group * plan.channels, plan.channels, worker.rows, worker.row_count,
        worker.staged,
    )
    return Operand(worker.staged, job.offsets, staged_strides(&plan.staging))


cdef inline Operand input_in_place(const BrickWorker *worker, const Brick *brick, ptrdiff_t group) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const Window *axes = &job.plan.staging.axes[0]
    note_route(job.routes, IN_PLACE, True)
    return Operand(
        input_corner(axes, brick, &job.x, group * job.plan.channels), worker.input_offsets, input_strides(axes, &job.x)
    )


cdef void finish_brick(BrickWorker *worker, const Brick *brick, real *sums, ptrdiff_t channel) noexcept nogil:
    """Take dense sums through the post steps to the output."""
    cdef const DirectJob *job = worker.job
    cdef Strides dense = dense_strides(brick)
    if job.post.count:
        worker.spoiled += apply_post_exactly(job.post, sums, brick.images * dense.image)
    copy_rows(
        joined(rows_of(brick, dense, output_strides(&job.out))), sums,
        output_corner(job.plan.staging.axes, brick, &job.out, channel),
    )
