"""The site service on the nodes of a lab, set up as docs/admin.md says."""

import json
import signal
from pathlib import Path
from typing import Any, Iterable

from support.build import SOURCE
from support.lab import Lab
from support.place import Process
from support.process import Job, Result, wait_for

CONFIG = "/etc/rankenv/rankenvd.conf"
STATE = "/var/lib/node/rankenv"  # each node has its own
AS_SERVICE = ("setpriv", "--reuid=rankenv", "--regid=rankenv", "--clear-groups",
              "--bounding-set=-all", "--no-new-privs")


class Site:
    def __init__(self, lab: Lab, settings: str = ""):
        self.lab = lab
        self.jobs: dict[str, Job] = {}
        sysusers = lab.write("/etc/sysusers.d/rankenv.conf",
                             (SOURCE / "systemd/rankenv.sysusers").read_text())
        lab.run("systemd-sysusers", sysusers, user="root").ok()
        self.uid = int(lab.run("id", "-u", "rankenv").ok().stdout)
        self.configure(settings)
        lab.write("/usr/local/lib/wire.py", Path(__file__).with_name("wire.py").read_text())

    def configure(self, settings: str = "") -> None:
        peers = f"n[1-{len(self.lab.nodes)}]"
        self.lab.write(CONFIG, f"peers = {peers}\nstate_dir = {STATE}\n{settings}")

    def start(self, nodes: Iterable[str], *, through: Iterable[str] = ()) -> None:
        """`through` is a command to start it with."""
        nodes = list(nodes)
        # The shell stays, because nsenter would stop along with a daemon that a test stops.
        prepare = f'install -d -o rankenv -m 755 /run/rankenv {STATE} && "$@"; exit $?'
        for node in nodes:
            self.jobs[node] = self.lab.start("sh", "-c", prepare, "sh", *through, *AS_SERVICE,
                                             "rankenvd", "--site", node=node, user="root")
        for node in nodes if not through else ():
            self.await_log(node, " serves ")

    def log(self, node: str = "n1") -> str:
        return self.jobs[node].stderr

    def await_log(self, node: str, text: str, count: int = 1) -> None:
        wait_for(lambda: self.log(node).count(text) >= count or not self.jobs[node].running(),
                 f"'{text}' in the log of {node}", 120)
        assert self.log(node).count(text) >= count, self.log(node)

    def daemons(self, node: str = "") -> list[Process]:
        return [each for each in self.lab.processes("rankenvd", node) if each.uid == self.uid]

    def private_daemons(self) -> list[Process]:
        return [each for each in self.lab.processes("rankenvd") if each.uid != self.uid]

    def kill(self, node: str, number: int) -> None:
        self.lab.kill(self.daemons(node), number)

    def stop(self, node: str, number: int = signal.SIGTERM) -> Result:
        self.kill(node, number)
        return self.jobs.pop(node).wait()

    def stop_all(self) -> None:
        self.lab.kill(self.daemons(), signal.SIGCONT)
        self.lab.kill(self.daemons(), signal.SIGTERM)
        while self.jobs:
            self.jobs.popitem()[1].wait()

    def remove(self) -> None:
        """Leaves the lab as it was, for the next test."""
        self.stop_all()
        self.lab.reset()
        for node in self.lab.nodes:
            self.lab.sh(f"umount {STATE}; rm -rf {STATE} /run/rankenv /etc/rankenv", node=node,
                        user="root")

    def reload(self, node: str = "n1") -> None:
        def answers() -> int:
            return self.log(node).count("reloaded") + self.log(node).count("settings stay")
        before = answers()
        self.kill(node, signal.SIGHUP)
        wait_for(lambda: answers() > before, "the reload")

    def health(self, node: str = "n1") -> Any:
        return json.loads(self.lab.run("rankenv", "status", "--daemon", "--json", node=node).stdout)

    def metric(self, name: str, node: str = "n1") -> int:
        return int(self.health(node)["metrics"][name])

    def publish(self, *words: str, **where: Any) -> str:
        """Returns the ticket."""
        code = 'eval "$(rankenv publish "$@")" && printenv RANKENV_TICKET'
        return self.lab.sh(code, *words, **where).ok().stdout.strip()

    def value_of(self, ticket: str, name: str = "A", **where: Any) -> Result:
        return self.lab.run("rankenv", "exec", "--ticket", ticket, "printenv", name, **where)

    def python(self, code: str, *arguments: str, **where: Any) -> Job:
        """Starts Python code that has all of wire.py."""
        return self.lab.start("/usr/bin/python3", "-B", "-u", "-c",
                              f"import sys\nfrom wire import *\n{code}", *arguments,
                              env={"PYTHONPATH": "/usr/local/lib"}, **where)
