# Which Q group a thread takes next, and what it does between two of them for the tiles that the guard rejects.


cdef inline ptrdiff_t q_groups_of(const WinogradPlan *plan) noexcept nogil:
    return ceil_div(plan.tiles, plan.placement.group_tiles)


cdef inline ptrdiff_t panels_of(const WinogradPlan *plan) noexcept nogil:
    return ceil_div(plan.placement.group_tiles, PANEL)


cdef QGroup turn_to(TileWorker *worker, ptrdiff_t number, TilePosition *tiles) noexcept nogil:
    """All the work on a Q group, counted through all groups of a grouped convolution."""
    cdef const WinogradPlan *plan = worker.plan
    cdef ptrdiff_t size = plan.placement.group_tiles, first = number % q_groups_of(plan) * size
    worker.group = number // q_groups_of(plan)
    return QGroup(tiles, min(size, plan.tiles - first), first + size, 0, panels_of(plan), 0, plan.placement.p_groups)


cdef inline void list_q_group(const WinogradPlan *plan, const QGroup *q_group) noexcept nogil:
    list_tiles(&plan.grid, q_group.next_tile - plan.placement.group_tiles, q_group.count, q_group.tiles)


cdef void queue_unfinished(TileWorker *worker, const QGroup *q_group) noexcept nogil:
    """The tiles that the loop nest has not stored."""
    queue_tiles(&worker.failed, q_group.tiles, q_group.count, FAILED)
    if mostly_fails(q_group):
        queue_tiles(&worker.passed, q_group.tiles, q_group.count, PASSED)
        queue_tiles(&worker.passed, q_group.tiles, q_group.count, BLANK)


cdef bint next_whole_q_group(TileWorker *worker) noexcept nogil:
    """A task's, or one of tiles that have passed screening."""
    cdef const WinogradPlan *plan = worker.plan
    cdef QGroup *q_group = &worker.q_group
    cdef ptrdiff_t size = plan.placement.group_tiles
    cdef bint group_ends
    queue_unfinished(worker, q_group)
    while True:
        if q_group.tiles == worker.members:
            worker.screens = screening_pays(plan, q_group.tiles, q_group.count)
        worker.holds_task = worker.holds_task or next_task(&worker.job.tasks, &worker.tasks)
        group_ends = not worker.holds_task or worker.tasks.task // q_groups_of(plan) != worker.group
        if worker.passed.count >= (1 if group_ends else size):
            q_group.count, q_group.stop_p = min(size, worker.passed.count), plan.placement.p_groups
            worker.passed.count -= q_group.count
            q_group.tiles = worker.passed.tiles + worker.passed.count
            return True
        if group_ends or worker.failed.count >= REDO_BATCH:
            redo_failed_tiles(worker, plan.tiles if group_ends else q_group.next_tile)
        if not worker.holds_task:
            return False
        q_group[0], worker.holds_task = turn_to(worker, worker.tasks.task, worker.members), False
        list_q_group(plan, q_group)
        if not worker.screens:
            return True
        screen_tiles(worker, q_group)


cdef bint next_shared_q_group(TileWorker *worker) noexcept nogil:
    """One panel of it to transform, or one part of its P groups. It lies in the scratch of the thread of its number."""
    cdef const WinogradPlan *plan = worker.plan
    cdef QGroup *q_group = &worker.q_group
    cdef Phase phase = worker.job.phase
    cdef ptrdiff_t shares = panels_of(plan) if phase == SHARED_TRANSFORM else plan.parts
    cdef TileWorker host
    while next_task(&worker.job.tasks, &worker.tasks):
        host, worker.part = tile_worker(worker.job, worker.tasks.task // shares), worker.tasks.task % shares
        q_group[0] = turn_to(worker, worker.tasks.task // shares, host.members)
        q_group.first_p, q_group.stop_p = first_p_group(plan, worker.part), first_p_group(plan, worker.part + 1)
        if phase == SHARED_TRANSFORM:
            worker.tiles, q_group.stop_p = host.tiles, q_group.first_p
            q_group.first_panel, q_group.stop_panel = worker.part, worker.part + 1
        elif phase == SHARED_MULTIPLY:
            worker.tiles, q_group.stop_panel = host.tiles, 0
        else:
            queue_unfinished(worker, q_group)
            redo_failed_tiles(worker, plan.tiles)
            q_group.tiles, q_group.count, worker.passed.count = worker.passed.tiles, worker.passed.count, 0
        if q_group.count:
            return True
    return False


cdef inline bint next_q_group(TileWorker *worker, real **tiles) noexcept nogil:
    """Sets the worker's `q_group`, and the address of its I'."""
    cdef bint found = next_whole_q_group(worker) if worker.job.phase == WHOLE else next_shared_q_group(worker)
    tiles[0] = in_sector(worker.tiles, tile_sector)
    return found
