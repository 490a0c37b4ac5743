"""A property: under any stack of launchers, scripts and innocent words, each rank has its map."""

import os
import random
import shlex

import pytest

from support.hooks import assert_once, carrier, facts

FIRST_SEED = int(os.environ.get("STACK_SEED", 0))
STACKS = int(os.environ.get("STACK_COUNT", 16))

RULES = ["--prepend", "P=map", "--separator", " ", "--append", "F=map", "--unset", "LD_PRELOAD",
         "--template", "WHO=$RANKENV_RANK/$RANKENV_LOCAL_RANK", "PATH=/usr/local/bin:/usr/bin:/bin",
         "--on", "rank=0", "FIRST=yes", "--on", "all"]
WORDS = ["orted", "prted", "--daemonize", "hydra_pmi_proxy", "rankenvd", "rsync", "--server", "ssh",
         "srun", "torchrun", "mpirun", "scp", "-t", "MPI_Comm_spawn", "--task-prolog", "flux"]
WORKERS = """import os, subprocess, sys
sys.exit(max(subprocess.call(sys.argv[1:], env={**os.environ, "RANK": n, "LOCAL_RANK": n,
                                                "WORLD_SIZE": "3"}) for n in "012"))
"""

# The words before a command, what RANKENV_LAUNCHER says, and each rank's RANK/LOCAL_RANK.
LAUNCHERS = {
    "srun": ("/usr/bin/srun -J orted -N2 -n2", "srun", ["0/0", "1/0"]),
    "openmpi": ("/usr/bin/mpirun.openmpi --bind-to none -H n1,n3", "openmpi", ["0/0", "1/0"]),
    "hydra": ("/usr/bin/mpiexec.hydra -launcher ssh -hosts n2:2 -n 2", "hydra", ["0/0", "1/1"]),
    "ssh": ("/usr/bin/ssh -n n3", "ssh", ["0/0"]),
    "native": ("/usr/local/bin/rankenv launch --via native --start ssh -H n2,n3 --", "native",
               ["0/0", "1/0"]),
    "workers": ("/usr/bin/python3 WORKERS", "worker", ["0/0", "1/1", "2/2"]),
}
# What may stand in a script before the next script.
BETWEEN = ["", "exec", "env", "starter posix_spawn", "starter system", "starter-static execv",
           "env -i PATH=/usr/local/bin:/usr/bin:/bin", "timeout 100", "LD_PRELOAD=libm.so.6",
           'F="${F:+$F }mine"', "bash -c", "python3 -c 'import os, sys; os.execv(sys.argv[1], "
           "sys.argv[1:])'", "perl -e 'exit(system(@ARGV) != 0)'"]


def choose_launchers(choose):
    """Outermost first. Open MPI refuses to run inside itself, and a step would wait for the one
    around it, so those come once, outside."""
    outer = choose.choice(list(LAUNCHERS))
    inner = choose.sample(["hydra", "ssh", "native", "workers"], choose.randint(0, 2))
    return [outer, *(name for name in inner if (name, outer) != ("workers", "workers"))]


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + STACKS))
def test_every_rank_is_right(lab, seed):
    choose = random.Random(seed)
    names = choose_launchers(choose)
    probe = lab.probe(static=choose.random() < 0.3, linger=0.5)
    workers = lab.write("workers.py", WORKERS)
    lines = []

    def script(line):
        lines.append(line)
        return lab.script(f"s{len(lines)}", f"# {' '.join(choose.sample(WORDS, 3))}\n{line}")

    command = script(f"/usr/local/bin/{shlex.join(probe.command + choose.sample(WORDS, 4))}")
    processes = 1
    for name in reversed(names):
        start, _, places = LAUNCHERS[name]
        processes *= len(places)
        command = script(f"{start.replace('WORKERS', workers)} {command} "
                         f"{' '.join(choose.sample(WORDS, 3))} </dev/null")
        for _ in range(choose.randint(0, 2)):
            command = script(f"{choose.choice(BETWEEN)} {command}")
    print("\n".join(reversed(lines)))

    lab.run(*carrier(choose.choice(["run", "publish"]), RULES), command, timeout=120).ok()
    ranks = probe.ranks(processes)
    _, launcher, places = LAUNCHERS[names[-1]]
    assert sorted(rank.env["WHO"] for rank in ranks) == sorted(places * (processes // len(places)))
    assert set(facts(ranks, "LAUNCHER")) == {launcher}
    assert_once(ranks)
    for rank in ranks:
        assert rank.env["F"].split().count("map") == 1
        assert rank.env["PATH"] == "/usr/local/bin:/usr/bin:/bin" and "LD_PRELOAD" not in rank.env
