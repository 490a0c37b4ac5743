"""The site service: one daemon on each node, for all users."""

import json
import random
import re
import shutil
import signal
import socket

import pytest

from support.build import SOURCE
from support.launchers import MAIN
from support.process import wait_for
from support.site import AS_SERVICE, CONFIG, STATE, Site
from support.values import VALUES, assignments, wrong_names


@pytest.fixture(scope="module")
def site_lab(new_module_lab):
    return new_module_lab()


@pytest.fixture
def site(site_lab):
    """Configured, and not yet started."""
    site = Site(site_lab)
    yield site
    site.stop_all()
    site_lab.reset()
    for node in site_lab.nodes:
        site_lab.sh(f"umount {STATE}; rm -rf {STATE} /run/rankenv /etc/rankenv", node=node,
                    user="root")
    assert not site_lab.take_sanitizer_reports()


def value_of(site, ticket, name="A", **where):
    return site.lab.run("rankenv", "exec", "--ticket", ticket, "printenv", name, **where)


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


def test_a_map_goes_only_to_its_owner(site):
    lab = site.lab
    site.start(["n1", "n2"])
    ticket = site.publish("--name", "hers", "A=hush")
    for node in lab.nodes:
        assert value_of(site, ticket, node=node).ok().stdout == "hush\n"
        for verb in (["exec", "--ticket", ticket, "printenv", "A"], ["explain", ticket],
                     ["update", ticket, "A=2"], ["status", ticket], ["withdraw", ticket]):
            result = lab.run("rankenv", *verb, node=node, user="bob")
            assert result.status == 125 and "no map" in result.stderr, result
            assert "hush" not in result.stdout + result.stderr
    assert lab.run("rankenv", "list", user="bob").ok().stdout == ""
    assert lab.run("rankenv", "status", "hers", user="bob").status == 125
    assert lab.run("ls", STATE, user="bob").status != 0
    status = json.loads(lab.run("rankenv", "status", "--json", "hers").ok().stdout)
    assert (status["version"], status["launch_count"]) == (1, 3)


def test_no_user_can_speak_for_another_or_start_a_process(site):
    site.start(["n1", "n2"])
    ticket = site.publish("A=hush")
    code = """
ticket, alice = sys.argv[1], int(sys.argv[2])
launch = {1: "forged", 2: "srun", 3: 1}
for request in ({REPORT: {1: ticket, 2: launch, 4: {2: "n9", 3: 0}}},
                {VOUCH: {1: alice}, PULL: {1: ticket, 2: launch}}, {LAUNCH: {}}):
    print(refusal(ask(connect(), request)))
"""
    for node in ("n1", "n2"):
        job = site.python(code, ticket, str(site.lab.uids["alice"]), node=node, user="bob")
        receipt, vouch, launch = job.wait().ok().stdout.splitlines()
        assert "no map" in receipt
        assert vouch == "only a site daemon may speak for a user"
        assert launch == "a site daemon starts no processes"
    assert "no launch" in site.lab.run("rankenv", "status", ticket).ok().stdout


def test_a_private_daemon_cannot_pass_for_the_site_daemon(site):
    site.start(["n2"])
    private = site.publish("A=forged", user="bob", env={"RANKENV_PORTS": "7417"})
    forged = private.replace("+pt+", "+st+")
    assert forged != private
    for node in ("n2", "n3"):
        result = value_of(site, forged, node=node)
        assert result.status == 125 and "another user" in result.stderr, result


def test_only_the_configured_peers_are_dialled(site):
    site.start(["n1"])
    site.lab.write(CONFIG, f"peers = n[2-3]\nstate_dir = {STATE}\n")
    site.start(["n2"])
    result = value_of(site, site.publish("A=1"), node="n2")
    assert result.status == 125 and "n1 is not among the peers" in result.stderr
    assert site.metric("links_accepted") == 0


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
    assert value_of(site, ticket, node="n2").ok().stdout == "1\n"
    assert value_of(site, ticket, node="n2", user="bob").status == 125


