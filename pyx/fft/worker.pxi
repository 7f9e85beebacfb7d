# What a thread of the FFT works with. Results have the layout of a staged plane, so a tap is a constant offset.

from libc.math cimport sqrt
from libc.string cimport memset


cdef struct TapRun:
    # Taps that follow each other in a plane.
    ptrdiff_t offset, length
    ptrdiff_t weights  # where they are among the reversed weights


cdef struct FilterSizes:
    # Of one filter in one plane.
    double norm, largest, gain


cdef struct FourierFilter:
    const real *spectra
    const FilterSizes *sizes
    const ptrdiff_t *probe_offsets  # its taps, the strongest first
    const real *probe_weights
    const ptrdiff_t *first_runs  # for each plane, and the end
    const real *sweep_weights
    real bias
    double total


cdef struct FftJob:
    const FftPlan *plan
    const PostSteps *post
    View x, out
    Bounds bounds
    FourierTree tree
    FourierFilter first  # the others follow it in each array
    const real *biases
    const double *totals
    const TapRun *runs
    const real *reversed_weights
    const ptrdiff_t *sweep_offsets
    const LoadCounts *sweep_rounds
    real ceiling  # larger values could overflow in the transforms
    char *scratch
    ptrdiff_t scratch_bytes
    TaskCounter tasks
    ptrdiff_t redone, spoiled


cdef struct PlaneSizes:
    # Of the values in one plane that are transformed.
    double peak, total, spectrum_peak


cdef struct Signal:
    # A tile's values, or their presence, on the way to the results of one filter after another.
    const real *values  # staged, and finite
    real *spectra
    real *results
    PlaneSizes *sizes
    real cutoff  # values of this size or more are scattered, not transformed
    ptrdiff_t outliers  # so many
    real peak  # of the others
    bint is_summed  # directly, all of it


cdef struct FftWorker:
    FftJob *job
    Brick tile
    ptrdiff_t first_filter  # of the tile's group
    bint has_nan, has_infinity, is_redone
    Signal values, presence
    Offsets *rows
    real *staged
    real *finite  # with zeros in place of the others
    real *present  # 1 where a value is not NaN
    real *spare  # as long as the results, for footprints and for scattering
    ptrdiff_t *doubts  # the vectors whose results are too small to vouch for themselves
    char *is_listed  # for each vector, whether the band that starts there is among
    Offsets *bands  # those to sum directly


cdef FourierFilter fourier_filter(const FftJob *job, ptrdiff_t number) noexcept nogil:
    cdef const FftPlan *plan = job.plan
    return FourierFilter(
        job.first.spectra + number * plan.planes * plan.levels.length, job.first.sizes + number * plan.planes,
        job.first.probe_offsets + number * plan.probes, job.first.probe_weights + number * plan.probes,
        job.first.first_runs + number * plan.planes, job.first.sweep_weights + number * plan.sweep_weights,
        job.biases[number], job.totals[number],
    )


cdef inline ptrdiff_t plane_start(const FftPlan *plan, ptrdiff_t plane) noexcept nogil:
    cdef ptrdiff_t phases = plan.planes // plan.channels
    return plane // phases * plan.staging.channel_stride + plane % phases * plan.staging.volume


cdef inline ptrdiff_t tile_rows(const FftWorker *worker) noexcept nogil:
    return worker.tile.outputs[0] * worker.tile.outputs[1]


