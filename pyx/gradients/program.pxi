# The gradient of a convolution's weights and bias. It is the forward pass transposed: where that has
# O = Aᵀ (Σ channels f' ⊙ I') A, this has dW = Gᵀ (Σ tiles D' ⊙ I') G.


cdef void share_gradient_tasks(GradientJob *job, ThreadFunction stage, ptrdiff_t tasks, int threads) noexcept nogil:
    job.tasks = TaskCounter(tasks, 0, threads)
    run_threads(stage, job, threads)


cdef void weight_gradient(GradientJob *job, int threads) noexcept nogil:
    cdef const GradientPlan *plan = job.plan
    cdef ptrdiff_t q, strips, panels = channel_panels(plan), vectors = channel_vectors(plan)
    cdef ptrdiff_t q_groups = ceil_div(plan.strips, plan.group_strips)
    for q in range(q_groups):
        job.first_strip, job.stop_strip = q * plan.strips // q_groups, (q + 1) * plan.strips // q_groups
        strips = job.stop_strip - job.first_strip
        job.parts = min(ceil_div(2 * threads - 1, strips), vectors + filter_vectors(plan))
        share_gradient_tasks(job, transform_strips, strips * job.parts, threads)
        share_gradient_tasks(job, accumulate_points, (energy_point(plan) + 1) * panels, threads)
    share_gradient_tasks(job, restore_kernels, panels * ceil_div(plan.filters, PANEL_FILTERS), threads)
    if job.failed:
        share_gradient_tasks(job, redo_kernels, vectors * ceil_div(plan.filters, REDONE_FILTERS), threads)


cdef void add_up_strips(const GradientJob *job, double *bias) noexcept nogil:
    cdef ptrdiff_t strip, filter, step = filter_vectors(job.plan) * LANES
    for strip in range(job.plan.strips):
        for filter in range(job.plan.filters):
            bias[filter] += job.strip_totals[strip * step + filter]


cdef class GradientProgram(Program):
    """For one group, with dilations that are multiples of the strides."""

    cdef GradientPlan plan
    cdef Arena shared

    def __init__(self, GradientPlan plan):
        cdef GradientJob job
        self.plan = plan
        carve_gradient_job(&plan, &self.shared, &job)
        carve_gradient_worker(&plan, &self.arena)

    @property
    def shared_bytes(self):
        return self.shared.used

    @property
    def shared_gaps(self):
        return [slice(self.shared.gaps[i][0], self.shared.gaps[i][1]) for i in range(self.shared.count)]

    def run(self, x, gradient, out, bias, scratch, int threads, guard):
        """Adds to `bias`, which is float64. Returns how many times a filter and a vector of channels redid a tile."""
        cdef GradientJob job
        cdef Arena shared
        cdef double *bias_sums = doubles_of(bias)
        x_rows, x_columns, gradient_rows, gradient_columns, point_weights, job.energy_weight, job.scale = guard
        job.plan, job.out, job.point_weights = &self.plan, view_of(out, True), values_of(point_weights)
        job.x.array, job.x.axes, job.x.extents = view_of(x, False), self.plan.grid.axes, self.plan.grid.points
        job.x.row_weights, job.x.column_weights = values_of(x_rows), values_of(x_columns)
        job.gradient.array = view_of(gradient, False)
        job.gradient.axes, job.gradient.extents = self.plan.output_axes, self.plan.grid.outputs
        job.gradient.row_weights, job.gradient.column_weights = values_of(gradient_rows), values_of(gradient_columns)
        start_arena(&shared, <char *> address_of(scratch))
        carve_gradient_job(&self.plan, &shared, &job)
        job.scratch, job.scratch_bytes = shared.start + shared.used, self.arena.used
        job.failed = job.redone = 0
        with nogil:
            weight_gradient(&job, threads)
            add_up_strips(&job, bias_sums)
        return job.redone
