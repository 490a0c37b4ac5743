"""This machine, as the user who runs the tests, with the build tree first in PATH.

A user's daemon is found by an abstract socket, so each test gets a network namespace, and with it
a daemon, of its own. Its key file goes into the account's home, so each test also sees an
/etc/passwd that names its own. That needs no root where the kernel allows user namespaces.
"""

import contextlib
import os
import pwd
import socket
import subprocess
from pathlib import Path
from typing import Any

from support.build import Build
from support.place import Place, Process
from support.process import Job, Word

HOLD_NAMESPACES = """PATH=/usr/sbin:/usr/bin
ip link set lo up && mount --no-mtab --bind "$2" /etc/passwd || exit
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


def accounts_with_home(home: str) -> str:
    """The first line for a user counts."""
    user = pwd.getpwuid(os.geteuid())
    own = f"{user.pw_name}:x:{user.pw_uid}:{user.pw_gid}::{home}:{user.pw_shell}\n"
    return own + Path("/etc/passwd").read_text()


class Local(Place):
    def __init__(self, build: Build, folder: Path):
        super().__init__(build)
        self.folder = str(folder)
        self.path("home").mkdir()
        self.env = {"PATH": f"{build.bin}:{build.test_programs}:/usr/bin:/bin",
                    "HOME": f"{folder}/home", "LANG": "C.UTF-8"}
        accounts = self.write("home/.passwd", accounts_with_home(self.env["HOME"]))
        rootless = os.geteuid() != 0
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", *["--map-current-user", "--keep-caps"] * rootless,
             "sh", "-c", HOLD_NAMESPACES, "sh", own_address(), accounts],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert self._holder.stdout
        if (answer := self._holder.stdout.readline()) != "ready\n":
            self._holder.communicate()
            raise NoNamespace(f"can't make namespaces: {answer}")
        self._enter = ["/usr/bin/nsenter", f"--target={self._holder.pid}", "--net", "--mount",
                       *["--user", "--preserve-credentials"] * rootless]
        self._table = Path("/proc")
        self._nodes = {os.readlink(f"/proc/{self._holder.pid}/ns/net"): socket.gethostname()}

    def path(self, name: str) -> Path:
        return Path(self.folder, name)

    def start(self, *argv: Word, **options: Any) -> Job:
        env = {**self.env, **options.pop("env", {})}
        folder = self.path(options.pop("cwd", "."))
        self._jobs.append(Job([*self._enter, f"--wdns={folder}", "--", *argv], title=argv, env=env,
                              **options))
        return self._jobs[-1]

    def _users_processes(self) -> list[Process]:
        return [process for process in self.processes() if process.pid != self._holder.pid]

    def close(self) -> None:
        self.end_users_processes()
        self._holder.communicate()
