# exp, and the functions that rest on it.

cdef extern from *:
    const int EXP_FRACTION_BITS "BY_PRECISION(23, 52)"
    const int EXP_BIAS "BY_PRECISION(127, 1023)"
    const int EXP_DEGREE "BY_PRECISION(7, 13)"  # Taylor's remainder is under half an ULP within log(2) / 2

cdef extern from "erf_table.h" nogil:
    enum:
        ERF_END
        ERF_DEGREE
    const real erf_coefficients[ERF_DEGREE + 1]


cdef inline vec exp_rounder() noexcept nogil:
    """Adding this rounds to a whole number and leaves it, with the bias, in the lowest bits."""
    return vsplat(<real> (<word> 1 << EXP_FRACTION_BITS) + EXP_BIAS)


cdef inline vec power_of_two(vec rounded) noexcept nogil:
    """Of a number to which the rounder has been added."""
    cdef word bits[LANES]
    cdef int lane
    vstore(<real *> bits, rounded)
    for lane in range(LANES):
        bits[lane] = (bits[lane] & (2 * EXP_BIAS + 1)) << EXP_FRACTION_BITS
    return vload(<real *> bits)


cdef inline vec expm1_near_zero(vec x) noexcept nogil:
    cdef double coefficient = 1
    cdef int degree
    for degree in range(2, EXP_DEGREE + 1):
        coefficient /= degree
    cdef vec series = vsplat(coefficient)
    for degree in range(EXP_DEGREE, 1, -1):
        coefficient *= degree
        series = vfma(series, x, vsplat(coefficient))
    return vmul(series, x)


cdef inline vec less_logs_of_two(vec x, vec whole) noexcept nogil:
    """log(2) has two parts, the first so short that its multiples are exact."""
    return vfma(whole, vsplat(-1.4286068203094173e-06), vfma(whole, vsplat(-0.693145751953125), x))


cdef inline vec split_exp(vec x, vec *power) noexcept nogil:
    """exp(x) = power * (1 + result), where that does not overflow. Where it is subnormal, the power may be 0."""
    x = vmax(vsplat(-EXP_BIAS * 0.6931471805599453), x)
    cdef vec rounded = vfma(x, vsplat(1.4426950408889634), exp_rounder())
    power[0] = power_of_two(rounded)
    return expm1_near_zero(less_logs_of_two(x, vsub(rounded, exp_rounder())))


cdef inline vec exp_below_zero(vec x) noexcept nogil:
    cdef vec power
    cdef vec series = split_exp(x, &power)
    return vfma(series, power, power)


cdef inline vec expm1_below_zero(vec x) noexcept nogil:
    cdef vec power
    cdef vec series = split_exp(x, &power)
    return vfma(series, power, vsub(power, vsplat(1)))


cdef inline vec within(vec x, real limit) noexcept nogil:
    return vmin(vsplat(limit), vmax(vsplat(-limit), x))


cdef inline vec nearest_whole(vec x) noexcept nogil:
    """Of a small number."""
    cdef vec rounder = vsplat(<real> (<word> 3 << (EXP_FRACTION_BITS - 1)))
    return vsub(vadd(x, rounder), rounder)


cdef inline vec scaled_exp(vec whole, vec rest) noexcept nogil:
    """2 ** whole * exp(rest). Two factors reach from the subnormal numbers to infinity."""
    cdef vec rounded = vfma(whole, vsplat(0.5), exp_rounder())
    cdef vec first = power_of_two(rounded)
    cdef vec second = power_of_two(vadd(vsub(whole, vsub(rounded, exp_rounder())), exp_rounder()))
    return vmul(vfma(expm1_near_zero(rest), first, first), second)


cdef inline vec exp_of(vec x) noexcept nogil:
    x = within(x, EXP_BIAS)
    cdef vec whole = nearest_whole(vmul(x, vsplat(1.4426950408889634)))
    return scaled_exp(whole, less_logs_of_two(x, whole))


