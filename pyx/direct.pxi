# Direct convolution, a staged block at a time: by panels of filters, or by sweeps where filters are few.

from libc.math cimport NAN


cdef struct DirectPlan:
    Staging staging
    ptrdiff_t batch, groups
    ptrdiff_t channels, filters, terms  # of each group
    ptrdiff_t counts[4]  # blocks along the batch, z, y and x
    ptrdiff_t group_filters  # computed together; a multiple of PANEL_FILTERS, or 1 for sweeps
    ptrdiff_t parts  # where blocks are few, so many threads share the filters of one
    ptrdiff_t slack  # how far past a buffer's end the kernels may reach
    bint flat  # computing across the gaps between planes wastes less than rounding each up to vectors
    int sweep_count  # zero for panels
    Sweep sweeps[3]
    bint renormalizes
    ptrdiff_t centre  # the offset of an output's own input, for renormalizing
    double kernel_sum


cdef struct DirectJob:
    const DirectPlan *plan
    const Post *post
    View x, out
    Bounds bounds
    const void *terms  # offsets for panels, columns for sweeps
    const real *weights
    const real *bias
    char *scratch
    ptrdiff_t scratch_bytes
    Tasks tasks
    ptrdiff_t spoiled


cdef struct BlockWorker:
    DirectJob *job
    Block block
    Errand errand
    Lines *input_lines
    Lines *output_lines
    ptrdiff_t *rows
    real *staged
    real *sums
    real *between  # the result of a sweep that is not the last
    real *kept
    real *presence  # 1 where a staged value is not NaN
    real *coverage  # the weight of those
    ptrdiff_t spoiled


cdef inline ptrdiff_t sum_stride_of(const Staging *staging) noexcept nogil:
    """An odd number of cache lines, so that filters fall in different sets."""
    return ((ceil_div(staging.volume + LANES, LINE)) | 1) * LINE


cdef ptrdiff_t equip_block_worker(const DirectPlan *plan, char *scratch, BlockWorker *worker) noexcept nogil:
    cdef const Staging *staging = &plan.staging
    cdef ptrdiff_t used = 0
    cdef ptrdiff_t staged = (plan.channels * staging.channel_stride + plan.slack) * REAL_BYTES
    cdef ptrdiff_t sums = (sum_stride_of(staging) + plan.slack) * REAL_BYTES
    worker.staged = <real *> claim(scratch, &used, staged)
    worker.sums = <real *> claim(scratch, &used, sums + (plan.group_filters - 1) * sum_stride_of(staging) * REAL_BYTES)
    worker.between = <real *> claim(scratch, &used, sums * (plan.sweep_count > 1))
    worker.kept = <real *> claim(scratch, &used, sums)
    worker.presence = <real *> claim(scratch, &used, staged * plan.renormalizes)
    worker.coverage = <real *> claim(scratch, &used, sums * plan.renormalizes)
    worker.rows = <ptrdiff_t *> claim(scratch, &used, staged_rows(staging) * sizeof(ptrdiff_t))
    worker.input_lines = <Lines *> claim(scratch, &used, sizeof(Lines))
    worker.output_lines = <Lines *> claim(scratch, &used, sizeof(Lines))
    return used


cdef Block block_at(const DirectPlan *plan, ptrdiff_t index) noexcept nogil:
    cdef const Staging *staging = &plan.staging
    cdef Block block
    cdef int axis
    for axis in range(2, -1, -1):
        block.first[axis] = staging.axes[axis].start + index % plan.counts[1 + axis] * staging.block[axis]
        block.outputs[axis] = min(staging.block[axis], staging.axes[axis].stop - block.first[axis])
        index //= plan.counts[1 + axis]
    block.image = index * staging.images
    block.images = min(staging.images, plan.batch - block.image)
    return block


cdef inline ptrdiff_t flat_length(const Staging *staging, const Block *block) noexcept nogil:
    """From the block's first output to past its last."""
    cdef ptrdiff_t last_plane = (block.images - 1) * staging.extents[0] + block.outputs[0] - 1
    return (last_plane * staging.extents[1] + block.outputs[1] - 1) * staging.pitch + block.outputs[2]


cdef void finish_block(BlockWorker *worker, real *sums, ptrdiff_t channel) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const Staging *staging = &job.plan.staging
    if job.post.count:
        worker.spoiled += apply_post(job.post, sums, ceil_div(flat_length(staging, &worker.block), LANES), worker.kept)
    store_block(staging, &worker.block, sums, &job.out, channel)


