"""A lab that is ready for measuring, and every way to start ranks on it.

Cold and warm runs must take turns, so they belong to different users: alice never has a daemon when
a run begins, and bob's always run. Each has an allocation on all nodes.
"""

import os
import shlex
import signal
from dataclasses import dataclass, field, replace
from typing import Optional

from support.build import Build
from support.lab import Lab
from support.launchers import launchers
from support.process import wait_for

COLD, WARM = "alice", "bob"

FLOOR = "fork floor"
SRUN = "srun"
SRUN_PROLOG = "srun with an empty task prolog"
SRUN_COLD = "rankenv srun, cold"
SRUN_WARM = "rankenv srun, warm"
LAUNCH_COLD = "rankenv launch, cold"
LAUNCH_LATER = "rankenv launch, later in the job"
LAUNCH_SSH = "rankenv launch, cold over ssh"
LAUNCH_WARM = "rankenv launch, warm"
OPEN_MPI_4 = "Open MPI 4"
HYDRA = "Hydra 4"
PRUN = "prun"
PDSH = "pdsh"


@dataclass
class Contender:
    name: str
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    against: Optional[str] = SRUN  # the name of the contender that its ratio is to
    user: str = COLD
    node: str = "n1"
    mpi: str = "openmpi4"
    follows_itself: bool = False  # it runs once before it is timed


class Cluster:
    def __init__(self, build: Build, nodes: int, per_node: int, delay_us: int = 0):
        self.lab = Lab(build, nodes)
        self.delay_us = delay_us
        if delay_us:
            self.lab.delay(delay_us)
        self.per_node = per_node
        self._hosts = f"n[1-{nodes}]"
        self._launchers = launchers(build.mpi_root)
        self.allocation = {user: self._allocate(user) for user in (COLD, WARM)}
        self.lab.run("rankenv", "up", user=WARM, env=self.allocation[WARM]).ok()
        self._without_dvm = {process.pid for process in self.lab.processes()}
        self.restart_dvm()

    def restart_dvm(self) -> None:
        """A prun that hangs spoils its DVM. The files go where nothing but prun looks for them."""
        self._standing = self._without_dvm
        self.cool()
        for node in self.lab.nodes:
            self.lab.sh("rm -rf /dev/shm/dvm; mkdir /dev/shm/dvm", node=node).ok()
        prun = self._launchers["prun"]
        prun.env["TMPDIR"] = "/dev/shm/dvm"
        if prun.installed():
            prun.prepare(self.lab)
        self._standing = {process.pid for process in self.lab.processes()}

    def _allocate(self, user: str) -> dict[str, str]:
        job = self.lab.start("salloc", "-N", len(self.lab.nodes), "--ntasks-per-node",
                             self.per_node, "sh", "-c", "env -0; echo; exec sleep infinity",
                             user=user)
        wait_for(lambda: job.stdout.endswith("\0\n"), "an allocation")
        entries = (entry.partition("=") for entry in job.stdout.split("\0"))
        return {name: value for name, _, value in entries if name.startswith("SLURM_")}

    def cool(self) -> None:
        """Ends what earlier runs left to the cold user."""
        def left() -> bool:
            processes = [p for p in self.lab.processes()
                         if p.uid == self.lab.uids[COLD] and p.pid not in self._standing]
            self.lab.kill(processes, signal.SIGKILL)
            return bool(processes)
        wait_for(lambda: not left(), "the last run's processes to end")

    def contenders(self, program: list[str], *, per_node: int = 0, mpi: bool = False,
                   rules: tuple[str, ...] = ("A=1",)) -> dict[str, Contender]:
        """With `mpi`, the program's name gets the suffix of the MPI that suits each launcher."""
        per_node = per_node or self.per_node
        slots = dict.fromkeys(self.lab.nodes, per_node)
        ranks = str(per_node * len(slots))
        srun = ["srun", "-N", str(len(slots)), "-n", ranks, f"--ntasks-per-node={per_node}",
                *["--mpi=pmix"] * mpi]
        launch = ["rankenv", "launch", "--via", "native", "-n", ranks, "-H",
                  ",".join(f"{node}:{per_node}" for node in slots), *rules]
        cold, warm = self.allocation[COLD], self.allocation[WARM]
        table = [
            Contender(SRUN, srun, cold, against=None),
            Contender(SRUN_COLD, ["rankenv", *rules, *srun], cold),
            Contender(SRUN_WARM, ["rankenv", *rules, *srun], warm, user=WARM),
            Contender(LAUNCH_COLD, launch, cold),
            Contender(LAUNCH_LATER, launch, cold, follows_itself=True),
            Contender(LAUNCH_SSH, launch),
            Contender(LAUNCH_WARM, launch, warm, user=WARM),
        ]
        for name, key in ((OPEN_MPI_4, "openmpi4"), ("Open MPI 5", "openmpi5"), (HYDRA, "hydra4"),
                          (PRUN, "prun")):
            launcher = self._launchers[key]
            if launcher.installed():
                bare = Contender(name, launcher.command(slots), launcher.env, mpi=launcher.mpi)
                table += [bare, replace(bare, name=f"rankenv {name}, cold", against=name,
                                        argv=["rankenv", *rules, *bare.argv])]
        if not mpi:
            table.insert(0, Contender(FLOOR, ["forkranks", ranks]))
        table = [replace(c, argv=[*c.argv, program[0] + f"-{c.mpi}" * mpi, *program[1:]])
                 for c in table]
        if not mpi:
            table.append(Contender(PDSH, ["pdsh", "-N", "-S", "-R", "ssh", "-w", self._hosts,
                                          shlex.join(["forkranks", str(per_node), *program])]))
        return {contender.name: contender for contender in table}

    def status(self, pid: int) -> dict[str, int]:
        """The numbers in /proc/PID/status."""
        lines = os.fsdecode(self.lab.path(f"/proc/{pid}/status").read_bytes()).splitlines()
        pairs = (line.split()[:2] for line in lines if len(line.split()) > 1)
        return {name.rstrip(":"): int(value) for name, value in pairs if value.isdigit()}

    def wake_ups(self, pid: int) -> int:
        threads = self.lab.path(f"/proc/{pid}/task").iterdir()
        return sum(self.status(int(thread.name))["voluntary_ctxt_switches"] for thread in threads)
