"""Line charts as inline SVG. Colours come from the page's styles, by class."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

Point = tuple[float, float]

WIDTH, HEIGHT = 560, 380
LEFT, RIGHT, TOP, BOTTOM = 58, 540, 14, 332
LABEL_HEIGHT, LABEL_CHAR_WIDTH, MAX_LABEL_CHARS = 14, 7, 28


@dataclass(frozen=True)
class Axis:
    title: str
    # Rising. The first and the last are its ends.
    ticks: list[float]
    logarithmic: bool = False

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, kept within its ends."""
        low, high = self.ticks[0], self.ticks[-1]
        value = min(max(value, low), high)
        if self.logarithmic:
            return math.log(value / low) / math.log(high / low)
        return (value - low) / (high - low)


def linear_axis(title: str, most: float) -> Axis:
    """Make an axis from 0, in at most six round steps."""
    most = max(most, 1)
    power = 10 ** math.floor(math.log10(most / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= most)
    return Axis(title, [step * count for count in range(math.ceil(most / step) + 1)])


def log_axis(title: str, least: float, most: float) -> Axis:
    high = math.ceil(math.log10(most))
    low = min(math.floor(math.log10(least)), high - 1)
    factors = (1, 2, 5) if high - low <= 3 else (1,)
    ticks = [factor * 10.0**power for power in range(low, high) for factor in factors]
    return Axis(title, [*ticks, 10.0**high], logarithmic=True)


class Chart:
    def __init__(self, title: str, x: Axis, y: Axis) -> None:
        self._title, self._x, self._y = title, x, y
        self._shapes: list[str] = []
        self._labels: list[str] = []
        # The left, right and baseline of each label.
        self._taken: list[tuple[float, float, float]] = []

    def line(self, points: Iterable[Point], style: str) -> None:
        places = dict.fromkeys("{:.1f},{:.1f}".format(*self._place(point)) for point in points)
        self._shapes.append(f'<polyline class="{style}" points="{" ".join(places)}"/>')

    def dot(self, point: Point, style: str, tip: str, label: str | None = None) -> None:
        """Draw a dot. A dot with a label stands out."""
        x, y = self._place(point)
        radius, kind = (3, "dot") if label is None else (6, "dot marked")
        self._shapes.append(
            f'<circle class="{kind} {style}" cx="{x:.1f}" cy="{y:.1f}" r="{radius}">'
            f"<title>{escape(tip)}</title></circle>"
        )
        if label is not None:
            self._label(x, y, label)

    def svg(self) -> str:
        return (
            f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(self._title)}">'
            f"{''.join([*self._frame(), *self._shapes, *self._labels])}</svg>"
        )

    def _place(self, point: Point) -> Point:
        x, y = self._x.share(point[0]), self._y.share(point[1])
        return LEFT + x * (RIGHT - LEFT), BOTTOM - y * (BOTTOM - TOP)

    def _label(self, x: float, y: float, text: str) -> None:
        """Put a dot's label in the nearest free place, or leave it out if there is none."""
        if len(text) > MAX_LABEL_CHARS:
            text = text[: MAX_LABEL_CHARS - 1] + "…"
        width = len(text) * LABEL_CHAR_WIDTH
        for baseline in (y - 7, y + 16, y - 7 - LABEL_HEIGHT, y + 16 + LABEL_HEIGHT):
            for left in (x + 8, x - 8 - width):
                inside = LEFT <= left <= WIDTH - width and TOP <= baseline <= BOTTOM
                if inside and not any(
                    left < end and start < left + width and abs(baseline - other) < LABEL_HEIGHT
                    for start, end, other in self._taken
                ):
                    self._taken.append((left, left + width, baseline))
                    at, anchor = (left, "start") if left > x else (left + width, "end")
                    self._labels.append(_text(at, baseline, text, anchor, 'class="label"'))
                    return

    def _frame(self) -> Sequence[str]:
        parts = []
        for tick in self._x.ticks:
            x, _ = self._place((tick, 0))
            parts.append(f'<path class="grid" d="M{x:.1f} {TOP}V{BOTTOM}"/>')
            parts.append(_text(x, BOTTOM + 17, _short(tick), "middle"))
        for tick in self._y.ticks:
            _, y = self._place((0, tick))
            parts.append(f'<path class="grid" d="M{LEFT} {y:.1f}H{RIGHT}"/>')
            parts.append(_text(LEFT - 7, y + 4, _short(tick), "end"))
        parts.append(_text((LEFT + RIGHT) / 2, HEIGHT - 8, self._x.title, "middle"))
        upright = 'transform="rotate(-90)"'
        return [*parts, _text(-(TOP + BOTTOM) / 2, 13, self._y.title, "middle", upright)]


def _text(x: float, y: float, text: str, anchor: str, attributes: str = "") -> str:
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {attributes}>{escape(text)}</text>'
    )


def _short(value: float) -> str:
    for suffix, unit in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"
