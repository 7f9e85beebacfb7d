"""Writes the logarithm's combined constant table and its polynomials, as C, for both precisions.

    log₂ x = log₂(x · 2⁻ᵖ · ω) − (L − p),    L = log₂ ω

An entry holds the factor ω and the restoration constant L. L is short, so that L − p is exact. Among
the short numbers near an interval's centre it is the one whose ω is nearest to a floating-point
number. So neither constant needs a low part, and one table serves every base.
"""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from typing import NamedTuple

DIGITS = 50
SEARCH_STEP = 2**-16  # leaves float32 eight bits for p
SEARCH_STEPS = 96  # to either side of an interval's centre
TAYLOR_TERMS = 30


class Format(NamedTuple):
    size: int  # in bytes
    fraction_bits: int
    bias: int
    index_bits: int  # few, so that the table fits in registers
    degree: int  # odd, which leaves the first coefficient exact

    @property
    def entries(self) -> int:
        return 1 << self.index_bits

    @property
    def reach(self) -> int:
        """The fast path takes arguments within about 2 ** ±reach: half of all exponents."""
        return (self.bias + 1) // 2

    @property
    def lowest_bits(self) -> int:
        """Where the fast range starts. 1 lies in the middle of an interval, whose ω is 1 and L is 0."""
        return ((self.bias - self.reach) << self.fraction_bits) - (1 << self.index_shift) // 2

    @property
    def index_shift(self) -> int:
        return self.fraction_bits - self.index_bits


FORMATS = (Format(4, 23, 127, 3, 5), Format(8, 52, 1023, 4, 9))


def natural_log(value: int) -> Fraction:
    with localcontext(prec=DIGITS):
        return Fraction(Decimal(value).ln())


def rounded(value: Fraction, form: Format) -> Fraction:
    unit = Fraction(2) ** (math.frexp(value)[1] - 1 - form.fraction_bits)
    return round(value / unit) * unit


def split(value: Fraction, form: Format) -> list[Fraction]:
    high = rounded(value, form)
    return [high, rounded(value - high, form)]


def factor_and_restoration(index: int, form: Format) -> tuple[Fraction, Fraction]:
    """ω and L for the interval around 1 + index / entries."""
    middle = round(-math.log2(1 + index / form.entries) / SEARCH_STEP)
    steps = range(middle - SEARCH_STEPS, middle + SEARCH_STEPS + 1)
    with localcontext(prec=DIGITS):
        ratio = Decimal(2) ** Decimal(SEARCH_STEP)
        factors = {step: Fraction(ratio**step) for step in steps}
    best = min(steps, key=lambda step: abs(rounded(factors[step], form) - factors[step]))
    return rounded(factors[best], form), best * Fraction(SEARCH_STEP)


def entry(index: int, form: Format) -> list[Fraction]:
    """As log.pxi uses them: it counts exponents and intervals from the start of the fast range."""
    factor, restoration = factor_and_restoration(index, form)
    stored = [factor * 2**form.reach, (restoration + form.reach) * form.entries + index]
    assert all(rounded(value, form) == value for value in stored)
    return stored


def chebyshev(degree: int) -> list[int]:
    before, current = [1], [0, 1]
    for _ in range(degree - 1):
        before, current = current, [2 * a - b for a, b in zip([0, *current], [*before, 0, 0], strict=True)]
    return current


def polynomial(form: Format) -> list[Fraction]:
    """log(1 + r) / r, lowest power first: its Taylor series modulo a Chebyshev polynomial, near minimax."""
    series = [Fraction((-1) ** power, power + 1) for power in range(TAYLOR_TERMS)]
    # |r| ≤ 1 / (2 · entries)
    divisor = [value * (2 * form.entries) ** power for power, value in enumerate(chebyshev(form.degree))]
    while len(series) > form.degree:
        quotient = series.pop() / divisor[-1]
        for power, value in enumerate(divisor[:-1], len(series) - form.degree):
            series[power] -= quotient * value
    return series


def coefficients(log_of_base: Fraction, form: Format) -> list[Fraction]:
    """The logarithm of one interval's ratio and the coefficient of r, each in two parts; then r², r³, …"""
    first, *others = (value / log_of_base for value in polynomial(form))
    per_interval = natural_log(2) / log_of_base / form.entries
    return [*split(per_interval, form), *split(first, form), *(rounded(value, form) for value in others)]


def c_array(declaration: str, rows: list[list[Fraction]]) -> str:
    lines = ("    {" + ", ".join(float(value).hex() for value in row) + "}," for row in rows)
    return "\n".join([f"static const real {declaration} = {{", *lines, "};"])


def section(form: Format) -> str:
    bases = (Fraction(1), natural_log(2), natural_log(10))
    constants = {
        "LOG_ENTRIES": form.entries,
        "LOG_DEGREE": form.degree,
        "LOG_INDEX_SHIFT": form.index_shift,
        "LOG_LOWEST_BITS": hex(form.lowest_bits),
        "LOG_EXPONENT_BITS": f"(-{hex(1 << form.fraction_bits)})",
        "LOG_OUTSIDE_BITS": f"(-{hex(1 << (8 * form.size - 2))})",
        "LOG_LIFT": form.reach * 3 // 2,
    }
    return "\n".join(
        [
            f"#if REAL_BYTES == {form.size}",
            *(f"#define {name} {value}" for name, value in constants.items()),
            c_array("log_table[LOG_ENTRIES][2]", [entry(index, form) for index in range(form.entries)]),
            c_array("log_coefficients[3][LOG_DEGREE + 3]", [coefficients(base, form) for base in bases]),
            "#endif\n",
        ]
    )


def sources() -> dict[str, list[str]]:
    return {"log_table.h": list(map(section, FORMATS))}
