# The one interpreter of element-wise steps, on values that are in cache.

cdef enum:
    STEP_VALUES = 2048  # so many stay in L1 for all steps


cdef extern from "<math.h>" nogil:
    real real_sqrt "BY_PRECISION(sqrtf, sqrt)" (real x)


cdef inline vec sqrt_of(vec x) noexcept nogil:
    """Compilers make one instruction of this loop."""
    cdef real lanes[LANES]
    cdef int lane
    vstore(lanes, x)
    for lane in range(LANES):
        lanes[lane] = real_sqrt(lanes[lane])
    return vload(lanes)


cdef inline vec truth_of(int code, vec x, vec operand) noexcept nogil:
    """1 or 0. Of the operands, all but zero are true."""
    cdef vec zero = vsplat(0), one = vsplat(1)
    if code == LESS or code == GREATER:
        return vand(vless(x, operand) if code == LESS else vless(operand, x), one)
    if code == LESS_EQUAL or code == GREATER_EQUAL:
        return vand(vor(vless(x, operand) if code == LESS_EQUAL else vless(operand, x), vequal(x, operand)), one)
    if code == EQUAL or code == NOT:
        return vand(vequal(x, operand if code == EQUAL else zero), one)
    if code == NOT_EQUAL or code == ISNAN:
        return vselect(vequal(x, operand if code == NOT_EQUAL else x), zero, one)
    if code == AND:
        return vselect(vor(vequal(x, zero), vequal(operand, zero)), zero, one)
    return vselect(vand(vequal(x, zero), vequal(operand, zero)), zero, one)


cdef inline vec round_down_of(vec x) noexcept nogil:
    cdef vec nearest = round_of(x)
    return vsub(nearest, vand(vless(x, nearest), vsplat(1)))


cdef inline vec unary_step_of(int code, vec x) noexcept nogil:
    if code == ABS:
        return vabs(x)
    if code == SQUARE:
        return vmul(x, x)
    if code == SQRT:
        return sqrt_of(x)
    if code == EXP:
        return exp_of(x)
    if code == ROUND:
        return round_of(x)
    if code == ROUND_DOWN:
        return round_down_of(x)
    if code == ROUND_UP:
        return vmul(round_down_of(vmul(x, vsplat(-1))), vsplat(-1))
    if code == TRUNC:
        return with_sign_of(round_down_of(vabs(x)), x)
    if code == ERF:
        return erf_of(x)
    if code == GELU:
        return gelu_of(x)
    if code == SOFTPLUS:
        return softplus_of(x)
    if code == SILU:
        return vmul(x, sigmoid_of(x))
    if code == HARDSWISH:
        return vmul(x, vmin(vsplat(1), vmax(vsplat(0), vfma(x, vsplat(1.0 / 6), vsplat(0.5)))))
    if code == MISH:
        return mish_of(x)
    return sigmoid_of(x) if code == SIGMOID else tanh_of(x)


cdef inline vec step_of(int code, vec x, vec operand, vec other) noexcept nogil:
    if code == RELU or code == FLOOR:
        return vmax(operand, x)
    if code == LEAKY:
        return vselect(vless(x, vsplat(0)), vmul(x, operand), x)
    if code == MUL:
        return vmul(x, operand)
    if code == ADD:
        return vadd(x, operand)
    if code == SUB or code == SUB_FROM:
        return vsub(x, operand) if code == SUB else vsub(operand, x)
    if code == DIV or code == DIV_INTO:
        return vdiv(x, operand) if code == DIV else vdiv(operand, x)
    if code == POW or code == POW_INTO:
        return pow_of(x, operand) if code == POW else pow_of(operand, x)
    if code == ELU:
        return elu_of(x, operand)
    if code == TAKE:
        return operand
    if code == WHERE:
        return vselect(vequal(x, vsplat(0)), other, operand)
    if code == MINIMUM or code == MAXIMUM:
        return vselect(vequal(operand, operand), vmin(operand, x) if code == MINIMUM else vmax(operand, x), operand)
    if code == FMIN or code == FMAX:
        return vselect(vequal(x, x), vmin(operand, x) if code == FMIN else vmax(operand, x), operand)
    if LESS <= code <= ISNAN:
        return truth_of(code, x, operand)
    return unary_step_of(code, x)


