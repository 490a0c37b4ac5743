"""Markdown tables and an SVG plot of what was measured."""

import math
import os
import re
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Optional

from bench.race import Race, Spread


@dataclass
class Section:
    title: str
    rows: list[list[str]]  # the first is the heading
    race: Race = field(default_factory=dict)

    def markdown(self) -> str:
        heading, *rows = self.rows
        rule = ["---", *["---:"] * (len(heading) - 1)]
        lines = ("| " + " | ".join(row) + " |" for row in (heading, rule, *rows))
        return f"### {self.title}\n\n" + "\n".join(lines) + "\n"


def figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(abs(value))), 0)}f}" if value else "0"


def spread(values: Optional[Spread], unit: str = "", scale: float = 1) -> str:
    if not values:
        return "failed"
    low, median, high = (figure(v * scale) for v in (values.low, values.median, values.high))
    return f"{median}{unit} ({low}–{high})"


def race_section(title: str, race: Race, *, as_rate: bool = False) -> Section:
    rows = [["", "Launches a second" if as_rate else "Time, ms", "Ratio of times", "To", "Runs"]]
    for name, lane in race.items():
        time, against = lane.time(), lane.contender.against
        if as_rate and time:
            time = Spread(1 / time.high, 1 / time.median, 1 / time.low)
        failures = lane.seconds.count(None)
        rows.append([name, spread(time, scale=1 if as_rate else 1000),
                     spread(lane.ratio(race[against]), "×") if against else "", against or "",
                     f"{len(lane.seconds)}" + f", {failures} failed" * bool(failures)])
    return Section(title, rows, race)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"Measured on {len(os.sched_getaffinity(0))} cores of "
            f"{model[1] if model else os.uname().machine}, under Linux "
            f"{os.uname().release.split('-')[0]}. "
            "Figures are medians, with the middle half of the runs in brackets.\n")


def plot(sections: list[Section]) -> str:
    """A dot for each median and a line for the middle half, on one logarithmic axis."""
    left, width, step = 200, 540, 18
    times = [{name: time for name, lane in section.race.items() if (time := lane.time())}
             for section in sections]
    every = [time for panel in times for time in panel.values()]
    first = math.floor(math.log10(min(time.low for time in every) * 1000))
    last = math.floor(math.log10(max(time.high for time in every) * 1000)) + 1

    def x(seconds: float) -> float:
        return round(left + width * (math.log10(seconds * 1000) - first) / (last - first), 1)

    marks, y = [], 6
    for section, panel in zip(sections, times):
        y += step + 8
        marks.append(f'<text x="8" y="{y}" font-weight="bold">{escape(section.title)}</text>')
        for name, time in sorted(panel.items(), key=lambda item: item[1].median):
            y += step
            colour = "#0b5cad" if name.startswith("rankenv") else "#666"
            marks.append(
                f'<g fill="{colour}"><text x="{left - 10}" y="{y + 4}" text-anchor="end">'
                f'{escape(name)}</text><path d="M{x(time.low)} {y}H{x(time.high)}" '
                f'stroke="{colour}" stroke-width="2"/>'
                f'<circle cx="{x(time.median)}" cy="{y}" r="4"/>'
                f'<text x="{x(time.high) + 9}" y="{y + 4}">{figure(time.median * 1000)}</text></g>')
    y += step
    axis = [f'<path d="M{x(10**power / 1000)} 44V{y}" stroke="#ddd"/><text y="{y + 14}" '
            f'x="{x(10**power / 1000)}" text-anchor="middle">{10**power:,g} ms</text>'
            for power in range(first, last + 1)]
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + width + 60}" '
                      f'height="{y + 24}" font-family="sans-serif" font-size="12">',
                      '<rect width="100%" height="100%" fill="white"/>', *axis, *marks, "</svg>\n"])
