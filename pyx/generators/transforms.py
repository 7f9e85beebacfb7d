"""Writes the straight-line Winograd transforms, in Cython, from exact Cook–Toom matrices."""

import re
from fractions import Fraction
from math import prod
from typing import NamedTuple

from generators.shared import CONSTANTS
from generators.specialising import switch, table

Matrix = list[list[Fraction]]

MAX_POINTS = CONSTANTS["MAX_POINTS"]
# Finite interpolation points by the number of all points, which includes infinity. Searches over
# sixteenths found them to amplify errors least, or nearly so at less cost.
NODES = {
    2: "0",
    3: "1 -1",
    4: "0 1 -1",
    5: "1/2 -1/2 1 -1",
    6: "0 5/8 -5/8 3/2 -3/2",
    7: "5/16 -5/16 7/8 -7/8 13/8 -13/8",
    8: "0 1/2 -1/2 1 -1 2 -2",
    9: "1/4 -1/4 3/4 -3/4 17/16 -17/16 2 -2",
}


class Transform(NamedTuple):
    """F(outputs, taps) along one axis: y = restore · ((filters · w) ⊙ (tiles · x))."""

    outputs: int
    taps: int
    stride: int
    tiles: Matrix  # Bᵀ
    filters: Matrix  # G
    restore: Matrix  # Aᵀ


def identity(size: int) -> Matrix:
    return [[Fraction(row == column) for column in range(size)] for row in range(size)]


def polynomial_with_roots(roots: list[Fraction]) -> list[Fraction]:
    coefficients = [Fraction(1)]
    for root in roots:
        pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [shifted - root * kept for shifted, kept in pairs]
    return coefficients


def cook_toom(outputs: int, taps: int) -> Transform:
    if taps == 1:
        return Transform(outputs, 1, 1, identity(outputs), [[Fraction(1)]] * outputs, identity(outputs))
    nodes = [Fraction(node) for node in NODES[outputs + taps - 1].split()]
    tiles, filters = [], []
    for node in nodes:
        others = [other for other in nodes if other != node]
        tiles.append([*polynomial_with_roots(others), Fraction(0)])
        filters.append([node**tap / prod(node - other for other in others) for tap in range(taps)])
    tiles.append(polynomial_with_roots(nodes))
    filters.append(identity(taps)[-1])
    restore = [[*(node**row for node in nodes), Fraction(row == outputs - 1)] for row in range(outputs)]
    return Transform(outputs, taps, 1, tiles, filters, restore)


def strided(outputs: int, taps: int, stride: int) -> Transform:
    """The sum of one stride-1 transform per phase. It still has as many points as inputs."""

    def spread(row: list[Fraction], phase: int, size: int) -> list[Fraction]:
        wide = [Fraction(0)] * size
        wide[phase::stride] = row
        return wide

    points = (outputs - 1) * stride + taps
    whole = Transform(outputs, taps, stride, [], [], [[] for _ in range(outputs)])
    for phase in range(stride):
        part = cook_toom(outputs, len(range(phase, taps, stride)))
        whole.tiles.extend(spread(row, phase, points) for row in part.tiles)
        whole.filters.extend(spread(row, phase, taps) for row in part.filters)
        for row, more in zip(whole.restore, part.restore, strict=True):
            row.extend(more)
    return whole


def catalogue() -> list[Transform]:
    """Every transform that the engine has. Those of one tap are plain copies."""
    sides = range(2, MAX_POINTS + 1)
    kinds = [(outputs, 1, 1) for outputs in (1, 4, 8)]
    kinds += [(m, r, s) for s in (1, 2) for r in sides for m in sides if r > s and (m - 1) * s + r <= MAX_POINTS]
    return [strided(*kind) for kind in kinds]


def combination(terms: list[tuple[Fraction, str]]) -> str:
    """An expression for a weighted sum, in as few operations as a chain takes."""
    (weight, text), *rest = sorted(terms, key=lambda term: (term[0] != 1, abs(term[0]) == 1))
    if weight != 1:
        text = f"vmul(vsplat({float(weight)!r}), {text})"
    for weight, name in rest:
        if abs(weight) == 1:
            text = f"{'vadd' if weight > 0 else 'vsub'}({text}, {name})"
        else:
            text = f"{'vfma' if weight > 0 else 'vfnma'}(vsplat({float(abs(weight))!r}), {name}, {text})"
    return text


def stored(value: str) -> str:
    """At once, which frees its register."""
    return f"vstore(y, {value}); y += step"


