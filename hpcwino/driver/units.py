"""Sizes and times, as people write them."""

import math
import re
from collections.abc import Sequence

PREFIXES = "KMGTP"


def parse_bytes(size: int | str, option: str) -> int:
    """Bytes from a number, or from text such as 512M or 1.5GiB, in powers of 1024."""
    match = re.fullmatch(rf"(\d+\.?\d*|\.\d+) ?(?:([{PREFIXES}])I?)?B?", str(size).strip().upper())
    count = float(match[1]) * 1024 ** (PREFIXES.index(match[2]) + 1 if match[2] else 0) if match else 0
    if not 1 <= count < math.inf:
        raise ValueError(f"{option} must be a size such as 512M or 2G, not {size!r}.")
    return int(count)


def format_bytes(count: float) -> str:
    for unit in ("B", *(f"{prefix}iB" for prefix in PREFIXES)):
        if count < 1000 or unit == "PiB":
            break
        count /= 1024
    return f"{count:.3g} {unit}"


def format_seconds(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
