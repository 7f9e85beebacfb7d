"""HDF5 pairs the values of two selections in storage order. This turns that into pairs of boxes.

The boxes here may have steps. Those of a pair have the same sides, once sides of 1 are left out.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import h5py
import numpy as np

from hpcwino.planning.boxes import Array, Box, Shape, shape_of

MAX_PARTS = 2**18
ENDLESS = h5py.h5s.UNLIMITED

Line = Box  # only its last side may be longer than 1
Factor = list[Line]  # the chosen places along one axis, or along several that cannot be told apart
Selection = list[Factor]  # every combination of a place from each


class TooManyParts(Exception):
    pass


class Pattern(NamedTuple):
    """One axis of a regular hyperslab."""

    start: int
    stride: int
    blocks: int
    block: int

    @property
    def is_endless(self) -> bool:
        return ENDLESS in (self.blocks, self.block)

    def count_below(self, end: int) -> int:
        if self.block == ENDLESS:
            return max(end - self.start, 0)
        blocks, rest = divmod(max(end - self.start, 0), self.stride)
        return blocks * self.block + min(rest, self.block)

    def factor(self, count: int) -> Factor:
        """Of an endless pattern, only the first `count` places."""
        count = count if self.is_endless else self.blocks * self.block
        if count <= self.block or self.block in (1, self.stride):
            step = self.stride if self.block == 1 < count else 1
            return [(range(self.start, self.start + count * step, step),)]
        check_parts(count // self.block)
        starts = zip(itertools.count(self.start, self.stride), range(count, 0, -self.block))
        return [(range(start, start + min(left, self.block)),) for start, left in starts]


def check_parts(count: int) -> None:
    if count > MAX_PARTS:
        raise TooManyParts


def patterns_of(space: h5py.h5s.SpaceID) -> list[Pattern] | None:
    if space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
        return list(itertools.starmap(Pattern, zip(*space.get_regular_hyperslab(), strict=True)))
    return None


def selection_of(space: h5py.h5s.SpaceID, shape: Shape, count: int = 0) -> Selection:
    """What a space selects from an array, with `count` places along an endless axis."""
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return [[(range(length),)] for length in shape]
    if patterns := patterns_of(space):
        return [pattern.factor(count) for pattern in patterns]
    check_parts(space.get_select_hyper_nblocks())
    corners = space.get_select_hyper_blocklist().astype(np.int64)
    factors = [_merged(corners[:, :, axis]) for axis in range(len(shape))]
    if size_of(factors) == space.get_select_npoints():
        return factors
    boxes = [tuple(map(range, first, last + 1)) for first, last in corners]
    check_parts(sum(math.prod(shape_of(box)[:-1]) for box in boxes))
    rows = ((*row, box[-1]) for box in boxes for row in itertools.product(*map(_places, box[:-1])))
    return [sorted(rows, key=lambda row: [span.start for span in row])]


def _merged(ends: Array) -> Factor:
    spans: list[range] = []
    for first, last in sorted(ends.tolist()):
        if spans and first <= spans[-1].stop:
            spans[-1] = range(spans[-1].start, max(spans[-1].stop, last + 1))
        else:
            spans.append(range(first, last + 1))
    return [(span,) for span in spans]


def _places(span: range) -> Iterator[range]:
    return (range(at, at + 1) for at in span)


def size_of(selection: Selection) -> int:
    return math.prod(sum(len(line[-1]) for line in factor) for factor in selection)


def pair_up(one: Selection, other: Selection) -> Iterator[tuple[Box, Box]]:
    """The selections must have one size."""
    groups = [list(_pair_lines(*map(_lines, group))) for group in _groups(one, other)]
    check_parts(math.prod(map(len, groups)))
    for pairs in itertools.product(*groups):
        yield tuple(span for line, _ in pairs for span in line), tuple(span for _, line in pairs for span in line)


def _groups(one: Selection, other: Selection) -> Iterator[tuple[Selection, Selection]]:
    """The shortest runs of factors that have one size on both sides. They are longer where an array is reshaped."""
    rest = list(one), list(other)
    while any(rest):
        group: tuple[Selection, Selection] = [], []
        side = next((side for side in (0, 1) if rest[side] and size_of(rest[side][:1]) == 1), 0)
        group[side].append(rest[side].pop(0))
        while (excess := size_of(group[0]) - size_of(group[1])) != 0:
            group[excess > 0].append(rest[excess > 0].pop(0))
        yield group


def _lines(factors: Selection) -> list[Line]:
    if not factors:
        return [()]
    *outer, inner = factors
    check_parts(size_of(outer) * len(inner))
    places = ([(*line[:-1], place) for line in factor for place in _places(line[-1])] for factor in outer)
    return [tuple(itertools.chain(*lines)) for lines in itertools.product(*places, inner)]


def _pair_lines(ones: list[Line], others: list[Line]) -> Iterator[tuple[Line, Line]]:
    if not ones[0] or not others[0]:
        yield ones[0], others[0]
        return
    following = iter(others)
    other = next(following)
    for one in ones:
        while one[-1]:
            other = other if other[-1] else next(following)
            length = min(len(one[-1]), len(other[-1]))
            yield (*one[:-1], one[-1][:length]), (*other[:-1], other[-1][:length])
            one, other = (*one[:-1], one[-1][length:]), (*other[:-1], other[-1][length:])


def translate(part: Box, box: Box, partner: Box) -> Box:
    """What corresponds, in the other box of a pair, to a part of this one."""
    picks = (
        slice(span.index(cut[0]), span.index(cut[-1]) + 1, max(cut.step // span.step, 1))
        for cut, span in zip(part, box, strict=True)
        if len(span) > 1
    )
    return tuple(span[next(picks)] if len(span) > 1 else span for span in partner)