def test_root_lists_and_withdraws_any_map_but_reads_none(site):
    site.start(["n1"])
    ticket = site.publish("A=hush")
    site.publish("A=2", user="bob")
    listing = site.lab.run("rankenv", "list", user="root").ok().stdout
    assert "alice" in listing and "bob" in listing
    assert value_of(site, ticket, user="root").status == 125
    site.lab.run("rankenv", "withdraw", ticket.split("+")[1], user="root").ok()
    assert value_of(site, ticket).status == 125
    assert site.metric("maps") == 1


def test_quotas_hold_one_user_and_spare_the_others(site):
    lab = site.lab
    site.configure("max_maps_per_user = 2\nmax_bytes_per_user = 150K\n"
                   "max_connections_per_user = 4\n")
    site.start(["n1"])
    big = "A=" + "x" * 100_000
    site.publish(big)
    assert "max_bytes_per_user = 153600" in lab.run("rankenv", "publish", big).stderr
    site.publish("A=1")
    assert "max_maps_per_user = 2" in lab.run("rankenv", "publish", "A=1").stderr

    hog = site.python("held = [connect() for _ in range(5)]\nprint(refusal(receive(held[4])))\n"
                      "print([each.recv(1) for each in held[:4]])")
    wait_for(lambda: "max_connections_per_user = 4" in hog.stdout, "the fifth to be refused")
    assert value_of(site, site.publish(big, user="bob"), user="bob").ok().stdout == big[2:] + "\n"
    assert hog.wait().ok().stdout.endswith("[b'', b'', b'', b'']\n"), "silent ones are dropped"
    assert len(json.loads(lab.run("rankenv", "list", "--json").ok().stdout)) == 2


KILLER = """
import os, random, subprocess, threading
random.seed(int(sys.argv[1]))
kept, doubtful = {}, {}

def start():
    daemon = subprocess.Popen(sys.argv[3:], stderr=subprocess.PIPE)
    while b" serves " not in (line := daemon.stderr.readline()):
        assert line and b"damaged" not in line, line
    return daemon

def check(connection, ticket):
    reply = ask(connection, {FETCH: {1: ticket}})
    found = None if FAILURE in reply else decode(reply[41])[2]
    assert found in (kept[ticket], doubtful.pop(ticket, kept[ticket])), ticket
    kept[ticket] = found

def change(connection):
    rules = random.randbytes(random.choice([10, 1000, 100_000]))
    live = [ticket for ticket in kept if kept[ticket]]
    if len(live) < 8:
        kept[ticket(ask(connection, {PUBLISH: {1: rules}}))] = rules
        return
    target = random.choice(live)
    version = decode(decode(ask(connection, {FETCH: {1: target}})[41])[1])[3]
    doubtful[target] = random.choice([rules, None])
    request = {UPDATE: {1: target, 2: version, 3: rules}}
    assert not refusal(ask(connection, request if doubtful[target] else {WITHDRAW: {1: target}}))
    kept[target] = doubtful.pop(target)

changes = 0
for _ in range(int(sys.argv[2])):
    daemon = start()
    connection = connect()
    for each in list(kept):
        check(connection, each)
    kept = {each: rules for each, rules in kept.items() if rules}
    threading.Timer(random.uniform(0, 0.008), daemon.kill).start()
    try:
        while True:
            change(connection)
            changes += 1
    except ConnectionError:
        daemon.communicate()
print(changes)
"""


def test_what_was_acknowledged_survives_kill_9_at_any_moment(site):
    site.lab.run("install", "-d", "-o", "rankenv", "/run/rankenv", STATE, user="root").ok()
    job = site.python(KILLER, "7", "300", *AS_SERVICE, "rankenvd", "--site", user="root")
    assert int(job.wait(400).ok().stdout) > 50


def test_a_full_disk_refuses_the_publish_and_keeps_the_rest(site):
    lab = site.lab
    lab.sh(f"mkdir {STATE}; mount -t tmpfs -o size=160k none {STATE}", user="root").ok()
    site.start(["n1"])
    big = "x" * 100_000
    ticket = site.publish(f"A={big}")
    for verb in (["publish", f"A={big}"], ["update", ticket, "A=2"]):
        result = lab.run("rankenv", *verb)
        assert result.status == 125 and "No space left on device" in result.stderr
    assert "No space" in site.health()["problems"][0]
    assert value_of(site, ticket).ok().stdout == big + "\n"
    site.stop("n1", signal.SIGKILL)
    site.start(["n1"])
    assert value_of(site, ticket).ok().stdout == big + "\n"
    assert site.metric("maps") == 1


