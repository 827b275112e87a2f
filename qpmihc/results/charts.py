"""The geometry of the report's charts. The template draws them as SVG, which prints sharply and costs no time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 330, 210
LEFT, RIGHT, TOP, BOTTOM = 48, 320, 10, 172

_FEWEST_LETTERS = 5
"""With less room for its name, a column of dots is known by the legend alone."""


class Series(NamedTuple):
    name: str
    color: str
    x: Sequence[float]
    y: Sequence[float]
    labels: Sequence[str] = ()
    """With a label for each point, the points are drawn as dots and not joined."""
    key: str = ""
    """What the legend says, if that is more than the name."""

    @property
    def median(self) -> float:
        return float(np.median(self.y))


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    @classmethod
    def spanning(cls, title: str, low: float, high: float) -> "Axis":
        """With round limits, and about five ticks."""
        rough = (high - low) / 6 or 0.2
        power = 10 ** math.floor(math.log10(rough))
        step = power * next(factor for factor in (1, 2, 5, 10) if factor * power >= rough * 0.999)
        first = math.floor(low / step)
        values = [n * step for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
        return cls(title, values[0], values[-1], [(value, f"{value:,.6g}") for value in values])

    def cut_to(self, low: float, high: float) -> "Axis":
        return Axis(self.title, low, high, [tick for tick in self.ticks if low <= tick[0] <= high])

    @classmethod
    def from_zero(cls, title: str, series: Sequence[Series], at_least: float = 0) -> "Axis":
        return cls.spanning(
            title, 0, max([at_least, *(y for one in series for y in one.y if math.isfinite(y))])
        )


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    level: float | None = None
    """What chance would give."""
    guides: Sequence[float] = ()
    """Places along x that are marked."""
    note: str = ""
    if_empty: str = ""
    """Why there is no series."""

    @property
    def legend(self) -> dict[str, str]:
        return {one.key or one.name: one.color for one in self.series}

    def across(self, value: float) -> float:
        return round(LEFT + (value - self.x.low) / (self.x.high - self.x.low) * (RIGHT - LEFT), 1)

    def up(self, value: float) -> float:
        return round(BOTTOM - (value - self.y.low) / (self.y.high - self.y.low) * (BOTTOM - TOP), 1)

    def path(self, series: Series) -> str:
        """A line that breaks where a value is missing. A point on its own still shows, as a dot."""
        steps, joined = [], False
        for x, y in zip(series.x, series.y, strict=True):
            if math.isfinite(y):
                steps.append(
                    f"{'L' if joined else 'M'}{self.across(x):g} {self.up(y):g}{'' if joined else 'h0'}"
                )
            joined = math.isfinite(y)
        return "".join(steps)


def format_number(value: float) -> str:
    if not math.isfinite(value):
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 or value == round(value) else f"{value:.3g}"


def scale_bar(width_um: float) -> float:
    """A round length of about a fifth of a picture's width."""
    return Axis.spanning("", 0, width_um * 0.6).ticks[1][0]


def strip_chart(title: str, unit: str, columns: Sequence[Series]) -> Chart:
    """A column of dots for each series, spread sideways in the order given so that none hides another."""
    spread = [
        one._replace(
            x=(at + (np.arange(len(one.y)) + 0.5) / max(len(one.y), 1) * 0.6 - 0.3).tolist()
        )
        for at, one in enumerate(columns)
    ]
    letters = 50 // len(columns)
    names = [
        (float(at), one.name if len(one.name) <= letters else one.name[: letters - 1] + "…")
        for at, one in enumerate(columns)
        if letters >= _FEWEST_LETTERS
    ]
    return Chart(
        title, Axis("", -0.5, len(columns) - 0.5, names), Axis.from_zero(unit, spread), spread
    )
