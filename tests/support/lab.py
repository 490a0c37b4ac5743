"""Drives tests/cluster/lab: a cluster of namespaces with the build installed in its /usr/local."""

import contextlib
import itertools
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any, Optional

from support.build import SOURCE, Build
from support.place import Place, Process
from support.process import Job, Word, wait_for
from support.system import OPEN_MPI, TORCHRUN_IS_FAULTY
from support.values import assignments

SCRIPT = SOURCE / "tests/cluster/lab"
USERS = ("alice", "bob")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
NODE_FOLDERS = ("/tmp", "/run", "/dev/shm")

# All nodes share a few cores and have no fast network, so Open MPI must not spin or look for one.
OPEN_MPI_SETTINGS = "pml = ob1\nbtl = self,tcp\nosc = ^ucx\nmpi_yield_when_idle = 1\n"
if OPEN_MPI >= (6,):  # it would try addresses that lead nowhere
    OPEN_MPI_SETTINGS += "btl_tcp_if_include = eth0\nbtl_tcp_disable_family = 6\n"
# PRRTE 3.0 hangs if it reaps a rank before the thread that forked it has stored its pid.
PRRTE_SETTINGS = "odls_base_max_threads = 0\n"

_lab_numbers = itertools.count(1)


def why_no_lab() -> Optional[str]:
    if os.geteuid() != 0:
        return "a lab needs root"
    missing = [name for name in ("ip", "munged", "sshd", "slurmd", "slurmctld")
               if not shutil.which(name, path=PATH)]
    return f"a lab needs {', '.join(missing)}; run scripts/install-deps test" if missing else None


class LabJob(Job):
    @property
    def pid(self) -> int:
        """The command's pid as the machine counts: the child of nsenter."""
        def child() -> str:
            return subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True,
                                  text=True).stdout
        return int(wait_for(child, f"the start of {self.command}"))