def test_a_damaged_entry_is_set_aside_and_a_newer_one_stops_the_start(site):
    lab = site.lab
    site.start(["n1"])
    good, bad = site.publish("A=good"), site.publish("A=spoilt")
    site.stop("n1").ok()
    file = lab.path(f"{STATE}/{bad.split('+')[1]}.map")
    assert file.stat().st_mode & 0o777 == 0o600 and file.parent.stat().st_mode & 0o777 == 0o700
    whole = file.read_bytes()

    file.write_bytes(whole[:7] + b"\x02" + whole[8:])
    result = lab.run(*AS_SERVICE, "rankenvd", "--site", user="root")
    assert result.status == 125 and "from a newer rankenv" in result.stderr and file.exists()

    file.write_bytes(whole.replace(b"spoilt", b"spoilT"))
    site.start(["n1"])
    assert "is damaged (its checksum is wrong)" in site.log()
    assert file.with_suffix(".damaged").exists()
    assert value_of(site, good).ok().stdout == "good\n"
    assert value_of(site, bad).status == 125
    result = lab.run("rankenv", "status", "--daemon")
    assert result.status == 1 and "1 damaged map" in result.stdout


def test_a_run_and_its_ranks_wait_out_a_restart(site):
    lab = site.lab
    site.start(["n1", "n2"])
    script = lab.script("job", "srun -N2 printenv A\nuntil [ -e go ]; do sleep 0.05; done\n"
                               "touch asking\nmpiexec.hydra -hosts n1,n2 -n 2 printenv A")
    job = lab.start("rankenv", "A=1", script)
    wait_for(lambda: job.stdout == "1\n1\n", "the first launch")
    site.stop("n1", signal.SIGKILL)
    site.stop("n2", signal.SIGKILL)
    lab.write("go", "")
    wait_for(lambda: len(lab.processes("rankenv-exec")) == 2, "both ranks to wait")
    site.start(["n2"])
    site.start(["n1"])
    result = job.wait().ok()
    assert (result.stdout, result.stderr) == ("1\n" * 4, "")
    assert site.private_daemons() == [] and site.metric("maps") == 0


def test_a_restart_keeps_a_launchs_version_and_receipts(site):
    site.start(["n1"])
    ticket = site.publish("A=old")
    rank = """
launch = {1: "7.0", 2: "srun", 3: 2}
connection = connect()
grant = decode(ask(connection, {PULL: {1: sys.argv[1], 2: launch}})[GRANT])
receipt = {2: "n1", 3: int(sys.argv[2])}
assert not refusal(ask(connection, {REPORT: {1: sys.argv[1], 2: launch, 3: grant[1], 4: receipt}}))
print(grant[1], b"new" in grant[2])
"""
    assert site.python(rank, ticket, "0").wait().ok().stdout == "1 False\n"
    site.lab.run("rankenv", "update", ticket, "A=new").ok()
    site.stop("n1", signal.SIGKILL)
    site.start(["n1"])
    assert site.python(rank, ticket, "1").wait().ok().stdout == "1 False\n"
    assert "n1: ranks 0-1 took version 1" in site.lab.run("rankenv", "status", ticket).stdout
    assert value_of(site, ticket).ok().stdout == "new\n"


def test_maps_end_by_their_time_limit_and_with_their_job(site):
    lab = site.lab
    site.start(["n1"])
    site.publish("--ttl", "1s", "A=1")
    site.await_log("n1", "its time is up")
    script = lab.script("job", 'eval "$(rankenv publish A=1)"\nsrun printenv A >taken\n'
                               "until [ -e go ]; do sleep 0.05; done")
    lab.run("sbatch", "-w", "n1", script).ok()
    wait_for(lambda: lab.path("taken").exists() and lab.read("taken") == "1\n", "the job's launch")
    site.stop("n1", signal.SIGKILL)
    site.start(["n1"])
    assert site.metric("maps") == 1
    lab.write("go", "")
    site.await_log("n1", "its job ended")
    assert list(lab.path(STATE).iterdir()) == []


