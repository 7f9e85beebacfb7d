# The transform of a tile, as one flat array of real values whatever its axes. planning/fourier.py has the method.
#
# The first half of the array is the real parts and the second the imaginary ones. Each level cuts a stretch of both
# into a few parts, depth first, so the work moves into ever nearer caches, and only the leaves shuffle lanes.
# The inverse is the same arithmetic in reverse order, with the two halves exchanged.

cdef enum:
    LEAF = LANES * LANES  # complex values
    LEAF_TWIDDLES = 4 * LANES  # a pair for each vector, then the real and the imaginary parts for each lane


cdef struct FourierTree:
    ptrdiff_t half, levels
    ptrdiff_t radices[MAX_LEVELS]
    ptrdiff_t parts[MAX_LEVELS]  # the values in each
    const real *twiddles[MAX_LEVELS + 1]  # for each stretch of a level, a pair for each part
    const real *lane_twiddles  # that all leaves share


cdef FourierTree fourier_tree(const FourierLevels *shape, const real *twiddles) noexcept nogil:
    cdef FourierTree tree
    cdef ptrdiff_t level, stretches = 1
    tree.half, tree.levels, tree.lane_twiddles = shape.length // 2, shape.count, twiddles
    tree.twiddles[0] = twiddles + 2 * LEAF
    for level in range(shape.count):
        stretches *= shape.radices[level]
        tree.radices[level], tree.parts[level] = shape.radices[level], tree.half // stretches
        tree.twiddles[level + 1] = tree.twiddles[level] + 2 * stretches
    return tree


cdef inline void butterflies_by(
    int radix, bint inverts, real *re, real *im, ptrdiff_t part, const real *twiddles
) noexcept nogil:
    cdef Complex z[8]
    cdef Complex factors[8]
    cdef const real *stop = re + part
    cdef int j
    for j in range(1, radix):
        factors[j] = complex_splat(twiddles + 2 * j)
    while re != stop:
        for j in range(radix):
            z[j] = complex_load(re + j * part, im + j * part)
            if j and not inverts:
                z[j] = complex_product(z[j], factors[j])
        dft(radix, z)
        for j in range(radix):
            complex_store(re + j * part, im + j * part, complex_product(z[j], factors[j]) if j and inverts else z[j])
        re, im = opaque(re + LANES), opaque(im + LANES)


cdef inline void butterflies(
    bint inverts, const FourierTree *tree, ptrdiff_t level, ptrdiff_t stretch, real *re, real *im
) noexcept nogil:
    cdef ptrdiff_t radix = tree.radices[level], part = tree.parts[level]
    cdef const real *twiddles = tree.twiddles[level] + 2 * radix * stretch
    if radix == 8:
        butterflies_by(8, inverts, re, im, part, twiddles)
    elif radix == 4:
        butterflies_by(4, inverts, re, im, part, twiddles)
    elif radix == 3:
        butterflies_by(3, inverts, re, im, part, twiddles)
    else:
        butterflies_by(2, inverts, re, im, part, twiddles)


