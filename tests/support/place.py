"""A place where a test runs commands: what this machine and a lab have in common."""

import contextlib
import itertools
import os
import signal
import socket
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Union

from support.build import Build
from support.probe import Probe
from support.process import TIME_LIMIT, Job, Result, Word


@dataclass
class Process:
    pid: int  # as the place's own commands count
    node: str
    uid: int
    name: str
    argv: list[str]


def read_processes(table: Path, nodes: dict[str, str]) -> Iterator[Process]:
    """The live processes in `table`, a /proc, whose network namespace is a key of `nodes`."""
    for proc in table.glob("[0-9]*"):
        # A process may end under our hands, and a zombie has no namespaces.
        with contextlib.suppress(OSError, KeyError):
            node = nodes[os.readlink(proc / "ns/net")]
            status = dict(line.split(":\t", 1) for line
                          in (proc / "status").read_text(errors="replace").splitlines())
            argv = os.fsdecode((proc / "cmdline").read_bytes()).split("\0")[:-1]
            yield Process(int(proc.name), node, int(status["Uid"].split()[0]), status["Name"], argv)


class Place(ABC):
    folder: str  # the test's own working directory, as its commands know it
    _table: Path  # its /proc
    _nodes: dict[str, str]  # the name of the node in each network namespace

    def __init__(self, build: Build):
        self.build = build
        self._jobs: list[Job] = []
        self._numbers = itertools.count(1)

    @abstractmethod
    def path(self, name: str) -> Path:
        """How the test reaches the file that its commands know as `name`."""

    @abstractmethod
    def start(self, *argv: Word, **options: Any) -> Job:
        """Starts a command in the test's folder. `env` adds to a clean environment."""

    def run(self, *argv: Word, timeout: float = TIME_LIMIT, **options: Any) -> Result:
        return self.start(*argv, **options).wait(timeout)

    def sh(self, script: str, *arguments: Word, **options: Any) -> Result:
        """Runs bash code, in which `arguments` are "$@"."""
        return self.run("bash", "-c", script, "bash", *arguments, **options)

    def write(self, name: str, content: Union[str, bytes], mode: int = 0o644) -> str:
        """Returns the absolute path that commands know the file by."""
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(content))
        path.chmod(mode)
        return os.path.join(self.folder, name)

    def script(self, name: str, code: str) -> str:
        return self.write(name, f"#!/bin/bash\n{code}\n", 0o755)

    def read(self, name: str) -> str:
        return os.fsdecode(self.path(name).read_bytes())

    def probe(self, **options: Any) -> Probe:
        name = f"{self.folder}/probe-{next(self._numbers)}"
        return Probe(self.path(name), name, **options)

    def socket(self, family: int = socket.AF_UNIX, **where: Any) -> socket.socket:
        """An unconnected stream socket in the network of this place, for the test's own use."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.run("/usr/bin/python3", "-S", "-c", "from socket import *; "
                     f"s = socket({int(family)}); send_fds(socket(fileno=0), [b'.'], [s.fileno()])",
                     stdin=theirs.fileno(), **where).ok()
            made = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        made.settimeout(TIME_LIMIT)
        return made

    def processes(self, name: str = "", node: str = "") -> list[Process]:
        """The live processes whose name begins with `name`."""
        return [process for process in read_processes(self._table, self._nodes)
                if process.name.startswith(name) and node in ("", process.node)]

    def kill(self, processes: list[Process], number: int = signal.SIGKILL) -> None:
        for process in processes:
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                pidfd = os.open(self._table / str(process.pid), os.O_RDONLY)
                try:
                    signal.pidfd_send_signal(pidfd, number)
                finally:
                    os.close(pidfd)

    @abstractmethod
    def _users_processes(self) -> list[Process]:
        """What the tests started, as opposed to the place's own services."""

    def end_users_processes(self) -> None:
        """Asks first, so that a sanitized daemon gets to check for leaks."""
        self.kill(self._users_processes(), signal.SIGTERM)
        deadline = time.monotonic() + 2
        while left := self._users_processes():
            if time.monotonic() > deadline:
                self.kill(left)
            assert time.monotonic() < deadline + 30, f"can't end {left}"
            time.sleep(0.02)
        while self._jobs:
            self._jobs.pop().kill()
