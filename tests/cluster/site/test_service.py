"""The site service as an admin runs it: one daemon on each node, for all users."""

import re
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.build import SOURCE
from support.launchers import MAIN
from support.process import wait_for
from support.site import AS_SERVICE, CONFIG
from support.values import VALUES, assignments, wrong_names


def test_every_launcher_gets_the_map_and_no_private_daemon_starts(site, get_launcher):
    lab = site.lab
    site.start(lab.nodes)
    for launcher in map(get_launcher, MAIN):
        probe = lab.probe(linger=launcher.linger)
        lab.run("rankenv", *assignments(VALUES), *launcher.command(), *probe.command,
                env=launcher.env).ok()
        assert [wrong_names(rank.env, VALUES) for rank in probe.ranks(4)] == [[]] * 4
        assert site.private_daemons() == []
    assert site.metric("maps_received", "n2") == len(MAIN)
    assert site.metric("maps") == 0
    assert not re.search("żółć|nccl|xxxxx", site.log("n1") + site.log("n2"))
    status = lab.path(f"/proc/{site.daemons('n1')[0].pid}/status").read_text()
    assert "CapEff:\t0000000000000000" in status


@pytest.mark.parametrize("serving, private", [(["n1", "n2"], {"n3"}), (["n2"], {"n1", "n2", "n3"})])
def test_nodes_with_and_without_the_service_share_a_job(site, serving, private):
    site.start(serving)
    probe = site.lab.probe(hold=True)
    job = site.lab.start("rankenv", "A=1", "srun", "-N3", *probe.command)
    assert [rank.env["A"] for rank in probe.wait(3)] == ["1"] * 3
    assert {daemon.node for daemon in site.private_daemons()} <= private
    probe.release()
    job.wait().ok()


def test_site_daemons_can_share_a_key_file_in_place_of_munge(site):
    lab = site.lab
    lab.write("/etc/rankenv/site.key", "5a" * 32 + "\n", 0o600)
    lab.run("chown", "rankenv", "/etc/rankenv/site.key", user="root").ok()
    site.configure("key_file = /etc/rankenv/site.key")
    without_munge = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /run/munge; exec "$@"',
                     "sh"]
    site.start(["n1", "n2"], through=without_munge)
    for node in ("n1", "n2"):
        site.await_log(node, " serves ")
    ticket = site.publish("A=1")
    assert site.value_of(ticket, node="n2").ok().stdout == "1\n"
    assert site.value_of(ticket, node="n2", user="bob").status == 125


def test_withdrawal_reaches_a_node_that_was_away(site):
    lab = site.lab
    site.start(["n1", "n2"])
    ticket = site.publish("A=1")
    site.value_of(ticket, node="n2").ok()
    lab.cut("n2")
    lab.run("rankenv", "withdraw", ticket).ok()
    lab.heal("n2")
    result = site.value_of(ticket, node="n2")
    assert result.status == 125 and "withdrawn" in result.stderr


def test_a_refused_launch_fails_no_other_that_reaches_the_node_with_it(site):
    site.start(["n1", "n2"])
    ticket = site.publish("A=1")
    fail = 'print(refusal(ask(connect(), {REPORT: {1: sys.argv[1], 2: {1: "old", 2: "srun"}, ' \
           '4: {1: 1, 2: "n1"}}})))'
    assert site.python(fail, ticket).wait().ok().stdout == "\n"
    site.lab.run("rankenv", "update", ticket, "A=2").ok()
    site.kill("n1", signal.SIGSTOP)
    ranks = site.python("""
connection = connect()
for name in "old", "new":
    connection.sendall(frame({PULL: {1: sys.argv[1], 2: {1: name, 2: "srun"}}}))
ask(connection, {LIST: {}})
print("both wait")
print(refusal(receive(connection)), GRANT in receive(connection))
""", ticket, node="n2")
    wait_for(lambda: ranks.stdout, "both pulls")
    site.kill("n1", signal.SIGCONT)
    assert ranks.wait().ok().stdout.endswith("no longer kept; launch again True\n")


def test_site_maps_check_what_users_maps_make(site):
    site.lab.write("/etc/rankenv/checks.env", "require PROJECT=p*\nsame NCCL_*\n")
    site.start(["n1", "n2"])
    srun = ["srun", "-N2", "true"]
    site.lab.run("rankenv", "PROJECT=p1", *srun).ok()
    for rules, complaint in [(["PROJECT=x"], "checks.env:1: PROJECT is required"),
                             (["PROJECT=p1", "--on", "rank=1", "NCCL_A=1"], "NCCL_A must be")]:
        result = site.lab.run("rankenv", *rules, *srun)
        assert result.status == 125 and complaint in result.stderr


