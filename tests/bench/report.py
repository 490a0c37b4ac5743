"""Markdown tables of what was measured."""

import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from bench.race import Race, Spread


@dataclass
class Section:
    title: str
    rows: list[list[str]]  # the first is the heading
    race: Race = field(default_factory=dict)

    def table(self) -> str:
        heading, *rows = self.rows
        rule = ["---", *["---:"] * (len(heading) - 1)]
        lines = ("| " + " | ".join(row) + " |" for row in (heading, rule, *rows))
        return "\n".join(lines) + "\n"

    def markdown(self) -> str:
        return f"### {self.title}\n\n{self.table()}"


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
