# The vector logarithm on one combined constant table. generators/log_table.py derives the constants.

from cpython.buffer cimport PyBUF_RECORDS, PyBUF_RECORDS_RO, PyBuffer_IsContiguous
from libc.math cimport INFINITY, NAN, ldexp
from libc.string cimport memcpy, strcmp


cdef extern from "log_table.h" nogil:
    enum:
        LOG_ENTRIES
        LOG_DEGREE
        LOG_INDEX_SHIFT
        LOG_LIFT  # the power of two that lifts the least subnormal number into the fast range
    const word LOG_LOWEST_BITS  # of the start of the fast range
    const word LOG_EXPONENT_BITS
    const word LOG_OUTSIDE_BITS  # an offset from that start has one of these if it is outside the range
    const real log_table[LOG_ENTRIES][2]
    const real log_coefficients[3][LOG_DEGREE + 3]

cdef enum:
    LOG_BATCH = 4  # vectors in step with each other, to hide the polynomial's latency


cdef inline vec log_argument(StepCode kind, vec x) noexcept nogil:
    return vadd(x, vsplat(1)) if kind == LOG1P else x


cdef inline vec range_offset(vec argument) noexcept nogil:
    return vsub_words(argument, vsplat_word(LOG_LOWEST_BITS))


cdef inline bint any_outside(vec offsets) noexcept nogil:
    return vany(offsets, vsplat_word(LOG_OUTSIDE_BITS))


cdef inline void reduce_range(StepCode kind, vec x, vec *scaling, vec *rest) noexcept nogil:
    """argument * 2 ** (scaling / LOG_ENTRIES) = 1 + rest, where `scaling` is exact."""
    cdef vec factor, restoration
    cdef vec offset = range_offset(log_argument(kind, x))
    cdef vec index = vshift_words(offset, LOG_INDEX_SHIFT)
    vlookup(&log_table[0][0], LOG_ENTRIES, index, &factor, &restoration)
    factor = vsub_words(factor, vand(offset, vsplat_word(LOG_EXPONENT_BITS)))
    scaling[0] = vsub(restoration, vto_real(index))
    # The rounded 1 + x only chooses the entry. Subtracting, here and later, keeps the sign of log1p(-0).
    rest[0] = vfused(x, factor, vmul(vsub(vsplat(1), factor), vsplat(-1)) if kind == LOG1P else vsplat(-1))


cdef inline void restore_logs(StepCode kind, int count, const vec *scaling, vec *rest) noexcept nogil:
    """Replaces each of `count` rests with its argument's logarithm."""
    cdef const real *c = log_coefficients[<int> (LOG if kind == LOG1P else kind)]
    cdef vec sums[LOG_BATCH]
    cdef vec small
    cdef int i, power
    for i in range(count):
        sums[i] = vsplat(c[LOG_DEGREE + 2])
    for power in range(LOG_DEGREE - 1, 1, -1):
        for i in range(count):
            sums[i] = vfma(sums[i], rest[i], vsplat(c[power + 2]))
    for i in range(count):
        if kind == LOG or kind == LOG1P:
            small = vfma(vmul(sums[i], rest[i]), rest[i], rest[i])
        else:
            small = vmul(vfma(sums[i], rest[i], vsplat(c[3])), rest[i])
            if kind == LOG10:  # the floats nearest to log 2 are close enough without their low parts
                small = vfma(scaling[i], vsplat(-c[1]), small)
            small = vfused(rest[i], vsplat(c[2]), small)
        rest[i] = vfused(scaling[i], vsplat(-c[0]), small)


