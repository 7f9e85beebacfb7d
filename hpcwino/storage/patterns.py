"""The files that a pattern such as `slice_*.tif` names."""

import glob
import itertools
import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

DIGITS = re.compile(r"(\d+)")
# A year, perhaps with its month, day or time: these do not count up evenly.
DATE = re.compile(r"(1[6-9]|2[01])\d\d([0-3]\d\d|(0[1-9]|1[0-2])(\d\d){0,4})")


class Gap(NamedTuple):
    first: str  # the name of the first file that is missing
    is_small: bool  # few numbers are missing in all, so they are hardly left out on purpose


def is_pattern(path: Path) -> bool:
    return not os.path.lexists(path) and re.search(r"[*?]|\[.+\]", str(path)) is not None


def matches(pattern: Path) -> list[Path]:
    """In natural order: 2 before 10."""
    folder = next((parent for parent in pattern.parents if parent.is_dir()), Path())  # it may hold such signs itself
    names = (str(folder / name) for name in glob.glob(str(pattern.relative_to(folder)), root_dir=folder))
    return [Path(name) for name in sorted(names, key=lambda name: (_words(name), name))]


def _words(name: str) -> list[str | int]:
    return [int(word) if place % 2 else word for place, word in enumerate(DIGITS.split(name))]


def gap_in(paths: list[Path]) -> Gap | None:
    """If the names differ in one number only, and that skips a step."""
    names = [DIGITS.split(str(path)) for path in paths]
    varying = [place for place, words in enumerate(itertools.zip_longest(*names)) if len(set(words)) > 1]
    if len(varying) != 1 or not varying[0] % 2:
        return None
    words = [name[varying[0]] for name in names]
    if all(map(DATE.fullmatch, words)):
        return None
    steps = [int(later) - int(earlier) for earlier, later in itertools.pairwise(words)]
    if 0 in steps:
        twins = paths[steps.index(0) :]
        raise ValueError(f"{twins[0]} and {twins[1]} have the same number, so their order in the series is unknown.")
    counts = Counter(steps)
    usual = min(counts, key=lambda step: (-counts[step], step))
    if len(counts) == 1 or any(step % usual for step in counts):
        return None
    before = next(place for place, step in enumerate(steps) if step != usual)
    names[before][varying[0]] = str(int(words[before]) + usual).zfill(len(words[before]))
    return Gap("".join(names[before]), sum(steps) // usual - len(steps) <= len(paths))
