# Which Q group a team takes next, and what it does between two of them for the tiles that the guard rejects.


cdef inline ptrdiff_t q_groups_of(const WinogradPlan *plan) noexcept nogil:
    return ceil_div(plan.tiles, plan.placement.group_tiles)


cdef void take_q_group(TileWorker *worker, ptrdiff_t number) noexcept nogil:
    """They are counted through all groups of a grouped convolution."""
    cdef const WinogradPlan *plan = worker.plan
    cdef QGroup *q_group = &worker.q_group
    cdef ptrdiff_t size = plan.placement.group_tiles, first = number % q_groups_of(plan) * size
    worker.group, worker.holds_task = number // q_groups_of(plan), False
    q_group.tiles, q_group.count, q_group.next_tile = worker.members, min(size, plan.tiles - first), first + size
    list_tiles(&plan.grid, first, q_group.count, q_group.tiles)


cdef void queue_unfinished(TileWorker *worker, const QGroup *q_group) noexcept nogil:
    """The tiles that the loop nest has not stored."""
    queue_tiles(&worker.failed, q_group.tiles, q_group.count, FAILED)
    if q_group.p_groups == 0:
        queue_tiles(&worker.passed, q_group.tiles, q_group.count, PASSED)
        queue_tiles(&worker.passed, q_group.tiles, q_group.count, BLANK)


cdef bint next_q_group(TileWorker *worker) noexcept nogil:
    """Sets the worker's `q_group`: a task's, or one of tiles that have passed screening."""
    cdef const WinogradPlan *plan = worker.plan
    cdef QGroup *q_group = &worker.q_group
    cdef ptrdiff_t size = plan.placement.group_tiles
    cdef bint group_ends
    queue_unfinished(worker, q_group)
    q_group.serial += size
    while True:
        if q_group.tiles == worker.members:
            worker.screens = screening_pays(plan, q_group.tiles, q_group.count)
        worker.holds_task = worker.holds_task or next_task(&worker.job.tasks, &worker.tasks)
        group_ends = not worker.holds_task or worker.tasks.task // q_groups_of(plan) != worker.group
        if worker.passed.count >= (1 if group_ends else size):
            q_group.count = min(size, worker.passed.count)
            worker.passed.count -= q_group.count
            q_group.tiles = worker.passed.tiles + worker.passed.count
            return True
        if group_ends or worker.failed.count >= REDO_BATCH:
            redo_failed_tiles(worker, plan.tiles if group_ends else q_group.next_tile)
        if not worker.holds_task:
            return False
        take_q_group(worker, worker.tasks.task)
        if not worker.screens:
            return True
        screen_tiles(worker, q_group)
