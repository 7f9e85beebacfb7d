/* The primitives that GCC's and Clang's vector extensions express well on every ISA. */
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef word ivec __attribute__((vector_size(VECTOR_BYTES)));

PRIMITIVE vec vsplat(real value) { return value - (vec){0}; }
PRIMITIVE vec vload(const real *from) { vec v; memcpy(&v, from, sizeof v); return v; }
PRIMITIVE void vstore(real *to, vec v) { memcpy(to, &v, sizeof v); }
PRIMITIVE vec vadd(vec a, vec b) { return a + b; }
PRIMITIVE vec vsub(vec a, vec b) { return a - b; }
PRIMITIVE vec vmul(vec a, vec b) { return a * b; }
PRIMITIVE vec vdiv(vec a, vec b) { return a / b; }
PRIMITIVE vec vand(vec a, vec b) { return (vec)((ivec)a & (ivec)b); }
PRIMITIVE vec vor(vec a, vec b) { return (vec)((ivec)a | (ivec)b); }
PRIMITIVE vec vabs(vec a) { return (vec)((ivec)a & BY_PRECISION(INT32_MAX, INT64_MAX)); }
PRIMITIVE vec vless(vec a, vec b) { return (vec)(a < b); }
PRIMITIVE vec vequal(vec a, vec b) { return (vec)(a == b); }
PRIMITIVE vec vselect(vec mask, vec a, vec b) { return (vec)(((ivec)mask & (ivec)a) | (~(ivec)mask & (ivec)b)); }
PRIMITIVE vec vgather(const real *base, const ptrdiff_t *offsets) {
    vec v = {0};
    for (int lane = 0; lane < LANES; lane++) v[lane] = base[offsets[lane]];
    return v;
}

/* Transposes each piece of PIECE vectors by rounds of an ISA's interleaving within pieces. */
#define TRANSPOSE_BY_ZIPS(rows, zip_low, zip_high)                           \
    for (int round = 1; round < PIECE; round *= 2) {                         \
        vec zipped[PIECE];                                                   \
        for (int i = 0; i < PIECE / 2; i++) {                                \
            zipped[2 * i] = zip_low(rows[i], rows[i + PIECE / 2]);           \
            zipped[2 * i + 1] = zip_high(rows[i], rows[i + PIECE / 2]);      \
        }                                                                    \
        for (int i = 0; i < PIECE; i++) rows[i] = zipped[i];                 \
    }
