# The method of patent JP7622563B2: the flow chart of its figure 14. Each Q group goes all the way through before the
# next is touched, so the transformed image never exists whole.


cdef void loop_nest(TileWorker *worker, real *tiles, const real *filters, real *sums) noexcept nogil:
    """I', f' and O'. schedule.pxi chooses the Q groups, and stages.pxi shares each stage among the worker's team."""
    cdef const Placement *placement = &worker.plan.placement
    cdef ptrdiff_t p, c
    cdef QGroup *q = &worker.q_group
    while next_q_group(worker):
        transform_q_group(worker, q)                                   # I' = Bᵀ I B
        for p in range(q.p_groups):
            if uses_pragmas:
                begin_sectors(filters, tiles, sums)
                for c in range(placement.channel_groups):
                    accumulate(worker, q, tiles, filters, sums, p, c)  # O' += block of I' ⊙ block of f'
                end_sectors()
            else:  # a pragma cannot be turned off while the program runs
                for c in range(placement.channel_groups):
                    accumulate(worker, q, tiles, filters, sums, p, c)
            restore_pair(worker, q, p)                                 # O = Aᵀ O' A, while O' is still in cache
