/* Any CPU: 128-bit vectors, which the compiler maps to what there is. */
#define PANEL_VECTORS 3
#define PANEL_FILTERS 4
#include "one_piece.h"

#define ZIP_LOW(a, b) BY_PRECISION(((vec){a[0], b[0], a[1], b[1]}), ((vec){a[0], b[0]}))
#define ZIP_HIGH(a, b) BY_PRECISION(((vec){a[2], b[2], a[3], b[3]}), ((vec){a[1], b[1]}))

PRIMITIVE vec vfma(vec a, vec b, vec c) { return a * b + c; }
PRIMITIVE void vtranspose_pieces(vec *rows) { TRANSPOSE_BY_ZIPS(rows, ZIP_LOW, ZIP_HIGH) }
PRIMITIVE int vany(vec a, vec bits) {
    typedef uint64_t halves __attribute__((vector_size(VECTOR_BYTES)));
    halves found = (halves)vand(a, bits);
    return (found[0] | found[1]) != 0;
}
#include "entries.h"
#define vlookup load_entries

/* Dekker's exact product and Knuth's exact sum, since the CPU may have no fused instruction. */
#define vfused vfused
PRIMITIVE vec vfused(vec a, vec b, vec c) {
    vec high_bits = vsplat_word(BY_PRECISION(-0x1000, -0x8000000));
    vec a_high = vand(a, high_bits), a_low = a - a_high, b_high = vand(b, high_bits), b_low = b - b_high;
    vec product = a * b, sum = product + c, from_c = sum - product;
    vec product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
    vec sum_error = (product - (sum - from_c)) + (c - from_c);
    return sum - (0 - (product_error + sum_error)); /* not an addition, which would lose the sign of -0 */
}