cdef inline vec with_sign_of(vec size, vec x) noexcept nogil:
    return vor(size, vand(x, vsplat(-0.0)))


cdef inline vec round_of(vec x) noexcept nogil:
    """Ties go to the even number."""
    cdef vec rounder = vsplat(<real> (<word> 1 << EXP_FRACTION_BITS))
    return vselect(vless(vabs(x), rounder), with_sign_of(vsub(vadd(vabs(x), rounder), rounder), x), x)


cdef inline vec pow_of(vec x, vec y) noexcept nogil:
    """With the special cases of C. The error, in ULP, grows as the result's binary exponent does."""
    cdef vec one = vsplat(1), half = vmul(y, vsplat(0.5))
    cdef vec exponent = within(vmul(y, log_of_anything(LOG2, vabs(x))), 1.5 * EXP_BIAS)
    cdef vec whole = nearest_whole(exponent)
    cdef vec size = scaled_exp(whole, vmul(vsub(exponent, whole), vsplat(0.6931471805599453)))
    size = vselect(vand(vequal(vabs(x), one), vequal(y, y)), one, size)
    cdef vec of_whole = vselect(vequal(round_of(half), half), size, with_sign_of(size, x))
    cdef vec of_other = vselect(vand(vless(x, vsplat(0)), vless(vsplat(-INFINITY), x)), vsplat(NAN), size)
    return vselect(vor(vequal(x, one), vequal(y, vsplat(0))), one, vselect(vequal(round_of(y), y), of_whole, of_other))


cdef inline vec sigmoid_of(vec x) noexcept nogil:
    cdef vec small = exp_below_zero(vmul(vabs(x), vsplat(-1)))
    return vdiv(vselect(vless(x, vsplat(0)), small, vsplat(1)), vadd(small, vsplat(1)))


cdef inline vec tanh_of(vec x) noexcept nogil:
    cdef vec small = expm1_below_zero(vmul(vabs(x), vsplat(-2)))
    return with_sign_of(vabs(vdiv(small, vadd(small, vsplat(2)))), x)


cdef inline vec elu_of(vec x, vec alpha) noexcept nogil:
    return vselect(vless(x, vsplat(0)), vmul(alpha, expm1_below_zero(vmin(x, vsplat(0)))), x)


cdef inline vec softplus_of(vec x) noexcept nogil:
    return vadd(vmax(vsplat(0), x), log_of_anything(LOG1P, exp_below_zero(vmul(vabs(x), vsplat(-1)))))


cdef inline vec mish_of(vec x) noexcept nogil:
    """tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2). From x = 20 on, that rounds to 1."""
    cdef vec e = exp_below_zero(vmin(vsplat(20), x))
    cdef vec n = vmul(e, vadd(e, vsplat(2)))
    return vmul(x, vdiv(n, vadd(n, vsplat(2))))


cdef inline vec log_erfc(vec z) noexcept nogil:
    """For z >= 0. Beyond ERF_END it goes on as a straight line."""
    cdef vec centred = vmin(vsplat(1), vfma(z, vsplat(2.0 / <double> ERF_END), vsplat(-1)))
    cdef vec series = vsplat(-erf_coefficients[ERF_DEGREE])
    cdef int degree
    for degree in range(ERF_DEGREE - 1, -1, -1):
        series = vfma(series, centred, vsplat(-erf_coefficients[degree]))
    return vmul(series, z)


cdef inline vec erf_of(vec x) noexcept nogil:
    return with_sign_of(vabs(expm1_below_zero(log_erfc(vabs(x)))), x)


cdef inline vec gelu_of(vec x) noexcept nogil:
    cdef vec tail = vmul(exp_below_zero(log_erfc(vmul(vabs(x), vsplat(0.7071067811865476)))), vsplat(0.5))
    return vmul(x, vselect(vless(x, vsplat(0)), tail, vsub(vsplat(1), tail)))
