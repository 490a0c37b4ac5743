"""The site service keeps what it has acknowledged, through crashes, restarts and a bad disk."""

import signal

from support.process import wait_for
from support.site import AS_SERVICE, STATE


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

for _ in range(int(sys.argv[2])):
    daemon = start()
    connection = connect()
    for each in list(kept):
        check(connection, each)
    kept = {each: rules for each, rules in kept.items() if rules}
    change(connection)  # so that there is something to lose, however slow the machine is
    threading.Timer(random.uniform(0, 0.008), daemon.kill).start()
    try:
        while True:
            change(connection)
    except ConnectionError:
        daemon.communicate()
print(len(kept))
"""


def test_what_was_acknowledged_survives_kill_9_at_any_moment(site):
    site.lab.run("install", "-d", "-o", "rankenv", "/run/rankenv", STATE, user="root").ok()
    job = site.python(KILLER, "7", "300", *AS_SERVICE, "rankenvd", "--site", user="root")
    assert int(job.wait(400).ok().stdout) >= 6, "about eight maps live at any time"


STOPPER = """
import subprocess
answered = 0
for _ in range(20):
    daemon = subprocess.Popen(sys.argv[1:], stderr=subprocess.PIPE)
    while b" serves " not in (line := daemon.stderr.readline()):
        assert line
    assert f" serves {answered} maps ".encode() in line, (answered, line)
    connection = connect()
    connection.sendall(4 * frame({PUBLISH: {1: b"rules"}}))
    try:
        ticket(receive(connection))
        answered += 1
        daemon.terminate()
        while ticket(receive(connection)):
            answered += 1
    except ConnectionError:
        daemon.communicate()
    assert daemon.returncode == 0
"""


def test_a_daemon_that_is_told_to_stop_answers_every_publish_that_it_stores(site):
    site.lab.run("install", "-d", "-o", "rankenv", "/run/rankenv", STATE, user="root").ok()
    site.python(STOPPER, *AS_SERVICE, "rankenvd", "--site", user="root").wait(120).ok()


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
    assert site.value_of(ticket).ok().stdout == big + "\n"
    site.stop("n1", signal.SIGKILL)
    site.start(["n1"])
    assert site.value_of(ticket).ok().stdout == big + "\n"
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
    assert site.value_of(good).ok().stdout == "good\n"
    assert site.value_of(bad).status == 125
    result = lab.run("rankenv", "status", "--daemon")
    assert result.status == 1 and "1 damaged map" in result.stdout


def test_a_run_and_its_ranks_wait_out_a_restart(site):
    lab = site.lab
    site.start(["n1", "n2"])
    script = lab.script("job", "srun -N2 printenv A\nuntil [ -e go ]; do sleep 0.05; done\n"
                               "mpiexec.hydra -hosts n1,n2 -n 2 printenv A")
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
    assert site.value_of(ticket).ok().stdout == "new\n"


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
