"""Compares rankenv with srun, Open MPI, Hydra, prun and pdsh, and prints Markdown tables."""

import argparse
import itertools
import re
import sys
from pathlib import Path

from bench import cluster as names
from bench.cases import CASES
from bench.cluster import Cluster
from bench.report import Section, machine, plot, spread
from support.build import SOURCE, Build
from support.lab import why_no_lab

PAGE = SOURCE / "docs/performance.md"
PLOTTED = ("4x4", "32x1")

# The case, whose time is divided by whose, and what that says.
HEADLINES = [
    ("job", names.SRUN_COLD, names.SRUN, "`rankenv A=1 srun` ÷ srun, 4×4, cold"),
    ("srun", names.SRUN_COLD, names.SRUN, "The same inside an allocation"),
    ("srun", names.SRUN_WARM, names.SRUN, "The same with warm daemons"),
    ("srun", names.SRUN, names.LAUNCH_WARM, "srun ÷ warm `rankenv launch`, 4×4"),
    ("srun", names.LAUNCH_WARM, names.FLOOR, "Warm `rankenv launch` ÷ the fork floor, 4×4"),
    ("32x1", names.SRUN, names.LAUNCH_WARM, "srun ÷ warm `rankenv launch`, 32×1"),
    ("rank", "rankenv-exec, head node", "env", "A rank ÷ `env`, 100 variables, head node"),
    ("rank", "rankenv-exec, another node", "env", "The same on another node"),
]


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__,
                                     allow_abbrev=False)
    parser.add_argument("cases", nargs="*", metavar="CASE",
                        help=f"{', '.join(CASES)}; all of them take about twelve minutes")
    parser.add_argument("--build", type=Path, default=SOURCE / "build", metavar="FOLDER")
    parser.add_argument("--time", type=float, default=1, metavar="FACTOR",
                        help="spend this many times the usual time on each case")
    parser.add_argument("--write", action="store_true",
                        help="put the tables and the plot of all cases into docs/")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if arguments.write and arguments.cases:
        parser.error("--write replaces every table, so name no case")
    return arguments


def measure(build: Build, chosen: list[str], factor: float) -> dict[str, Section]:
    sections = {}
    for shape, group in itertools.groupby(chosen, lambda n: (CASES[n].nodes, CASES[n].per_node)):
        cluster = Cluster(build, *shape)
        try:
            for name in group:
                sections[name] = CASES[name].measure(cluster, CASES[name].seconds * factor)
                print(sections[name].markdown(), flush=True)
        finally:
            cluster.lab.down()
    return sections


def headlines(sections: dict[str, Section]) -> Section:
    rows = [[text, spread(sections[case].race[above].ratio(sections[case].race[below]), "×")]
            for case, above, below, text in HEADLINES if case in sections]
    return Section("In short", [["", "Ratio of times"], *rows])


def write(sections: dict[str, Section]) -> None:
    tables = "\n".join([machine(), headlines(sections).markdown(),
                        *(section.markdown() for section in sections.values())])
    page, found = re.subn(r"(?s)(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)",
                          lambda _: f"\n{tables}\n", PAGE.read_text())
    if not found:
        sys.exit(f"{PAGE} has lost the two comments between which the figures go")
    PAGE.write_text(page)
    PAGE.with_suffix(".svg").write_text(plot([sections[name] for name in PLOTTED]))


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
        write(sections)


if __name__ == "__main__":
    main()
