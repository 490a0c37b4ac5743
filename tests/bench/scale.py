"""Counts the head's traffic with real daemons on 20 and 200 nodes, and loads a site daemon."""

import argparse
import json
import sys
import time
from pathlib import Path

from bench.report import Section, figure
from support.build import SOURCE, Build
from support.lab import Lab, why_no_lab
from support.process import wait_for
from support.site import Site

RANKS_PER_NODE = 4
FANOUT = 16
# About what a node costs in CPU time. Started all at once, 200 nodes starve each other.
PACE_SECONDS = 0.02
RULES = [f"VARIABLE_{number}=a value of ordinary length" for number in range(100)]

# srun's hook, called as a task would call it, once the gate opens. Two cores can't run 200 slurmds.
NODE = """
: >"ready.$launch.$node"; flock -s gate sleep "$delay"
for local in $(seq 0 $((per_node - 1))); do
    SLURM_PROCID=$((node * per_node + local)) SLURM_LOCALID=$local SLURM_RANKENV_TICKET=$1 \\
        /usr/local/libexec/rankenv/rankenv-exec --task -- /bin/true &
done
wait
"""


def head_traffic(lab: Lab) -> tuple[int, int, int]:
    """TCP connections, packets and bytes, as the head's kernel counts them."""
    snmp, device = lab.sh("grep ^Tcp: /proc/net/snmp; echo; grep eth0: /proc/net/dev") \
        .ok().stdout.split("\n\n")
    names, values = snmp.splitlines()
    tcp = dict(zip(names.split(), values.split()))
    counts = [int(word) for word in device.split(":")[1].split()]
    return (int(tcp["ActiveOpens"]) + int(tcp["PassiveOpens"]), counts[1] + counts[9],
            counts[0] + counts[8])


def head_messages(lab: Lab, env: dict[str, str]) -> int:
    health = lab.run("rankenv", "status", "--daemon", "--json", env=env).stdout
    return int(json.loads(health)["metrics"]["link_messages"])


def row(title: str, nodes: int, before: tuple[int, int, int], after: tuple[int, int, int],
        messages: str, seconds: float) -> list[str]:
    connections, packets, size = (new - old for new, old in zip(after, before))
    return [title, str(nodes), str(connections), messages, f"{packets:,}", f"{size / 1000:,.0f}",
            figure(seconds)]


def deliver(site: Site, title: str, nodes: int, env: dict[str, str], pace: float = 0) -> list[str]:
    lab = site.lab
    ticket = site.publish(*RULES, env=env)
    launch = ticket.split("+")[1]
    step = {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": str(int(launch[:6], 16)),
            "SLURM_STEP_NUM_TASKS": str(nodes * RANKS_PER_NODE), "RANKENV_FANOUT": str(FANOUT),
            "SLURM_STEP_NODELIST": f"n[1-{nodes}]",
            "SLURM_STEP_TASKS_PER_NODE": f"{RANKS_PER_NODE}(x{nodes})"}
    gate = lab.start("flock", "gate", "sh", "-c", "echo shut; exec sleep infinity")
    wait_for(lambda: gate.stdout, "the gate")
    jobs = [lab.start("bash", "-c", NODE, "bash", ticket, node=f"n{node + 1}",
                      env={"node": str(node), "launch": launch, "per_node": str(RANKS_PER_NODE),
                           "SLURM_NODEID": str(node), "SLURMD_NODENAME": f"n{node + 1}",
                           "delay": f"{node * pace:.3f}", **step})
            for node in range(nodes)]
    wait_for(lambda: len(list(lab.path(".").glob(f"ready.{launch}.*"))) == nodes, "the nodes", 300)
    messages, before, start = head_messages(lab, env), head_traffic(lab), time.monotonic()
    gate.kill()
    for job in jobs:
        job.wait(300).ok()
    seconds, after = time.monotonic() - start, head_traffic(lab)
    messages = head_messages(lab, env) - messages
    status = json.loads(lab.run("rankenv", "status", "--json", ticket).ok().stdout)
    assert status["launches"][0]["took"] == nodes * RANKS_PER_NODE, status
    lab.run("rankenv", "withdraw", ticket).ok()
    return row(title, nodes, before, after, f"{messages:,}", seconds)


def launch_natively(lab: Lab, nodes: int) -> list[str]:
    hosts = f"n[1-{nodes}]:{RANKS_PER_NODE}"
    env = {"RANKENV_FANOUT": str(FANOUT)}
    lab.run("rankenv", "up", "-H", hosts, env=env, timeout=600).ok()
    time.sleep(nodes / 20)  # each daemon is still preparing its spare step
    before = head_traffic(lab)
    result = lab.run("rankenv", "launch", "-H", hosts, "-n", nodes * RANKS_PER_NODE, *RULES,
                     "printenv", "RANKENV_RANK", env=env, timeout=300).ok()
    after = head_traffic(lab)
    assert sorted(map(int, result.stdout.split())) == list(range(nodes * RANKS_PER_NODE))
    lab.run("rankenv", "down", timeout=300).ok()
    return row("`launch` after `up`, with output", nodes, before, after, "", result.seconds)


def measure_tree(build: Build) -> Section:
    rows = []
    for nodes in (20, 200):
        lab = Lab(build, nodes, slurm=False, quick_ssh=True)
        try:
            site = Site(lab, f"fanout = {FANOUT}\n")
            rows.append(deliver(site, "Daemons that ranks start, at once", nodes, {}))
            rows.append(deliver(site, "Daemons that ranks start, in turn", nodes, {}, PACE_SECONDS))
            rows.append(launch_natively(lab, nodes))
            site.start(lab.nodes)
            rows.append(deliver(site, "Site daemons", nodes, {}))
        finally:
            lab.down()
    heading = ["", "Nodes", "Connections", "Messages", "Packets", "kB", "Seconds"]
    return Section("At the head", [heading, *sorted(rows, key=lambda cells: cells[0])])


def measure_load(build: Build) -> Section:
    lab = Lab(build, 1, slurm=False, ssh=False)
    try:
        site = Site(lab)
        site.start(["n1"])
        lab.write("support/wire.py", (SOURCE / "tests/support/wire.py").read_text())
        lab.write("load.py", Path(__file__).with_name("site_load.py").read_text())
        job = lab.start("/usr/bin/python3", "load.py", site.daemons()[0].pid, user="root")
        rows = json.loads(job.wait(900).ok().stdout)
    finally:
        lab.down()
    return Section("A site daemon under load", [["", "Measured"], *rows])


def main() -> None:
    cases = {"tree": measure_tree, "load": measure_load}
    parser = argparse.ArgumentParser(prog="tests/bench/scale", description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--build", type=Path, default=SOURCE / "build", metavar="FOLDER")
    arguments = parser.parse_args()
    if reason := why_no_lab():
        sys.exit(reason)
    print(cases[arguments.case](Build(arguments.build)).markdown())


if __name__ == "__main__":
    main()
