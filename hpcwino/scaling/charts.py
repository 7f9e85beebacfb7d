"""Line and bar charts as SVG, with no plotting library, so that a bare login node can draw them."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT = 520, 380
LEFT, RIGHT, TOP, BOTTOM = 66, 498, 58, 292
INK, GREY, GRID = "#1c2733", "#66727f", "#e4e8ec"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, RED = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
MOST_TICKS = 9


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]
    is_log: bool = False

    def fraction(self, value: float) -> float:
        scale = math.log if self.is_log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


class Dot(NamedTuple):
    x: float
    y: float
    spread: Sequence[float] = ()
    is_hollow: bool = False
    note: str = ""


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    decimals = max(0, 2 - math.floor(math.log10(float(f"{abs(value):.3g}")))) if value else 0
    return f"{value:,.{decimals}f}"


def _tick(value: float) -> str:
    """With an exponent where the digits would run into the axis's label."""
    text = f"{value:,.9f}".rstrip("0").rstrip(".")
    is_short = len(text) <= (6 if value >= 1 else 5)
    return text if is_short else re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.1e}".replace(".0e", "e"))


def linear_axis(label: str, most: float) -> Axis:
    power = 10.0 ** math.floor(math.log10(most / 5))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if most / (power * factor) <= 6)
    ticks = [step * n for n in range(math.ceil(most / step) + 1)]
    return Axis(label, 0, ticks[-1], {tick: _tick(tick) for tick in ticks})


def _log_range(values: Sequence[float]) -> tuple[float, float]:
    """With a margin, and wide enough for two ticks."""
    low, high = min(values), max(values)
    margin = max((high / low) ** 0.05, 1.08, math.sqrt(2.6 * low / high))
    return low / margin, high * margin


def log_axis(label: str, values: Sequence[float], base: int = 10) -> Axis:
    low, high = _log_range(values)
    factors = (1, 2, 5) if base == 10 and high / low < 300 else (1,)
    powers = range(math.floor(math.log(low, base)), math.ceil(math.log(high, base)) + 1)
    ticks = [factor * float(base) ** power for power in powers for factor in factors]
    ticks = [tick for tick in ticks if low <= tick <= high]
    kept = ticks[:: math.ceil(len(ticks) / MOST_TICKS)]
    return Axis(label, low, high, {tick: _tick(tick) for tick in kept}, is_log=True)


def rank_axis(label: str, ranks: Sequence[int]) -> Axis:
    """A logarithmic axis with ticks at the rank counts, as far as the widest label leaves room."""
    axis = Axis(label, *_log_range(ranks), {}, is_log=True)
    room = (7 * len(f"{ranks[-1]:,}") + 6) / (RIGHT - LEFT)
    kept = [ranks[-1]]
    for count in reversed(ranks):
        if axis.fraction(kept[-1]) - axis.fraction(count) > room:
            kept.append(count)
    return replace(axis, ticks={count: f"{count:,}" for count in kept})


def _element(tag: str, content: str = "", **attributes: str | float) -> str:
    words = (
        f'{name.replace("_", "-")}="{value if isinstance(value, str) else round(value, 2)}"'
        for name, value in attributes.items()
    )
    return f"<{tag} {' '.join(words)}>{escape(content)}</{tag}>"


