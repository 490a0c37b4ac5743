"""What is measured. Each case takes a cluster and the seconds that it may use."""

import subprocess
import time
from dataclasses import dataclass, replace
from typing import Callable

from bench import cluster as names
from bench.cluster import WARM, Cluster, Contender
from bench.hooks import each_exec, each_hook, hardware
from bench.race import race
from bench.report import Section, figure, race_section
from bench.transports import cold_node
from support.process import wait_for
from support.values import assignments

TRUE = ["/bin/true"]
OUTPUT_BYTES = 20_000_000


def shape(cluster: Cluster) -> str:
    delay = f" {cluster.delay_us / 1000:g} ms apart" if cluster.delay_us else ""
    return f"{len(cluster.lab.nodes)}×{cluster.per_node}{delay}"


def variables(count: int) -> dict[str, str]:
    return {f"VARIABLE_{number}": f"/some/value/{number:020}" for number in range(count)}


def peers(contenders: dict[str, Contender]) -> list[Contender]:
    """Leaves out the runs that only show what rankenv adds to a launcher other than srun."""
    return [c for c in contenders.values() if c.against in (None, names.SRUN)]


def beside_srun(cluster: Cluster, seconds: float) -> Section:
    """Few contenders and so many rounds, since the differences are small."""
    everyone = cluster.contenders(TRUE)
    chosen = (names.FLOOR, names.SRUN, names.SRUN_COLD, names.SRUN_WARM, names.LAUNCH_WARM)
    return race_section(f"/bin/true on {shape(cluster)}, beside srun alone", race(
        cluster, [everyone[name] for name in chosen], seconds))


def unprepared(cluster: Cluster, seconds: float) -> Section:
    """What a user gets who has run no `rankenv up`."""
    everyone = cluster.contenders(TRUE)
    everyone[names.LAUNCH_SSH].against = names.HYDRA
    chosen = (names.FLOOR, names.SRUN, names.LAUNCH_COLD, names.LAUNCH_LATER, names.LAUNCH_WARM,
              names.HYDRA, names.LAUNCH_SSH)
    return race_section(f"/bin/true on {shape(cluster)}, with nothing set up", race(
        cluster, [everyone[name] for name in chosen], seconds))


def large_map(cluster: Cluster, seconds: float) -> Section:
    values = variables(10000)
    path = cluster.lab.write("large.env", "\n".join(assignments(values)))
    everyone = cluster.contenders(TRUE, rules=("-f", path))
    floor = replace(everyone[names.FLOOR], env=values, against=None)
    return race_section(f"10,000 variables on {shape(cluster)}", race(
        cluster, [floor, replace(everyone[names.LAUNCH_WARM], against=names.FLOOR)], seconds))


def side_by_side(cluster: Cluster, seconds: float) -> Section:
    everyone = cluster.contenders(TRUE)
    script = 'seq 128 | xargs -P 16 -I{} "$@"'
    chosen = [replace(everyone[name], argv=["sh", "-c", script, "-", *everyone[name].argv],
                      against=None if name == names.FLOOR else names.FLOOR)
              for name in (names.FLOOR, names.LAUNCH_WARM)]
    chosen[1].follows_itself = True
    return race_section(f"128 launches on {shape(cluster)}, 16 at a time",
                        race(cluster, chosen, seconds))


def recorded(cluster: Cluster, seconds: float) -> Section:
    """Each run has a secret, so that the cost of its digest counts."""
    rules = ("A=1", "HF_TOKEN=not-a-real-one")
    plain = cluster.contenders(TRUE, rules=rules)
    chosen = [plain[names.SRUN]]
    for name in (names.SRUN_COLD, names.SRUN_WARM, names.LAUNCH_WARM):
        path = f"/tmp/{plain[name].user}.rec"
        recording = cluster.contenders(TRUE, rules=("--record", path, *rules))[name]
        chosen += [plain[name], replace(recording, name=f"{name}, recorded", against=name)]
    return race_section(f"What --record adds on {shape(cluster)}", race(cluster, chosen, seconds))


def with_prolog(cluster: Cluster, seconds: float) -> Section:
    everyone = cluster.contenders(TRUE)
    bare = everyone[names.SRUN]
    empty = replace(bare, name=names.SRUN_PROLOG, against=bare.name,
                    env={**bare.env, "SLURM_TASK_PROLOG": "/bin/true"})
    ours = [replace(everyone[name], env={**everyone[name].env, "RANKENV_SRUN_HOOK": "prolog"})
            for name in (names.SRUN_COLD, names.SRUN_WARM)]
    return race_section("Inside an allocation, where the hook is a task prolog",
                        race(cluster, [bare, empty, *ours], seconds))


def own_job(cluster: Cluster, seconds: float) -> Section:
    """As typed at a head-node shell, where srun first asks for a job."""
    everyone = cluster.contenders(TRUE)
    chosen = [replace(everyone[name], env={}) for name in (names.SRUN, names.SRUN_COLD)]
    return race_section("The same outside an allocation", race(cluster, chosen, seconds))


