# Post steps, on values that are still in cache.

from libc.math cimport INFINITY
from libc.string cimport memcpy

cdef enum StepCode:  # in the order of operations.post.STEP_NAMES
    RELU, LEAKY, ABSOLUTE, SQUARE, FLOOR, ADD, MULTIPLY, FIRST_LOG

cdef enum:
    MAX_STEPS = 32
    POST_CHUNK = 2048


cdef struct Post:
    int count
    bint has_log
    int codes[MAX_STEPS]
    real values[MAX_STEPS]


cdef Post post_of(steps) except *:
    cdef Post post
    if len(steps) > MAX_STEPS:
        raise ValueError("too many post steps")
    post.count = 0
    post.has_log = False
    for code, value in steps:
        post.codes[post.count] = code
        post.values[post.count] = value
        post.has_log |= code >= FIRST_LOG
        post.count += 1
    return post


cdef inline void map_step(int code, vec value, real *values, ptrdiff_t vectors) noexcept nogil:
    cdef ptrdiff_t i
    cdef vec v
    for i in range(vectors):
        v = vload(values + i * LANES)
        if code == FLOOR:
            v = vmax(value, v)
        elif code == LEAKY:
            v = vselect(vless(v, vsplat(0)), vmul(v, value), v)
        elif code == ABSOLUTE:
            v = vabs(v)
        elif code == SQUARE:
            v = vmul(v, v)
        elif code == ADD:
            v = vadd(v, value)
        else:
            v = vmul(v, value)
        vstore(values + i * LANES, v)


cdef ptrdiff_t count_spoiled(const real *values, const real *kept, ptrdiff_t vectors, real pole) noexcept nogil:
    """How many finite values lie at or below a log's pole."""
    cdef vec total = vsplat(0)
    cdef vec v, finite
    cdef real lanes[LANES]
    cdef ptrdiff_t i, count = 0
    for i in range(vectors):
        v = vload(values + i * LANES)
        finite = vand(vless(vsplat(-INFINITY), v), vload(kept + i * LANES) if kept != NULL else vsplat(1))
        total = vadd(total, vselect(vless(vsplat(pole), v), vsplat(0), finite))
    vstore(lanes, total)
    for i in range(LANES):
        count += <ptrdiff_t> lanes[i]
    return count


cdef ptrdiff_t apply_post(const Post *post, real *values, ptrdiff_t vectors, const real *kept) noexcept nogil:
    """Apply the steps in place, and count the values that a log made non-finite.

    `kept` is 1 for each real output and 0 for each value that only fills a vector; NULL if all are real.
    """
    cdef ptrdiff_t spoiled = 0
    cdef int step, code
    cdef vec value
    cdef LogKind kind
    cdef real pole
    for step in range(post.count):
        code = post.codes[step]
        value = vsplat(post.values[step])
        if code == RELU or code == FLOOR:
            map_step(FLOOR, value, values, vectors)
        elif code == LEAKY:
            map_step(LEAKY, value, values, vectors)
        elif code == ABSOLUTE:
            map_step(ABSOLUTE, value, values, vectors)
        elif code == SQUARE:
            map_step(SQUARE, value, values, vectors)
        elif code == ADD:
            map_step(ADD, value, values, vectors)
        elif code == MULTIPLY:
            map_step(MULTIPLY, value, values, vectors)
        else:
            kind = <LogKind> (code - FIRST_LOG)
            pole = -1 if kind == LOG1P else 0
            if not (step > 0 and post.codes[step - 1] in (RELU, FLOOR) and post.values[step - 1] > pole):
                spoiled += count_spoiled(values, kept, vectors, pole)
            log_values(kind, values, values, vectors * LANES)
    return spoiled


cdef ptrdiff_t apply_post_exactly(const Post *post, real *values, ptrdiff_t count) noexcept nogil:
    """To any number of values, a chunk at a time, so that each stays in L1 for all steps."""
    cdef ptrdiff_t chunk, first, spoiled = 0, whole = count - count % LANES
    cdef real tail[LANES]
    cdef real kept[LANES]
    cdef int lane
    for chunk in range(ceil_div(whole, POST_CHUNK)):
        first = chunk * POST_CHUNK
        spoiled += apply_post(post, values + first, min(<ptrdiff_t> POST_CHUNK, whole - first) // LANES, NULL)
    if whole < count:
        for lane in range(LANES):
            kept[lane] = whole + lane < count
            tail[lane] = values[whole + lane] if kept[lane] else 1
        spoiled += apply_post(post, tail, 1, kept)
        memcpy(values + whole, tail, (count - whole) * REAL_BYTES)
    return spoiled


def apply_steps(array, steps, int threads):
    """Apply post steps in place to a contiguous array. Returns how many values a log made non-finite."""
    cdef Post post = post_of(steps)
    cdef real *values = values_of(array)
    cdef ptrdiff_t size = array.size
    cdef ptrdiff_t chunk, first, chunks = ceil_div(size, POST_CHUNK), spoiled = 0
    with nogil:
        for chunk in prange(chunks, num_threads=threads if chunks > 16 else 1, schedule="static"):
            first = chunk * POST_CHUNK
            spoiled += apply_post_exactly(&post, values + first, min(<ptrdiff_t> POST_CHUNK, size - first))
    return spoiled
