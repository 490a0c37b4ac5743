"""A head node with many addresses, of which the other nodes reach one."""

import pytest

from support.launch import LAUNCH, lines

GOOD = "10.77.0.2"


def bridges(count):
    """Each has a carrier, as one with a running container has."""
    return [f"link add br{n} up type bridge\n"
            f"link add in{n} up master br{n} type veth peer name out{n}\nlink set out{n} up\n"
            f"address add 172.20.{n}.1/24 dev br{n}" for n in range(count)]


def aliases(count):
    return [f"address add 172.20.{n}.1/24 dev eth0" for n in range(count)]


def as_root(lab, node, commands):
    lab.run("ip", "-batch", "-", node=node, user="root", stdin="\n".join([*commands, ""])).ok()


@pytest.mark.parametrize("others, name_resolves", [
    (aliases(8), False), (bridges(70), False), (aliases(60), False), (aliases(70), True)],
    ids=["ninth", "bridges", "aliases", "more-than-fit"])
def test_the_good_address_comes_last(new_lab, others, name_resolves):
    lab = new_lab(2, slurm=False)
    if "bridge" in others[0]:
        # The kernel lists interfaces in the order of their making.
        good = ["link add late link eth0 up type macvlan", f"address add {GOOD}/16 dev late"]
    else:
        good = [f"address add {GOOD}/16 dev eth0"]
    as_root(lab, "n1", ["address flush dev eth0", *others, *good])
    # What n2 sends to the other addresses is lost without a word, as behind most routers.
    as_root(lab, "n2", ["route add default via 10.77.9.9",
                        "neighbour add 10.77.9.9 lladdr 02:00:00:00:00:01 dev eth0"])
    if not name_resolves:
        lab.write("/etc/hosts", "127.0.0.1 localhost\n10.77.0.3 n2\n")

    assert lab.run("rankenv", "A=1", "ssh", "n2", "printenv", "A").ok().stdout == "1\n"
    lab.run("rankenv", "up", "-H", "n2").ok()
    assert lines(lab.run(*LAUNCH, "--ssh", "false", "-H", "n1", "hostname", node="n2")) == ["n1"]


def test_every_hook_carries_a_full_ticket(new_lab, launcher):
    lab = new_lab(2)
    as_root(lab, "n1", ["link add spare up type bridge",
                        *(f"address add fd00:1111:2222:3333:4444:5555:6666:{n + 1}/64 dev spare"
                          for n in range(40))])
    probe = lab.probe(linger=launcher.linger)
    ticket = lab.sh('eval "$(rankenv publish A=1)" && echo "$RANKENV_TICKET" && "$@"',
                    *launcher.command({"n1": 1, "n2": 1}), *probe.command,
                    env=launcher.env).ok().stdout.split()[0]
    assert len(ticket) > 1000
    assert [rank.env["A"] for rank in probe.ranks(2)] == ["1", "1"]