def with_spank(cluster: Cluster, seconds: float) -> Section:
    everyone = cluster.contenders(TRUE)
    plugins = cluster.lab.write("/etc/slurm/plugstack.conf",
                                "optional /usr/local/libexec/rankenv/rankenv-spank.so\n")
    chosen = [everyone[name] for name in (names.SRUN, names.SRUN_COLD, names.SRUN_WARM)]
    result = race(cluster, chosen, seconds)
    cluster.lab.path(plugins).unlink()
    return race_section("Inside an allocation, with the SPANK plugin", result)


def true(cluster: Cluster, seconds: float) -> Section:
    everyone = cluster.contenders(TRUE)
    chosen = list(everyone.values()) if cluster.per_node > 1 else peers(everyone)
    return race_section(f"/bin/true on {shape(cluster)}", race(cluster, chosen, seconds))


def hello(cluster: Cluster, seconds: float) -> Section:
    ranks = len(cluster.lab.nodes) * cluster.per_node
    output = sum(len(f"rank {rank} of {ranks}:\n") for rank in range(ranks))
    return race_section(f"An MPI hello on {shape(cluster)}", race(
        cluster, peers(cluster.contenders(["hello"], mpi=True)), seconds, output=output))


def output(cluster: Cluster, seconds: float) -> Section:
    lines = OUTPUT_BYTES // 100 // (len(cluster.lab.nodes) * cluster.per_node)
    program = ["/bin/cat", cluster.lab.write("lines", ("x" * 99 + "\n") * lines)]
    return race_section(f"20 MB of output from {shape(cluster)}", race(
        cluster, peers(cluster.contenders(program)), seconds, output=OUTPUT_BYTES))


def rate(cluster: Cluster, seconds: float) -> Section:
    # After the first of a series nothing is cold.
    chosen = [c for c in peers(cluster.contenders(TRUE, per_node=1))
              if "cold" not in c.name and not c.follows_itself]
    return race_section(f"One launch after another on {len(cluster.lab.nodes)}×1",
                        race(cluster, chosen, seconds, repeats=4), as_rate=True)


def map_size(cluster: Cluster, seconds: float) -> Section:
    chosen = []
    for name in (names.SRUN, names.HYDRA, names.SRUN_WARM, names.LAUNCH_WARM):
        for count in (0, 10, 1000, 10000):
            path = cluster.lab.write(f"{count}.env", "\n".join(assignments(variables(count))))
            contender = cluster.contenders(TRUE, rules=("-f", path))[name]
            # These two peers carry their whole environment to the ranks.
            inherited = {} if name.startswith("rankenv") else variables(count)
            chosen.append(replace(contender, name=f"{name}, {count:,} variables",
                                  env={**contender.env, **inherited},
                                  against=f"{name}, 0 variables" if count else None))
    return race_section(f"What variables add to /bin/true on {shape(cluster)}",
                        race(cluster, chosen, seconds))


def source(cluster: Cluster, seconds: float) -> Section:
    lab, root = cluster.lab, cluster.lab.build.mpi_root
    lab.write("modules/cuda", "#%Module\nprepend-path PATH /opt/cuda/bin\n")
    lab.run("/usr/bin/python3", "-m", "venv", "--without-pip", "venv").ok()
    lab.run("chmod", "-R", "a+rX", "venv").ok()
    scripts = {
        "conda activate":
            f". {root}/conda/etc/profile.d/conda.sh; conda activate {root}/frameworks",
        "module load": ". /usr/share/modules/init/bash; module load ./modules/cuda",
        "a venv": ". venv/bin/activate"}
    chosen = []
    for number, (name, code) in enumerate(scripts.items()):
        path = lab.write(f"env{number}.sh", code)
        each = cluster.contenders(["/bin/bash", "-ec", f". {path}; exec /bin/true"])[names.SRUN]
        once = cluster.contenders(TRUE, rules=("--source", path))[names.SRUN_COLD]
        chosen += [replace(each, name=f"{name} in each rank"),
                   replace(once, name=f"{name} by --source", against=f"{name} in each rank")]
    return race_section(f"Activating an environment for srun on {shape(cluster)}",
                        race(cluster, chosen, seconds))