class Chart:
    def __init__(self, title: str, subtitle: str, x: Axis, y: Axis) -> None:
        self.title, self.x, self.y = title, x, y
        self.parts = [_element("rect", width=WIDTH, height=HEIGHT, fill="white")]
        self.legend_at = (12.0, BOTTOM + 60.0)
        self._text(title, 12, 22, "start", font_size=15, font_weight="bold")
        self._text(subtitle, 12, 40, "start", fill=GREY)
        for value, label in y.ticks.items():
            self._path([(LEFT, self._y(value)), (RIGHT, self._y(value))], GRID)
            self._text(label, LEFT - 7, self._y(value) + 4, "end")
        for value, label in x.ticks.items():
            self._path([(self._x(value), BOTTOM), (self._x(value), BOTTOM + 4)], GREY)
            self._text(label, self._x(value), BOTTOM + 18)
        self._path([(LEFT, TOP), (LEFT, BOTTOM), (RIGHT, BOTTOM)], GREY)
        self._text(x.label, (LEFT + RIGHT) / 2, BOTTOM + 37)
        self._text(y.label, -(TOP + BOTTOM) / 2, 16, transform="rotate(-90)")

    def line(self, label: str, points: Iterable[tuple[float, float]], colour: str, dashes: str = "none") -> None:
        style: dict[str, str | float] = {"stroke_width": 1.8, "stroke_dasharray": dashes}
        self._path([(self._x(x), self._y(y)) for x, y in points], colour, **style)
        if label:
            x, y = self._legend(label)
            self._path([(x - 9, y), (x + 9, y)], colour, **style)

    def dots(self, label: str, dots: Sequence[Dot], colour: str) -> None:
        for dot in dots:
            x = self._x(dot.x)
            if dot.spread:
                ends = self._y(min(dot.spread)), self._y(max(dot.spread))
                self._path([(x, end) for end in ends], colour)
                for end in ends:
                    self._path([(x - 4, end), (x + 4, end)], colour)
            self._circle(x, self._y(dot.y), colour, dot.is_hollow)
            if dot.note:
                self._text(dot.note, x + 8, self._y(dot.y) + 4, "start", font_size=10, fill=colour)
        if label and dots:
            self._circle(*self._legend(label), colour, all(dot.is_hollow for dot in dots))

    def crosses(self, label: str, places: Sequence[float]) -> None:
        """Marks on the x axis."""
        marks = [(self._x(place), BOTTOM - 9.0) for place in places]
        for x, y in marks + ([self._legend(label)] if marks else []):
            for slope in (4, -4):
                self._path([(x - 4, y - slope), (x + 4, y + slope)], RED, stroke_width=1.8)

    def bars(self, label: str, spans: dict[int, tuple[float, float]], colour: str) -> None:
        """At each place, a bar between two values."""
        width = min(56, 0.7 * (self._x(1) - self._x(0)))
        for place, (low, high) in spans.items():
            top, left = self._y(high), self._x(place) - width / 2
            self.parts.append(_element("rect", x=left, y=top, width=width, height=self._y(low) - top, fill=colour))
        x, y = self._legend(label)
        self.parts.append(_element("rect", x=x - 3, y=y - 5, width=11, height=11, fill=colour))

    def caption(self, text: str, x: float, y: float) -> None:
        self._text(text, self._x(x), self._y(y) - 5, font_size=10)

    def svg(self) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
            f'viewBox="0 0 {WIDTH} {HEIGHT}" role="img" font-family="Helvetica, Arial, sans-serif" '
            f'font-size="12" fill="{INK}">\n<title>{escape(self.title)}</title>\n'
            + "\n".join(self.parts)
            + "\n</svg>\n"
        )

    def _x(self, value: float) -> float:
        return LEFT + (RIGHT - LEFT) * self.x.fraction(value)

    def _y(self, value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * self.y.fraction(value)

    def _text(self, text: str, x: float, y: float, anchor: str = "middle", **style: str | float) -> None:
        self.parts.append(_element("text", text, x=x, y=y, text_anchor=anchor, **style))

    def _path(self, points: list[tuple[float, float]], colour: str, **style: str | float) -> None:
        places = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.parts.append(_element("polyline", "", points=places, fill="none", stroke=colour, **style))

    def _circle(self, x: float, y: float, colour: str, is_hollow: bool) -> None:
        fill = "white" if is_hollow else colour
        self.parts.append(_element("circle", cx=x, cy=y, r=3.8, fill=fill, stroke=colour, stroke_width=1.5))

    def _legend(self, label: str) -> tuple[float, float]:
        """Write the label, and give the centre of its symbol."""
        x, y = self.legend_at
        width = 36 + 6 * len(label)
        if x + width > WIDTH:
            x, y = 12, y + 17
        self._text(label, x + 23, y + 4, "start", font_size=11)
        self.legend_at = (x + width, y)
        return x + 9, y
