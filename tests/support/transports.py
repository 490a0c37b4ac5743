"""What the tests of the two transports share."""

import json
import re

import pytest

from support.lab import Lab
from support.launchers import MPIRUN_WITH_PRRTE, Launcher, Slots
from support.probe import Rank
from support.process import Job, Result
from support.values import assignments

REMOTE = {"n2": 2, "n3": 2}
PRRTE = ["prun", MPIRUN_WITH_PRRTE, "prterun"]


def under(*names: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("launcher", names, indirect=True)


def large_values() -> dict[str, str]:
    return {f"LARGE_{number}": f"{number}:" + "confidential" * 8500 for number in range(100)}


def write_large_map(lab: Lab) -> str:
    """10 MB, which no exec could take, so each of four ranks gets a part."""
    lines = assignments(large_values())
    return lab.write("large.env", "\n".join(
        f"[rank={start // 10}]\n" + "\n".join(lines[start:start + 10])
        for start in range(0, len(lines), 10)))


class Published:
    """A map that lives until the test ends, and commands that run with its hooks on."""

    def __init__(self, lab: Lab, launcher: Launcher, transport: str, *rules: str):
        self.lab, self.launcher = lab, launcher
        self.code = lab.run("rankenv", "publish", "--transport", transport, *rules,
                            env=launcher.env).ok().stdout
        self.ticket = re.findall(r"rk1\+[\w.+/-]+", self.code)[0]

    def start(self, *argv: str) -> Job:
        return self.lab.start("bash", "-c", f'{self.code}\nexec "$@"', "bash", *argv,
                              env=self.launcher.env)

    def launch(self, slots: Slots = REMOTE) -> list[Rank]:
        probe = self.lab.probe(linger=self.launcher.linger)
        self.start(*self.launcher.command(slots), *probe.command).wait().ok()
        return probe.ranks(sum(slots.values()))

    def print_on(self, node: str, name: str) -> Result:
        """With no launcher in between, which could hang with its PMIx server."""
        return self.lab.run("rankenv", "exec", "--ticket", self.ticket, "printenv", name, node=node)

    def ways(self) -> dict[str, str]:
        """How the map reached each host in the latest launch."""
        status = json.loads(self.lab.run("rankenv", "status", "--json", self.ticket).ok().stdout)
        return {each["host"]: each["transport"] for each in status["launches"][-1]["receipts"]}

    def transfers(self) -> int:
        health = json.loads(self.lab.run("rankenv", "status", "--daemon", "--json").ok().stdout)
        return int(health["metrics"]["maps_sent"])


def assert_one_line(result: Result, *words: str) -> None:
    assert result.status == 125 and len(result.messages()) == 1, result
    assert all(word in result.messages()[0] for word in words), result
