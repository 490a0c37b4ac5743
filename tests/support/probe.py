"""Reads what tests/programs/probe.c writes."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from support.process import wait_for


@dataclass
class Rank:
    host: str
    directory: str
    pid: int
    argv: list[str]
    env: dict[str, str] = field(repr=False)

    @staticmethod
    def read(path: Path) -> "Rank":
        host, directory, pid, argc, *words = os.fsdecode(path.read_bytes()).split("\0")[:-1]
        entries = [entry.partition("=") for entry in words[int(argc):]]
        # Where a name stands twice, getenv finds the first.
        env = {name: value for name, _, value in reversed(entries)}
        return Rank(host, directory, int(pid), words[:int(argc)], env)


class Probe:
    """`command` is the rank's command line; `ranks()` is what those that ran it saw.

    The ranks know `folder` as `seen_as`. With `hold` they stay until release().
    """

    def __init__(self, folder: Path, seen_as: str, *, static: bool = False, linger: float = 0,
                 hold: bool = False, status: int = 0):
        folder.mkdir()
        folder.chmod(0o777)
        self._folder = folder
        self.command = ["probe-static" if static else "probe"]
        if linger:
            self.command += ["--linger", str(round(linger * 1000))]
        if hold:
            self.command += ["--until", f"{seen_as}/released"]
        if status:
            self.command += ["--exit", str(status)]
        self.command.append(seen_as)

    def ranks(self, count: Optional[int] = None) -> list[Rank]:
        """In the order of RANKENV_RANK, then of hosts. There must be `count`, if that is given."""
        ranks = [Rank.read(path) for path in self._folder.glob("*.rank")]
        assert count in (None, len(ranks)), f"{len(ranks)} ranks ran, not {count}: {ranks}"
        return sorted(ranks, key=lambda r: (int(r.env.get("RANKENV_RANK", -1)), r.host, r.pid))

    def wait(self, count: int) -> list[Rank]:
        wait_for(lambda: len(list(self._folder.glob("*.rank"))) >= count, f"{count} ranks", 60)
        return self.ranks(count)

    def release(self) -> None:
        (self._folder / "released").touch()