cdef inline vec log_of_anything(StepCode kind, vec x) noexcept nogil:
    """Scaling by powers of two is exact, so this gives the fast path's bits wherever that applies."""
    cdef vec scaling, y
    cdef vec pole = vsplat(-1 if kind == LOG1P else 0)
    # Huge values stay so large that log1p's 1 still counts for nothing.
    cdef vec chosen = vless(vsplat(ldexp(1, LOG_LIFT)), x)
    cdef vec factor = vselect(chosen, vsplat(ldexp(1, -LOG_LIFT // 2)), vsplat(1))
    cdef vec extra = vand(chosen, vsplat(-LOG_LIFT // 2 * LOG_ENTRIES))
    if kind != LOG1P:
        chosen = vless(x, vsplat(1))
        factor = vselect(chosen, vsplat(ldexp(1, LOG_LIFT)), factor)
        extra = vselect(chosen, vsplat(LOG_LIFT * LOG_ENTRIES), extra)
    reduce_range(kind, vmul(x, factor), &scaling, &y)
    scaling = vadd(scaling, extra)
    restore_logs(kind, 1, &scaling, &y)
    y = vselect(vless(x, vsplat(INFINITY)), y, x)
    y = vselect(vless(x, pole), vsplat(NAN), y)
    return vselect(vequal(x, pole), vsplat(-INFINITY), y)


cdef inline bint try_fast_logs(StepCode kind, bint zeros, const real *x, real *y) noexcept nogil:
    """Does one batch, if all of it is in the fast range or, with `zeros`, is zero."""
    cdef vec scaling[LOG_BATCH]
    cdef vec logs[LOG_BATCH]
    cdef vec argument, offsets = vsplat(0)
    cdef int i
    for i in range(LOG_BATCH):
        argument = log_argument(kind, vload(x + i * LANES))
        if zeros:
            offsets = vor(offsets, vselect(vequal(argument, vsplat(0)), vsplat(0), range_offset(argument)))
        else:
            offsets = vor(offsets, range_offset(argument))
        reduce_range(kind, vload(x + i * LANES), &scaling[i], &logs[i])
    if any_outside(offsets):
        return False
    restore_logs(kind, LOG_BATCH, scaling, logs)
    for i in range(LOG_BATCH):
        if zeros:
            logs[i] = vselect(vequal(vload(x + i * LANES), vsplat(0)), vsplat(-INFINITY), logs[i])
        vstore(y + i * LANES, logs[i])
    return True


cdef inline void logs_of_kind(StepCode kind, const real *x, real *y, ptrdiff_t count) noexcept nogil:
    cdef real last[LANES]
    cdef ptrdiff_t done = 0, stop, batch = LOG_BATCH * LANES
    while count - done >= LANES:
        # Data that needed a slower loop will need it again: each keeps going for a while.
        while count - done >= batch and try_fast_logs(kind, False, x + done, y + done):
            done += batch
        if kind != LOG1P:
            stop = min(count, done + 32 * batch)
            while stop - done >= batch and try_fast_logs(kind, True, x + done, y + done):
                done += batch
            if stop - done < batch <= count - done:
                continue
        stop = min(count, done + 8 * batch)
        while stop - done >= LANES:
            vstore(y + done, log_of_anything(kind, vload(x + done)))
            done += LANES
    if done < count:
        vstore(last, vsplat(1))
        memcpy(last, x + done, (count - done) * sizeof(real))
        vstore(last, log_of_anything(kind, vload(last)))
        memcpy(y + done, last, (count - done) * sizeof(real))


cdef void log_values(StepCode kind, const real *x, real *y, ptrdiff_t count) noexcept nogil:
    """Any count; `y` may be `x`. A value's bits depend on nothing but that value."""
    if kind == LOG:
        logs_of_kind(LOG, x, y, count)
    elif kind == LOG2:
        logs_of_kind(LOG2, x, y, count)
    elif kind == LOG10:
        logs_of_kind(LOG10, x, y, count)
    else:
        logs_of_kind(LOG1P, x, y, count)


cdef bint is_plain(const Py_buffer *buffer) noexcept:
    # NumPy puts a prefix on the format of swapped or unaligned values.
    cdef const char *code = b"f" if REAL_BYTES == 4 else b"d"
    return strcmp(buffer.format, code) == 0 and PyBuffer_IsContiguous(buffer, b"C")


def try_log(StepCode kind, x, y):
    """Declines, with False, unless both are contiguous arrays of `real` that are the same or apart."""
    cdef Py_buffer source, target
    cdef ptrdiff_t gap
    cdef bint accepted
    PyObject_GetBuffer(x, &source, PyBUF_RECORDS_RO)
    try:
        PyObject_GetBuffer(y, &target, PyBUF_RECORDS)
        gap = <ptrdiff_t> source.buf - <ptrdiff_t> target.buf
        accepted = is_plain(&source) and is_plain(&target) and source.len == target.len and (
            gap == 0 or max(gap, -gap) >= source.len
        )
        if accepted:
            with nogil:
                log_values(kind, <const real *> source.buf, <real *> target.buf, source.len // sizeof(real))
        PyBuffer_Release(&target)
    finally:
        PyBuffer_Release(&source)
    return accepted
