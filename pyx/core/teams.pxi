# Teams: threads that share a cache, and work on one task together. The first to arrive leads, and shares out each
# stage of the task. It takes back any part that is not begun, so it never waits for a thread that has no core.

cdef extern from "simd/waiting.h" nogil:
    ptrdiff_t peek(const ptrdiff_t *place)
    void post(ptrdiff_t *place, ptrdiff_t value)
    void fence()
    void relax()
    int sched_yield()
    int current_cpu()

cdef enum:
    SPINS = 200  # a few microseconds, after which a waiting thread offers its core to others


cdef enum Call:  # to a seat; any lower value means that it has nothing to do
    PART_WAITS = 1
    DISMISSED = 1 << 30

ctypedef void (*PartFunction)(void *worker, const void *stage, Range units) noexcept nogil


cdef struct Seat:
    ptrdiff_t call
    char spare[LONGEST_LINE]


cdef struct Team:
    ptrdiff_t size, arrived
    Seat *seats
    PartFunction function
    const void *stage
    ptrdiff_t units, parts
    char spare[LONGEST_LINE]
    ptrdiff_t finished


cdef inline Team *team_at(char *scratch, ptrdiff_t arena_bytes, ptrdiff_t number) noexcept nogil:
    return <Team *> (scratch + number * arena_bytes)


cdef inline Team *claim_team(Arena *arena, const Teams *teams) noexcept nogil:
    """The first buffer of a team's arena."""
    return <Team *> claim(arena, sizeof(Team) + teams.size * sizeof(Seat))


cdef void open_teams(const Teams *teams, char *scratch, ptrdiff_t arena_bytes) noexcept nogil:
    cdef Team *team
    cdef ptrdiff_t number, seat
    for number in range(teams.count):
        team = team_at(scratch, arena_bytes, number)
        team.size, team.arrived, team.seats = teams.size, 0, <Seat *> (team + 1)
        for seat in range(teams.size):
            team.seats[seat].call = 0


cdef Team *join_team(
    const Teams *teams, const ptrdiff_t *cache_of_cpu, char *scratch, ptrdiff_t arena_bytes, int thread, ptrdiff_t *seat
) noexcept nogil:
    """The first with a free seat, from those of this thread's cache on. `cache_of_cpu` may be NULL."""
    cdef ptrdiff_t cpu, number = thread // teams.size
    cdef Team *team
    if cache_of_cpu != NULL and teams.size > 1:
        cpu = current_cpu()
        if 0 <= cpu < teams.cpus:
            number = cache_of_cpu[cpu] * teams.count // teams.caches
    while True:
        team = team_at(scratch, arena_bytes, number % teams.count)
        seat[0] = fetch_add(&team.arrived, 1)
        if seat[0] < teams.size:
            return team
        number += 1


cdef inline void wait_a_little(int *spins) noexcept nogil:
    if spins[0] < SPINS:
        spins[0] += 1
        relax()
    else:
        sched_yield()


cdef inline bint try_part(Team *team, ptrdiff_t part, void *worker) noexcept nogil:
    """Do it, unless it is taken."""
    cdef ptrdiff_t *call = &team.seats[part].call
    if peek(call) != PART_WAITS or fetch_add(call, -1) != PART_WAITS:
        return False
    fence()
    team.function(worker, team.stage, Range(part * team.units // team.parts, (part + 1) * team.units // team.parts))
    fence()
    fetch_add(&team.finished, 1)
    return True


cdef void share_out(Team *team, void *leader, PartFunction function, const void *stage, ptrdiff_t units) noexcept nogil:
    """Each member gets an even range of the units. Returns when all are done."""
    cdef ptrdiff_t part, parts = min(peek(&team.arrived), team.size, units)
    cdef int spins = 0
    team.function, team.stage, team.units, team.parts, team.finished = function, stage, units, parts, 0
    fence()
    for part in range(parts):
        post(&team.seats[part].call, PART_WAITS)
    for part in range(parts):
        try_part(team, part, leader)
    while peek(&team.finished) < parts:
        wait_a_little(&spins)
    fence()


cdef void serve(Team *team, ptrdiff_t seat, void *worker) noexcept nogil:
    cdef int spins = 0
    while peek(&team.seats[seat].call) <= PART_WAITS:
        if try_part(team, seat, worker):
            spins = 0
        else:
            wait_a_little(&spins)


cdef void dismiss(Team *team) noexcept nogil:
    cdef ptrdiff_t seat
    for seat in range(1, team.size):
        post(&team.seats[seat].call, DISMISSED)
