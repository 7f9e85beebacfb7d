/* Any CPU: 128-bit vectors, which the compiler maps to what there is. */
#define PANEL_VECTORS 3
#define PANEL_FILTERS 4
#include "one_piece.h"

#define ZIP_LOW(a, b) BY_PRECISION(((vec){a[0], b[0], a[1], b[1]}), ((vec){a[0], b[0]}))
#define ZIP_HIGH(a, b) BY_PRECISION(((vec){a[2], b[2], a[3], b[3]}), ((vec){a[1], b[1]}))

PRIMITIVE vec vfma(vec a, vec b, vec c) { return a * b + c; }
PRIMITIVE void vtranspose_pieces(vec *rows) { TRANSPOSE_BY_ZIPS(rows, ZIP_LOW, ZIP_HIGH) }
