"""What the tests of rankenv launch share."""

import select
from typing import IO

from support.place import Place, Process
from support.process import Result, wait_for

LAUNCH = ("rankenv", "launch", "--via", "native")

# A launch replaces a dead daemon only if it learns of it within a small part of this.
PATIENTLY = ("--node-timeout", "5m")

# Leaves a child in a session of its own, says so, and stays.
ESCAPER = "setsid sleep 1000 </dev/null >/dev/null 2>&1 & echo started; exec sleep 1001"

# Each line comes in three writes, and is longer than a pipe is atomic for.
PIECEMEAL = """
import os
rank = os.environ["RANKENV_RANK"].encode()
for number in range(200):
    for piece in (b"%s %d " % (rank, number), rank * 5000, b"\\n"):
        while piece:
            piece = piece[os.write(1, piece):]
"""


def lines(result: Result) -> list[str]:
    return sorted(result.ok().stdout.splitlines())


def assert_piecemeal(text: str, ranks: int) -> None:
    """Every line of PIECEMEAL is there, whole, and in its rank's order."""
    found = text.splitlines()
    assert len(found) == 200 * ranks
    for rank in map(str, range(ranks)):
        assert [line for line in found if line.startswith(f"{rank} ")] == \
            [f"{rank} {number} {rank * 5000}" for number in range(200)]


def sleepers(place: Place) -> list[Process]:
    return [p for p in place.processes("sleep") if p.argv[1:] in (["1000"], ["1001"])]


def await_sleepers(place: Place, count: int) -> None:
    wait_for(lambda: len(sleepers(place)) == count, f"{count} sleepers")


def read_until(terminal: IO[bytes], end: bytes) -> bytes:
    """A terminal passes its output on in pieces, and some time after it was written."""
    shown = b""
    while not shown.endswith(end):
        assert len(shown) < 65536 and select.select([terminal], [], [], 30)[0], shown
        shown += terminal.read(1)
    return shown


def column(dry_run: str, heading: str) -> list[str]:
    """One column of the table that a dry run prints last."""
    rows = [line.split() for line in dry_run[dry_run.index("# RANK"):].splitlines()]
    return [row[rows[0].index(heading)] for row in rows[1:]]