cdef void apply_panels(BlockWorker *worker, ptrdiff_t group, ptrdiff_t first) noexcept nogil:
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef const Staging *staging = &plan.staging
    cdef const Block *block = &worker.block
    cdef const ptrdiff_t *offsets = <const ptrdiff_t *> job.terms
    cdef ptrdiff_t count = min(plan.group_filters, plan.filters - first)
    cdef ptrdiff_t padded_first = group * ceil_div(plan.filters, PANEL_FILTERS) * PANEL_FILTERS + first
    cdef ptrdiff_t stride = sum_stride_of(staging)
    cdef ptrdiff_t vectors = ceil_div((block.outputs[1] - 1) * staging.pitch + block.outputs[2], LANES)
    cdef ptrdiff_t image, z, offset, filter
    cdef DirectFilters filters = DirectFilters(
        job.weights + padded_first * plan.terms, job.bias + padded_first, ceil_div(count, PANEL_FILTERS), plan.terms
    )
    if plan.flat:
        vectors = ceil_div(flat_length(staging, block), LANES)
        sum_directly(&filters, worker.staged, offsets, vectors, worker.sums, stride, &worker.errand)
    else:
        for image in range(block.images):
            for z in range(block.outputs[0]):
                offset = (image * staging.extents[0] + z) * staging.extents[1] * staging.pitch
                sum_directly(
                    &filters, worker.staged + offset, offsets, vectors, worker.sums + offset, stride, &worker.errand
                )
    for filter in range(count):
        finish_block(worker, worker.sums + filter * stride, group * plan.filters + first + filter)


cdef void run_sweeps(
    BlockWorker *worker, ptrdiff_t filter, const real *values, real *sums, const View *out
) noexcept nogil:
    """The last sweep writes `sums`: in scratch or, if `out` is given, the block's corner there."""
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef const Sweep *sweep
    cdef Band band
    cdef int left
    band.errand = &worker.errand
    for left in range(plan.sweep_count - 1, -1, -1):
        sweep = &plan.sweeps[plan.sweep_count - 1 - left]
        band.columns, band.count = <const Column *> job.terms + sweep.first_column, sweep.columns
        band.weights = job.weights + filter * plan.terms + sweep.first_weight
        band.bias = 0 if left else job.bias[filter]
        band.values = values
        band.target = worker.between if left % 2 else sums
        sweep_block(&plan.staging, &worker.block, sweep, &band, out)
        values = worker.between if left % 2 else sums


cdef void sweep_around_holes(BlockWorker *worker) noexcept nogil:
    """The weighted mean of the neighbours that are not NaN, times the kernel's sum."""
    cdef const DirectPlan *plan = worker.job.plan
    cdef vec value, present
    cdef ptrdiff_t i
    for i in range(ceil_div(plan.staging.channel_stride, LANES)):
        value = vload(worker.staged + i * LANES)
        present = vequal(value, value)
        vstore(worker.staged + i * LANES, vand(present, value))
        vstore(worker.presence + i * LANES, vand(present, vsplat(1)))
    run_sweeps(worker, 0, worker.staged, worker.sums, NULL)
    run_sweeps(worker, 0, worker.presence, worker.coverage, NULL)
    for i in range(ceil_div(flat_length(&plan.staging, &worker.block), LANES)):
        value = vdiv(vload(worker.sums + i * LANES), vload(worker.coverage + i * LANES))
        present = vless(vsplat(0), vload(worker.presence + plan.centre + i * LANES))
        vstore(worker.sums + i * LANES, vselect(present, vmul(value, vsplat(plan.kernel_sum)), vsplat(NAN)))


cdef inline bint sweeps_to_output(const BlockWorker *worker) noexcept nogil:
    cdef const DirectPlan *plan = worker.job.plan
    return (
        plan.sweep_count == 1 and not plan.renormalizes and not worker.job.post.count
        and fits_output(&worker.block, &plan.sweeps[0])
    )


cdef void apply_sweeps(BlockWorker *worker, ptrdiff_t filter) noexcept nogil:
    cdef const DirectJob *job = worker.job
    if sweeps_to_output(worker):
        run_sweeps(
            worker, filter, worker.staged, block_corner(&job.plan.staging, &worker.block, &job.out, filter), &job.out
        )
        return
    if job.plan.renormalizes:
        sweep_around_holes(worker)
    else:
        run_sweeps(worker, filter, worker.staged, worker.sums, NULL)
    finish_block(worker, worker.sums, filter)


cdef struct Task:
    ptrdiff_t block, group, part


cdef Task task_at(const DirectPlan *plan, ptrdiff_t number) noexcept nogil:
    """Groups come between images and their blocks, so that memory is read in order."""
    cdef ptrdiff_t per_image = plan.counts[1] * plan.counts[2] * plan.counts[3]
    cdef ptrdiff_t index = number // plan.parts
    return Task(
        index // (per_image * plan.groups) * per_image + index % per_image,
        index // per_image % plan.groups,
        number % plan.parts,
    )


