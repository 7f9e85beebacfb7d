# What a thread of the direct sum works with, and the steps that panels and sweeps have in common.

from libc.string cimport memcmp


cdef struct Sweep:
    # One pass over a block. A separable kernel has one for each axis, each reading the one before.
    ptrdiff_t first_stanza, stanzas
    ptrdiff_t first_load, first_weight
    bint across_planes  # a patch's rows follow each other along z, not y
    ptrdiff_t halos[3]  # that later sweeps need beyond the block's outputs


cdef struct DirectPlan:
    Staging staging
    ptrdiff_t batch, groups
    ptrdiff_t channels, filters  # of each group
    ptrdiff_t terms  # the weights of each filter
    ptrdiff_t counts[4]  # blocks along the batch, z, y and x
    ptrdiff_t bundle  # the groups of one task; several only for stencils
    ptrdiff_t parts  # where blocks are few, so many threads share the filters of one
    ptrdiff_t slack  # how far past a buffer's end the kernels may reach
    ptrdiff_t input_loads  # the first so many loads may read the input in place
    bint packs  # panels copy each term's values into one stream first
    int sweep_count  # zero for panels
    Sweep sweeps[3]
    int stencil  # the kind that can stand in for the sweep, or -1,
    ptrdiff_t stencil_weight  # and where its weights start among a filter's
    bint streams  # the output is too large to stay in the caches
    bint renormalizes
    ptrdiff_t centre  # the offset of an output's own input, for renormalizing
    double kernel_sum


cdef struct DirectJob:
    const DirectPlan *plan
    const Post *post
    View x, out
    Bounds bounds
    const ptrdiff_t *offsets  # of each load, in a staged block
    const ptrdiff_t *positions  # of each load in the input, as (channel, z, y, x)
    const Stanza *stanzas
    const real *weights
    const real *bias
    char *scratch
    ptrdiff_t scratch_bytes
    Tasks tasks
    ptrdiff_t spoiled


cdef struct Task:
    ptrdiff_t block, group, groups
    ptrdiff_t first, stop  # of each group's filters


cdef struct BlockWorker:
    DirectJob *job
    ptrdiff_t *input_offsets  # NULL where the input must be staged
    Lines *input_lines
    Lines *output_lines
    Block listed  # whose rows are in `rows`
    Strip *rows
    ptrdiff_t row_count
    Strip *bands
    Strip *strips
    ptrdiff_t *row_offsets  # these six serve a Stencil: a table of zeros, then one for each sheet
    ptrdiff_t sheet_rows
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


cdef ptrdiff_t equip_block_worker(const DirectPlan *plan, char *scratch, BlockWorker *worker) noexcept nogil:
    cdef const Staging *staging = &plan.staging
    cdef ptrdiff_t used = 0, rows = 0, columns = 0
    cdef ptrdiff_t staged = (plan.channels * staging.channel_stride + plan.slack) * REAL_BYTES
    cdef ptrdiff_t sums = sum_stride_of(plan) * REAL_BYTES
    cdef ptrdiff_t vectors = staging.images * staging.block[0] * staging.block[1] * ceil_div(staging.block[2], LANES)
    worker.staged = <real *> claim(scratch, &used, staged)
    worker.packed = <real *> claim(scratch, &used, plan.packs * vectors * (plan.terms * LANES + LINE) * REAL_BYTES)
    worker.sums = <real *> claim(scratch, &used, sums * (1 if plan.sweep_count else PANEL_FILTERS))
    worker.between = <real *> claim(scratch, &used, sums * (plan.sweep_count > 1))
    worker.spare = <real *> claim(scratch, &used, sums * (plan.sweep_count > 2))
    worker.presence = <real *> claim(scratch, &used, staged * plan.renormalizes)
    worker.coverage = <real *> claim(scratch, &used, sums * plan.renormalizes)
    worker.rows = <Strip *> claim(scratch, &used, staged_rows(staging) * sizeof(Strip))
    worker.bands = <Strip *> claim(scratch, &used, (staged_rows(staging) + PATCH_VECTORS) * sizeof(Strip))
    worker.strips = <Strip *> claim(scratch, &used, vectors * (plan.sweep_count == 0) * sizeof(Strip))
    worker.input_offsets = <ptrdiff_t *> claim(scratch, &used, plan.input_loads * sizeof(ptrdiff_t))
    if plan.stencil >= 0:
        rows = stencil_rows(&staging.axes[1], staging.block[1])
        columns = stencil_columns(&staging.axes[2], staging.block[2]) + LANES
    worker.sheet_rows = rows
    worker.row_offsets = <ptrdiff_t *> claim(scratch, &used, (staging.axes[0].taps + 1) * rows * sizeof(ptrdiff_t))
    worker.padded_rows = <ptrdiff_t *> claim(scratch, &used, rows * sizeof(ptrdiff_t))
    worker.zeros = <real *> claim(scratch, &used, columns * REAL_BYTES)
    worker.inside = <real *> claim(scratch, &used, columns * REAL_BYTES)
    worker.input_lines = <Lines *> claim(scratch, &used, sizeof(Lines))
    worker.output_lines = <Lines *> claim(scratch, &used, sizeof(Lines))
    return used


cdef void start_block_worker(DirectJob *job, int thread, BlockWorker *worker) noexcept nogil:
    cdef const ptrdiff_t *position
    cdef ptrdiff_t load
    worker.job, worker.spoiled, worker.listed.images = job, 0, 0
    equip_block_worker(job.plan, job.scratch + thread * job.scratch_bytes, worker)
    if job.plan.input_loads == 0 or job.x.strides[4] != 1:
        worker.input_offsets = NULL
        return
    for load in range(job.plan.input_loads):
        position = job.positions + 4 * load
        worker.input_offsets[load] = (
            position[0] * job.x.strides[1] + position[1] * job.x.strides[2] + position[2] * job.x.strides[3]
            + position[3]
        )


cdef inline bint same_block(const Block *a, const Block *b) noexcept nogil:
    return a.images == b.images and memcmp(a, b, sizeof(Block)) == 0


cdef struct Operand:
    # A block's input, wherever it is.
    const real *values
    const ptrdiff_t *offsets
    Steps steps


cdef Operand staged_input(BlockWorker *worker, const Block *block, ptrdiff_t group) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    if not same_block(block, &worker.listed):
        worker.listed, worker.row_count = block[0], find_rows(&plan.staging, block, &job.x, worker.rows)
    stage_block(
        &plan.staging, block, &job.x, job.bounds, group * plan.channels, plan.channels, worker.rows, worker.row_count,
        worker.staged,
    )
    return Operand(worker.staged, job.offsets, staged_steps(&plan.staging))


cdef inline Operand input_in_place(const BlockWorker *worker, const Block *block, ptrdiff_t group) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const Axis *axes = &job.plan.staging.axes[0]
    return Operand(
        input_corner(axes, block, &job.x, group * job.plan.channels), worker.input_offsets, input_steps(axes, &job.x)
    )


cdef void finish_block(BlockWorker *worker, const Block *block, real *sums, ptrdiff_t channel) noexcept nogil:
    """Take dense sums through the post steps to the output."""
    cdef const DirectJob *job = worker.job
    cdef Steps dense = dense_steps(block)
    if job.post.count:
        worker.spoiled += apply_post_exactly(job.post, sums, block.images * dense.image)
    copy_along(
        joined(route_of(block, dense, output_steps(&job.out))), sums,
        output_corner(job.plan.staging.axes, block, &job.out, channel),
    )
