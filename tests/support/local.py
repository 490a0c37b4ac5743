"""This machine, as the user who runs the tests, with the build tree first in PATH.

A user's daemon is found by an abstract socket, so each test gets a network namespace, and with it
a daemon, of its own. That needs no root where the kernel allows user namespaces.
"""

import contextlib
import os
import socket
import subprocess
from pathlib import Path
from typing import Any

from support.build import Build
from support.place import Place, Process
from support.process import Job, Word

HOLD_NETWORK = """PATH=/usr/sbin:/usr/bin
ip link set lo up || exit
ip address replace "$1" dev lo
echo ready
exec cat"""


class NoNamespace(Exception):
    pass


def own_address() -> str:
    with contextlib.suppress(OSError):
        address = socket.gethostbyname(socket.gethostname())
        if not address.startswith("127."):
            return address
    return "127.0.0.1/8"


class Local(Place):
    def __init__(self, build: Build, folder: Path):
        super().__init__(build)
        self.folder = str(folder)
        self.path("home").mkdir()
        self.env = {"PATH": f"{build.bin}:{build.test_programs}:/usr/bin:/bin",
                    "HOME": f"{folder}/home", "LANG": "C.UTF-8"}
        rootless = os.geteuid() != 0
        self._holder = subprocess.Popen(
            ["unshare", "--net", *["--map-current-user", "--keep-caps"] * rootless,
             "sh", "-c", HOLD_NETWORK, "sh", own_address()],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert self._holder.stdout
        if (answer := self._holder.stdout.readline()) != "ready\n":
            self._holder.communicate()
            raise NoNamespace(f"can't make a network namespace: {answer}")
        self._enter = ["/usr/bin/nsenter", f"--target={self._holder.pid}", "--net",
                       *["--user", "--preserve-credentials"] * rootless, "--"]
        self._table = Path("/proc")
        self._nodes = {os.readlink(f"/proc/{self._holder.pid}/ns/net"): socket.gethostname()}

    def path(self, name: str) -> Path:
        return Path(self.folder, name)

    def start(self, *argv: Word, **options: Any) -> Job:
        env = {**self.env, **options.pop("env", {})}
        self._jobs.append(Job([*self._enter, *argv], title=argv, env=env,
                              cwd=self.path(options.pop("cwd", ".")), **options))
        return self._jobs[-1]

    def _users_processes(self) -> list[Process]:
        return [process for process in self.processes() if process.pid != self._holder.pid]

    def close(self) -> None:
        self.end_users_processes()
        self._holder.communicate()
