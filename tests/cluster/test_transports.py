"""Maps between nodes: the same tests for both transports, and how one of them is chosen."""

import re
import signal
import socket

import pytest

from support.process import wait_for
from support.transports import (PRRTE, REMOTE, Published, assert_one_line, large_values, under,
                                write_large_map)
from support.values import VALUES, assignments, wrong_names

both_transports = pytest.mark.parametrize("transport", ["tcp", "pmix"])


@both_transports
@under(*PRRTE)
@pytest.mark.every_case_sanitized
def test_every_value_arrives(lab, launcher, transport):
    probe = lab.probe(linger=launcher.linger)
    result = lab.run("rankenv", "--transport", transport, *assignments(VALUES),
                     *launcher.command({"n1": 1, **REMOTE}), *probe.command, env=launcher.env).ok()
    assert result.messages() == [] and "PMIX" not in result.stderr
    assert [wrong_names(rank.env, VALUES) for rank in probe.ranks(5)] == [[]] * 5


@both_transports
@under("prun")
def test_a_large_map_crosses_once_for_each_node(lab, launcher, transport):
    published = Published(lab, launcher, transport, "-f", write_large_map(lab))
    values = list(large_values().items())
    for number, rank in enumerate(published.launch()):
        assert wrong_names(rank.env, dict(values[10 * number:10 * number + 10])) == []
    assert published.transfers() == 2
    assert published.ways() == {"n2": transport, "n3": transport}
    assert f"over {transport}" in lab.run("rankenv", "status", published.ticket).ok().stdout


@both_transports
@under("openmpi5")
def test_rules_and_agreed_facts(lab, launcher, transport):
    probe = lab.probe(linger=launcher.linger)
    lab.run("rankenv", "--transport", transport, "--preset", "torch", "--role", "server=0",
            "--template", "NODE=$RANKENV_NODE_RANK/$RANKENV_NODES", "--append", "PATH=/last",
            "--prepend", "LIST=first", "--default", "HOME=/not", "--unset", "LOGNAME", "-x", "HEAD",
            "--on", "role=server", "SERVES=1", *launcher.command(REMOTE), *probe.command,
            env={**launcher.env, "HEAD": "h"}).ok()
    ranks = probe.ranks(4)
    for number, rank in enumerate(ranks):
        assert rank.env["PATH"].endswith(":/last")
        assert wrong_names(rank.env, {
            "RANK": str(number), "WORLD_SIZE": "4", "NODE": f"{number // 2}/2", "LIST": "first",
            "MASTER_ADDR": lab.address("n2"), "MASTER_PORT": ranks[0].env["MASTER_PORT"],
            "HOME": "/home/alice", "LOGNAME": None, "HEAD": "h",
            "SERVES": None if number else "1"}) == []


@both_transports
@under("prun")
def test_new_versions_and_withdrawal(lab, launcher, transport):
    published = Published(lab, launcher, transport, "A=1")
    assert {rank.env["A"] for rank in published.launch()} == {"1"}
    lab.run("rankenv", "update", published.ticket, "A=2", node="n3").ok()
    assert {rank.env["A"] for rank in published.launch()} == {"2"}
    assert "ranks 0-3 took version 2" in lab.run("rankenv", "status", published.ticket,
                                                 node="n2").ok().stdout
    lab.run("rankenv", "publish", "KEEPS=the daemon").ok()
    lab.run("rankenv", "withdraw", published.ticket).ok()
    assert_one_line(published.print_on("n2", "A"), "withdrawn")


@both_transports
@under("openmpi5")
def test_a_rank_that_fails_is_reported_at_the_head(lab, launcher, transport):
    result = lab.run("rankenv", "--transport", transport, "--on", "host=n3", "--template",
                     "A=$MISSING", *launcher.command({"n2": 1, "n3": 1}), "sleep", "60",
                     env=launcher.env)
    assert_one_line(result, "n3", "MISSING")


def test_auto_adds_nothing_without_a_dvm(lab):
    lab.run("rankenv", "A=1", "srun", "-N3", "printenv", "A").ok()
    assert not lab.path("/home/alice/.rankenv.key").exists()
    assert not lab.processes("rankenv-pmix")