def test_withdrawal_reaches_a_node_that_was_away(site):
    lab = site.lab
    site.start(["n1", "n2"])
    ticket = site.publish("A=1")
    value_of(site, ticket, node="n2").ok()
    lab.cut("n2")
    lab.run("rankenv", "withdraw", ticket).ok()
    lab.heal("n2")
    result = value_of(site, ticket, node="n2")
    assert result.status == 125 and "withdrawn" in result.stderr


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
    assert value_of(site, ticket, "B").ok().stdout == "site\n"
    site.configure()
    site.reload()
    assert site.health()["healthy"]
    assert value_of(site, ticket, "B", node="n2").ok().stdout == "changed\n"


def test_prometheus_text(site):
    assert site.lab.run("rankenv", "status", "--prometheus").stdout.endswith("rankenv_up 0\n")
    site.start(["n1"])
    site.publish("--name", 'a"b\\c', "A=1")
    lines = site.lab.run("rankenv", "status", "--daemon", "--prometheus").ok().stdout.splitlines()
    assert {"rankenv_up 1", "rankenv_maps 1", "# TYPE rankenv_requests_total counter"} <= set(lines)
    for line in lines:
        assert re.fullmatch(r"# (HELP|TYPE) rankenv_\w+ .+|rankenv_\w+ \d+", line)


def test_socket_activation_readiness_and_watchdog(site):
    lab = site.lab
    notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notices.settimeout(60)
    notices.bind(str(lab.path("/run/notify")))
    lab.path("/run/notify").chmod(0o666)
    site.start(["n1"], through=[
        "systemd-socket-activate", "-l", "/run/rankenv/rankenvd.sock", "-l", "7417",
        "-E", "NOTIFY_SOCKET=/run/notify", "-E", "WATCHDOG_USEC=200000",
        "-E", "JOURNAL_STREAM=1:1"])
    site.await_log("n1", "Listening on", 2)
    lab.path("/run/rankenv/rankenvd.sock").chmod(0o666)
    assert site.daemons() == []

    ticket = site.publish("A=1")
    assert "+st+" in ticket and value_of(site, ticket, node="n2").ok().stdout == "1\n"
    assert [notices.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    assert re.search(r"^<6>uid \d+ published map", site.log(), re.M)
    site.reload()
    site.stop("n1").ok()
    rest = [notice for notice in iter(lambda: notices.recv(99), b"STOPPING=1")
            if notice != b"WATCHDOG=1"]
    assert rest == [b"RELOADING=1", b"READY=1"]
    notices.close()
    lab.path("/run/notify").unlink()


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
    assert value_of(site, site.publish("A=1")).ok().stdout == "1\n"


def test_garbage_costs_only_its_own_connection(site):
    site.start(["n1", "n2"])
    ticket = site.publish("A=1")
    chance = random.Random(1)
    for start in (b"", b"RK\0\1", b"RK\0\1\0\0\0\x20", b"RK\0\2"):
        for family, address in ((socket.AF_UNIX, str(site.lab.path("/run/rankenv/rankenvd.sock"))),
                                (socket.AF_INET, ("127.0.0.1", 7417))):
            with site.lab.socket(family) as connection:
                connection.connect(address)
                connection.sendall(start + b"\xff" + chance.randbytes(40))
                assert connection.recv(2) == b"RK"
    assert value_of(site, ticket, node="n2").ok().stdout == "1\n"


def test_answers_that_nobody_reads_count_against_the_quota(site):
    site.configure("max_bytes_per_user = 4M\n")
    site.start(["n1", "n2"])
    site.lab.write("big.env", "".join(f"V{n}={'x' * 100_000}\n" for n in range(10)))
    ticket = site.publish("-f", "big.env")
    hog = site.python("""
import select
held = [connect() for _ in range(40)]
for each in held:
    each.sendall(frame({FETCH: {1: sys.argv[1]}}))
for each in held:
    select.select([each], [], [])
print(sum("max_bytes_per_user" in refusal(receive(each)) for each in held))
""", ticket, node="n2")
    assert 30 <= int(hog.wait().ok().stdout) < 40
    assert len(value_of(site, ticket, "V9", node="n2").ok().stdout) == 100_001
