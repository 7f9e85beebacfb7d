# Winograd convolution. Each Q group goes all the way through before the next is touched, so the
# transformed image never exists whole. Threads take whole Q groups or, where those are few, share each.


cdef inline ptrdiff_t q_groups_of(const WinogradPlan *plan) noexcept nogil:
    return ceil_div(plan.tiles, plan.layout.group_tiles)


cdef inline ptrdiff_t panels_of(const WinogradPlan *plan) noexcept nogil:
    return ceil_div(plan.layout.group_tiles, PANEL)


cdef void convolve_q_group(TileWorker *worker, const QGroup *q_group, Trace *trace) noexcept nogil:
    cdef ptrdiff_t panel
    for panel in range(panels_of(worker.job.plan)):
        transform_panel(worker, q_group, panel)
    queue_tiles(&worker.failed, q_group.tiles, q_group.count, FAILED)
    multiply_q_group(worker, q_group, trace)


cdef void serve_queues(TileWorker *worker, ptrdiff_t next_tile, bint empties) noexcept nogil:
    """Tiles wait until they fill a Q group or a batch of panels."""
    cdef ptrdiff_t size = worker.job.plan.layout.group_tiles
    cdef Queue *passed = &worker.passed
    cdef Trace trace = Trace(NULL, 0)
    cdef QGroup q_group
    while passed.count >= (1 if empties else size):
        q_group.count, q_group.next_tile = min(size, passed.count), next_tile
        passed.count -= q_group.count
        q_group.tiles = passed.tiles + passed.count
        convolve_q_group(worker, &q_group, &trace)
    if empties or worker.failed.count >= REDO_BATCH:
        redo_failed_tiles(worker, next_tile)


cdef void convolve_q_groups(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef const WinogradPlan *plan = job.plan
    cdef bint screens = False
    cdef QGroup q_group
    cdef Share share = Share(0, 0)
    cdef Trace trace = Trace(job.trace, 0)
    cdef TileWorker worker = tile_worker(job, thread)
    while next_task(&job.tasks, &share):
        if share.task // q_groups_of(plan) != worker.group:
            serve_queues(&worker, plan.tiles, True)
        worker.group, trace.q = share.task // q_groups_of(plan), share.task % q_groups_of(plan)
        q_group = q_group_at(&worker, trace.q)
        list_places(&plan.grid, trace.q * plan.layout.group_tiles, q_group.count, q_group.tiles)
        if screens:
            screen_tiles(&worker, &q_group)
        else:
            convolve_q_group(&worker, &q_group, &trace)
        screens = screening_pays(plan, q_group.tiles, q_group.count)
        serve_queues(&worker, q_group.next_tile, False)
    serve_queues(&worker, plan.tiles, True)
    report_counts(&worker)


cdef inline QGroup visit(TileWorker *worker, ptrdiff_t home) noexcept nogil:
    """Turn to a shared Q group, which lies in the scratch of the thread of the same number."""
    cdef TileWorker host = tile_worker(worker.job, home)
    worker.tiles, worker.members = host.tiles, host.members
    worker.group = home // q_groups_of(worker.job.plan)
    return q_group_at(worker, home % q_groups_of(worker.job.plan))


cdef void list_shared(WinogradJob *job) noexcept nogil:
    cdef const WinogradPlan *plan = job.plan
    cdef TileWorker worker = tile_worker(job, 0)
    cdef QGroup q_group
    cdef ptrdiff_t home
    for home in range(plan.groups * q_groups_of(plan)):
        q_group = visit(&worker, home)
        list_places(&plan.grid, q_group.next_tile - plan.layout.group_tiles, q_group.count, q_group.tiles)


cdef void transform_shared(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef Share share = Share(0, 0)
    cdef TileWorker worker = tile_worker(job, thread)
    cdef QGroup q_group
    while next_task(&job.tasks, &share):
        q_group = visit(&worker, share.task // panels_of(job.plan))
        transform_panel(&worker, &q_group, share.task % panels_of(job.plan))


cdef void multiply_shared(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef Share share = Share(0, 0)
    cdef Trace trace = Trace(NULL, 0)
    cdef TileWorker worker = tile_worker(job, thread)
    cdef QGroup q_group
    while next_task(&job.tasks, &share):
        worker.part, q_group = share.task % job.plan.parts, visit(&worker, share.task // job.plan.parts)
        multiply_q_group(&worker, &q_group, &trace)
    report_counts(&worker)


cdef void redo_shared(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef Share share = Share(0, 0)
    cdef TileWorker worker = tile_worker(job, thread)
    cdef real *own_tiles = worker.tiles
    cdef QGroup q_group
    while next_task(&job.tasks, &share):
        q_group = visit(&worker, share.task // job.plan.parts)
        worker.part, worker.tiles = share.task % job.plan.parts, own_tiles
        queue_tiles(&worker.failed, q_group.tiles, q_group.count, FAILED)
        redo_failed_tiles(&worker, job.plan.tiles)
    report_counts(&worker)


cdef void run_phase(ThreadFunction function, WinogradJob *job, ptrdiff_t per_q_group, int threads) noexcept nogil:
    job.tasks = Tasks(job.plan.groups * q_groups_of(job.plan) * per_q_group, 0, threads)
    run_threads(function, job, threads)


cdef class WinogradProgram:
    """The work of one region, ready to run on any arrays of its shape."""

    cdef WinogradPlan plan
    cdef Post post
    cdef readonly ptrdiff_t scratch_bytes, tasks

    def __init__(self, WinogradPlan plan, steps):
        cdef TileWorker worker
        self.plan = plan
        self.post = post_of(steps)
        self.scratch_bytes = equip_tile_worker(&self.plan, NULL, &worker)
        self.tasks = plan.groups * plan.parts * q_groups_of(&plan)

    def run(self, x, out, scratch, int threads, transformed, weights, bias, guard, trace=None):
        """Returns the tiles, those redone, and the values spoiled by a log. A trace needs one thread."""
        cdef WinogradJob job
        job.plan, job.post = &self.plan, &self.post
        job.x, job.out = view_of(x, False), view_of(out, True)
        job.bounds = bounds_of(&job.x)
        job.transformed = values_of(transformed)
        job.weights = values_of(weights)
        job.bias = values_of(bias)
        job.guard = guard_of(guard[0], guard[1], guard[2], guard[3])
        job.scratch, job.scratch_bytes = <char *> address_of(scratch), self.scratch_bytes
        job.trace = NULL if trace is None else <ptrdiff_t *> address_of(trace)
        job.redone = job.spoiled = 0
        if self.plan.parts > 1 and self.tasks > self.plan.parts * threads:
            raise ValueError("each shared Q group needs the scratch of a thread")
        with nogil:
            if self.plan.parts == 1:
                run_phase(convolve_q_groups, &job, 1, threads)
            else:
                list_shared(&job)
                run_phase(transform_shared, &job, panels_of(&self.plan), threads)
                run_phase(multiply_shared, &job, self.plan.parts, threads)
                run_phase(redo_shared, &job, self.plan.parts, threads)
        return self.plan.groups * self.plan.tiles, job.redone, job.spoiled
