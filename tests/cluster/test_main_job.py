"""One map reaches every rank on every node, as an ordinary user with nothing configured sees it."""

import os
import random
import re
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import launchers
from support.process import wait_for
from support.values import VALUES, assignments, wrong_names

SECRET = "s3cr3t-0f-the-map"
PROMPTLY = 30  # seconds; the limits under test are shorter, and the machine may be busy

# What differs between any two launches, or is a launcher's own to pass on.
LAUNCHERS_OWN = re.compile(r"(SLURM|SRUN|OMPI|OPAL|PRTE|PMIX?|HYDRA|I_MPI|MPIR?_|SSH_|ZES_).*|_")

every_launcher = pytest.mark.parametrize("launcher", launchers.ALL, indirect=True)


def users_part(env):
    return {name: value for name, value in env.items()
            if not LAUNCHERS_OWN.fullmatch(name) and not name.startswith("RANKENV_")}


def pieces(argv):
    """Hydra cuts up its own argv at commas and colons, so ps shows no more than these."""
    return re.split("[\0,:]", "\0".join(argv[1:]))


def hold_map(lab, *rules, **options):
    """Starts a run whose command only waits. Returns the job and its ticket."""
    job = lab.start("rankenv", *rules, "sh", "-c", 'echo "$RANKENV_TICKET"; exec sleep 600',
                    **options)
    wait_for(lambda: job.stdout.endswith("\n") or not job.running(), "the ticket")
    assert job.running(), job.wait()
    return job, job.stdout.strip()


def take_map(lab, ticket, **where):
    return lab.run("rankenv", "exec", "--ticket", ticket, "sh", "-c", 'echo "ran $TOKEN"', **where)


def assert_refused(result, *words):
    """The program never ran, and one line says why."""
    assert (result.status, result.stdout) == (125, ""), result
    assert len(result.stderr.splitlines()) == 1, result
    assert result.stderr.startswith("rankenv: "), result
    assert all(word in result.stderr for word in words), result
    assert result.seconds < PROMPTLY, result


@every_launcher
@pytest.mark.every_case_sanitized
def test_all_values_arrive_and_nothing_else_changes(lab, launcher):
    lab.shorten_linger()
    env = {**launcher.env, "MINE": "kept", "LD_LIBRARY_PATH": "/nowhere"}
    bare, mapped = lab.probe(linger=launcher.linger), lab.probe(linger=launcher.linger)
    lab.run(*launcher.command(), *bare.command, env=env).ok()
    result = lab.run("rankenv", *assignments(VALUES), *launcher.command(), *mapped.command, env=env)
    assert result.ok().messages() == []

    assert [rank.host for rank in mapped.ranks()] == ["n1", "n1", "n2", "n2"]
    for before, after in zip(bare.ranks(4), mapped.ranks()):
        assert wrong_names(after.env, VALUES) == []
        assert before.env.keys() - after.env.keys() == set()
        rest = {name: value for name, value in users_part(after.env).items() if name not in VALUES}
        assert rest == users_part(before.env)
        assert (after.argv[:-1], after.directory) == (before.argv[:-1], before.directory)
    lab.assert_nothing_left()


