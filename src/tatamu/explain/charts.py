"""The geometry of a line chart. `templates/chart.svg` draws it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

Points: TypeAlias = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[float]
    style: str  # of the ticks' numbers

    @classmethod
    def over(cls, title: str, values: Sequence[float], style: str, least_step: float) -> "Axis":
        """With ticks at round numbers."""
        rough = max((max(values) - min(values)) / 5, least_step)
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * n for n in (1, 2, 5, 10) if unit * n >= rough * 0.999)
        first, last = math.floor(min(values) / step + 1e-6), math.ceil(max(values) / step - 1e-6)
        return cls(title, [n * step for n in range(min(first, last - 1), last + 1)], style)

    def share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: Mapping[str, Points]

    @classmethod
    def of(cls, x_title: str, y_title: str, lines: Mapping[str, Points], percent: str) -> "Chart":
        """`percent` names the axes that show shares: "", "y" or "xy"."""
        lines = {name: points for name, points in lines.items() if points}
        xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
        x = Axis.over(x_title, xs, *(("{:.0%}", 0.01) if "x" in percent else ("{:g}", 1)))
        return cls(x, Axis.over(y_title, ys, "{:.0%}" if "y" in percent else "{:g}", 0.01), lines)