cdef inline ptrdiff_t row_start(const FftWorker *worker, ptrdiff_t row) noexcept nogil:
    cdef const Staging *staging = &worker.job.plan.staging
    return (row // worker.tile.outputs[1] * staging.extents[1] + row % worker.tile.outputs[1]) * staging.pitch


cdef inline ptrdiff_t band_step(const FftJob *job) noexcept nogil:
    """From row to row of a sweep tile. Rows that share no loads may as well be neighbouring vectors."""
    return LANES if job.sweep_rounds.of[<int> APART] else job.plan.staging.pitch


cdef void carve_signal(const FftPlan *plan, Arena *arena, bint is_used, ptrdiff_t slack, Signal *signal) noexcept nogil:
    cdef ptrdiff_t length = plan.levels.length
    signal.spectra = <real *> claim(arena, is_used * (plan.planes * length + slack) * REAL_BYTES)
    signal.results = signal.spectra
    if plan.filters > 1:
        signal.results = <real *> claim(arena, is_used * (length + slack) * REAL_BYTES)
    signal.sizes = <PlaneSizes *> claim(arena, plan.planes * sizeof(PlaneSizes))


cdef void carve_fft_scratch(const FftPlan *plan, Arena *arena, FftWorker *worker) noexcept nogil:
    cdef const Staging *staging = &plan.staging
    cdef ptrdiff_t vectors = plan.levels.length // LANES
    # A band of the direct sum may reach past the last row.
    cdef ptrdiff_t slack = SWEEP_ROWS * ((staging.pitch if staging.axes[1].taps > 1 else 0) + LANES)
    cdef ptrdiff_t staged = (plan.channels * staging.channel_stride + slack) * REAL_BYTES
    worker.staged = <real *> claim(arena, staged)
    carve_signal(plan, arena, True, slack, &worker.values)
    worker.rows = <Offsets *> claim(arena, staged_rows(staging) * sizeof(Offsets))
    worker.finite = <real *> claim(arena, staged)
    worker.present = <real *> claim(arena, staged * plan.renormalizes)
    carve_signal(plan, arena, plan.renormalizes, slack, &worker.presence)
    worker.spare = <real *> claim(arena, (vectors + 1) * LANES * REAL_BYTES)
    worker.doubts = <ptrdiff_t *> claim(arena, vectors * sizeof(ptrdiff_t))
    worker.is_listed = <char *> claim(arena, vectors)
    worker.bands = <Offsets *> claim(arena, (vectors + SWEEP_VECTORS) * sizeof(Offsets))


cdef inline bint any_lane(vec mask) noexcept nogil:
    return vany(mask, mask)


cdef inline vec unless(vec mask, vec v) noexcept nogil:
    return vselect(mask, vsplat(0), v)


cdef inline double lane_total(vec v) noexcept nogil:
    cdef real lanes[LANES]
    cdef double total = 0
    cdef int lane
    vstore(lanes, v)
    for lane in range(LANES):
        total += lanes[lane]
    return total


cdef inline void measure_planes_by(bint loads, const FftPlan *plan, Signal *signal, real cutoff) noexcept nogil:
    cdef ptrdiff_t plane, i, volume = plan.staging.volume
    cdef vec value, is_kept, peak, total, kept
    cdef const real *source
    cdef real *target
    signal.cutoff, signal.outliers, signal.peak = cutoff, 0, 0
    for plane in range(plan.planes):
        source, target = signal.values + plane_start(plan, plane), signal.spectra + plane * plan.levels.length
        peak = total = kept = vsplat(0)
        for i in range(volume // LANES):
            value = vload(source + i * LANES)
            is_kept = vless(vabs(value), vsplat(cutoff))
            value = vand(is_kept, value)
            peak, total = vmax(peak, vabs(value)), vadd(total, vabs(value))
            kept = vadd(kept, vand(is_kept, vsplat(1)))
            if loads:
                vstore(target + i * LANES, value)
        if loads:
            memset(target + volume, 0, (plan.levels.length - volume) * REAL_BYTES)
        signal.sizes[plane] = PlaneSizes(largest_lane(peak), lane_total(total), 0)
        signal.outliers += volume - <ptrdiff_t> lane_total(kept)
        signal.peak = max(signal.peak, <real> signal.sizes[plane].peak)


cdef void measure_planes(const FftPlan *plan, Signal *signal, real cutoff) noexcept nogil:
    """The values below the cutoff. NaN counts as an outlier."""
    measure_planes_by(False, plan, signal, cutoff)


cdef void load_planes(const FftPlan *plan, Signal *signal, real cutoff) noexcept nogil:
    """The same, and put them in place for the transform."""
    measure_planes_by(True, plan, signal, cutoff)
