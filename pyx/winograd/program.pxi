# Runs the loop nest on all threads.


cdef void convolve_q_groups(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef TileWorker worker = tile_worker(job, thread)
    loop_nest(&worker, worker.tiles, in_sector(job.transformed, filter_sector), in_sector(worker.sums, sum_sector))
    fetch_add(&job.redone, worker.redone)
    fetch_add(&job.spoiled, worker.spoiled)


cdef void run_phase(WinogradJob *job, Phase phase, ptrdiff_t per_q_group, int threads) noexcept nogil:
    job.phase, job.tasks = phase, TaskCounter(job.plan.groups * q_groups_of(job.plan) * per_q_group, 0, threads)
    run_threads(convolve_q_groups, job, threads)


cdef void share_q_groups(WinogradJob *job, int threads) noexcept nogil:
    cdef TileWorker host
    cdef ptrdiff_t number
    for number in range(job.plan.groups * q_groups_of(job.plan)):
        host = tile_worker(job, number)
        host.q_group = turn_to(&host, number, host.members)
        list_q_group(job.plan, &host.q_group)
    note_route(job.routes, SHARED_Q_GROUP, True)
    run_phase(job, SHARED_TRANSFORM, panels_of(job.plan), threads)
    run_phase(job, SHARED_MULTIPLY, job.plan.parts, threads)
    run_phase(job, SHARED_FALLBACK, job.plan.parts, threads)


cdef class WinogradProgram(Program):
    cdef WinogradPlan plan
    cdef PostSteps post
    cdef public object trace  # an array for one thread's accumulations, each as (Q, P, I' offset, f' offset)

    def __init__(self, WinogradPlan plan, steps):
        cdef TileWorker worker
        self.plan, self.post = plan, post_of(steps)
        self.tasks = plan.groups * plan.parts * q_groups_of(&plan)
        carve_tile_scratch(&self.plan, &self.arena, &worker)

    def run(self, x, out, scratch, int threads, operands):
        cdef WinogradJob job
        transformed, weights, bias, channel_shares, tap_shares, bounds, amplifications = operands
        job.plan, job.post, job.routes = &self.plan, &self.post, self.routes
        job.x, job.out = view_of(x, False), view_of(out, True)
        job.bounds = bounds_of(&job.x)
        job.transformed, job.weights, job.bias = values_of(transformed), values_of(weights), values_of(bias)
        job.guard = Guard(
            values_of(channel_shares), values_of(tap_shares), values_of(bounds), values_of(amplifications)
        )
        job.scratch, job.scratch_bytes = <char *> address_of(scratch), self.arena.used
        job.trace = <ptrdiff_t *> address_of(self.trace)
        job.redone = job.spoiled = 0
        if self.plan.parts > 1 and self.tasks > self.plan.parts * threads:
            raise ValueError("each shared Q group needs the scratch of a thread")
        with nogil:
            if self.plan.parts == 1:
                run_phase(&job, WHOLE, 1, threads)
            else:
                share_q_groups(&job, threads)
        return self.plan.groups * self.plan.tiles, job.redone, job.spoiled
