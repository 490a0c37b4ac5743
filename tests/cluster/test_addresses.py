"""RANKENV_ROOT_ADDR, on nodes whose names and first addresses lead nowhere."""

import shlex

import pytest

from support import launchers
from support.launch import LAUNCH
from support.launchers import run_ranks
from support.tangled import slots_for, tangle

WAYS = [*launchers.MAIN, "native"]
RULES = ["--template", "AT=$RANKENV_ROOT_ADDR"]

# Rank 0 binds the address itself, as MXNet's scheduler does, and every other rank calls it there.
MEET = """\
import os, socket, time
host, _, port = os.environ["AT"].rpartition(":")
address = (host.strip("[]"), int(port))
if os.environ["RANKENV_RANK"] == "0":
    server = socket.create_server(address, family=socket.getaddrinfo(*address)[0][0])
    for _ in range(int(os.environ["RANKENV_SIZE"]) - 1):
        server.accept()[0].sendall(b"!")
    open("met", "w").write(host)
else:
    while True:
        try:
            assert socket.create_connection(address, 20).recv(1) == b"!"
            break
        except ConnectionRefusedError:
            time.sleep(0.05)
time.sleep(0.3)
"""


@pytest.fixture(scope="module")
def tangled_lab(new_module_lab):
    return tangle(new_module_lab())


@pytest.fixture
def lab(tangled_lab):
    tangled_lab.new_folder()
    yield tangled_lab
    tangled_lab.end_users_processes()


def meet(lab, get_launcher, way, slots):
    lab.write("meet.py", MEET)
    run_ranks(lab, get_launcher, way, slots, ["--template", "AT=$RANKENV_ROOT_ENDPOINT"],
              ["/usr/bin/python3", "-S", "meet.py"]).ok()
    return lab.read("met")


def values(probe, count):
    return [rank.env["AT"] for rank in probe.ranks(count)]


@pytest.mark.parametrize("way", WAYS)
def test_an_address_that_only_the_head_reaches_is_passed_over(lab, get_launcher, way):
    slots = slots_for(way, {"n2": 2, "n3": 1})
    assert meet(lab, get_launcher, way, slots) == lab.address("n2")


@pytest.mark.parametrize("way", ["srun", "hydra4", "native"])
def test_one_node_that_misses_an_address_rules_it_out(lab, get_launcher, way):
    assert meet(lab, get_launcher, way, slots_for(way, {"n2": 2, "n1": 1})) == "10.88.0.2"
    slots = slots_for(way, {"n2": 1, "n1": 2, "n3": 1})
    assert meet(lab, get_launcher, way, slots) == lab.address("n2")


@pytest.mark.parametrize("way", ["srun", "native"])
def test_a_hostname_that_stands_for_loopback(lab, get_launcher, way):
    slots = slots_for(way, {"n3": 2, "n2": 1})
    assert meet(lab, get_launcher, way, slots) == lab.address("n3")


@pytest.mark.parametrize("way, name", [("native", "127.0.0.1"), ("openmpi4", "localhost"),
                                       ("hydra4", "n1")])
def test_on_the_head_the_hostnames_address_comes_first(lab, get_launcher, way, name):
    assert meet(lab, get_launcher, way, {name: 1, "gpubox": 1}) == lab.address("n1")


def test_ranks_of_pdsh_agree_though_it_gives_no_size(lab):
    probe = lab.probe()
    lab.run("rankenv", *RULES, "pdsh", "-S", "-R", "ssh", "-w", "gpubox,n1,bigbox",
            *probe.command).ok()
    assert values(probe, 3) == [lab.address("n2")] * 3


def test_a_rank_that_takes_the_map_again_gets_the_same_address(lab):
    probe = lab.probe()
    lab.run("rankenv", *RULES, "srun", "-w", "n2,n3", "rankenv", "exec", "--template",
            "AGAIN=$RANKENV_ROOT_ADDR", *probe.command).ok()
    assert [rank.env["AGAIN"] for rank in probe.ranks(2)] == [lab.address("n2")] * 2


def test_warm_daemons_probe_afresh_for_each_launch(lab):
    lab.run("rankenv", "up", "-H", "gpubox,bigbox", "--fanout", 2).ok()
    for hosts, address in [("gpubox,bigbox", lab.address("n2")),
                           ("gpubox,bigbox", lab.address("n2")),
                           ("gpubox,n1", "10.88.0.2"), ("bigbox,n1", lab.address("n3"))]:
        probe = lab.probe()
        lab.run(*LAUNCH, "-H", hosts, *RULES, *probe.command).ok()
        assert values(probe, 2) == [address] * 2


@pytest.mark.rarely_sanitized
def test_torchruns_master_is_turned_into_an_address(lab):
    """Both workers are told box3, which stands for 127.0.1.1; but n2's agent has reached n3."""
    probe = lab.probe()
    torchrun = ("exec torchrun --redirects 1 --tee 1 --nnodes 2 --node_rank $SLURM_PROCID "
                "--master_addr $(test $SLURM_PROCID = 0 && echo box3 || echo ib3) --no_python ")
    lab.run("srun", "-m", "arbitrary", "-w", "n3,n2", "-n", 2, "bash", "-c",
            torchrun.replace("torchrun", shlex.join(["rankenv", *RULES, "torchrun"]))
            + shlex.join(probe.command), timeout=120).ok()
    assert values(probe, 2) == [lab.address("n3")] * 2


@pytest.fixture(scope="module")
def split_lab(new_module_lab):
    """n2 and n3 can't talk by IPv4, and n2 and n4 not at all. n1 reaches all."""
    lab = new_module_lab(4, slurm=False)
    for node, script in {"n2": "ip address add fd77::2/64 dev eth0 nodad",
                         "n3": "ip address add fd77::3/64 dev eth0 nodad"}.items():
        lab.sh(script, node=node, user="root").ok()
    for node in "n3", "n4":
        lab.run("ip", "route", "add", "blackhole", lab.address("n2"), node=node, user="root").ok()
    return lab


@pytest.mark.parametrize("way", ["hydra4", "native"])
def test_ipv6_where_nothing_else_gets_through(split_lab, get_launcher, way):
    split_lab.new_folder()
    assert meet(split_lab, get_launcher, way, {"n2": 1, "n3": 1}) == "[fd77::2]"


@pytest.mark.parametrize("way", ["hydra4", "native"])
def test_no_rank_starts_if_no_address_is_reached_by_all(split_lab, get_launcher, way):
    probe = split_lab.probe()
    result = run_ranks(split_lab, get_launcher, way, {"n2": 1, "n3": 1, "n4": 1}, RULES,
                       probe.command)
    assert result.status == 125
    assert ("no address of n2 is reached by all other nodes "
            "(0 of 2 at 10.77.0.3, 1 of 2 at fd77::2") in result.stderr
    probe.ranks(0)
