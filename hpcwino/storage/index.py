"""NumPy's slices, written as text."""

import re

from hpcwino.planning.boxes import Shape

Pick = range | int  # of one axis. A number drops the axis.

NUMBER = r"\s*[-+]?\d+\s*"
ENTRY = re.compile(rf"{NUMBER}|\s*\.\.\.\s*|({NUMBER}|\s*)(:({NUMBER}|\s*)){{1,2}}")


def entries_of(index: str) -> list[str]:
    entries = [entry.strip() for entry in index.strip().removesuffix(",").split(",")]
    if not all(map(ENTRY.fullmatch, entries)) or entries.count("...") > 1:
        raise ValueError(f"[{index}] is no slice. Expected one such as [10:, ::2, 5].")
    return entries


def dropped_axes(index: str) -> int:
    return sum(":" not in entry and entry != "..." for entry in entries_of(index))


def picks_of(index: str, shape: Shape, label: str) -> tuple[Pick, ...]:
    """What it takes of each axis of an array. That is never nothing."""
    entries = entries_of(index)
    at = entries.index("...") if "..." in entries else len(entries)
    entries[at : at + 1] = [":"] * (len(shape) - len(entries) + ("..." in entries))
    if len(entries) > len(shape):
        raise ValueError(f"[{index}] has {len(entries)} axes, but {label} has the shape {shape}.")
    picks: list[Pick] = []
    for axis, (entry, length) in enumerate(zip(entries, shape, strict=True)):
        numbers = [int(word) if word.strip() else None for word in entry.split(":")]
        try:
            pick = range(length)[slice(*numbers)] if ":" in entry else range(length)[int(entry)]
        except (IndexError, ValueError):  # beyond the end, or a step of 0
            pick = range(0)
        if pick == range(0):
            raise ValueError(f"{entry} in [{index}] takes nothing of axis {axis} of {label}, whose shape is {shape}.")
        picks.append(pick if isinstance(pick, int) or len(pick) > 1 else range(pick[0], pick[0] + 1))
    return tuple(picks)
