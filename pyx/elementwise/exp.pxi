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
