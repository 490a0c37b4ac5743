"""Times contenders in turns, so that whatever else the machine does meets all of them alike."""

import random
import statistics
import sys
import time
from dataclasses import dataclass, field
from typing import Optional

from bench.cluster import COLD, OPEN_MPI_4, PRUN, Cluster, Contender

FEWEST_ROUNDS = 3
MOST_FAILURES = 3  # in a row; then the contender is out
RUN_LIMIT = 15.0  # seconds
SETTLE = 0.02  # for what a run leaves its servers to clean up
SETTLE_WARM = 0.05  # for the same, and for steps that are replaced


@dataclass
class Spread:
    low: float  # the first quartile
    median: float
    high: float

    @staticmethod
    def of(values: list[float]) -> "Optional[Spread]":
        if len(values) < 2:
            return Spread(*values * 3) if values else None
        return Spread(*statistics.quantiles(values, n=4, method="inclusive"))


@dataclass
class Lane:
    contender: Contender
    seconds: list[Optional[float]] = field(default_factory=list)  # each round's; None: it failed

    def is_out(self) -> bool:
        return self.seconds[-MOST_FAILURES:] == [None] * MOST_FAILURES

    def time(self) -> Optional[Spread]:
        return Spread.of([seconds for seconds in self.seconds if seconds is not None])

    def ratio(self, other: "Lane") -> Optional[Spread]:
        """Taken within each round."""
        return Spread.of([a / b for a, b in zip(self.seconds, other.seconds) if a and b])


Race = dict[str, Lane]


def time_limit(lanes: Race, lane: Lane, repeats: int) -> float:
    """Short where it can be, since Open MPI 5 often hangs; 4 sets its pace until it has one."""
    usual = lane.time()
    if not usual and lane.contender.mpi == "openmpi5" and OPEN_MPI_4 in lanes:
        usual = lanes[OPEN_MPI_4].time()
    return min(RUN_LIMIT, 1 + 3 * repeats * usual.high) if usual else RUN_LIMIT


def time_once(cluster: Cluster, contender: Contender, limit: float, repeats: int,
              output: int) -> Optional[float]:
    cluster.cool()
    time.sleep(SETTLE)
    # Errors go to a file, since what a hung launcher leaves behind would hold a pipe open.
    errors = f"errors-{contender.user}"
    stopwatch = f"exec timeout --signal=KILL {limit:.1f} stopwatch {repeats}"
    if contender.follows_itself:
        stopwatch = f'timeout {RUN_LIMIT} "$@" >/dev/null 2>&1; sleep {SETTLE_WARM}; {stopwatch}'
    result = cluster.lab.sh(f'{stopwatch} "$@" 2>{errors}', *contender.argv, env=contender.env,
                            user=contender.user, node=contender.node)
    # Slurm would still be clearing up after killed daemons when the next run began.
    if contender.user == COLD and contender.env and contender.argv[:2] == ["rankenv", "launch"]:
        cluster.lab.run("rankenv", "down", env=contender.env, user=COLD).ok()
    if result.status == 0 and int(result.stdout.split()[1]) >= output:
        return float(result.stdout.split()[0])
    print(f"  {contender.name} failed with status {result.status}: {result.stdout.strip()} "
          f"{cluster.lab.read(errors)[:300]!r}", file=sys.stderr)
    if PRUN in contender.name:
        cluster.restart_dvm()
    return None


def race(cluster: Cluster, contenders: list[Contender], seconds: float, *, repeats: int = 1,
         output: int = 0) -> Race:
    """Runs rounds for about `seconds`. A run must exit 0 and print `output` bytes or more."""
    lanes = {contender.name: Lane(contender) for contender in contenders}
    shuffler = random.Random(0)
    deadline = time.monotonic() + seconds
    running, rounds = list(lanes.values()), 0
    while running and (rounds < FEWEST_ROUNDS or time.monotonic() < deadline):
        for lane in running:
            limit = time_limit(lanes, lane, repeats)
            lane.seconds.append(time_once(cluster, lane.contender, limit, repeats, output))
        running = [lane for lane in running if not lane.is_out()]
        shuffler.shuffle(running)
        rounds += 1
    return lanes
