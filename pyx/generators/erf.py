"""A polynomial P with erfc(z) = exp(-z P(z)) for z from 0 to an end beyond which erf(z) rounds to 1."""

import math
from fractions import Fraction

ENDS_AND_DEGREES = ((4, 12), (6, 32))  # for float32 and float64


def exponent_over_z(z: float) -> float:
    return -(math.log1p(-math.erf(z)) if z < 0.5 else math.log(math.erfc(z))) / z


def coefficients(end: int, degree: int) -> list[float]:
    """Of the powers of 2 z / end - 1, lowest first. It interpolates at Chebyshev's points, in exact arithmetic."""
    points = [end / 2 * (1 + math.cos(math.pi * (i + 0.5) / (degree + 1))) for i in range(degree + 1)]
    nodes = [Fraction(z) * 2 / end - 1 for z in points]
    differences = [Fraction(exponent_over_z(z)) for z in points]
    for order in range(1, degree + 1):
        for i in range(degree, order - 1, -1):
            differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - order])
    result: list[Fraction] = []
    for node, difference in zip(nodes[::-1], differences[::-1], strict=True):
        result = [lower - node * own for lower, own in zip([difference, *result], [*result, Fraction()], strict=True)]
    return list(map(float, result))


def header() -> list[str]:
    lines = []
    for start, (end, degree) in zip(("#if REAL_BYTES == 4", "#else"), ENDS_AND_DEGREES, strict=True):
        values = ", ".join(value.hex() for value in coefficients(end, degree))
        lines += [start, f"#define ERF_END {end}", f"#define ERF_DEGREE {degree}"]
        lines.append(f"static const real erf_coefficients[] = {{{values}}};")
    return [*lines, "#endif"]
