/* The primitives that GCC's and Clang's vector extensions express well on every ISA. */
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef word ivec __attribute__((vector_size(VECTOR_BYTES)));
typedef uword uvec __attribute__((vector_size(VECTOR_BYTES)));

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
PRIMITIVE vec vload_even(const real *from) {
    vec low = vload(from), high = vload(from + LANES), v;
#ifdef __clang__
    for (int lane = 0; lane < LANES; lane++) v[lane] = 2 * lane < LANES ? low[2 * lane] : high[2 * lane - LANES];
#else
    ivec places;
    for (int lane = 0; lane < LANES; lane++) places[lane] = 2 * lane;
    v = __builtin_shuffle(low, high, places);
#endif
    return v;
}
PRIMITIVE vec vgather(const real *base, const ptrdiff_t *offsets) {
    vec v = {0};
    for (int lane = 0; lane < LANES; lane++) v[lane] = base[offsets[lane]];
    return v;
}
PRIMITIVE vec vsplat_word(word value) { return (vec)(value - (ivec){0}); }
PRIMITIVE vec vsub_words(vec a, vec b) { return (vec)((uvec)a - (uvec)b); }
PRIMITIVE vec vshift_words(vec a, int bits) { return (vec)((uvec)a >> bits); }
PRIMITIVE vec vto_real(vec a) {
#if REAL_BYTES == 8 && defined(__x86_64__) && VECTOR_BYTES < 64 /* x86 has no such conversion before AVX-512 */
    return vor(a, vsplat(0x1p52)) - 0x1p52;
#else
    return __builtin_convertvector((ivec)a, vec);
#endif
}

/* One half of a vector's worth of a table's entries, from `start` on. The compiler folds it to a constant. */
PRIMITIVE vec table_column(const real *table, int entries, int start, int half) {
    vec v = {0};
    for (int lane = 0; lane < LANES; lane++) v[lane] = table[(start + lane) % entries * 2 + half];
    return v;
}

/* Defines vlookup for a table in registers, from a function that looks up one half. */
#define LOOKUP_BY(permute)                                                                       \
    PRIMITIVE void vlookup(const real *table, int entries, vec index, vec *first, vec *second) { \
        *first = permute(table, entries, index, 0), *second = permute(table, entries, index, 1); \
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