def with_shared_constants(lines: list[str]) -> list[str]:
    """Each constant that these lines use twice is loaded once."""
    constants = re.findall(r"vsplat\(([^()]*)\)", "".join(lines))
    shared = [constant for constant in dict.fromkeys(constants) if constants.count(constant) > 1]
    for number, constant in enumerate(shared):
        lines = [line.replace(f"vsplat({constant})", f"shared[{number}]") for line in lines]
    return [*(f"shared[{number}] = vconstant({constant})" for number, constant in enumerate(shared)), *lines]


def mirrored(first: list[Fraction], second: list[Fraction]) -> bool:
    """Whether two rows differ only in some signs, as those of the nodes ±p do."""
    same_sizes = all(abs(a) == abs(b) for a, b in zip(first, second, strict=True))
    return same_sizes and any(a == b != 0 for a, b in zip(first, second, strict=True)) and first != second


def tile_lines(matrix: Matrix) -> list[str]:
    """Mirrored rows are the sum and the difference of two shared halves."""
    lines, row = [], 0
    while row < len(matrix):
        terms = [(weight, f"x[{i}]") for i, weight in enumerate(matrix[row]) if weight]
        if row + 1 < len(matrix) and mirrored(matrix[row], matrix[row + 1]):
            alike = [a == b for a, b in zip(matrix[row], matrix[row + 1], strict=True) if a]
            even = combination([term for term, same in zip(terms, alike, strict=True) if same])
            odd = [term for term, same in zip(terms, alike, strict=True) if not same]
            # Taking one weight out of the odd half turns a multiplication and two sums into two FMAs.
            scale = odd[-1][0]
            pair = [f"even = {even}", f"odd = {combination([(w / scale, x) for w, x in odd])}"]
            for sign in (1, -1):
                pair.append(stored(combination([(Fraction(1), "even"), (sign * scale, "odd")])))
                row += 1
            lines += with_shared_constants(pair)
        else:
            lines.append(stored(combination(terms)))
            row += 1
    return lines


def restore_lines(matrix: Matrix) -> list[str]:
    """Mirrored columns enter each row only through their sum or their difference."""
    columns = transposed(matrix)
    lines, point = [], 0
    terms: list[list[tuple[Fraction, str]]] = [[] for _ in matrix]
    while point < len(columns):
        paired = point + 1 < len(columns) and mirrored(columns[point], columns[point + 1])
        if paired:
            lines.append(f"pairs[{point}] = vadd(x[{point}], x[{point + 1}])")
            lines.append(f"pairs[{point + 1}] = vsub(x[{point}], x[{point + 1}])")
        for row, weight in enumerate(columns[point]):
            if weight:
                name = f"pairs[{point + (weight != columns[point + 1][row])}]" if paired else f"x[{point}]"
                terms[row].append((weight, name))
        point += 1 + paired
    return lines + [stored(combination([(Fraction(1), "bias"), *row])) for row in terms]


def transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def described(transform: Transform) -> str:
    """For the planner: the three sizes, then the three matrices as JSON."""
    matrices = ([[float(value) for value in row] for row in matrix] for matrix in transform[3:])
    return repr(" ".join([*map(str, transform[:3]), *(str(matrix).replace(" ", "") for matrix in matrices)]))


def sources() -> dict[str, list[str]]:
    transforms = catalogue()
    unstrided = [
        transform for transform in transforms if transform.stride == 1
    ]  # the first, and all that gradients use
    signature = "int kind, const vec *x, real *y, ptrdiff_t step"

    def to_points(name: str, matrices: list[Matrix]) -> list[str]:
        variables = "cdef vec even, odd", "cdef vec shared[MAX_POINTS]"
        return switch(f"void {name}({signature})", list(map(tile_lines, matrices)), *variables)

    def from_points(name: str, matrices: list[Matrix]) -> list[str]:
        head = f"void {name}({signature}, vec bias)"
        return switch(head, list(map(restore_lines, matrices)), "cdef vec pairs[MAX_POINTS]")

    def passes(names: str, count: int) -> list[str]:
        return [line for name in names.split() for line in table(name, "Pass", list(map(str, range(count))))]

    lines = [
        f"transforms = [{', '.join(map(described, transforms))}]",
        *switch("int points_of(int kind)", [[f"return {len(t.tiles)}"] for t in transforms]),
        *switch("int outputs_of(int kind)", [[f"return {t.outputs}"] for t in unstrided]),
        *to_points("transform_line", [t.tiles for t in transforms]),
        *from_points("restore_line", [t.restore for t in transforms]),
        *to_points("spread_line", [transposed(t.restore) for t in unstrided]),
        *from_points("collect_line", [transposed(t.filters) for t in unstrided]),
    ]
    return {
        "transforms.pxi": lines,
        "specialised_passes.pxi": passes("transform_lines restore_lines", len(transforms)),
        "specialised_gradient_passes.pxi": passes("spread_lines collect_lines", len(unstrided)),
    }
