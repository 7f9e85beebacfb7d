"""One A64FX core group's caches: set-associative, LRU, write-back, with a limit in ways for each sector.

Replacement follows section 12.2 of the A64FX Microarchitecture Manual, and the indexes its section 9.2.
"""

from cython cimport final
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free

cdef enum:
    LINE_BITS = 8
    L1_SETS = 64
    L2_SETS = 2048


cdef struct Line:
    int64_t number
    int64_t used  # when; 0 for an empty way
    int sector
    bint dirty


@final
cdef class Cache:
    cdef Line *lines
    cdef int ways
    cdef int limits[4]
    cdef int64_t clock
    cdef Cache below
    cdef readonly int64_t fills, write_backs

    def __init__(self, int ways, limits, Cache below=None):
        """An L1, or without a cache `below`, the L2."""
        self.ways, self.below = ways, below
        self.lines = <Line *> calloc((L2_SETS if below is None else L1_SETS) * ways, sizeof(Line))
        for sector, limit in enumerate(limits):
            self.limits[sector] = limit

    def __dealloc__(self):
        free(self.lines)

    cdef Line *set_of(self, int64_t number) noexcept:
        if self.below is not None:
            return self.lines + number % L1_SETS * self.ways
        cdef int64_t mixed = (number >> 26 ^ number >> 22 ^ number >> 21 ^ number >> 17 ^ number >> 13) & 7
        return self.lines + (number ^ mixed << 8) % L2_SETS * self.ways

    cdef Line *victim(self, Line *lines, int sector) noexcept:
        """A full sector gives up its own oldest line; any other takes from those that are over their limit."""
        cdef int held[4]
        cdef int way, rank, best_rank = -1
        cdef Line *best = NULL
        held[:] = [0, 0, 0, 0]
        for way in range(self.ways):
            if not lines[way].used:
                return &lines[way]
            held[lines[way].sector] += 1
        for way in range(self.ways):
            if held[sector] >= self.limits[sector]:
                rank = lines[way].sector == sector
            else:
                rank = held[lines[way].sector] > self.limits[lines[way].sector]
            if rank > best_rank or (rank == best_rank and lines[way].used < best.used):
                best, best_rank = &lines[way], rank
        return best

    cdef void touch(self, int64_t number, int sector, bint writes) noexcept:
        cdef Line *lines = self.set_of(number)
        cdef Line *line = NULL
        cdef int way
        for way in range(self.ways):
            if lines[way].used and lines[way].number == number:
                line = &lines[way]
        if line == NULL:
            line = self.victim(lines, sector)
            self.fills += 1
            self.write_backs += line.dirty
            if self.below is not None:  # which knows only the low bit of a sector
                if line.dirty:
                    self.below.touch(line.number, line.sector & 1, True)
                self.below.touch(number, sector & 1, False)
            line.number, line.dirty = number, False
        self.clock += 1
        line.used, line.sector, line.dirty = self.clock, sector, line.dirty or writes

    def access(self, const int64_t[:, ::1] runs, bases, sectors):
        """Each run is an operand's index in `bases` and `sectors`, an offset, a size, and whether it writes."""
        cdef int64_t base_of[3]
        cdef int sector_of[3]
        cdef int64_t run, first, number
        base_of, sector_of = bases, sectors
        for run in range(runs.shape[0]):
            first = base_of[runs[run, 0]] + runs[run, 1]
            for number in range(first >> LINE_BITS, ((first + runs[run, 2] - 1) >> LINE_BITS) + 1):
                self.touch(number, sector_of[runs[run, 0]], runs[run, 3])
