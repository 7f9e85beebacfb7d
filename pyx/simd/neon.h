/* Arm NEON: 32 registers of 128 bits. */
#include <arm_neon.h>

#define PANEL_VECTORS 3
#define PANEL_FILTERS 8
#include "one_piece.h"

#define NEON(name) BY_PRECISION(name##_f32, name##_f64)

PRIMITIVE vec vfma(vec a, vec b, vec c) { return NEON(vfmaq)(c, a, b); }
PRIMITIVE void vtranspose_pieces(vec *rows) { TRANSPOSE_BY_ZIPS(rows, NEON(vzip1q), NEON(vzip2q)) }
