"""Many launches, while daemons are killed and cables pulled at random. A launch may fail; it may
not hang, give a rank a wrong environment, or leave anything behind. Run it with -m optional."""

import collections
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.process import wait_for
from support.site import Site

LAUNCHES = int(os.environ.get("SOAK_LAUNCHES", 2000))

RANK = '[ "$A:$P:${ONE-}" = "$1:/once:$([ "$RANKENV_RANK" = 1 ] && echo yes)" ] || env >"wrong.$1"'

# The head node starts no rank under Hydra, so that every one of them depends on a cable.
WAYS = {
    "srun": (6, ["run"], ["srun", "--overlap", "-N3", "-n6"]),
    "hydra": (1, ["run"], ["mpiexec.hydra", "-launcher", "ssh", "-hosts", "n2,n3", "-n", "4"]),
    "native": (3, ["launch", "-H", "n1:2,n2:2,n3:2", "-n", "6"], []),
    "lingering": (6, ["launch", "-n", "6"], []),
    "spawn": (2, ["launch", "-n", "1"], ["pmix_dynamic", "spawn", "3", "--"]),
}
IN_JOB = ("srun", "lingering", "spawn")
WORKER_KINDS = 4


def descriptors(lab, process):
    """Leaves out the eventfd that each kind of worker thread opens when it is first needed."""
    targets = [os.readlink(fd) for fd in lab.path(f"/proc/{process.pid}/fd").iterdir()]
    return len(targets) - min(targets.count("anon_inode:[eventfd]"), WORKER_KINDS)


def allocate(lab, user):
    job = lab.start("salloc", "-N3", "-n6", "sh", "-c", "env -0; echo; exec sleep infinity",
                    user=user)
    wait_for(lambda: job.stdout.endswith("\0\n"), "an allocation")
    return dict(entry.split("=", 1) for entry in job.stdout.split("\0")
                if entry.startswith("SLURM_"))


def make_trouble(site, spared, stop, done):
    lab, chance = site.lab, random.Random(1)
    while not stop.wait(chance.uniform(0.1, 0.9)):
        node = chance.choice(lab.nodes)
        trouble = chance.choices(["private", "site", "cut"], [6, 3, 1])[0]
        if trouble == "private":
            lab.kill([each for each in site.private_daemons()
                      if each.node == node and each.pid not in spared])
        elif trouble == "site" and site.daemons(node)[0].pid not in spared:
            site.stop(node, signal.SIGKILL)
            site.start([node])
        elif trouble == "cut" and node != "n1":
            lab.cut(node)
            time.sleep(chance.choices([0.3, 1, 8], [12, 6, 1])[0])
            lab.heal(node)
        else:
            continue
        done[trouble] += 1


@pytest.mark.optional
def test_soak(new_lab):
    lab = new_lab()
    site = Site(lab)
    site.start(lab.nodes)
    # alice uses private daemons and bob the site's. One of each on the head is never killed.
    jobs = {user: allocate(lab, user) for user in ("alice", "bob")}
    settings = {"alice": {"RANKENV_DAEMON": "private"}, "bob": {}}
    anchor = site.publish("--ttl", "1d", "A=1", env={**settings["alice"], **jobs["alice"]})
    survivors = site.daemons("n1") + site.private_daemons()
    at_first = [descriptors(lab, each) for each in survivors]
    outcomes, troubles, stop = collections.Counter(), collections.Counter(), threading.Event()

    def launch(number):
        chance = random.Random(number)
        user = chance.choice(list(jobs))
        way = chance.choices(list(WAYS), [weight for weight, _, _ in WAYS.values()])[0]
        _, verb, launcher = WAYS[way]
        env = {**settings[user], **(jobs[user] if way in IN_JOB else {})}
        record = ["--record", f"/tmp/{number}.rec"] * (chance.random() < 0.2)
        result = lab.run("rankenv", *verb, *record, f"A={number}", "--prepend", "P=/once",
                         "--on", "rank=1", "ONE=yes", "--", *launcher, "sh", "-c", RANK, "sh",
                         number, user=user, env=env, timeout=180)
        if record and result.status == 0:
            assert lab.path(record[1]).stat().st_size > 0
        assert result.status == 0 or result.stderr, result
        outcomes[way, "failed" if result.status else "succeeded"] += 1

    with ThreadPoolExecutor(5) as pool:
        trouble = pool.submit(make_trouble, site, {each.pid for each in survivors}, stop, troubles)
        try:
            list(pool.map(launch, range(LAUNCHES)))
        finally:
            stop.set()
        trouble.result()
    print(sorted(outcomes.items()), dict(troubles))

    assert list(lab.path(".").glob("wrong.*")) == []
    assert all(outcomes[way, "succeeded"] > outcomes[way, "failed"] for way in WAYS)
    wait_for(lambda: all(descriptors(lab, each) <= n for each, n in zip(survivors, at_first)),
             f"the daemons to be back at {at_first} descriptors", 60)
    wait_for(lambda: site.metric("maps") == 0, "the site daemon's maps to end", 60)
    lab.run("rankenv", "withdraw", anchor).ok()
    site.stop_all()
    wait_for(lambda: not lab.processes("rankenv"), "our processes to end", 60)
