# Sorts the bytes of values into planes and back, as compressors want them. The compiler vectorises these loops.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

ctypedef fused Word:
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    SHUFFLED_WORDS = 2048  # stay in L1 from one plane to the next


cdef void move_planes(Word *words, uint8_t *planes, ptrdiff_t count, bint joins) noexcept nogil:
    """Every CPU that the engine is built for has its lowest byte first."""
    cdef ptrdiff_t tile, first, i
    cdef unsigned int byte
    cdef Word word
    if joins:
        for i in range(count):
            word = 0
            for byte in range(sizeof(Word)):
                word |= <Word> planes[byte * count + i] << 8 * byte
            words[i] = word
        return
    for tile in range(ceil_div(count, SHUFFLED_WORDS)):
        first = tile * SHUFFLED_WORDS
        for byte in range(sizeof(Word)):
            for i in range(first, min(first + SHUFFLED_WORDS, count)):
                planes[byte * count + i] = <uint8_t> (words[i] >> 8 * byte)


def shuffle_bytes(values, planes, bint undoes):
    """Both are contiguous and of one size. The values are aligned, and have 2, 4 or 8 bytes."""
    cdef void *words = address_of(values)
    cdef uint8_t *plane_bytes = <uint8_t *> address_of(planes)
    cdef ptrdiff_t count = values.size, size = values.itemsize
    with nogil:
        if size == 2:
            move_planes(<uint16_t *> words, plane_bytes, count, undoes)
        elif size == 4:
            move_planes(<uint32_t *> words, plane_bytes, count, undoes)
        else:
            move_planes(<uint64_t *> words, plane_bytes, count, undoes)
