# Discrete Fourier transforms of a few vectors, each lane on its own.


cdef struct Complex:
    vec re, im


cdef inline Complex complex_sum(Complex a, Complex b) noexcept nogil:
    return Complex(vadd(a.re, b.re), vadd(a.im, b.im))


cdef inline Complex complex_difference(Complex a, Complex b) noexcept nogil:
    return Complex(vsub(a.re, b.re), vsub(a.im, b.im))


cdef inline Complex complex_product(Complex a, Complex b) noexcept nogil:
    return Complex(vfnma(a.im, b.im, vmul(a.re, b.re)), vfma(a.im, b.re, vmul(a.re, b.im)))


cdef inline Complex complex_splat(const real *pair) noexcept nogil:
    return Complex(vsplat(pair[0]), vsplat(pair[1]))


cdef inline Complex complex_load(const real *re, const real *im) noexcept nogil:
    return Complex(vload(re), vload(im))


cdef inline void complex_store(real *re, real *im, Complex z) noexcept nogil:
    vstore(re, z.re)
    vstore(im, z.im)


cdef inline real cosine_of(int sixteenths) noexcept nogil:
    """Of a turn, from −4 to 12."""
    cdef int k = abs(sixteenths) if sixteenths <= 4 else abs(8 - sixteenths)
    cdef real size = (
        1.0 if k == 0 else 0.9238795325112867 if k == 1 else 0.7071067811865476 if k == 2
        else 0.3826834323650898 if k == 3 else 0.0
    )
    return size if sixteenths <= 4 else -size


cdef inline Complex turned_back(Complex z, int sixteenths) noexcept nogil:
    if sixteenths == 0:
        return z
    if sixteenths == 4:
        return Complex(z.im, vsub(vsplat(0), z.re))
    return complex_product(z, Complex(vsplat(cosine_of(sixteenths)), vsplat(-cosine_of(sixteenths - 4))))


cdef inline void dft_of_2(Complex *z) noexcept nogil:
    z[0], z[1] = complex_sum(z[0], z[1]), complex_difference(z[0], z[1])


cdef inline void dft_of_3(Complex *z) noexcept nogil:
    cdef Complex both = complex_sum(z[1], z[2]), apart = complex_difference(z[1], z[2])
    cdef vec half = vsplat(0.5), sine = vsplat(0.8660254037844386)
    cdef Complex middle = Complex(vfnma(both.re, half, z[0].re), vfnma(both.im, half, z[0].im))
    z[0] = complex_sum(z[0], both)
    z[1] = Complex(vfma(apart.im, sine, middle.re), vfnma(apart.re, sine, middle.im))
    z[2] = Complex(vfnma(apart.im, sine, middle.re), vfma(apart.re, sine, middle.im))


cdef inline void dft_of_4(Complex *z, int step) noexcept nogil:
    cdef Complex a = complex_sum(z[0], z[2 * step]), b = complex_difference(z[0], z[2 * step])
    cdef Complex c = complex_sum(z[step], z[3 * step]), d = complex_difference(z[step], z[3 * step])
    z[0], z[2 * step] = complex_sum(a, c), complex_difference(a, c)
    z[step] = Complex(vadd(b.re, d.im), vsub(b.im, d.re))
    z[3 * step] = Complex(vsub(b.re, d.im), vadd(b.im, d.re))


cdef inline void dft(int points, Complex *z) noexcept nogil:
    """In place and in order, of 2, 3, 4, 8 or 16 points."""
    cdef Complex rows[16]
    cdef int j, k, columns = points // 4
    if points == 2:
        dft_of_2(z)
    elif points == 3:
        dft_of_3(z)
    elif points == 4:
        dft_of_4(z, 1)
    else:
        for j in range(columns):
            dft_of_4(z + j, columns)
        for k in range(4):
            for j in range(columns):
                rows[k * columns + j] = turned_back(z[k * columns + j], j * k * 16 // points)
            if columns == 2:
                dft_of_2(rows + k * columns)
            else:
                dft_of_4(rows + k * columns, 1)
        for k in range(4):
            for j in range(columns):
                z[4 * j + k] = rows[k * columns + j]