@under("prun")
def test_auto_prefers_pmix_under_a_dvm_and_falls_back(lab, launcher):
    published = Published(lab, launcher, "auto", "A=1")
    published.start("srun", "-w", "n2", "true").wait().ok()
    assert published.ways() == {"n2": "tcp"}

    def ways_to_cold_nodes(slots):
        lab.kill([each for node in REMOTE for each in lab.processes("rankenvd", node)],
                 signal.SIGTERM)
        published.launch(slots)
        return published.ways()

    # On a machine so busy that PMIx takes over two seconds, TCP rightly wins a round.
    wait_for(lambda: ways_to_cold_nodes(REMOTE) == {"n2": "pmix", "n3": "pmix"}, "PMIx to win", 90)
    lab.kill(lab.processes("rankenv-pmix", "n1"), signal.SIGSTOP)
    assert ways_to_cold_nodes({"n2": 2}) == {"n2": "tcp"}
    lab.kill(lab.processes("rankenv-pmix", "n1"), signal.SIGCONT)


def listening_programs(lab):
    return {name for node in lab.nodes for name
            in re.findall(r'\("([^"]+)"', lab.run("ss", "-Hltup", node=node).ok().stdout)}


@pytest.fixture(scope="module")
def walled_lab(new_module_lab):
    """Its nodes let in only ssh and the ports that PRRTE is told to use."""
    lab = new_module_lab(slurm=False)
    rules = """table inet wall { chain input {
        type filter hook input priority 0; policy drop
        iif lo accept; ct state established accept; tcp dport { 22, 21000-21099 } accept
    }; }"""
    for node in lab.nodes:
        lab.run("nft", "-f", "-", stdin=rules, node=node, user="root").ok()
    with lab.path("/home/alice/.prte/mca-params.conf").open("a") as settings:
        settings.write("oob_tcp_dynamic_ipv4_ports = 21000-21099\n"
                       "prte_dynamic_ipv4_ports = 21000-21099\n")  # its name in PRRTE 5
    return lab


@pytest.mark.parametrize("name, transport", [("prun", "auto"), *((n, "pmix") for n in PRRTE)])
def test_through_a_firewall(walled_lab, get_launcher, name, transport):
    lab, launcher = walled_lab, get_launcher(name)
    lab.end_users_processes()
    launcher.prepare(lab)
    probe = lab.probe(hold=True, linger=launcher.linger)
    job = lab.start("rankenv", "--transport", transport, "A=1", *launcher.command(REMOTE),
                    *probe.command, env=launcher.env)
    assert {rank.env["A"] for rank in probe.wait(4)} == {"1"}
    listeners = listening_programs(lab)
    assert "prted" in listeners
    assert {name for name in listeners if "rankenv" in name} == \
        (set() if transport == "pmix" else {"rankenvd"})
    with lab.socket(socket.AF_INET, node="n2") as closed, pytest.raises(TimeoutError):
        closed.settimeout(0.1)
        closed.connect(("10.77.0.2", 21100))
    probe.release()
    job.wait().ok()


def test_auto_keeps_waiting_for_a_slow_pmix_where_tcp_is_blocked(walled_lab, get_launcher):
    lab, prun = walled_lab, get_launcher("prun")
    lab.end_users_processes()
    prun.prepare(lab)
    published = Published(lab, prun, "auto", "A=1")
    published.launch({"n3": 1})  # so that the head's helper is past its handshake
    helper = lab.processes("rankenv-pmix", "n1")
    lab.kill(helper, signal.SIGSTOP)
    job = published.start(*prun.command({"n2": 1}), "sh", "-c", "echo $A; sleep 0.3")
    wait_for(lambda: lab.run("ss", "-Ht", "state", "syn-sent", node="n2").stdout, "TCP's turn")
    lab.kill(helper, signal.SIGCONT)
    assert job.wait().ok().stdout == "1\n"
    assert published.ways() == {"n2": "pmix"}
