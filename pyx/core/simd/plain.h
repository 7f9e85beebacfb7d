/* 512 bits in plain C, for Fujitsu's compiler in trad mode: loops over lanes, which it is to vectorise. */
#include <math.h>

#define VECTOR_BYTES 64
#define LINE_BYTES 256
#define PANEL_VECTORS 3
#define PANEL_FILTERS 8

typedef union {
    real lane[LANES];
    uword bits[LANES];
} vec;

#define EACH_LANE for (int i = 0; i < LANES; i++)
#define RETURN_EACH(member, value) vec v; EACH_LANE v.member[i] = (value); return v;

PRIMITIVE vec vsplat(real value) { RETURN_EACH(lane, value) }
PRIMITIVE vec vload(const real *from) { RETURN_EACH(lane, from[i]) }
PRIMITIVE vec vload_even(const real *from) { RETURN_EACH(lane, from[2 * i]) }
PRIMITIVE void vstore(real *to, vec v) { EACH_LANE to[i] = v.lane[i]; }
PRIMITIVE vec vgather(const real *base, const ptrdiff_t *offsets) { RETURN_EACH(lane, base[offsets[i]]) }

PRIMITIVE vec vadd(vec a, vec b) { RETURN_EACH(lane, a.lane[i] + b.lane[i]) }
PRIMITIVE vec vsub(vec a, vec b) { RETURN_EACH(lane, a.lane[i] - b.lane[i]) }
PRIMITIVE vec vmul(vec a, vec b) { RETURN_EACH(lane, a.lane[i] * b.lane[i]) }
PRIMITIVE vec vdiv(vec a, vec b) { RETURN_EACH(lane, a.lane[i] / b.lane[i]) }
/* Trad mode does not vectorise calls of fma, so it is left to fuse the expression (-Kfp_contract). */
PRIMITIVE vec vfma(vec a, vec b, vec c) { RETURN_EACH(lane, a.lane[i] * b.lane[i] + c.lane[i]) }
#define vfused vfused
PRIMITIVE vec vfused(vec a, vec b, vec c) { RETURN_EACH(lane, BY_PRECISION(fmaf, fma)(a.lane[i], b.lane[i], c.lane[i])) }
PRIMITIVE vec vabs(vec a) { RETURN_EACH(bits, a.bits[i] & (~(uword)0 >> 1)) }
PRIMITIVE vec vmax(vec a, vec b) { RETURN_EACH(lane, a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i]) }
PRIMITIVE vec vmin(vec a, vec b) { RETURN_EACH(lane, a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i]) }

PRIMITIVE vec vless(vec a, vec b) { RETURN_EACH(bits, a.lane[i] < b.lane[i] ? ~(uword)0 : 0) }
PRIMITIVE vec vequal(vec a, vec b) { RETURN_EACH(bits, a.lane[i] == b.lane[i] ? ~(uword)0 : 0) }
PRIMITIVE vec vand(vec a, vec b) { RETURN_EACH(bits, a.bits[i] & b.bits[i]) }
PRIMITIVE vec vor(vec a, vec b) { RETURN_EACH(bits, a.bits[i] | b.bits[i]) }
PRIMITIVE vec vselect(vec mask, vec a, vec b) { RETURN_EACH(bits, (mask.bits[i] & a.bits[i]) | (~mask.bits[i] & b.bits[i])) }

PRIMITIVE vec vsplat_word(word value) { RETURN_EACH(bits, (uword)value) }
PRIMITIVE vec vsub_words(vec a, vec b) { RETURN_EACH(bits, a.bits[i] - b.bits[i]) }
PRIMITIVE vec vshift_words(vec a, int bits) { RETURN_EACH(bits, a.bits[i] >> bits) }
PRIMITIVE vec vto_real(vec a) { RETURN_EACH(lane, (real)(word)a.bits[i]) }
PRIMITIVE int vany(vec a, vec bits) {
    uword found = 0;
    EACH_LANE found |= a.bits[i] & bits.bits[i];
    return found != 0;
}
/* The A64FX's gathers load neighbouring elements together. */
PRIMITIVE void vlookup(const real *table, int entries, vec index, vec *first, vec *second) {
    EACH_LANE {
        const real *entry = table + index.bits[i] % entries * 2;
        first->lane[i] = entry[0], second->lane[i] = entry[1];
    }
}

PRIMITIVE vec vload_pieces(const real **bases, ptrdiff_t offset) {
    RETURN_EACH(lane, bases[i - i % PIECE][offset + i % PIECE])
}
PRIMITIVE void vstore_piece(real *to, vec v, int piece) {
    for (int i = 0; i < PIECE; i++) to[i] = v.lane[piece * PIECE + i];
}
PRIMITIVE void vtranspose_pieces(vec *rows) {
    vec before[PIECE];
    memcpy(before, rows, sizeof before);
    for (int row = 0; row < PIECE; row++) EACH_LANE rows[row].lane[i] = before[i % PIECE].lane[i - i % PIECE + row];
}
