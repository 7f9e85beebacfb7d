# Element-wise steps whose operands are arrays, in one pass over memory. The values between steps stay in L1.


cdef struct Instruction:
    int code
    int target  # a register
    int operands[3]  # each the number of an array or, below zero, the complement of a register's


cdef struct PointwiseJob:
    View *views  # of the operands, and last of the output
    int arrays
    const Instruction *instructions
    int count
    int threads
    ptrdiff_t spoiled


cdef ptrdiff_t step_through(
    const PointwiseJob *job, const Cursor *cursor, ptrdiff_t first, ptrdiff_t count, real *registers
) noexcept nogil:
    """Whole vectors are read and written where they lie. Less than one goes through copies."""
    cdef real copies[3][LANES]
    cdef real kept[LANES]
    cdef real *out = segment_of(&job.views[job.arrays], cursor) + first
    cdef const real *values
    cdef const Instruction *instruction
    cdef StepJob step
    cdef ptrdiff_t i, spoiled = 0
    cdef int number, place, operand
    cdef bint is_part = count < LANES
    step.vectors = ceil_div(count, LANES)
    for i in range(LANES if is_part else 0):
        kept[i] = i < count
    for number in range(job.count):
        instruction = &job.instructions[number]
        step.target = registers + instruction.target * SEGMENT if is_part or number < job.count - 1 else out
        for place in range(3):
            operand, step.steps[place] = instruction.operands[place], LANES
            if operand < 0:
                step.operands[place] = registers + ~operand * SEGMENT
                continue
            values, step.operands[place] = segment_of(&job.views[operand], cursor), copies[place]
            if not job.views[operand].strides[4]:
                vstore(copies[place], vsplat(values[0]))
                step.steps[place] = 0
            elif is_part:
                load_vectors(copies[place], values + first, count)
            else:
                step.operands[place] = values + first
        if instruction.code <= LOG1P:
            if not step.steps[0]:  # the logarithms take nothing but rows
                for i in range(step.vectors):
                    vstore(registers + REGISTERS * SEGMENT + i * LANES, vload(copies[0]))
                step.operands[0] = registers + REGISTERS * SEGMENT
            spoiled += count_spoiled(instruction.code, step.operands[0], &kept[0] if is_part else NULL, step.vectors)
        map_step_of[instruction.code](&step)
    if is_part:
        memcpy(out, step.target, count * REAL_BYTES)
    return spoiled


cdef void step_through_segments(void *address, int thread) noexcept nogil:
    cdef PointwiseJob *job = <PointwiseJob *> address
    cdef const View *out = &job.views[job.arrays]
    cdef Cursor cursor = cursor_of(out, out.shape[1], ceil_div(out.shape[4], SEGMENT), thread, job.threads)
    cdef real memory[(REGISTERS + 1) * SEGMENT + LANES]
    cdef real *registers = &memory[0] + (-(<size_t> &memory[0] // REAL_BYTES)) % LANES
    cdef ptrdiff_t count, whole, spoiled = 0
    while advance_cursor(&cursor):
        count = min(SEGMENT, out.shape[4] - cursor.index[4] * SEGMENT)
        whole = count - count % LANES
        if whole:
            spoiled += step_through(job, &cursor, 0, whole, registers)
        if whole < count:
            spoiled += step_through(job, &cursor, whole, count - whole, registers)
    fetch_add(&job.spoiled, spoiled)


cdef View broadcast_view(array, const View *like) except *:
    cdef View view = view_of(array, False)
    cdef int axis
    for axis in range(5):
        if view.shape[axis] == 1:
            view.shape[axis], view.strides[axis] = like.shape[axis], 0
    return view


def run_instructions(instructions, arrays, out, int threads):
    """Each row of `instructions`, a contiguous array of C ints, is an Instruction; the last one's result is `out`.

    The arrays broadcast to `out`, which may be one of them. Returns how many values a log spoiled.
    """
    cdef PointwiseJob job
    job.arrays, job.count, job.threads, job.spoiled = len(arrays), len(instructions), threads, 0
    views = bytearray((1 + job.arrays) * sizeof(View))
    job.views, job.instructions = <View *> address_of(views), <Instruction *> address_of(instructions)
    job.views[job.arrays] = view_of(out, True)
    for number, array in enumerate(arrays):
        job.views[number] = broadcast_view(array, &job.views[job.arrays])
    with nogil:
        join_rows(job.views, 1 + job.arrays)
        run_threads(step_through_segments, &job, job.threads)
    return job.spoiled


def apply_steps(x, steps, out, int threads):
    """A chain of instructions from `x` to `out`. A step is a code and its operand, an array."""
    steps = steps or [(TAKE, x)]
    memory = bytearray(len(steps) * sizeof(Instruction))
    cdef Instruction *chain = <Instruction *> address_of(memory)
    for number, (code, _) in enumerate(steps):
        chain[number] = Instruction(code, 0, [-1 if number else 0, 1 + number, -1])
    rows = memoryview(memory).cast("i", (len(steps), sizeof(Instruction) // sizeof(int)))
    return run_instructions(rows, [x, *[operand for _, operand in steps]], out, threads)