def rank(cluster: Cluster, seconds: float) -> Section:
    """Runs what Open MPI's hook puts before a rank, on a node that has the map already."""
    lab, words = cluster.lab, assignments(variables(100))
    job = lab.start("rankenv", *words, "sh", "-c", 'echo "$OMPI_MCA_orte_fork_agent"; exec cat',
                    user=WARM, env=cluster.allocation[WARM], stdin=subprocess.PIPE)
    wait_for(lambda: job.stdout.endswith("\n"), "the hook")
    # The C locale, or env would be charged for loading another.
    env = {**cluster.allocation[WARM], "LANG": "C", "PMIX_NAMESPACE": "1",
           "OMPI_MCA_orte_app_num": "0", "OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1",
           "OMPI_COMM_WORLD_LOCAL_RANK": "0", "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}
    hook = job.stdout.split()
    lab.run(*hook, "printenv", "VARIABLE_99", user=WARM, env=env, node="n2").ok()
    chosen = [Contender("env", ["/usr/bin/env", *words, *TRUE], env, None, WARM),
              Contender("/bin/true alone", TRUE, env, "env", WARM),
              Contender("rankenv-exec, head node", hook + TRUE, env, "env", WARM),
              Contender("rankenv-exec, another node", hook + TRUE, env, "env", WARM, "n2")]
    result = race(cluster, chosen, seconds, repeats=100)
    job.kill()
    return race_section("One rank with 100 variables", result)


def peak_megabytes(cluster: Cluster, contender: Contender) -> list[str]:
    """On n1 and n2: the peaks of all that a launch adds or keeps ready, but not of its ranks."""
    lab = cluster.lab
    cluster.cool()
    before = {process.pid for process in lab.processes()}
    kept = {names.PRUN: "prte"}.get(contender.name, "rankenv" * (contender.user == WARM))
    job = lab.start(*contender.argv, env=contender.env, user=contender.user)
    wait_for(lambda: len(lab.processes("probe")) == len(lab.nodes) * cluster.per_node,
             f"the ranks of {contender.name}")
    peaks = [sum(cluster.status(p.pid)["VmHWM"] for p in lab.processes(node=node)
                 if p.name != "probe" and (p.pid not in before or kept and p.name.startswith(kept)))
             for node in ("n1", "n2")]
    lab.write("release", "")
    wait_for(lambda: not job.running(), f"the end of {contender.name}")
    lab.path("release").unlink()
    return [figure(peak / 1024) for peak in peaks]


def memory(cluster: Cluster, seconds: float) -> Section:
    lab = cluster.lab
    probe = ["probe", "--linger", "300", "--until", f"{lab.folder}/release", lab.folder]
    rows = [[c.name, *peak_megabytes(cluster, c)] for c in peers(cluster.contenders(probe))
            if c.name not in (names.FLOOR, names.LAUNCH_LATER)]
    return Section(f"Peak resident memory on {shape(cluster)}, without the ranks",
                   [["", "Head node, MB", "Another node, MB"], *rows])


def idle(cluster: Cluster, seconds: float) -> Section:
    lab = cluster.lab
    warm = cluster.contenders(TRUE)[names.SRUN_WARM]
    lab.run(*warm.argv, env=warm.env, user=WARM).ok()
    cluster.cool()
    lab.sh('eval "$(rankenv publish A=1)"; srun -N2 true').ok()
    time.sleep(12)  # until its links have closed and the caches have gone
    watched = lab.processes("rankenv")
    kinds = {p.pid: p.name + (" after up" if p.uid == lab.uids[WARM] else " with a published map")
             for p in watched}
    before = {process.pid: cluster.wake_ups(process.pid) for process in watched}
    time.sleep(seconds)
    rows = [["", "Processes", "Resident, MB", "Not shared, MB", f"Wake-ups in {seconds:g} s"]]
    for name in sorted(set(kinds.values())):
        pids = [pid for pid in kinds if kinds[pid] == name]
        largest = (max(cluster.status(pid)[size] for pid in pids) for size in ("VmRSS", "RssAnon"))
        rows.append([name, str(len(pids)), *(figure(size / 1024) for size in largest),
                     str(sum(cluster.wake_ups(pid) - before[pid] for pid in pids))])
    return Section("Idle: the largest process of each kind", rows)


@dataclass
class Case:
    measure: Callable[[Cluster, float], Section]
    seconds: float
    nodes: int = 4
    per_node: int = 4
    delay_us: int = 0

    def cluster(self) -> tuple[int, int, int]:
        return self.nodes, self.per_node, self.delay_us


# Idle comes first: a daemon that has carried 10,000 variables is not the one to ask.
CASES = {
    "idle": Case(idle, 8),
    "srun": Case(beside_srun, 90),
    "job": Case(own_job, 35),
    "default": Case(unprepared, 40),
    "large": Case(large_map, 10),
    "parallel": Case(side_by_side, 20),
    "record": Case(recorded, 60),
    "prolog": Case(with_prolog, 20),
    "spank": Case(with_spank, 15),
    "rank": Case(rank, 30),
    "memory": Case(memory, 0),
    "4x4": Case(true, 40),
    "hello": Case(hello, 30),
    "output": Case(output, 20),
    "rate": Case(rate, 15),
    "map": Case(map_size, 30),
    "source": Case(source, 40),
    "transports": Case(cold_node, 10, nodes=2, per_node=1),
    "hooks": Case(each_hook, 90, nodes=2, per_node=1),
    "hardware": Case(hardware, 30, nodes=2, per_node=1),
    "exec": Case(each_exec, 15, nodes=2, per_node=1),
    "srun-1ms": Case(beside_srun, 25, delay_us=1000),
    "default-1ms": Case(unprepared, 35, delay_us=1000),
    "default-12x1": Case(unprepared, 40, nodes=12, per_node=1),
    "default-32x1": Case(unprepared, 60, nodes=32, per_node=1),
    "32x1": Case(true, 60, nodes=32, per_node=1),
}
