"""Compares rankenv with srun, Open MPI, Hydra, prun and pdsh, and prints Markdown tables."""

import argparse
import itertools
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from bench import cluster as names
from bench.cases import CASES
from bench.cluster import Cluster
from bench.report import Section, figure, machine, spread
from support.build import SOURCE, Build
from support.lab import why_no_lab

PAGE = SOURCE / "docs/performance.md"


@dataclass
class Headline:
    """A row of the table in PAGE: the ratio of two contenders' times in one case."""
    text: str
    case: str
    ours: str
    other: str
    is_speedup: bool = False  # the other's time is divided by ours, not the reverse


UNPREPARED = {"4×4": "default", "12×1": "default-12x1", "32×1": "default-32x1"}
HEADLINES = [
    Headline("`rankenv A=1 srun` ÷ srun, 4×4, cold", "job", names.SRUN_COLD, names.SRUN),
    Headline("The same inside an allocation", "srun", names.SRUN_COLD, names.SRUN),
    Headline("The same with warm daemons", "srun", names.SRUN_WARM, names.SRUN),
    Headline("srun ÷ warm `rankenv launch`, 4×4", "srun", names.LAUNCH_WARM, names.SRUN,
             is_speedup=True),
    Headline("That launch ÷ the fork floor", "srun", names.LAUNCH_WARM, names.FLOOR),
    *(Headline(f"First `launch` in a job ÷ srun, {shape}", case, names.LAUNCH_COLD, names.SRUN)
      for shape, case in UNPREPARED.items()),
    *(Headline(f"srun ÷ a later `launch` in the job, {shape}", case, names.LAUNCH_LATER,
               names.SRUN, is_speedup=True) for shape, case in UNPREPARED.items()),
    *(Headline(f"Cold `launch` over ssh ÷ Hydra, {shape}", case, names.LAUNCH_SSH, names.HYDRA)
      for shape, case in UNPREPARED.items()),
    Headline("With 1 ms of delay, 4×4: `rankenv A=1 srun` ÷ srun, cold", "srun-1ms",
             names.SRUN_COLD, names.SRUN),
    Headline("The same: first `launch` ÷ srun", "default-1ms", names.LAUNCH_COLD, names.SRUN),
    Headline("The same: srun ÷ a later `launch`", "default-1ms", names.LAUNCH_LATER, names.SRUN,
             is_speedup=True),
    Headline("The same: cold `launch` over ssh ÷ Hydra", "default-1ms", names.LAUNCH_SSH,
             names.HYDRA),
    Headline("Warm `launch` ÷ `srun --mpi=pmix`, MPI hello, 4×4", "hello", names.LAUNCH_WARM,
             names.SRUN),
    Headline("Warm `launch` ÷ the fork floor, 10,000 variables, 4×4", "large", names.LAUNCH_WARM,
             names.FLOOR),
    Headline("The same with one variable, 128 launches, 16 at a time", "parallel",
             names.LAUNCH_WARM, names.FLOOR),
    Headline("One rank ÷ `env`, 100 variables, head node", "rank", "rankenv-exec, head node",
             "env"),
    Headline("The same on another node", "rank", "rankenv-exec, another node", "env"),
    *(Headline(f"Activating in every rank ÷ `--source`, 4×4: {script}", "source",
               f"{script} by --source", f"{script} in each rank", is_speedup=True)
      for script in ("conda activate", "module load", "a venv")),
]
HEADLINE_CASES = {headline.case for headline in HEADLINES}


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__,
                                     allow_abbrev=False)
    parser.add_argument("cases", nargs="*", metavar="CASE",
                        help=f"{', '.join(CASES)}; all of them take about twenty minutes")
    parser.add_argument("--build", type=Path, default=SOURCE / "build", metavar="FOLDER")
    parser.add_argument("--time", type=float, default=1, metavar="FACTOR",
                        help="spend this many times the usual time on each case")
    parser.add_argument("--headline", action="store_true",
                        help="run the cases of the headline table, in about ten minutes")
    parser.add_argument("--write", action="store_true",
                        help="put the headline table into docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if arguments.headline:
        arguments.cases = [*arguments.cases, *HEADLINE_CASES]
    if arguments.write and not HEADLINE_CASES <= set(arguments.cases or CASES):
        parser.error("--write replaces the whole headline table, so add --headline")
    return arguments


def measure(build: Build, chosen: list[str], factor: float) -> dict[str, Section]:
    sections = {}
    for shape, group in itertools.groupby(chosen, lambda name: CASES[name].cluster()):
        cluster = Cluster(build, *shape)
        try:
            for name in group:
                sections[name] = CASES[name].measure(cluster, CASES[name].seconds * factor)
                print(sections[name].markdown(), flush=True)
        finally:
            cluster.lab.down()
    return sections


def headlines(sections: dict[str, Section]) -> Section:
    rows = [["", "Ratio of times", "With rankenv, ms"]]
    timed = set()
    for headline in HEADLINES:
        if headline.case not in sections:
            continue
        race = sections[headline.case].race
        ours, other = race[headline.ours], race[headline.other]
        ratio = other.ratio(ours) if headline.is_speedup else ours.ratio(other)
        time = ours.time()
        # A time that two rows share is given only in the first.
        milliseconds = ""
        if time and (headline.case, headline.ours) not in timed:
            milliseconds = figure(time.median * 1000)
        timed.add((headline.case, headline.ours))
        rows.append([headline.text, spread(ratio, "×"), milliseconds])
    return Section("Headline figures", rows)


def write(summary: Section) -> None:
    page, found = re.subn(r"(?s)(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)",
                          lambda _: f"\n{machine()}\n{summary.table()}\n", PAGE.read_text())
    if not found:
        sys.exit(f"{PAGE} has lost the two comments between which the figures go")
    PAGE.write_text(page)


def main() -> None:
    arguments = read_arguments()
    if reason := why_no_lab():
        sys.exit(reason)
    print(machine())
    chosen = [name for name in CASES if name in (arguments.cases or CASES)]
    sections = measure(Build(arguments.build), chosen, arguments.time)
    if len((summary := headlines(sections)).rows) > 1:
        print(summary.markdown())
    if arguments.write:
        write(summary)


if __name__ == "__main__":
    main()
