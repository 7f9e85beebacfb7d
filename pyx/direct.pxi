# Direct convolution, a block at a time: by panels of filters or, where filters are few, by stencils or sweeps.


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


cdef inline ptrdiff_t first_filter(const DirectPlan *plan, ptrdiff_t part) noexcept nogil:
    cdef ptrdiff_t together = 1 if plan.sweep_count else PANEL_FILTERS
    return min(plan.filters, part * ceil_div(plan.filters, together) // plan.parts * together)


cdef Task task_at(const DirectPlan *plan, ptrdiff_t number) noexcept nogil:
    """Groups come between images and their blocks, so that memory is read in order."""
    cdef ptrdiff_t per_image = plan.counts[1] * plan.counts[2] * plan.counts[3]
    cdef ptrdiff_t index = number // plan.parts, part = number % plan.parts
    cdef ptrdiff_t bundles = ceil_div(plan.groups, plan.bundle), group = index // per_image % bundles * plan.bundle
    return Task(
        index // (per_image * bundles) * per_image + index % per_image, group, min(plan.bundle, plan.groups - group),
        first_filter(plan, part), first_filter(plan, part + 1),
    )


cdef Errand inputs_of(BlockWorker *worker, ptrdiff_t number) noexcept nogil:
    """The errand that fetches a task's inputs, if there is such a task."""
    cdef const DirectJob *job = worker.job
    cdef Task task = task_at(job.plan, min(number, job.tasks.count - 1))
    cdef Block block = block_at(job.plan, task.block)
    find_block_lines(job.plan.staging.axes, &block, &job.x, False, worker.input_lines)
    return errand_for(
        worker.input_lines, &job.x, task.group * job.plan.channels, job.plan.channels * (number < job.tasks.count)
    )


cdef void convolve_blocks(void *shared, int thread) noexcept nogil:
    cdef DirectJob *job = <DirectJob *> shared
    cdef ptrdiff_t current = -1
    cdef Share share = Share(0, 0)
    cdef Task task
    cdef Block block
    cdef Errand inputs
    cdef BlockWorker worker
    start_block_worker(job, thread, &worker)
    while next_task(&job.tasks, &share):
        task = task_at(job.plan, share.task)
        if task.block != current:
            current, block = task.block, block_at(job.plan, task.block)
        if job.plan.stencil >= 0:
            stencil_block(&worker, &block, task)
        elif job.plan.sweep_count:
            sweep_block(&worker, &block, &task)
        else:
            inputs = inputs_of(&worker, share.task + 1)
            multiply_block(&worker, &block, &task, &inputs)
    fetch_add(&job.spoiled, worker.spoiled)


cdef class DirectProgram:
    """The work of one region, ready to run on any arrays of its shape."""

    cdef DirectPlan plan
    cdef Post post
    cdef object offsets, positions, stanzas
    cdef readonly ptrdiff_t scratch_bytes, tasks

    def __init__(self, DirectPlan plan, offsets, positions, stanzas, steps):
        cdef BlockWorker worker
        self.plan = plan
        self.offsets, self.positions, self.stanzas = offsets, positions, stanzas
        self.post = post_of(steps)
        self.scratch_bytes = equip_block_worker(&self.plan, NULL, &worker)
        self.tasks = plan.counts[0] * plan.counts[1] * plan.counts[2] * plan.counts[3] * plan.parts
        self.tasks *= ceil_div(plan.groups, plan.bundle)

    def run(self, x, out, scratch, int threads, weights, bias):
        """Returns counts as WinogradProgram.run does."""
        cdef DirectJob job
        job.plan, job.post = &self.plan, &self.post
        job.x, job.out = view_of(x, False), view_of(out, True)
        job.bounds = bounds_of(&job.x)
        job.offsets = <const ptrdiff_t *> address_of(self.offsets)
        job.positions = <const ptrdiff_t *> (NULL if self.positions is None else address_of(self.positions))
        job.stanzas = <const Stanza *> (NULL if self.stanzas is None else address_of(self.stanzas))
        job.weights = values_of(weights)
        job.bias = values_of(bias)
        job.scratch, job.scratch_bytes = <char *> address_of(scratch), self.scratch_bytes
        job.tasks = Tasks(self.tasks, 0, threads)
        job.spoiled = 0
        with nogil:
            run_threads(convolve_blocks, &job, threads)
        return 0, 0, job.spoiled