class Lab(Place):
    def __init__(self, build: Build, nodes: int = 3, *, slurm: bool = True, ssh: bool = True,
                 install: bool = True, packages: bool = False, quick_ssh: bool = False):
        super().__init__(build)
        self.name = f"test-{os.getpid()}-{next(_lab_numbers)}"
        self.nodes = [f"n{number}" for number in range(1, nodes + 1)]
        self.outside = Path(os.environ.get("LAB_ROOT", "/var/lib/labs"), self.name)
        self._slurm = slurm
        self._env: dict[str, str] = {}
        self._control("up", nodes, f"--owner={os.getpid()}", *["--packages"] * packages,
                      *["--no-slurm"] * (not slurm), *["--no-ssh"] * (not ssh),
                      *["--quick-ssh"] * quick_ssh)
        self._root = Path("/proc", (self.outside / "init").read_text().split()[0], "root")
        self._table = self._root / "proc"
        self._node_proc = {node: self._table / (self.outside / f"pid.{node}").read_text().strip()
                           for node in self.nodes}
        self._nodes = {os.readlink(proc / "ns/net"): node for node, proc in self._node_proc.items()}
        self.uids = {user: (self.outside / "home" / user).stat().st_uid for user in USERS}
        self.new_folder()
        try:
            self._furnish(install)
        except BaseException:
            self.down()
            raise

    def _write_users_settings(self) -> None:
        for user in USERS:
            self.write(f"/home/{user}/.openmpi/mca-params.conf", OPEN_MPI_SETTINGS)
            self.write(f"/home/{user}/.prte/mca-params.conf", PRRTE_SETTINGS)

    @property
    def torch_python(self) -> Path:
        """The Python whose PyTorch has the lab's torchrun."""
        prefix = self.build.mpi_root / "frameworks" if TORCHRUN_IS_FAULTY else Path("/usr")
        return prefix / "bin/python3"

    def _furnish(self, install: bool) -> None:
        self._write_users_settings()
        shutil.copytree(self.build.test_programs, self.path("/usr/local/bin"), dirs_exist_ok=True)
        if TORCHRUN_IS_FAULTY:  # not in bin, which tests name to get rankenv and no launcher
            torchrun = self.torch_python.with_name("torchrun")
            self.path("/usr/local/sbin/torchrun").symlink_to(torchrun)
        if install:
            self.build.install(self.path("/usr/local"))

    def _control(self, verb: str, *arguments: Word) -> None:
        Job([SCRIPT, verb, self.name, *arguments]).wait(400).ok()

    def new_folder(self) -> None:
        self.folder = f"/home/work-{next(self._numbers)}"
        self.path(".").mkdir()
        self.path(".").chmod(0o1777)

    def path(self, name: str, node: str = "n1") -> Path:
        return self._node_proc[node] / "root" / os.path.join(self.folder, name).lstrip("/")

    def start(self, *argv: Word, **options: Any) -> Job:
        """Also takes `node` (n1) and `user` (alice; or bob, root).

        Unless it is given, stdin stays open and silent, as at a terminal. Hydra's mpiexec dies of
        SIGPIPE if its ranks have ended before it passes on the end of its input.
        """
        options.setdefault("stdin", subprocess.PIPE)
        where = [options.pop("node", "n1"), options.pop("user", "alice")]
        setting = ["env", "-C", os.path.join(self.folder, options.pop("cwd", ".")),
                   *assignments({**self._env, **options.pop("env", {})})]
        self._jobs.append(LabJob([SCRIPT, "on", self.name, *where, *setting, *argv],
                                 title=["{1}@{0}:".format(*where), *argv], **options))
        return self._jobs[-1]

    @staticmethod
    def address(node: str) -> str:
        """The one that the lab gave it."""
        number = int(node[1:])
        return f"10.77.{number // 250}.{number % 250 + 1}"

    def cut(self, node: str) -> None:
        self._control("cut", node)

    def heal(self, node: str) -> None:
        self._control("heal", node)

    def delay(self, microseconds: int) -> None:
        """Every packet between two nodes takes that long. `heal` undoes it for its node."""
        for node in self.nodes:
            self._control("delay", node, microseconds)

    def unix_sockets(self, node: str) -> set[str]:
        """The names of our Unix sockets there; an abstract one begins with @."""
        lines = (self._node_proc[node] / "net/unix").read_text(errors="replace").splitlines()
        return {line.split(None, 7)[7] for line in lines if "rankenv" in line}

    def leftovers(self) -> list[str]:
        """Every process, socket and folder of ours, on any node."""
        found = [f"{p.node}: process {p.name}" for p in self.processes("rankenv")]
        for node in self.nodes:
            found += [f"{node}: socket {name}" for name in self.unix_sockets(node)]
            for folder in NODE_FOLDERS:
                for parent, folders, files in os.walk(self.path(folder, node)):
                    found += [f"{node}: {name} under {folder}" for name in folders + files
                              if "rankenv" in name]
        return found

    def shorten_linger(self) -> None:
        """Daemons started from now until the next reset stay idle for 0.5 s, not the usual 4 s.

        It is for a test that only waits for them to go, and not for one that needs them warm.
        """
        self._env["RANKENV_LINGER_MS"] = "500"

    def assert_nothing_left(self, timeout: float = 10) -> None:
        deadline = time.monotonic() + timeout
        while (left := self.leftovers()) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not left, f"after {timeout} s there is still: {left}"

    def _users_processes(self) -> list[Process]:
        return [process for process in self.processes() if process.uid in self.uids.values()]

    def reset(self) -> None:
        """Ends what the users run and deletes what they wrote, for the next test."""
        self._env.clear()
        self.end_users_processes()
        if self._slurm and self._slurm_jobs():
            self.run("scancel", "--signal=KILL", "--full", *self._slurm_jobs(), user="root")
            self.run("scancel", "--partition=all", user="root")
            wait_for(lambda: not self._slurm_jobs(), "Slurm's jobs to end", 60)
        litter = [path for node in self.nodes for folder in NODE_FOLDERS
                  for path in self.path(folder, node).iterdir() if self._is_users(path)]
        litter += [path for user in USERS for path in self.path(f"/home/{user}").iterdir()
                   if path.name != ".ssh"]
        subprocess.run(["rm", "-rf", "--", self.path("."), *litter], check=True)
        self._write_users_settings()
        self.new_folder()

    def _is_users(self, path: Path) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return path.lstat().st_uid in self.uids.values()
        return False

    def _slurm_jobs(self) -> list[str]:
        return self.run("squeue", "--noheader", "--format=%i", user="root").ok().stdout.split()

    def take_sanitizer_reports(self) -> str:
        return self.build.take_sanitizer_reports(self.outside / "var-tmp")

    def down(self) -> None:
        self._control("down")
        for job in self._jobs:
            job.kill()
