# Direct convolution, a brick at a time: by panels of filters or, where filters are few, by stencils or sweeps.


cdef Brick brick_at(const DirectPlan *plan, ptrdiff_t index) noexcept nogil:
    cdef const Staging *staging = &plan.staging
    cdef Brick brick
    cdef int axis
    for axis in range(2, -1, -1):
        brick.first[axis] = staging.axes[axis].start + index % plan.counts[1 + axis] * staging.brick[axis]
        brick.outputs[axis] = min(staging.brick[axis], staging.axes[axis].stop - brick.first[axis])
        index //= plan.counts[1 + axis]
    brick.image = index * staging.images
    brick.images = min(staging.images, plan.batch - brick.image)
    return brick


cdef inline ptrdiff_t first_filter(const DirectPlan *plan, ptrdiff_t part) noexcept nogil:
    cdef ptrdiff_t together = 1 if plan.sweep_count else PANEL_FILTERS
    return min(plan.filters, part * ceil_div(plan.filters, together) // plan.parts * together)


cdef BrickTask task_at(const DirectPlan *plan, ptrdiff_t number) noexcept nogil:
    """Groups come between images and their bricks, so that memory is read in order."""
    cdef ptrdiff_t per_image = plan.counts[1] * plan.counts[2] * plan.counts[3]
    cdef ptrdiff_t index = number // plan.parts, part = number % plan.parts
    cdef ptrdiff_t bundles = ceil_div(plan.groups, plan.bundle), group = index // per_image % bundles * plan.bundle
    return BrickTask(
        index // (per_image * bundles) * per_image + index % per_image, group, min(plan.bundle, plan.groups - group),
        first_filter(plan, part), first_filter(plan, part + 1),
    )


cdef Prefetcher inputs_of(BrickWorker *worker, ptrdiff_t number) noexcept nogil:
    """The prefetcher that fetches a task's inputs, if there is such a task."""
    cdef const DirectJob *job = worker.job
    cdef BrickTask task = task_at(job.plan, min(number, job.tasks.count - 1))
    cdef Brick brick = brick_at(job.plan, task.brick)
    find_brick_lines(job.plan.staging.axes, &brick, &job.x, False, worker.input_lines)
    return prefetcher_for(
        worker.input_lines, &job.x, task.group * job.plan.channels, job.plan.channels * (number < job.tasks.count)
    )


cdef void convolve_bricks(void *shared, int thread) noexcept nogil:
    cdef DirectJob *job = <DirectJob *> shared
    cdef ptrdiff_t current = -1
    cdef TaskRange share = TaskRange(0, 0)
    cdef BrickTask task
    cdef Brick brick
    cdef Prefetcher inputs
    cdef BrickWorker worker
    start_brick_worker(job, thread, &worker)
    while next_task(&job.tasks, &share):
        task = task_at(job.plan, share.task)
        if task.brick != current:
            current, brick = task.brick, brick_at(job.plan, task.brick)
        if job.plan.stencil >= 0:
            stencil_brick(&worker, &brick, task)
        elif job.plan.sweep_count:
            sweep_brick(&worker, &brick, &task)
        else:
            inputs = inputs_of(&worker, share.task + 1)
            multiply_brick(&worker, &brick, &task, &inputs)
    fetch_add(&job.spoiled, worker.spoiled)


cdef class DirectProgram(Program):
    cdef DirectPlan plan
    cdef PostSteps post
    cdef object offsets, positions, rounds

    def __init__(self, DirectPlan plan, steps, offsets, positions, rounds):
        cdef BrickWorker worker
        self.plan, self.post = plan, post_of(steps)
        self.offsets, self.positions, self.rounds = offsets, positions, rounds
        self.tasks = plan.counts[0] * plan.counts[1] * plan.counts[2] * plan.counts[3] * plan.parts
        self.tasks *= ceil_div(plan.groups, plan.bundle)
        carve_brick_scratch(&self.plan, &self.arena, &worker)

    def run(self, x, out, scratch, int threads, operands):
        cdef DirectJob job
        weights, bias = operands
        job.plan, job.post, job.routes = &self.plan, &self.post, self.routes
        job.x, job.out = view_of(x, False), view_of(out, True)
        job.bounds = bounds_of(&job.x)
        job.offsets = <const ptrdiff_t *> address_of(self.offsets)
        job.positions = <const ptrdiff_t *> address_of(self.positions)
        job.rounds = <const LoadCounts *> address_of(self.rounds)
        job.weights = values_of(weights)
        job.bias = values_of(bias)
        job.scratch, job.scratch_bytes = <char *> address_of(scratch), self.arena.used
        job.tasks = TaskCounter(self.tasks, 0, threads)
        job.spoiled = 0
        with nogil:
            run_threads(convolve_bricks, &job, threads)
        return 0, 0, job.spoiled