cdef inline void load_transposed(const real *re, const real *im, Complex *z) noexcept nogil:
    cdef const real *rows[LANES]
    cdef vec pieces[PIECE]
    cdef int half, column, i
    for half in range(2):
        for i in range(LANES):
            rows[i] = (im if half else re) + i * LANES
        for column in range(LANES // PIECE):
            for i in range(PIECE):
                pieces[i] = vload_pieces(rows + i, column * PIECE)
            vtranspose_pieces(pieces)
            for i in range(PIECE):
                if half:
                    z[column * PIECE + i].im = pieces[i]
                else:
                    z[column * PIECE + i].re = pieces[i]


cdef inline Complex twisted(Complex z, int row, const real *shared, const real *own) noexcept nogil:
    """Between a leaf's two transforms. A table of the products would be as large as the tile."""
    if row:
        z = complex_product(z, complex_load(shared + row * LANES, shared + LEAF + row * LANES))
    return complex_product(z, complex_load(own + 2 * LANES, own + 3 * LANES))


cdef void transform_leaf(real *re, real *im, const real *shared, const real *own, real *peaks) noexcept nogil:
    cdef Complex z[LANES]
    cdef vec peak = vload(peaks)
    cdef int j
    for j in range(LANES):
        z[j] = complex_load(re + j * LANES, im + j * LANES)
        if j:
            z[j] = complex_product(z[j], complex_splat(own + 2 * j))
    dft(LANES, z)
    for j in range(LANES):
        complex_store(re + j * LANES, im + j * LANES, twisted(z[j], j, shared, own))
    load_transposed(opaque(re), opaque(im), z)
    dft(LANES, z)
    for j in range(LANES):
        complex_store(re + j * LANES, im + j * LANES, z[j])
        peak = vmax(peak, vmax(vabs(z[j].re), vabs(z[j].im)))
    vstore(peaks, peak)


cdef void restore_leaf(real *re, real *im, const real *shared, const real *own) noexcept nogil:
    cdef Complex z[LANES]
    cdef int j
    for j in range(LANES):
        z[j] = complex_load(re + j * LANES, im + j * LANES)
    dft(LANES, z)
    for j in range(LANES):
        complex_store(re + j * LANES, im + j * LANES, z[j])
    load_transposed(opaque(re), opaque(im), z)
    for j in range(LANES):
        z[j] = twisted(z[j], j, shared, own)
    dft(LANES, z)
    for j in range(LANES):
        complex_store(re + j * LANES, im + j * LANES, complex_product(z[j], complex_splat(own + 2 * j)) if j else z[j])


cdef void transform_stretch(
    const FourierTree *tree, ptrdiff_t level, ptrdiff_t stretch, real *values, real *peaks
) noexcept nogil:
    """In place. Each lane of `peaks` rises to the largest part of a frequency that it meets."""
    cdef ptrdiff_t part
    if level == tree.levels:
        transform_leaf(
            values, values + tree.half, tree.lane_twiddles, tree.twiddles[level] + stretch * LEAF_TWIDDLES, peaks
        )
        return
    butterflies(False, tree, level, stretch, values, values + tree.half)
    for part in range(tree.radices[level]):
        transform_stretch(
            tree, level + 1, stretch * tree.radices[level] + part, values + part * tree.parts[level], peaks
        )


cdef struct SpectrumProduct:
    # The sum over some planes of the data's spectra times a filter's. It may replace the first of the data's.
    const real *data
    const real *filter
    ptrdiff_t planes
    real *target


cdef inline void multiply_leaf(
    bint adds, const real *data, const real *filter, real *target, ptrdiff_t half
) noexcept nogil:
    cdef Complex z
    cdef int _row
    for _row in range(LANES):
        z = complex_product(complex_load(data, data + half), complex_load(filter, filter + half))
        complex_store(target, target + half, complex_sum(z, complex_load(target, target + half)) if adds else z)
        data, filter, target = data + LANES, filter + LANES, target + LANES


cdef void restore_stretch(
    const FourierTree *tree, ptrdiff_t level, ptrdiff_t stretch, ptrdiff_t first, SpectrumProduct *product
) noexcept nogil:
    """The product, transformed back. It comes out too large by the number of complex values."""
    cdef real *values = product.target + first
    cdef ptrdiff_t part, _plane
    if level == tree.levels:
        multiply_leaf(False, product.data + first, product.filter + first, values, tree.half)
        for _plane in range(1, product.planes):
            first += 2 * tree.half
            multiply_leaf(True, product.data + first, product.filter + first, values, tree.half)
        restore_leaf(values + tree.half, values, tree.lane_twiddles, tree.twiddles[level] + stretch * LEAF_TWIDDLES)
        return
    for part in range(tree.radices[level]):
        restore_stretch(
            tree, level + 1, stretch * tree.radices[level] + part, first + part * tree.parts[level], product
        )
    butterflies(True, tree, level, stretch, values + tree.half, values)


cdef struct SpectraJob:
    FourierTree tree
    real *values
    double *peaks
    TaskCounter tasks


cdef inline real largest_lane(vec v) noexcept nogil:
    cdef real lanes[LANES]
    cdef real largest = 0
    cdef int lane
    vstore(lanes, v)
    for lane in range(LANES):
        largest = max(largest, lanes[lane])
    return largest


cdef real transform_plane(const FourierTree *tree, real *values) noexcept nogil:
    """Returns the largest part of any frequency."""
    cdef real peaks[LANES]
    vstore(peaks, vsplat(0))
    transform_stretch(tree, 0, 0, values, peaks)
    return largest_lane(vload(peaks))


cdef void transform_planes(void *shared, int _thread) noexcept nogil:
    cdef SpectraJob *job = <SpectraJob *> shared
    cdef TaskRange share = TaskRange(0, 0)
    while next_task(&job.tasks, &share):
        job.peaks[share.task] = transform_plane(&job.tree, job.values + share.task * 2 * job.tree.half)


def transform_filters(FourierLevels levels, twiddles, values, peaks, int threads):
    """Each row of `values` in place. `peaks` gets the largest part of any of its frequencies."""
    cdef SpectraJob job
    job.tree, job.values, job.peaks = fourier_tree(&levels, values_of(twiddles)), values_of(values), doubles_of(peaks)
    job.tasks = TaskCounter(peaks.size, 0, threads)
    with nogil:
        run_threads(transform_planes, &job, threads)
