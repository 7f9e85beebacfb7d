/* What ISAs with 128-bit vectors share: a vector is one piece. */
#define VECTOR_BYTES 16
#include "vectors.h"

PRIMITIVE vec vmax(vec a, vec b) { return vselect(vless(b, a), a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return vselect(vless(a, b), a, b); }
PRIMITIVE vec vload_pieces(const real **bases, ptrdiff_t offset) { return vload(bases[0] + offset); }
PRIMITIVE void vstore_piece(real *to, vec v, int piece) { vstore(to, v); }
