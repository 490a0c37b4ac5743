"""What each launcher's hook adds to a rank, from the launcher's fork to the rank's main.

The launch has one rank, on another node with a warm daemon (torchrun's is on the head), so the
time includes fetching the map over TCP and sending the receipt.
"""

import itertools
import socket
import struct
import time
from dataclasses import replace
from typing import Any, Iterator

from bench.cluster import WARM, Cluster, Contender
from bench.race import FEWEST_ROUNDS, Lane, Spread
from bench.report import Section, spread
from support import topology
from support.hooks import TORCH_OPTIONS
from support.launchers import ALL, launchers

# From linux/connector.h and linux/cn_proc.h.
NETLINK_CONNECTOR, SO_RCVBUFFORCE = 11, 33
LISTEN = struct.pack("=IHHII IIIIHH I", 40, 3, 0, 0, 0, 1, 1, 0, 0, 4, 0, 1)
EVENT, EVENT_AT = struct.Struct("=IIQII16s"), 36
FORKED, RENAMED = 0x1, 0x200

PROGRAM = "/usr/local/bin/announce"
TITLES = {"openmpi4": "Open MPI 4", "openmpi5": "Open MPI 5", "hydra4": "Hydra 4",
          "hydra5": "Hydra 5", "intel": "Intel MPI"}


def events(listener: socket.socket) -> Iterator[tuple[Any, ...]]:
    try:
        while True:
            yield EVENT.unpack_from(listener.recv(256), EVENT_AT)
    except BlockingIOError:
        return


def time_rank(cluster: Cluster, contender: Contender) -> float:
    """By the kernel's process events, so that every launcher is timed in the same way."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK,
                       NETLINK_CONNECTOR) as listener:
        listener.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 25)
        listener.bind((0, 1))
        listener.send(LISTEN)
        cluster.lab.run(*contender.argv, env=contender.env, user=WARM).ok()
        born = {}
        for kind, _, nanoseconds, pid, _, rest in events(listener):
            if kind == FORKED:
                born[struct.unpack_from("=I", rest)[0]] = nanoseconds
            elif kind == RENAMED and rest.startswith(b"rank-started"):
                return float(nanoseconds - born[pid]) / 1e9
    raise RuntimeError(f"the kernel reported no rank of {contender.name}")


def one_rank_each(cluster: Cluster) -> list[Contender]:
    lab, table = cluster.lab, launchers(cluster.lab.build.mpi_root)
    found = []
    for launcher in (table[name] for name in ALL if table[name].installed()):
        launcher.prepare(lab, user=WARM)
        linger = str(int(launcher.linger * 1000))
        found.append(Contender(TITLES.get(launcher.name, launcher.name),
                               [*launcher.command({"n2": 1}), PROGRAM, linger], launcher.env))
    commands = {"ssh": ["ssh", "n2"], "pdsh": ["pdsh", "-R", "ssh", "-w", "n2"],
                "clush": ["clush", "-w", "n2"],
                "torchrun": ["torchrun", *TORCH_OPTIONS, "--no_python"]}
    return [*found, *(Contender(name, [*words, PROGRAM, "0"]) for name, words in commands.items()),
            Contender("ssh, with shell syntax", ["ssh", "n2", f"'{PROGRAM}' 0"]),
            replace(found[0], name="srun, by a task prolog", env={"RANKENV_SRUN_HOOK": "prolog"})]


def row_of(bare: Lane, hooked: Lane) -> list[str]:
    added = Spread.of([b - a for a, b in zip(bare.seconds, hooked.seconds) if a and b])
    return [bare.contender.name,
            *(spread(each, scale=1000) for each in (bare.time(), hooked.time(), added)),
            str(len(bare.seconds))]


def each_hook(cluster: Cluster, seconds: float) -> Section:
    cluster.lab.run("rankenv", "up", "-H", "n1,n2", user=WARM).ok()
    rows = [["", "Without rankenv, ms", "With it, ms", "Added, ms", "Runs"]]
    contenders = one_rank_each(cluster)
    for contender in contenders:
        bare = Lane(contender)
        hooked = Lane(replace(contender, argv=["rankenv", "--transport", "tcp", "A=1",
                                               *contender.argv]))
        time_rank(cluster, hooked.contender)  # which links the two daemons
        deadline = time.monotonic() + seconds / len(contenders)
        while len(bare.seconds) < FEWEST_ROUNDS or time.monotonic() < deadline:
            for lane in bare, hooked:
                lane.seconds.append(time_rank(cluster, lane.contender))
        rows.append(row_of(bare, hooked))
    return Section("What each hook adds to a rank", rows)


def each_exec(cluster: Cluster, seconds: float) -> Section:
    """In one rank, which has the shim unless RANKENV_NESTED keeps it out."""
    commands = {"exec or posix_spawn": ["/bin/true"],
                "system": ["starter", "system", "/bin/true"],
                "An exec by a process without the shim": ["starter-static", "execv", "/bin/true"]}
    rows = [["", "Without the shim, ms", "With it, ms", "Added, ms", "Runs"]]
    for name, command in commands.items():
        argv = ["rankenv", "A=1", "rankenv", "exec", "stopwatch", "200", *command]
        bare, shimmed = (Lane(Contender(name, argv, {"RANKENV_NESTED": on})) for on in "01")
        deadline = time.monotonic() + seconds / len(commands)
        while len(bare.seconds) < FEWEST_ROUNDS or time.monotonic() < deadline:
            for lane in bare, shimmed:
                result = cluster.lab.run(*argv, env=lane.contender.env, user=WARM).ok()
                lane.seconds.append(float(result.stdout.split()[0]))
        rows.append(row_of(bare, shimmed))
    return Section("What the shim adds to starting /bin/true", rows)


def hardware(cluster: Cluster, seconds: float) -> Section:
    """What one rank adds is the node's cost, and each of 32 more adds a rank's."""
    lab = cluster.lab
    node = lab.write("node.xml", topology.node([range(at, at + 32) for at in range(0, 128, 32)]))
    presets = ["--preset", "threads", "--preset", "nic"]
    machines: dict[str, tuple[list[str], dict[str, str]]] = {
        "this machine": (presets, {}),
        "128 cores and 8 GPUs": (["--preset", "gpu", *presets], {"RANKENV_TOPOLOGY": node})}
    starters = {"Hydra": ["mpiexec.hydra", "-launcher", "fork", "-hosts", "n1"],
                "launch": ["rankenv", "launch", "--oversubscribe", "-H", "n1"]}
    cases = list(itertools.product(starters, machines, (1, 33)))
    rows = [["", "Without the presets, ms", "With them, ms", "Added, ms", "Runs"]]
    for launcher, machine, ranks in cases:
        rules, env = machines[machine]
        command = [*starters[launcher], "-n", str(ranks), "/bin/true"]
        name = f"{launcher}, {ranks} on {machine}"
        lanes = [Lane(Contender(name, ["rankenv", "A=1", *words], env))
                 for words in (command, rules + command)]
        deadline = time.monotonic() + seconds / len(cases)
        while len(lanes[0].seconds) < FEWEST_ROUNDS or time.monotonic() < deadline:
            for lane in lanes:
                result = lab.run("stopwatch", "1", *lane.contender.argv, env=env, user=WARM).ok()
                lane.seconds.append(float(result.stdout.split()[0]))
        rows.append(row_of(*lanes))
    return Section("What sharing out a node's hardware adds", rows)
