"""A formula's text: its limits, its syntax tree, and refusals that mark a place in it. Python never executes it."""

import ast
import contextlib
import difflib
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_LENGTH = 20_000  # characters
MAX_DEPTH = 150  # of one statement's syntax tree
SHOWN_AROUND = 50  # characters on either side of a mark
_TOO_DEEP = f"the formula is nested too deep; the limit is {MAX_DEPTH}. Name a part of it, as in 'a = ...; a + 1'."


class Place(NamedTuple):
    line: str
    start: int
    stop: int

    def refusal(self, reason: str) -> ValueError:
        stop = min(max(self.stop, self.start + 1), self.start + 2 * SHOWN_AROUND)
        first, last = max(0, self.start - SHOWN_AROUND), stop + SHOWN_AROUND
        before = "..." * (first > 0) + self.line[first : self.start]
        shown = before + self.line[self.start : last] + "..." * (last < len(self.line))
        shown = "".join(letter if letter.isprintable() else " " for letter in shown)
        return ValueError(f"{reason}\n    {shown}\n    {' ' * len(before)}{'^' * (stop - self.start)}")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Marks this place in the refusals of other code."""
        try:
            yield
        except (TypeError, ValueError) as error:
            raise self.refusal(str(error)) from None


class Text:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"a formula is a string such as 'x - gaussian(x, 4)', not a {type(text).__name__}.")
        if len(text) > MAX_LENGTH:
            raise ValueError(f"the formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
        text = textwrap.dedent(text.replace("\r\n", "\n").replace("\r", "\n")).strip()
        self._lines = text.split("\n")
        self.statements = self._parse(text)
        if not self.statements:
            raise ValueError("the formula is empty. One would be 'x - gaussian(x, 4)'.")
        level: list[ast.AST] = list(self.statements)
        for _ in range(1 + MAX_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node) if hasattr(child, "lineno")]
        if level:
            raise self.place(level[0]).refusal(_TOO_DEEP)

    def place(self, node: ast.AST) -> Place:
        at = vars(node)
        line = self._lines[at["lineno"] - 1]
        encoded = line.encode()  # the tree counts bytes
        stop = at["end_col_offset"] if at["end_lineno"] == at["lineno"] else len(encoded)
        return Place(line, len(encoded[: at["col_offset"]].decode()), len(encoded[:stop].decode()))

    def calls(self) -> Iterator[tuple[str, ast.Call]]:
        for statement in self.statements:
            for node in ast.walk(statement):
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                    yield node.func.id, node

    def _parse(self, text: str) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(text).body
        except SyntaxError as error:
            line, start = self._lines[min(error.lineno or 1, len(self._lines)) - 1], max(error.offset or 0, 0)
            start = start - 1 if start else len(line)
            reason = _TOO_DEEP if "too many nested" in error.msg else f"the formula is not well formed: {error.msg}."
            raise Place(line, start, start + 1).refusal(reason) from None
        except (RecursionError, MemoryError):  # the parser's own limits
            raise ValueError(_TOO_DEEP) from None
        except ValueError:
            raise ValueError("the formula has a character that is not text.") from None


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known name, or with all of them if none is near."""
    names = sorted(set(known))
    if close := difflib.get_close_matches(name.lower(), names, 1) or difflib.get_close_matches(name, names, 1):
        return f"Did you mean {close[0]!r}?"
    return f"The known ones are {', '.join(names[:60])}."
