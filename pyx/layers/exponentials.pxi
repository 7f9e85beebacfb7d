# The activations that rest on exp. Each needs it only for arguments up to zero, so none overflows.

cdef extern from *:
    const int EXP_FRACTION_BITS "BY_PRECISION(23, 52)"
    const int EXP_BIAS "BY_PRECISION(127, 1023)"
    const int EXP_DEGREE "BY_PRECISION(7, 13)"  # Taylor's remainder is under half an ULP within log(2) / 2


cdef inline vec split_exp(vec x, vec *power) noexcept nogil:
    """exp(x) = power * (1 + result), for x <= 0. Where exp(x) is subnormal, the power may be 0."""
    # Adding this rounds to a whole number and leaves it, with the bias, in the lowest bits.
    cdef vec rounder = vsplat(<real> (<word> 1 << EXP_FRACTION_BITS) + EXP_BIAS)
    cdef word bits[LANES]
    cdef int lane, degree
    x = vmax(vsplat(-EXP_BIAS * 0.6931471805599453), x)
    cdef vec rounded = vfma(x, vsplat(1.4426950408889634), rounder)
    vstore(<real *> bits, rounded)
    for lane in range(LANES):
        bits[lane] = (bits[lane] & (2 * EXP_BIAS + 1)) << EXP_FRACTION_BITS
    power[0] = vload(<real *> bits)

    # log(2) in two parts, the first so short that its multiples are exact.
    cdef vec whole = vsub(rounded, rounder)
    cdef vec rest = vfma(whole, vsplat(-1.4286068203094173e-06), vfma(whole, vsplat(-0.693145751953125), x))
    cdef double coefficient = 1
    for degree in range(2, EXP_DEGREE + 1):
        coefficient /= degree
    cdef vec series = vsplat(coefficient)
    for degree in range(EXP_DEGREE, 1, -1):
        coefficient *= degree
        series = vfma(series, rest, vsplat(coefficient))
    return vmul(series, rest)


cdef inline vec exp_below_zero(vec x) noexcept nogil:
    cdef vec power
    cdef vec series = split_exp(x, &power)
    return vfma(series, power, power)


cdef inline vec expm1_below_zero(vec x) noexcept nogil:
    cdef vec power
    cdef vec series = split_exp(x, &power)
    return vfma(series, power, vsub(power, vsplat(1)))


cdef inline vec sigmoid_of(vec x) noexcept nogil:
    cdef vec small = exp_below_zero(vmul(vabs(x), vsplat(-1)))
    return vdiv(vselect(vless(x, vsplat(0)), small, vsplat(1)), vadd(small, vsplat(1)))


cdef inline vec tanh_of(vec x) noexcept nogil:
    cdef vec small = expm1_below_zero(vmul(vabs(x), vsplat(-2)))
    return vor(vabs(vdiv(small, vadd(small, vsplat(2)))), vand(x, vsplat(-0.0)))


cdef inline vec elu_of(vec x, vec alpha) noexcept nogil:
    return vselect(vless(x, vsplat(0)), vmul(alpha, expm1_below_zero(vmin(x, vsplat(0)))), x)


cdef struct SoftmaxJob:
    View views[2]  # source and target
    int threads


cdef void softmax_strips(void *address, int thread) noexcept nogil:
    cdef SoftmaxJob *job = <SoftmaxJob *> address
    cdef const View *x = &job.views[0]
    cdef const View *out = &job.views[1]
    cdef Cursor cursor = cursor_of(x, 1, ceil_div(x.shape[4], STRIP), thread, job.threads)
    cdef real values[STRIP]
    cdef real largest[STRIP]
    cdef real total[STRIP]
    cdef const real *source
    cdef real *target
    cdef ptrdiff_t channel, count, vectors, i
    cdef vec power
    while advance_cursor(&cursor):
        source, target = strip_of(x, &cursor), strip_of(out, &cursor)
        count = min(STRIP, x.shape[4] - cursor.index[4] * STRIP)
        vectors = load_strip(largest, source, count)
        for channel in range(1, x.shape[1]):
            load_strip(values, source + channel * x.strides[1], count)
            for i in range(vectors):
                vstore(largest + i * LANES, vmax(vload(largest + i * LANES), vload(values + i * LANES)))
        for i in range(vectors):
            vstore(total + i * LANES, vsplat(0))
        for channel in range(x.shape[1]):
            load_strip(values, source + channel * x.strides[1], count)
            for i in range(vectors):
                power = exp_below_zero(vsub(vload(values + i * LANES), vload(largest + i * LANES)))
                vstore(values + i * LANES, power)
                vstore(total + i * LANES, vadd(vload(total + i * LANES), power))
            memcpy(target + channel * out.strides[1], values, count * REAL_BYTES)
        for channel in range(x.shape[1]):
            for i in range(count):
                target[channel * out.strides[1] + i] /= total[i]


def softmax_channels(x, out, int threads):
    cdef SoftmaxJob job
    job.views[0], job.views[1] = view_of(x, False), view_of(out, True)
    job.threads = threads
    with nogil:
        join_rows(job.views, 2)
        run_threads(softmax_strips, &job, job.threads)