cdef void convolve_block(BlockWorker *worker, Task task, Errand *next_inputs) noexcept nogil:
    """While it is summed, its outputs are fetched, and then the next block's inputs."""
    cdef const DirectJob *job = worker.job
    cdef const DirectPlan *plan = job.plan
    cdef const Staging *staging = &plan.staging
    cdef ptrdiff_t p_groups = ceil_div(plan.filters, plan.group_filters)
    cdef ptrdiff_t first = task.part * p_groups // plan.parts * plan.group_filters
    cdef ptrdiff_t stop = min(plan.filters, (task.part + 1) * p_groups // plan.parts * plan.group_filters)
    cdef ptrdiff_t vectors = ceil_div(flat_length(staging, &worker.block), LANES)
    cdef ptrdiff_t channel, copy, turns
    for channel in range(plan.channels):
        for copy in range(staging.copies[2]):
            stage_copy(
                staging, &worker.block, copy, &job.x, job.bounds, task.group * plan.channels + channel, worker.rows,
                worker.staged + channel * staging.channel_stride + copy * staged_rows(staging) * staging.pitch,
            )
    if plan.sweep_count:
        turns = (stop - first) * plan.sweep_count * ceil_div(vectors, SWEEP_ROWS * SWEEP_VECTORS * PATCHES_PER_TURN)
    else:
        turns = turns_of(vectors, stop - first, plan.terms)
    worker.errand = errand_for(
        worker.output_lines, &job.out, task.group * plan.filters + first,
        0 if sweeps_to_output(worker) else stop - first,
    )
    spread_errands(&worker.errand, next_inputs, turns)
    while first < stop:
        if plan.sweep_count:
            apply_sweeps(worker, task.group * plan.filters + first)
        else:
            apply_panels(worker, task.group, first)
        first += plan.group_filters


cdef void convolve_blocks(void *shared, int thread) noexcept nogil:
    cdef DirectJob *job = <DirectJob *> shared
    cdef const DirectPlan *plan = job.plan
    cdef ptrdiff_t current = -1, upcoming = -1
    cdef Share share = Share(0, 0)
    cdef Task task, following
    cdef Block block
    cdef Errand inputs
    cdef BlockWorker worker
    worker.job, worker.spoiled = job, 0
    equip_block_worker(plan, job.scratch + thread * job.scratch_bytes, &worker)
    while next_task(&job.tasks, &share):
        task = task_at(plan, share.task)
        if task.block != current:
            current, worker.block = task.block, block_at(plan, task.block)
            find_rows(&plan.staging, &worker.block, &job.x, worker.rows)
            find_block_lines(&plan.staging, &worker.block, &job.out, True, worker.output_lines)
            if job.post.has_log:
                mark_outputs(&plan.staging, &worker.block, worker.kept)
        following = task_at(plan, min(share.task + 1, job.tasks.count - 1))
        if following.block != upcoming:
            upcoming, block = following.block, block_at(plan, following.block)
            find_block_lines(&plan.staging, &block, &job.x, False, worker.input_lines)
        inputs = errand_for(
            worker.input_lines, &job.x, following.group * plan.channels,
            plan.channels if share.task + 1 < job.tasks.count else 0,
        )
        convolve_block(&worker, task, &inputs)
    fetch_add(&job.spoiled, worker.spoiled)


cdef class DirectProgram:
    """The work of one region, ready to run on any arrays of its shape."""

    cdef DirectPlan plan
    cdef Post post
    cdef object terms
    cdef readonly ptrdiff_t scratch_bytes, tasks

    def __init__(self, DirectPlan plan, terms, steps):
        cdef BlockWorker worker
        self.plan = plan
        self.terms = terms
        self.post = post_of(steps)
        self.scratch_bytes = equip_block_worker(&self.plan, NULL, &worker)
        self.tasks = plan.counts[0] * plan.counts[1] * plan.counts[2] * plan.counts[3] * plan.groups * plan.parts

    def run(self, x, out, scratch, int threads, weights, bias):
        """Returns counts as WinogradProgram.run does."""
        cdef DirectJob job
        job.plan, job.post = &self.plan, &self.post
        job.x, job.out = view_of(x, False), view_of(out, True)
        job.bounds = bounds_of(&job.x)
        job.terms = address_of(self.terms)
        job.weights = values_of(weights)
        job.bias = values_of(bias)
        job.scratch, job.scratch_bytes = <char *> address_of(scratch), self.scratch_bytes
        job.tasks = Tasks(self.tasks, 0, threads)
        job.spoiled = 0
        with nogil:
            run_threads(convolve_blocks, &job, threads)
        return 0, 0, job.spoiled
