"""A lab whose nodes are named and wired as awkwardly as real ones.

    Slurm's name   hostname   which resolves to   ssh alias   Its other addresses, all listed first
    n1             n1         its address                     172.17.0.1, 10.88.0.1
    n2             box2       nothing             gpubox      172.17.0.1, 10.88.0.2, 10.99.0.2
    n3             box3       127.0.1.1           bigbox      172.17.0.1

Every node has 172.17.0.1, as with Docker. Only n1 and n2 reach each other at 10.88.0.*. Packets
for 10.99.0.2 vanish. /etc/hosts has neither n2 nor n3, but has n3's address as ib3 and storage3.
"""

from support.lab import Lab

# Addresses of the loopback interface come first in every list, and other nodes can reach them.
NETWORK = {
    "n1": """ip address add 10.88.0.1/32 dev lo
             ip route add 10.88.0.2 via 10.77.0.3
             ip route add 10.99.0.2 via 10.77.9.9""",
    "n2": """hostname box2
             ip address add 10.88.0.2/32 dev lo
             ip address add 10.99.0.2/32 dev lo
             ip route add 10.88.0.1 via 10.77.0.2""",
    "n3": """hostname box3
             ip route add 10.99.0.2 via 10.77.9.9""",
}
HOSTS = """\
127.0.0.1 localhost
127.0.1.1 box3.example.org box3
10.77.0.2 n1
10.77.0.4 ib3
10.77.0.4 storage3  # a second line for one address
"""
SLURM_NODES = """\
NodeName=n1 CPUs=16
NodeName=n2 NodeHostname=box2 NodeAddr=10.77.0.3 CPUs=16
NodeName=n3 NodeHostname=box3 NodeAddr=10.77.0.4 CPUs=16
"""
SSH_CONFIG = "Host gpubox\n  HostName 10.77.0.3\nHost bigbox\n  HostName ib3\n"


def tangle(lab: Lab) -> Lab:
    for node, script in NETWORK.items():
        lab.sh(f"set -e\nip address add 172.17.0.1/32 dev lo\n{script}", node=node,
               user="root").ok()
    lab.write("/etc/hosts", HOSTS)
    settings = lab.read("/etc/slurm/slurm.conf").splitlines(keepends=True)
    lab.write("/etc/slurm/slurm.conf", "".join(SLURM_NODES if line.startswith("NodeName=") else line
                                               for line in settings))
    lab.sh("""set -e
              scontrol update NodeName=n2 NodeHostname=box2 NodeAddr=10.77.0.3
              scontrol update NodeName=n3 NodeHostname=box3 NodeAddr=10.77.0.4""", user="root").ok()
    lab.sh('printf %s "$1" >~/.ssh/config', SSH_CONFIG).ok()
    return lab


def slots_for(way: str, slots: dict[str, int]) -> dict[str, int]:
    """The same slots, by the names that this launcher can find the nodes by."""
    names = {} if way == "srun" else {"n2": "gpubox", "n3": "bigbox"}
    return {names.get(node, node): count for node, count in slots.items()}
