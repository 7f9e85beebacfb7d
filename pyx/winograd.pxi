# Winograd convolution. Each Q group goes all the way through before the next is touched, so the
# transformed image never exists whole. Threads take whole Q groups or, where those are few, share each.


cdef inline ptrdiff_t q_groups_of(const WinogradPlan *plan) noexcept nogil:
    return ceil_div(plan.tiles, plan.layout.group_tiles)


cdef inline ptrdiff_t panels_of(const WinogradPlan *plan) noexcept nogil:
    return ceil_div(plan.layout.group_tiles, PANEL)


cdef void convolve_q_groups(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef const WinogradPlan *plan = job.plan
    cdef ptrdiff_t panel, q, group, count, failures = 0
    cdef Share share = Share(0, 0)
    cdef Trace trace = Trace(job.trace, 0)
    cdef TileWorker worker = tile_worker(job, thread)
    while next_task(&job.tasks, &share):
        group, q = share.task // q_groups_of(plan), share.task % q_groups_of(plan)
        if group != worker.group:
            redo_waiting_tiles(&worker, plan.tiles)
        worker.group, count = group, tiles_in(plan, q)
        # Where a whole Q group has failed, the next is likely to.
        if failures == count == PANEL == plan.layout.group_tiles and redo_if_all_fail(&worker, q):
            continue
        for panel in range(panels_of(plan)):
            transform_panel(&worker, q, panel)
        failures = count_failures(worker.members, count)
        queue_failures(&worker, worker.members, count)
        multiply_q_group(&worker, q, &trace)
        # A whole panel of failures need not wait, and its inputs are still in cache.
        if worker.waiting_count >= REDO_BATCH or worker.waiting_count == count == PANEL:
            redo_waiting_tiles(&worker, (q + 1) * plan.layout.group_tiles)
    redo_waiting_tiles(&worker, plan.tiles)
    report_counts(&worker)


cdef inline ptrdiff_t visit(TileWorker *worker, ptrdiff_t home) noexcept nogil:
    """Turn to a shared Q group, which lies in the scratch of the thread of the same number. Returns its q."""
    cdef TileWorker host = tile_worker(worker.job, home)
    worker.tiles, worker.members = host.tiles, host.members
    worker.group = home // q_groups_of(worker.job.plan)
    return home % q_groups_of(worker.job.plan)


cdef void transform_shared(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef Share share = Share(0, 0)
    cdef TileWorker worker = tile_worker(job, thread)
    while next_task(&job.tasks, &share):
        transform_panel(&worker, visit(&worker, share.task // panels_of(job.plan)), share.task % panels_of(job.plan))


cdef void multiply_shared(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef Share share = Share(0, 0)
    cdef Trace trace = Trace(NULL, 0)
    cdef TileWorker worker = tile_worker(job, thread)
    while next_task(&job.tasks, &share):
        worker.part = share.task % job.plan.parts
        multiply_q_group(&worker, visit(&worker, share.task // job.plan.parts), &trace)
    report_counts(&worker)


cdef void redo_shared(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef Share share = Share(0, 0)
    cdef TileWorker worker = tile_worker(job, thread)
    cdef real *own_tiles = worker.tiles
    cdef ptrdiff_t q
    while next_task(&job.tasks, &share):
        q = visit(&worker, share.task // job.plan.parts)
        worker.part, worker.tiles = share.task % job.plan.parts, own_tiles
        queue_failures(&worker, worker.members, tiles_in(job.plan, q))
        redo_waiting_tiles(&worker, job.plan.tiles)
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

    def run(self, x, out, scratch, int threads, transformed, weights, bias, shares, strains, trace=None):
        """Returns the tiles, those redone, and the values spoiled by a log. A trace needs one thread."""
        cdef WinogradJob job
        job.plan, job.post = &self.plan, &self.post
        job.x, job.out = view_of(x, False), view_of(out, True)
        job.bounds = bounds_of(&job.x)
        job.transformed = values_of(transformed)
        job.weights = values_of(weights)
        job.bias = values_of(bias)
        job.shares, job.strains = values_of(shares), values_of(strains)
        job.scratch, job.scratch_bytes = <char *> address_of(scratch), self.scratch_bytes
        job.trace = NULL if trace is None else <ptrdiff_t *> address_of(trace)
        job.redone = job.spoiled = 0
        if self.plan.parts > 1 and self.tasks > self.plan.parts * threads:
            raise ValueError("each shared Q group needs the scratch of a thread")
        with nogil:
            if self.plan.parts == 1:
                run_phase(convolve_q_groups, &job, 1, threads)
            else:
                run_phase(transform_shared, &job, panels_of(&self.plan), threads)
                run_phase(multiply_shared, &job, self.plan.parts, threads)
                run_phase(redo_shared, &job, self.plan.parts, threads)
        return self.plan.groups * self.plan.tiles, job.redone, job.spoiled
