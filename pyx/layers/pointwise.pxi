# Chains of element-wise steps, in one pass over memory.

cdef enum TermCode:  # in the order of operations.network.execution.TERM_NAMES
    TERM_ADD, TERM_SUB, TERM_MUL, TERM_DIV, TERM_SUB_FROM, TERM_DIV_INTO, TERM_LEAKY
    TERM_ELU, TERM_SIGMOID, TERM_TANH, TERM_POST


cdef struct Term:
    int code
    Post post


cdef struct PointwiseJob:
    View *views  # source, target, then each term's operand
    Term *terms
    int count
    int threads
    ptrdiff_t spoiled


cdef inline vec combine_pair(int code, vec value, vec operand) noexcept nogil:
    if code == TERM_ADD:
        return vadd(value, operand)
    if code == TERM_SUB:
        return vsub(value, operand)
    if code == TERM_MUL:
        return vmul(value, operand)
    if code == TERM_DIV:
        return vdiv(value, operand)
    if code == TERM_SUB_FROM:
        return vsub(operand, value)
    if code == TERM_DIV_INTO:
        return vdiv(operand, value)
    if code == TERM_LEAKY:
        return vselect(vless(value, vsplat(0)), vmul(value, operand), value)
    if code == TERM_ELU:
        return elu_of(value, operand)
    return sigmoid_of(value) if code == TERM_SIGMOID else tanh_of(value)


cdef inline void combine_strip(
    int code, real *values, const real *operands, ptrdiff_t step, ptrdiff_t vectors
) noexcept nogil:
    cdef ptrdiff_t i
    for i in range(vectors):
        vstore(values + i * LANES, combine_pair(code, vload(values + i * LANES), vload(operands + i * step)))


cdef void apply_term(
    int code, real *values, const real *operand, ptrdiff_t stride, ptrdiff_t count
) noexcept nogil:
    """`stride` is 0 for one operand that serves the whole strip."""
    cdef real operands[STRIP]
    cdef ptrdiff_t step = 0, vectors = ceil_div(count, LANES)
    cdef int known
    if stride:
        load_strip(operands, operand, count)
        step = LANES
    else:
        vstore(operands, vsplat(operand[0]))
    # The compiler unrolls this, which gives each code a loop without branches.
    for known in range(<int> TERM_ELU):
        if code == known:
            combine_strip(known, values, operands, step, vectors)
    if code == TERM_ELU:
        combine_strip(TERM_ELU, values, operands, step, vectors)
    elif code == TERM_SIGMOID:
        combine_strip(TERM_SIGMOID, values, operands, step, vectors)
    elif code == TERM_TANH:
        combine_strip(TERM_TANH, values, operands, step, vectors)


cdef void combine_strips(void *address, int thread) noexcept nogil:
    cdef PointwiseJob *job = <PointwiseJob *> address
    cdef const View *out = &job.views[1]
    cdef const View *operand
    cdef Cursor cursor = cursor_of(out, out.shape[1], ceil_div(out.shape[4], STRIP), thread, job.threads)
    cdef real values[STRIP]
    cdef ptrdiff_t count, vectors, spoiled = 0
    cdef int term
    while advance_cursor(&cursor):
        count = min(STRIP, out.shape[4] - cursor.index[4] * STRIP)
        vectors = load_strip(values, strip_of(&job.views[0], &cursor), count)
        for term in range(job.count):
            operand = &job.views[2 + term]
            if job.terms[term].code == TERM_POST:
                spoiled += apply_post(&job.terms[term].post, values, vectors, NULL)
            else:
                apply_term(job.terms[term].code, values, strip_of(operand, &cursor), operand.strides[4], count)
        memcpy(strip_of(out, &cursor), values, count * REAL_BYTES)
    fetch_add(&job.spoiled, spoiled)


cdef View broadcast_view(array, const View *like) except *:
    cdef View view = view_of(array, False)
    cdef int axis
    for axis in range(5):
        if view.shape[axis] == 1:
            view.shape[axis], view.strides[axis] = like.shape[axis], 0
    return view


def combine_terms(x, terms, out, int threads):
    """Pass `x` through the terms into `out`, which may be `x`; count the values that a log spoiled.

    A term is a code and an array that broadcasts to `out`, or TERM_POST and a list of post steps.
    """
    cdef PointwiseJob job
    cdef int term
    job.count, job.threads, job.spoiled = len(terms), threads, 0
    views, codes = bytearray((2 + job.count) * sizeof(View)), bytearray((1 + job.count) * sizeof(Term))
    job.views, job.terms = <View *> address_of(views), <Term *> address_of(codes)
    job.views[1] = view_of(out, True)
    job.views[0] = broadcast_view(x, &job.views[1])
    for term, (code, operand) in enumerate(terms):
        job.terms[term].code = code
        if code == TERM_POST:
            job.terms[term].post = post_of(operand)
            job.views[2 + term] = job.views[1]
        else:
            job.views[2 + term] = broadcast_view(operand, &job.views[1])
    with nogil:
        join_rows(job.views, 2 + job.count)
        run_threads(combine_strips, &job, job.threads)
    return job.spoiled