def test_a_record_goes_on_after_a_restart(site):
    site.start(["n1"])
    ticket = site.publish("--record", "run.rec", "A=1")
    site.stop("n1")
    site.start(["n1"])
    wait_for(lambda: site.value_of(ticket).ok() and '"host":"n1"' in site.lab.read("run.rec"),
             "a rank in the record")
    site.lab.run("rankenv", "withdraw", ticket).ok()
    wait_for(lambda: not site.lab.processes("rankenv-record"), "the recorder's end")


def test_site_maps_apply_first_and_a_bad_reload_changes_nothing(site):
    lab = site.lab
    lab.write("/etc/rankenv/10-network.env", "A=site\nB=site\nprepend P=/site\n")
    site.start(["n1", "n2"])
    show = ["sh", "-c", "echo $A $B $P"]
    for words in (["A=user", "srun", "-N3"], ["A=user", "rankenv", "C=1", "srun", "-N3"]):
        assert lab.run("rankenv", *words, *show).ok().stdout == "user site /site\n" * 3
    private = {"RANKENV_DAEMON": "private"}
    assert lab.run("rankenv", "srun", *show, env=private).ok().stdout == "site site /site\n"
    assert "10-network.env:2" in lab.run("rankenv", "explain", "A=user").ok().stdout

    ticket = site.publish("A=user")
    lab.write("/etc/rankenv/10-network.env", "B=changed\n")
    site.configure("fanout = many\n")
    site.reload()
    assert f"{CONFIG}:3: fanout is a number" in site.health()["problems"][0]
    assert site.value_of(ticket, "B").ok().stdout == "site\n"
    site.configure()
    site.reload()
    assert site.health()["healthy"]
    assert site.value_of(ticket, "B", node="n2").ok().stdout == "changed\n"


def test_prometheus_text(site):
    assert site.lab.run("rankenv", "status", "--prometheus").stdout.endswith("rankenv_up 0\n")
    site.start(["n1"])
    site.publish("--name", 'a"b\\c', "A=1")
    lines = site.lab.run("rankenv", "status", "--daemon", "--prometheus").ok().stdout.splitlines()
    assert {"rankenv_up 1", "rankenv_maps 1", "# TYPE rankenv_requests_total counter"} <= set(lines)
    for line in lines:
        assert re.fullmatch(r"# (HELP|TYPE) rankenv_\w+ .+|rankenv_\w+ \d+", line)


@pytest.fixture
def notices(site):
    """What the daemon tells systemd. It is read as it comes, or the daemon would block."""
    path, heard = site.lab.path("/run/notify"), []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ear, ThreadPoolExecutor() as pool:
        ear.bind(str(path))
        path.chmod(0o666)
        pool.submit(heard.extend, iter(lambda: ear.recv(99), b""))
        yield heard
        ear.shutdown(socket.SHUT_RD)
    path.unlink()


def test_socket_activation_readiness_and_watchdog(site, notices):
    lab = site.lab
    site.start(["n1"], through=[
        "systemd-socket-activate", "-l", "/run/rankenv/rankenvd.sock", "-l", "7417",
        "-E", "NOTIFY_SOCKET=/run/notify", "-E", "WATCHDOG_USEC=200000",
        "-E", "JOURNAL_STREAM=1:1"])
    site.await_log("n1", "Listening on", 2)
    lab.path("/run/rankenv/rankenvd.sock").chmod(0o666)
    assert site.daemons() == []

    ticket = site.publish("A=1")
    assert "+st+" in ticket and site.value_of(ticket, node="n2").ok().stdout == "1\n"
    wait_for(lambda: notices.count(b"WATCHDOG=1") >= 2, "the watchdog to be answered")
    assert re.search(r"^<6>uid \d+ published map", site.log(), re.M)
    site.reload()
    site.stop("n1").ok()
    wait_for(lambda: b"STOPPING=1" in notices, "the last notice")
    assert [notice for notice in notices if notice != b"WATCHDOG=1"] == \
        [b"READY=1", b"RELOADING=1", b"READY=1", b"STOPPING=1"]


def test_the_units_are_clean_and_tight(site):
    lab = site.lab
    for unit in ("rankenvd.service", "rankenvd.socket"):
        shutil.copy(SOURCE / "systemd" / unit, lab.path(unit))
    result = lab.run("systemd-analyze", "verify", "./rankenvd.service", "./rankenvd.socket",
                     user="root").ok()
    assert result.stdout + result.stderr == ""
    lab.run("systemd-analyze", "security", "--offline=true", "--threshold=20",
            "./rankenvd.service", user="root").ok()


def test_it_refuses_to_run_as_root_or_twice(site):
    assert "doesn't run as root" in site.lab.run("rankenvd", "--site", user="root").stderr
    site.start(["n1"])
    result = site.lab.run(*AS_SERVICE, "rankenvd", "--site", user="root")
    assert result.status == 125 and "another rankenvd" in result.stderr
    assert site.value_of(site.publish("A=1")).ok().stdout == "1\n"
