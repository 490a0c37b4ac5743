"""What a host file of mpirun or Hydra says beyond names and slots."""

import pytest


def hosts_of(lab, text, *options):
    result = lab.run("rankenv", "launch", "--hostfile", lab.write("hosts", text), *options,
                     "hostname")
    return " ".join(sorted(result.stdout.split())) if result.status == 0 else result.stderr


@pytest.mark.parametrize("text, options, expected", [
    ("n1 slots=0\nalice@n2 slots=2\nn3 user=alice", [], "n2 n2 n3"),
    ("n2 slots=1 max_slots=4\nn3 slots=1", [], "n2 n3"),
    ("n2 slots=1 max_slots=4\nn3 slots=1", ["-n", "5"], "n2 n2 n2 n2 n3"),
    ("n2 slots=1 max_slots=4", ["-n", "5"], "5 ranks don't fit in the hosts' 4 slots"),
    ("bob@n2", [], "the host file has bob@n2"), ("n2 user=bob", [], "the host file has bob@n2"),
    ("n2 port=2222", ["--via", "hydra"], "ports")])
def test_users_and_slots(lab, text, options, expected):
    found = hosts_of(lab, text, *options)
    assert found == expected or found.startswith("rankenv: ") and expected in found


def test_a_port_also_below_the_first_level(new_lab):
    lab = new_lab(5, slurm=False)
    for node in "n3", "n5":
        lab.run("nft", "add table ip t; add chain ip t c { type nat hook prerouting priority 0; }; "
                "add rule ip t c tcp dport 2222 redirect to 22; "
                "add rule ip t c tcp dport 22 redirect to 23", node=node, user="root").ok()
    assert "refused" in hosts_of(lab, "n3")
    text = "n2\nn3 port=2222\nn4\nn5 port=2222"
    assert hosts_of(lab, text, "--fanout", "2") == "n2 n3 n4 n5"