def test_a_static_program_gets_the_values_and_its_facts(lab, launcher):
    probe = lab.probe(static=True, linger=launcher.linger)
    lab.run("rankenv", *assignments(VALUES), *launcher.command({"n2": 2, "n3": 2}), *probe.command,
            env=launcher.env).ok()
    for number, rank in enumerate(probe.ranks(4)):
        assert wrong_names(rank.env, VALUES) == []
        facts = [rank.env[f"RANKENV_{fact}"]
                 for fact in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE", "HOST")]
        assert facts == [str(number), "4", str(number % 2), "2", f"n{2 + number // 2}"]


@every_launcher
def test_an_all_reduce_still_works(lab, launcher):
    lab.run("rankenv", "ADDEND=100", *launcher.command(), *launcher.mpi_program("allreduce"),
            f"{lab.folder}/sum", env=launcher.env).ok()
    assert lab.read("sum") == "size 4 sum 410\n"


def test_the_command_line_is_the_users_own_and_no_value_is_on_show(lab, launcher):
    probe = lab.probe(hold=True, linger=launcher.linger)
    command = [*launcher.command(), *probe.command, "two words", "", "A=1", "--set"]
    job = lab.start("rankenv", "-f", "-", *command, stdin=f"TOKEN={SECRET}\n", env=launcher.env)
    ranks = probe.wait(4)
    processes = lab.processes()
    grep = ["grep", "-rlF", "-D", "skip", "-f", "-", "/tmp", "/run", "/dev/shm", "/var/spool"]
    for node in lab.nodes:
        files = lab.run(*grep, "/home/alice", lab.outside / "log", stdin=SECRET, node=node,
                        user="root")
        assert files.stdout == ""
    probe.release()

    assert SECRET not in job.wait().ok().stderr
    assert [process for process in processes if SECRET in " ".join(process.argv)] == []
    assert pieces(command) in [pieces(process.argv) for process in processes]
    for rank in ranks:
        assert rank.argv[1:] == command[len(launcher.command()) + 1:]
        assert [name for name, value in rank.env.items() if SECRET in value] == ["TOKEN"]


def test_a_script_may_call_several_launchers(lab):
    lines, probes = ['echo "${GPUS-unset}"'], []
    for launcher in launchers.installed(lab.build.mpi_root):
        probes.append(lab.probe(linger=launcher.linger))
        lines.append(" ".join(launcher.command() + probes[-1].command))
    script = lab.script("job", "\n".join(["set -e", *lines]))
    assert lab.run("rankenv", "GPUS=0,1", script, timeout=120).ok().stdout == "0,1\n"
    for probe in probes:
        assert [rank.env.get("GPUS") for rank in probe.ranks()] == ["0,1"] * 4


def test_64_ranks_that_ask_at_once_share_one_daemon(lab):
    probe = lab.probe(hold=True)
    job = lab.start("rankenv", "A=1", "srun", "-w", "n2", "-N1", "-n64", "--overcommit",
                    *probe.command)
    assert [rank.env.get("A") for rank in probe.wait(64)] == ["1"] * 64
    assert len(lab.processes("rankenvd", "n2")) <= 1
    probe.release()
    assert job.wait().ok().stderr == ""
    lab.assert_nothing_left()


@pytest.mark.parametrize("way", ["munge", "key file"])
@pytest.mark.every_case_sanitized
def test_either_way_of_authentication_serves_the_owner_alone(new_lab, get_launcher, way):
    lab = new_lab(2, slurm=False)
    if way == "munge":
        lab.path("/home/alice").chmod(0o500)  # so there can be no key file
    else:
        lab.kill(lab.processes("munged"))
    probe = lab.probe()
    lab.run("rankenv", f"TOKEN={SECRET}", *get_launcher("openmpi4").command(), *probe.command).ok()
    assert [rank.env["TOKEN"] for rank in probe.ranks()] == [SECRET] * 4

    _, ticket = hold_map(lab, f"TOKEN={SECRET}")
    assert SECRET not in ticket and SECRET.encode().hex() not in ticket
    hold_map(lab, "TOKEN=bob's", user="bob")  # bob has a daemon and a key of his own
    for node in lab.nodes:
        assert take_map(lab, ticket, node=node).ok().stdout == f"ran {SECRET}\n"
    with ThreadPoolExecutor() as pool:
        refusals = pool.map(lambda node: take_map(lab, ticket, node=node, user="bob"), lab.nodes)
    for refusal in refusals:
        assert_refused(refusal)
        assert SECRET not in refusal.stderr


@pytest.mark.parametrize("arguments, status, word", [
    (["--frobnicate", "true"], 125, "--frobnicate"),
    (["--forw", "HOME", "true"], 125, "--forw"),
    (["-x", "NOT_SET", "true"], 125, "NOT_SET"),
    (["A=1"], 125, "command"),
    (["A=1", "no-such-launcher"], 127, "no-such-launcher"),
    (["A=1", "/etc/passwd"], 126, "/etc/passwd"),
])
def test_a_wrong_command_line_gets_one_line(lab, arguments, status, word):
    result = lab.run("rankenv", *arguments)
    assert (result.status, len(result.stderr.splitlines())) == (status, 1), result
    assert word.lower() in result.messages()[0].lower()


def test_a_withdrawn_map_is_refused_also_where_it_was_cached(lab):
    job, ticket = hold_map(lab, "TOKEN=1")
    hold_map(lab, "OTHER=1")  # keeps the head's daemon up
    assert take_map(lab, ticket, node="n2").ok().stdout == "ran 1\n"
    job.signal(signal.SIGTERM)
    job.wait()
    for node in lab.nodes:
        assert_refused(take_map(lab, ticket, node=node), "withdrawn")


def test_a_head_node_that_is_cut_off_or_dead_is_named(new_lab):
    lab = new_lab(slurm=False, ssh=False)
    _, ticket = hold_map(lab, "TOKEN=1")
    lab.cut("n1")
    assert_refused(take_map(lab, ticket, node="n2"), "n1")
    lab.heal("n1")
    assert take_map(lab, ticket, node="n3").ok().stdout == "ran 1\n"
    lab.kill(lab.processes("rankenv", "n1"))
    assert_refused(take_map(lab, ticket, node="n2"), "n1")
    lab.assert_nothing_left()


def test_ranks_without_a_map_never_start_and_the_launch_ends(lab, launcher):
    """The script outlives its run, so its hooks name a map that is gone."""
    probe = lab.probe()
    late = lab.script("late", 'until [ -e go ]; do sleep 0.05; done; "$@"; echo $? >status')
    lab.run("rankenv", "--allow-missing", "A=1", "bash", "-c", '"$@" >output 2>&1 &', "bash", late,
            *launcher.command(), *probe.command, env=launcher.env).ok()
    lab.write("go", "")
    status = wait_for(lambda: lab.path("status").exists() and lab.read("status"), "the launcher",
                      2 * PROMPTLY)
    assert status != "0\n"
    assert probe.ranks() == []
    assert re.search(r"rankenv: n[12]\b.*withdrawn", lab.read("output")), lab.read("output")
    lab.assert_nothing_left()


def test_garbage_on_the_daemons_sockets_is_turned_away(lab):
    _, ticket = hold_map(lab, "TOKEN=1")
    [daemon] = lab.processes("rankenvd", "n1")
    listeners = lab.run("ss", "--no-header", "-ltnp").ok().stdout
    [port] = set(re.findall(r':(\d+) .*"rankenvd"', listeners))
    [name] = [name for name in lab.unix_sockets("n1") if "/home/" in name]
    send = ("import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect('\\0' + sys.argv[1]);"
            "s.send(sys.stdin.buffer.read()); sys.stdout.buffer.write(s.recv(4096))")
    noise = random.Random(1).randbytes(4096)
    for garbage in (b"GET / HTTP/1.0\r\n\r\n", noise, b"RK" + struct.pack(">HI", 999, 0),
                    b"RK" + struct.pack(">HI", 1, 2**32 - 1),
                    b"RK" + struct.pack(">HI", 1, 64) + b"\xff" * 64):
        answer = lab.run("/usr/bin/python3", "-S", "-c", send, name[1:], stdin=garbage).ok().stdout
        assert re.search("[a-z]+ [a-z]+ [a-z]+", answer), f"no reason given for {garbage[:16]}"
        with lab.socket(socket.AF_INET, node="n2") as peer:
            peer.settimeout(PROMPTLY)
            peer.connect(("10.77.0.2", int(port)))
            peer.sendall(garbage)
            try:
                while peer.recv(4096):
                    pass
            except ConnectionResetError:
                pass
    assert take_map(lab, ticket, node="n2").ok().stdout == "ran 1\n"
    assert lab.processes("rankenvd", "n1") == [daemon]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
def test_nothing_is_left_after_a_run_is_killed(lab, launcher, ending):
    lab.shorten_linger()
    probe = lab.probe(hold=True, linger=launcher.linger)
    job = lab.start("rankenv", "A=1", *launcher.command(), *probe.command, env=launcher.env)
    probe.wait(4)
    job.signal(ending)
    wait_for(lambda: not job.running(), "rankenv to end")
    lab.assert_nothing_left()


def test_idle_daemons_stay_for_four_seconds(lab):
    started = time.monotonic()
    lab.run("rankenv", "A=1", "srun", "-w", "n2", "true").ok()
    with ThreadPoolExecutor() as pool:
        def seconds_until_gone(node):
            wait_for(lambda: not lab.processes("rankenvd", node), "the daemon to end", 10)
            return time.monotonic() - started
        assert min(pool.map(seconds_until_gone, ["n1", "n2"])) > 3.9
    lab.assert_nothing_left()


def test_stdin_and_the_exit_status_pass_through(lab):
    result = lab.run("rankenv", "A=1", "srun", "-w", "n2", "sh", "-c", "cat; echo $A >&2; exit 7",
                     stdin=os.fsdecode(b"in\xff\n"))
    assert (result.status, os.fsencode(result.stdout)) == (7, b"in\xff\n")
    assert "1" in result.stderr.splitlines() and result.messages() == []
    assert lab.run("rankenv", "A=1", "sh", "-c", "kill -USR1 $$").status == 128 + signal.SIGUSR1


@pytest.mark.parametrize("name", ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2"])
def test_a_signal_reaches_the_command(lab, name):
    job = lab.start("env", "--default-signal", "rankenv", "A=1", "bash", "-c",
                    f"trap 'exit 42' {name}; echo ready; while :; do sleep 0.02; done")
    wait_for(lambda: job.stdout, "the trap")
    job.signal(signal.Signals[f"SIG{name}"])
    assert job.wait().status == 42


def test_the_command_has_the_terminal_and_gets_one_interrupt_for_one_key(lab):
    lab.write("count.py", """if 1:
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("foreground", os.tcgetpgrp(0) == os.getpgrp(), flush=True)
        signal.sigwait([signal.SIGINT])
        print("again", bool(signal.sigtimedwait([signal.SIGINT], 0.5)), flush=True)
        os._exit(3)""")
    keyboard, keys = os.pipe()
    with open(keyboard, "rb"), open(keys, "wb", buffering=0) as typist:
        job = lab.start("script", "-qec", "exec env --default-signal rankenv A=1 "
                        "/usr/bin/python3 count.py", "/dev/null", stdin=keyboard)
        wait_for(lambda: "foreground" in job.stdout, "the command")
        typist.write(b"\x03")
        result = job.wait()
    assert result.status == 3
    assert "foreground True" in result.stdout and "again False" in result.stdout
