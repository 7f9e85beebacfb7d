# What all programs have: scratch that is carved into buffers, and a note of the routes taken.

cdef enum:
    LINE = LINE_BYTES // REAL_BYTES
    MAX_BUFFERS = 20


cdef struct Arena:
    char *start  # NULL only to add up the size
    ptrdiff_t used
    # The sanitizer cannot see one buffer run into the next, so gaps lie between them, which the tests watch.
    int count
    ptrdiff_t gaps[MAX_BUFFERS][2]


cdef inline void start_arena(Arena *arena, char *start) noexcept nogil:
    arena.start, arena.used, arena.count = start, 0, 0


cdef inline void *claim(Arena *arena, ptrdiff_t size) noexcept nogil:
    cdef ptrdiff_t first = arena.used
    arena.used += (ceil_div(size, LONGEST_LINE) + 1) * LONGEST_LINE
    arena.gaps[arena.count][0], arena.gaps[arena.count][1] = first + size, arena.used
    arena.count += 1
    return arena.start + first if arena.start != NULL else NULL


cdef inline void note_route(bint *routes, Route route, bint is_taken) noexcept nogil:
    if is_taken and not routes[<int> route]:  # else threads would contend for the line
        routes[<int> route] = True


cdef class Program:
    """The work of one region, ready to run on any arrays of its shape."""

    cdef Arena arena  # of each thread, or of each team
    cdef readonly ptrdiff_t tasks
    cdef public bint routes[SHARED_Q_GROUP + 1]

    @property
    def scratch_bytes(self):
        return self.arena.used

    @property
    def arena_bytes(self):
        return self.arena.used

    @property
    def gaps(self):
        return [slice(self.arena.gaps[i][0], self.arena.gaps[i][1]) for i in range(self.arena.count)]
