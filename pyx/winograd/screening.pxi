# Where many tiles fail the guard, transforming them first is wasted. Each route gives a tile the same bits as ever.


cdef struct RouteCosts:
    # Of some judged tiles, where a whole tile's direct sum costs 1.
    double unscreened  # transforming and multiplying all, and redoing the failures
    double sorting  # reading them again, each for its own route
    double summing  # summing them all directly as they lie, and then those that passed by Winograd


cdef RouteCosts route_costs(const WinogradPlan *plan, const TilePosition *tiles, ptrdiff_t count) noexcept nogil:
    cdef ptrdiff_t needed[3]
    cdef ptrdiff_t i, redone = 0, failed = count_tiles(tiles, count, FAILED)
    cdef double outputs = outputs_in(&plan.grid)
    find_needed(tiles, count, needed)
    for i in range(count):
        redone += (tiles[i].verdict == FAILED) * tiles[i].outputs[0] * tiles[i].outputs[1] * tiles[i].outputs[2]
    return RouteCosts(
        count * plan.winograd_cost + redone / outputs,
        count * plan.screening_cost + redone / outputs + (count - failed) * plan.winograd_cost,
        count * needed[0] * needed[1] * needed[2] / outputs + count_tiles(tiles, count, PASSED) * plan.winograd_cost,
    )


cdef bint screening_pays(const WinogradPlan *plan, const TilePosition *tiles, ptrdiff_t count) noexcept nogil:
    """Whether it would have for these tiles, which is the best guess for the next."""
    cdef RouteCosts costs = route_costs(plan, tiles, count)
    return min(costs.sorting, costs.summing) < costs.unscreened


cdef void screen_tiles(TileWorker *worker, const QGroup *q_group) noexcept nogil:
    """Judge tiles before they are transformed. Each is stored or joins a queue."""
    cdef const WinogradPlan *plan = worker.plan
    cdef TilePosition *tiles = q_group.tiles
    cdef ptrdiff_t width, here, count = q_group.count
    cdef RouteCosts costs
    note_route(worker.job.routes, SCREENED, True)
    list_terms(plan, worker.offsets)
    while count > 0:
        width = panel_width(ceil_div(count, LANES))
        here = min(width * LANES, count)
        read_panel(worker, tiles, width, here, RAW, True)
        queue_tiles(&worker.passed, tiles, here, PASSED)
        costs = route_costs(plan, tiles, here)
        if costs.summing <= costs.sorting:
            sum_raw_panel(worker, tiles, width, here, list_upcoming(worker, q_group.next_tile - count + here, PANEL))
            worker.redone += count_tiles(tiles, here, FAILED)
        else:
            queue_tiles(&worker.passed, tiles, here, BLANK)
            queue_tiles(&worker.failed, tiles, here, FAILED)
        tiles += here
        count -= here
