# Runs the loop nest on all teams.


cdef void convolve_q_groups(void *shared, int thread) noexcept nogil:
    cdef WinogradJob *job = <WinogradJob *> shared
    cdef ptrdiff_t seat
    cdef Team *team = join_team(&job.plan.teams, job.cache_of_cpu, job.scratch, job.arena_bytes, thread, &seat)
    cdef TileWorker worker
    cdef Arena arena
    memset(&worker, 0, sizeof(worker))
    worker.job, worker.plan = job, job.plan
    start_arena(&arena, <char *> team)
    carve_tile_scratch(job.plan, &arena, &worker, seat)
    worker.tiles, worker.sums = in_sector(worker.tiles, tile_sector), in_sector(worker.sums, sum_sector)
    if seat == 0:
        loop_nest(&worker, worker.tiles, in_sector(job.transformed, filter_sector), worker.sums)
        dismiss(team)
    else:
        serve(team, seat, &worker)
    fetch_add(&job.redone, worker.redone)
    fetch_add(&job.spoiled, worker.spoiled)


cdef class WinogradProgram(Program):
    cdef WinogradPlan plan
    cdef PostSteps post
    cdef object cache_of_cpu
    cdef public object trace  # an array for one thread's accumulations, each as (Q, P, I' offset, f' offset)

    def __init__(self, WinogradPlan plan, steps, cache_of_cpu):
        cdef TileWorker worker
        self.plan, self.post, self.cache_of_cpu = plan, post_of(steps), cache_of_cpu
        self.tasks = plan.teams.threads
        carve_tile_scratch(&self.plan, &self.arena, &worker, 0)

    @property
    def scratch_bytes(self):
        return ceil_div(self.plan.teams.count * self.arena.used, self.tasks)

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
        job.cache_of_cpu = <const ptrdiff_t *> address_of(self.cache_of_cpu)
        job.scratch, job.arena_bytes = <char *> address_of(scratch), self.arena.used
        job.trace = <ptrdiff_t *> address_of(self.trace)
        job.redone = job.spoiled = 0
        job.tasks = TaskCounter(self.plan.groups * q_groups_of(&self.plan), 0, self.plan.teams.count)
        if threads != self.tasks:
            raise ValueError("the teams were planned for another number of threads")
        note_route(job.routes, SHARED_Q_GROUP, self.plan.teams.size > 1)
        with nogil:
            open_teams(&self.plan.teams, job.scratch, job.arena_bytes)
            run_threads(convolve_q_groups, &job, threads)
        return self.plan.groups * self.plan.tiles, job.redone, job.spoiled
