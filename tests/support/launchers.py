"""The real launchers, and how each is told to start ranks on given nodes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Sequence

from support.lab import PATH, Lab
from support.launch import LAUNCH
from support.process import Result, Word, wait_for
from support.system import HAS_ORTE

Slots = dict[str, int]

# Two ranks on the head node and two on another: launchers treat the two kinds differently.
LOCAL_AND_REMOTE: Slots = {"n1": 2, "n2": 2}

MAIN = ("srun", "openmpi4", "openmpi5", "hydra4")
ALL = (*MAIN, "hydra5", "intel", "prterun", "prun")
# openmpi4 and hydra4 are the system's own, and are named for their versions in Debian 12. So are
# prterun and prun where the system has PRRTE.
FROM_CONDA = ("openmpi5", "hydra5", "intel")
MPIRUN_WITH_PRRTE = "openmpi5" if HAS_ORTE else "openmpi4"


def _hosts(slots: Slots) -> str:
    return ",".join(f"{node}:{count}" for node, count in slots.items())


def _srun(slots: Slots) -> list[str]:
    counts = set(slots.values())
    if len(counts) == 1:
        return ["-N", str(len(slots)), "-w", ",".join(slots), f"--ntasks-per-node={counts.pop()}"]
    return ["-m", "arbitrary", "-w", ",".join(n for n in slots for _ in range(slots[n]))]


def _open_mpi(slots: Slots) -> list[str]:
    return ["--bind-to", "none", "-H", _hosts(slots)]


def _hydra(slots: Slots) -> list[str]:
    return ["-hosts", _hosts(slots)]


def _intel(slots: Slots) -> list[str]:
    [count] = set(slots.values())  # its -hosts takes no counts
    return ["-hosts", ",".join(slots), "-ppn", str(count)]


@dataclass
class Launcher:
    name: str
    program: str
    place: Callable[[Slots], list[str]]
    mpi: str  # which build of an MPI program runs under it
    mpi_options: tuple[str, ...] = ()  # what it needs to be told for that
    env: dict[str, str] = field(default_factory=dict)  # pass it to whatever runs the launcher
    linger: float = 0  # Open MPI 5 may lose the output of ranks that exit at once

    def installed(self) -> bool:
        return "/" not in self.program or Path(self.program).exists()

    def command(self, slots: Slots = LOCAL_AND_REMOTE) -> list[str]:
        """The command line, up to the program."""
        return [self.program, *self.place(slots), "-n", str(sum(slots.values()))]

    def mpi_program(self, name: str) -> list[str]:
        """What follows command() to run tests/programs/mpi_NAME.c."""
        return [*self.mpi_options, f"{name}-{self.mpi}"]

    def prepare(self, lab: Lab, user: str = "alice") -> None:
        """prun needs a DVM, which gets 16 slots on each node and lives until the lab is reset."""
        if self.name == "prun":
            dvm = lab.start(Path(self.program).with_name("prte"), "-H",
                            _hosts(dict.fromkeys(lab.nodes, 16)), env=self.env, user=user)
            wait_for(lambda: "DVM ready" in dvm.stdout or not dvm.running(), "the DVM", 60)
            assert dvm.running(), dvm.wait()


def launchers(mpi_root: Path) -> dict[str, Launcher]:
    def path(name: str) -> dict[str, str]:
        return {"PATH": f"{PATH}:{mpi_root}/{name}/bin"}

    def open_mpi_5(name: str, program: str) -> Launcher:
        return Launcher(name, f"{mpi_root}/openmpi5/bin/{program}", _open_mpi, "openmpi5",
                        env=path("openmpi5"), linger=0.3)

    def prrte(name: str) -> Launcher:
        if HAS_ORTE:
            return open_mpi_5(name, name)
        return Launcher(name, f"/usr/bin/{name}", _open_mpi, "openmpi4", env={"PATH": PATH},
                        linger=0.3)

    # Over UCX's TCP, MPICH 4.0 hangs in MPI_Finalize. The nodes do share System V memory.
    ucx = {"UCX_TLS": "sysv,self"}
    table = [
        Launcher("srun", "srun", _srun, "openmpi4", ("--mpi=pmix",)),
        Launcher("openmpi4", "/usr/bin/mpirun.openmpi", _open_mpi, "openmpi4",
                 linger=0 if HAS_ORTE else 0.3),
        open_mpi_5("openmpi5", "mpirun"),
        Launcher("hydra4", "/usr/bin/mpiexec.hydra", _hydra, "mpich4", env=ucx),
        Launcher("hydra5", f"{mpi_root}/mpich5/bin/mpiexec", _hydra, "mpich5",
                 env={**ucx, "FI_PROVIDER": "tcp"}),
        Launcher("intel", f"{mpi_root}/impi/bin/mpiexec.hydra", _intel, "impi",
                 env={**path("impi"), "I_MPI_ROOT": f"{mpi_root}/impi", "FI_PROVIDER": "tcp",
                      "I_MPI_FABRICS": "ofi", "I_MPI_PIN": "0"}),
        prrte("prterun"),
        prrte("prun"),
    ]
    return {launcher.name: launcher for launcher in table}


def run_ranks(lab: Lab, get_launcher: Callable[[str], Launcher], way: str, slots: Slots,
              rules: Sequence[Word], program: Sequence[Word], **options: Any) -> Result:
    """Runs a program with these rules, under the launcher called `way` or by "native" launch."""
    if way == "native":
        return lab.run(*LAUNCH, "-H", _hosts(slots), *rules, *program, **options)
    launcher = get_launcher(way)
    return lab.run("rankenv", *rules, *launcher.command(slots), *program, env=launcher.env,
                   **options)


def installed(mpi_root: Path, names: tuple[str, ...] = MAIN) -> list[Launcher]:
    """For a test that is worth running with fewer; those of each launcher say what is missing."""
    return [launcher for launcher in map(launchers(mpi_root).__getitem__, names)
            if launcher.installed()]
