/* vlookup for a table that does not fit in registers: one indexed load fetches a lane's whole entry, and
   its halves are separated in registers. Plain loads, since gathers are slow on AMD and absent from NEON. */
#pragma once

#define SWAP_HALVES(pair) (pair << 32 | pair >> 32)

PRIMITIVE void load_entries(const real *table, int entries, vec index, vec *first, vec *second) {
    uword offsets[LANES];
    uvec doubled = (uvec)index % (uword)entries * 2;
    memcpy(offsets, &doubled, sizeof offsets);
    __asm__("" : "+m"(offsets)); /* through memory: extracting lanes would compete with the arithmetic */
#if REAL_BYTES == 8 /* an entry is a piece */
    const real *places[LANES];
    for (int lane = 0; lane < LANES; lane++) places[lane] = table + offsets[lane];
    vec rows[PIECE] = {vload_pieces(places, 0), vload_pieces(places + 1, 0)};
    vtranspose_pieces(rows);
    *first = rows[0], *second = rows[1];
#else
    typedef uint64_t pairs __attribute__((vector_size(VECTOR_BYTES)));
    pairs even = {0}, odd = {0};
    for (int i = 0; i < LANES / 2; i++) {
        uint64_t entry;
        memcpy(&entry, table + offsets[2 * i], sizeof entry), even[i] = entry;
        memcpy(&entry, table + offsets[2 * i + 1], sizeof entry), odd[i] = entry;
    }
    const uint64_t leading = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? UINT32_MAX : ~(uint64_t)UINT32_MAX;
    *first = (vec)((even & leading) | (SWAP_HALVES(odd) & ~leading));
    *second = (vec)((SWAP_HALVES(even) & leading) | (odd & ~leading));
#endif
}
