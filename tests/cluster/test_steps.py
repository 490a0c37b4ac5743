"""Steps of one Slurm job on one node: none depends on a daemon that ends with another."""

import json
import signal

import pytest

from support.launch import LAUNCH, lines
from support.process import wait_for

STEP = ("srun", "--overlap", "-N1", "-n1", "-w", "n1")
WARM = (*LAUNCH, "--start", "ssh", "--ssh", "false")


@pytest.fixture
def job(lab):
    """The variables with which a command is in a running job of n1 and n2."""
    holder = lab.start("salloc", "-Q", "-w", "n1,n2", "--ntasks-per-node=2", "sh", "-c",
                       "echo $SLURM_JOB_ID; exec sleep infinity")
    wait_for(lambda: holder.stdout.endswith("\n"), "the job")
    return {"SLURM_JOB_ID": holder.stdout.strip(), "SLURM_JOB_NODELIST": "n[1-2]"}


class EarlierStep:
    """A step that runs `prefix` and then stays. Whatever it starts dies at its end."""

    def __init__(self, lab, env, *prefix):
        self._lab, self._probe = lab, lab.probe(hold=True)
        before = self._daemons()
        self._step = lab.start(*STEP, *prefix, *self._probe.command, env=env)
        self._probe.wait(1)
        self.daemons = self._daemons() - before
        assert self.daemons

    def _daemons(self):
        return {process.pid for process in self._lab.processes("rankenvd", "n1")}

    def end(self):
        self._probe.release()
        self._step.wait().ok()
        # proctrack/cgroup has done this already.
        self._lab.kill([p for p in self._lab.processes("rankenvd") if p.pid in self.daemons])


def test_a_map_outlasts_an_earlier_step(lab, job):
    earlier = EarlierStep(lab, job, "rankenv", "--allow-missing", "A=1")
    later = lab.start(*STEP, "sh", "-c", """eval "$(rankenv publish --name later A=2)"
        touch published; until [ -e go ]; do sleep 0.02; done; rankenv exec printenv A""", env=job)
    wait_for(lab.path("published").exists, "the later step")
    earlier.end()
    status = lab.run("rankenv", "status", "--json", "later", env=job).ok()
    assert json.loads(status.stdout)["name"] == "later"
    lab.write("go", "")
    assert later.wait().ok().stdout == "2\n"


@pytest.mark.parametrize("prefix", [
    ("rankenv", "--allow-missing", "A=1"),
    ("sh", "-c", 'rankenv up --start ssh -H n2 && exec "$@"', "sh")], ids=["map", "up"])
def test_a_launch_outlasts_an_earlier_step(lab, job, prefix):
    earlier = EarlierStep(lab, job, *prefix)
    probe = lab.probe(hold=True)
    later = lab.start(*STEP, *LAUNCH, "--start", "ssh", "-H", "n1,n2", *probe.command, env=job)
    probe.wait(2)
    earlier.end()
    probe.release()
    later.wait().ok()


def test_the_ranks_of_a_step_share_a_cache_with_no_other_step(lab, job):
    """A cache also holds what no retry brings back, such as the lock on $RANKENV_PORT."""
    probe = lab.probe(hold=True)
    step = ("rankenv", "A=1", "srun", "--overlap", "-N1", "-n2", "-w", "n2", *probe.command)
    steps = [lab.start(*step, env=job) for _ in range(2)]
    caches = set()

    def all_ranks_run():
        caches.update(process.argv[-1] for process in lab.processes("rankenvd", "n2"))
        return len(probe.ranks()) == 4 and len(caches) >= 2

    wait_for(all_ranks_run, "four ranks and two caches")
    assert len(caches) == 2
    probe.release()
    for each in steps:
        each.wait().ok()


def test_a_rank_outlasts_its_cache(lab):
    """n3 is held back, so that the rank on n2 is still waiting for it when the cache is killed."""
    lab.run("rankenv", "up", "-H", "n3").ok()
    held = lab.processes("rankenvd", "n3")
    lab.kill(held, signal.SIGSTOP)
    launch = lab.start("rankenv", "--template", "A=$RANKENV_NODES", "srun", "-w", "n2,n3",
                       "printenv", "A")
    cache = wait_for(lambda: lab.processes("rankenvd", "n2"), "the cache")
    wait_for(lambda: json.loads(lab.run("rankenv", "list", "--json").stdout)[0]["launch_count"],
             "its request for the map")
    lab.kill(cache)
    lab.kill(held, signal.SIGCONT)
    assert lines(launch.wait()) == ["2", "2"]


def test_every_step_uses_the_daemons_that_the_batch_script_brought_up(lab):
    script = lab.script("job", """set -e
        rankenv up
        "$@" -H n1,n2 hostname
        for node in n1 n2; do srun --overlap -N1 -n1 -w $node "$@" -H n1,n2 hostname; done
        srun --overlap -N1 -n1 -w n1 rankenv down
        ! "$@" -H n1,n2 hostname 2>/dev/null""")
    result = lab.run("sbatch", "--wait", "-w", "n1,n2", "-o", "out", script, *WARM)
    assert result.status == 0, lab.read("out")
    assert sorted(lab.read("out").split()) == ["n1"] * 3 + ["n2"] * 3


SHOW_LIMITS = ("bash", "-c", "echo $(ulimit -Sn -St -Sl -Su -Ss) $(ulimit -Hn -Ht -Hl -Hu -Hs)")


@pytest.mark.parametrize("first", ["publish A=1", "up -H n1,n2"], ids=["map", "up"])
@pytest.mark.parametrize("limit", ["-n 64", "-S -l 4"])
def test_ranks_have_no_limit_of_an_earlier_caller(lab, first, limit):
    lab.sh(f"ulimit {limit}; rankenv {first}").ok()
    shown = lab.run(*LAUNCH, "-H", "n1,n2", "--label", *SHOW_LIMITS)
    assert lines(shown)[0] == "0: " + lab.run(*SHOW_LIMITS).ok().stdout.strip()
    lab.run("rankenv", "down").ok()
    wait_for(lambda: not lab.processes("rankenvd", "n2"), "the daemons on n2 to end")


SHOW_STANDING = ("sh", "-c", "echo $(nice; ps -o cls= $$; ionice; cat /proc/self/oom_score_adj; "
                 "grep NoNewPrivs /proc/self/status)")


@pytest.mark.parametrize("lowered", ["nice", "chrt --idle 0", "ionice -c idle", "choom -n 900 --",
                                     "setpriv --no-new-privs"])
def test_ranks_have_no_priority_of_an_earlier_caller(lab, lowered):
    lab.sh(f"{lowered} rankenv up -H n1,n2").ok()
    shown = lab.run(*LAUNCH, "-H", "n1,n2", "--label", *SHOW_STANDING)
    assert lines(shown)[0] == "0: " + lab.run(*SHOW_STANDING).ok().stdout.strip()


def test_limits_that_do_no_harm_leave_a_launch_warm(lab):
    lab.sh("ulimit -S -n 64 -s 1024; rankenv up -H n1,n2").ok()
    shown = lab.sh('ulimit -c 0; ulimit -S -n 99; "$@"', *WARM, "-H", "n1,n2", "sh", "-c",
                   "ulimit -n")
    assert lines(shown) == ["99", "99"]
