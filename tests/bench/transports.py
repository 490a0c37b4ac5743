"""What PMIx costs beside TCP, on a node where nothing of ours runs yet."""

import re
import signal
import time

from bench.cluster import COLD, PRUN, Cluster, Contender
from bench.race import FEWEST_ROUNDS, Lane
from bench.report import Section, race_section
from support.process import wait_for


def place_of_rank(cluster: Cluster, prun: Contender) -> dict[str, str]:
    """The variables by which a rank on n2 knows its PMIx server."""
    lab = cluster.lab
    probe = lab.probe(linger=0.3)
    lab.run(prun.argv[0], "-H", "n2", "-n", "1", *probe.command, env=prun.env).ok()
    return {name: value for name, value in probe.ranks(1)[0].env.items()
            if name.startswith("PMIX_SERVER_")}


def time_cold(cluster: Cluster, contender: Contender) -> float:
    lab = cluster.lab
    daemons = [p for p in lab.processes("rankenvd", "n2") if p.uid == lab.uids[COLD]]
    lab.kill(daemons, signal.SIGTERM)
    wait_for(lambda: all(p.uid != lab.uids[COLD] for p in lab.processes("rankenv", "n2")),
             "n2 to be cold")
    result = lab.run("stopwatch", "1", *contender.argv, env=contender.env, node="n2").ok()
    return float(result.stdout.split()[0])


def cold_node(cluster: Cluster, seconds: float) -> Section:
    """From the start of a process until it has the map, has sent its receipt and has run true."""
    cluster.cool()
    prun = cluster.contenders(["/bin/true"])[PRUN]
    env = place_of_rank(cluster, prun)
    lanes = {}
    for way in ("tcp", "pmix"):
        code = cluster.lab.run("rankenv", "publish", "--transport", way, "A=1", env=prun.env).ok()
        [ticket, *_] = re.findall(r"rk1\+[\w.+/-]+", code.stdout)
        lanes[way] = Lane(Contender(way, ["rankenv", "exec", "--ticket", ticket, "/bin/true"], env,
                                    "tcp" if way == "pmix" else None))
    deadline = time.monotonic() + seconds
    while len(lanes["tcp"].seconds) < FEWEST_ROUNDS or time.monotonic() < deadline:
        for lane in lanes.values():
            lane.seconds.append(time_cold(cluster, lane.contender))
    return race_section("A cold node's first map, by transport", lanes)