cdef struct StepJob:
    real *target
    ptrdiff_t vectors
    const real *operands[3]  # the values, and two more, which are not read unless the step takes them
    ptrdiff_t steps[3]  # LANES, or 0 for one vector that serves all


cdef inline void map_step(int code, const StepJob *job) noexcept nogil:
    cdef StepJob own = job[0]
    cdef ptrdiff_t i
    if code <= LOG1P:
        log_values(<StepCode> code, own.operands[0], own.target, own.vectors * LANES)
        return
    for i in range(own.vectors):
        vstore(own.target + i * LANES, step_of(
            code,
            vload(own.operands[0] + i * own.steps[0]),
            vload(own.operands[1] + i * own.steps[1]),
            vload(own.operands[2] + i * own.steps[2]),
        ))


include "specialised_steps.pxi"


cdef ptrdiff_t count_spoiled(int code, const real *values, const real *kept, ptrdiff_t vectors) noexcept nogil:
    """How many finite values this step would make infinite or NaN, if it is a logarithm.

    `kept` is 1 for each real output and 0 for each value that only fills a vector; NULL if all are real.
    """
    cdef vec total = vsplat(0), pole = vsplat(-1 if code == LOG1P else 0)
    cdef vec v, finite
    cdef real lanes[LANES]
    cdef ptrdiff_t i, count = 0
    if code > LOG1P:
        return 0
    for i in range(vectors):
        v = vload(values + i * LANES)
        finite = vand(vless(vsplat(-INFINITY), v), vload(kept + i * LANES) if kept != NULL else vsplat(1))
        total = vadd(total, vselect(vless(pole, v), vsplat(0), finite))
    vstore(lanes, total)
    for i in range(LANES):
        count += <ptrdiff_t> lanes[i]
    return count


cdef struct PostSteps:
    # Those that follow a convolution, each with a constant.
    int count
    bint may_spoil
    int codes[MAX_STEPS]
    bint spoils[MAX_STEPS]
    real constants[MAX_STEPS]


cdef PostSteps post_of(steps) except *:
    cdef PostSteps post
    cdef real floor = -INFINITY
    if len(steps) > MAX_STEPS:
        raise ValueError("too many post steps")
    post.count, post.may_spoil = len(steps), False
    for step, (code, constant) in enumerate(steps):
        post.codes[step], post.constants[step] = code, constant
        post.spoils[step] = code <= LOG1P and floor <= (-1 if code == LOG1P else 0)
        post.may_spoil |= post.spoils[step]
        floor = post.constants[step] if code == RELU or code == FLOOR else -INFINITY
    return post


cdef ptrdiff_t apply_post(const PostSteps *post, real *values, ptrdiff_t vectors, const real *kept) noexcept nogil:
    """In place. Returns how many values were spoiled."""
    cdef real constant[LANES]
    cdef StepJob job = StepJob(values, vectors, [values, &constant[0], &constant[0]], [LANES, 0, 0])
    cdef ptrdiff_t spoiled = 0
    cdef int step
    for step in range(post.count):
        if post.spoils[step]:
            spoiled += count_spoiled(post.codes[step], values, kept, vectors)
        vstore(constant, vsplat(post.constants[step]))
        map_step_of[post.codes[step]](&job)
    return spoiled


cdef ptrdiff_t apply_post_exactly(const PostSteps *post, real *values, ptrdiff_t count) noexcept nogil:
    """To any number of values."""
    cdef ptrdiff_t part, first, spoiled = 0, whole = count - count % LANES
    cdef real tail[LANES]
    for part in range(ceil_div(whole, STEP_VALUES)):
        first = part * STEP_VALUES
        spoiled += apply_post(post, values + first, min(<ptrdiff_t> STEP_VALUES, whole - first) // LANES, NULL)
    if whole < count:
        spoiled += apply_post(post, tail, load_vectors(tail, values + whole, count - whole), NULL)
        memcpy(values + whole, tail, (count - whole) * REAL_BYTES)
    return spoiled


cdef inline ptrdiff_t load_vectors(real *target, const real *source, ptrdiff_t count) noexcept nogil:
    """Copy values into whole vectors, and count those. The rest is NaN, which no log counts as spoiled."""
    cdef ptrdiff_t vectors = ceil_div(count, LANES)
    vstore(target + (vectors - 1) * LANES, vsplat(NAN))
    memcpy(target, source, count * REAL_BYTES)
    return vectors
