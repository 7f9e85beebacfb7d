# The one interpreter of element-wise steps, on values that are in cache.

cdef enum:
    STEP_VALUES = 2048  # so many stay in L1 for all steps


cdef inline vec step_of(int code, vec x, vec operand) noexcept nogil:
    if code == RELU or code == FLOOR:
        return vmax(operand, x)
    if code == LEAKY:
        return vselect(vless(x, vsplat(0)), vmul(x, operand), x)
    if code == ABS:
        return vabs(x)
    if code == SQUARE or code == MUL:
        return vmul(x, x if code == SQUARE else operand)
    if code == ADD:
        return vadd(x, operand)
    if code == SUB or code == SUB_FROM:
        return vsub(x, operand) if code == SUB else vsub(operand, x)
    if code == DIV or code == DIV_INTO:
        return vdiv(x, operand) if code == DIV else vdiv(operand, x)
    if code == ELU:
        return elu_of(x, operand)
    return sigmoid_of(x) if code == SIGMOID else tanh_of(x)


cdef struct StepJob:
    real *values
    ptrdiff_t vectors
    const real *operands
    ptrdiff_t operand_step  # LANES, or 0 for one vector that serves all


cdef inline void map_step(int code, const StepJob *job) noexcept nogil:
    cdef StepJob own = job[0]
    cdef ptrdiff_t i
    cdef real *place
    if code <= LOG1P:
        log_values(<StepCode> code, own.values, own.values, own.vectors * LANES)
        return
    for i in range(own.vectors):
        place = own.values + i * LANES
        vstore(place, step_of(code, vload(place), vload(own.operands + i * own.operand_step)))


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
    cdef StepJob job = StepJob(values, vectors, &constant[0], 0)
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
