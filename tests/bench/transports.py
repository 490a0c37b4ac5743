"""What PMIx costs beside TCP, for a node that has no daemon yet."""

from dataclasses import replace

from bench.cluster import PRUN, Cluster
from bench.race import race
from bench.report import Section, race_section

TRANSPORTS = ("tcp", "pmix")


def cold_launch(cluster: Cluster, seconds: float) -> Section:
    """Nothing of ours runs on any node, the head included."""
    prun = replace(cluster.contenders(["/bin/sleep", "0.05"], per_node=1)[PRUN], against=None)
    chosen = [replace(prun, name=f"rankenv prun over {way}", against=PRUN,
                      argv=["rankenv", "--transport", way, "A=1", *prun.argv])
              for way in TRANSPORTS]
    return race_section(f"A cold prun of sleep 0.05 on {len(cluster.lab.nodes)}×1, by transport",
                        race(cluster, [prun, *chosen], seconds))
