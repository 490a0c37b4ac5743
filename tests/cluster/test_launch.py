"""rankenv launch across nodes: placement, input and output, up and down, and Slurm."""

import hashlib
import os
import pty
import random

import pytest

from support.launch import LAUNCH, PATIENTLY, PIECEMEAL, assert_piecemeal, lines, read_until
from support.process import wait_for
from support.system import PRRTE_IS_FAULTY, cases_if
from support.values import VALUES, assignments, wrong_names

WHERE = ("sh", "-c", "echo $RANKENV_RANK $(hostname)")
ESTABLISHED = "01"


def daemons(lab):
    return {p.node: p.pid for p in lab.processes("rankenvd") if "--node" in p.argv}


def test_cold_launch_over_ssh(lab):
    lab.shorten_linger()
    probe = lab.probe(static=True)
    lab.run(*LAUNCH, "-H", "n2:2,n1:1,n3:2", *assignments(VALUES), "--template",
            "MEET=$RANKENV_ROOT_HOST:$RANKENV_PORT $RANKENV_NODES", "--template",
            "NODE=$RANKENV_NODE_RANK", *probe.command,
            env={"INHERITED": "yes", "CUDA_VISIBLE_DEVICES": "7"}).ok()
    ranks = probe.ranks(5)
    assert [(r.host, r.env["RANKENV_LOCAL_RANK"], r.env["NODE"]) for r in ranks] == [
        ("n2", "0", "0"), ("n2", "1", "0"), ("n1", "0", "1"), ("n3", "0", "2"), ("n3", "1", "2")]
    assert [r.env.get("CUDA_VISIBLE_DEVICES") for r in ranks] == ["7"] * 5
    meeting = ranks[0].env["MEET"]
    assert meeting.startswith("n2:") and meeting.endswith(" 3")
    for rank in ranks:
        assert rank.directory == lab.folder
        assert wrong_names(rank.env, {**VALUES, "INHERITED": "yes", "MEET": meeting}) == []
    lab.assert_nothing_left()


def test_the_key_file_serves_in_place_of_munge(lab):
    result = lab.run(*LAUNCH, "-H", "n2,n3", "--placement", "cyclic", "-n", 3, *WHERE,
                     env={"RANKENV_AUTH": "key", "RANKENV_PORTS": "7000-7009"})
    assert lines(result) == ["0 n2", "1 n3", "2 n2"]
    assert lab.path("/home/alice/.rankenv.key").exists()


def test_mxnet_job_over_ssh(lab):
    show = ("sh", "-c", "echo $DMLC_ROLE $(hostname) $DMLC_NUM_SERVER $DMLC_NUM_WORKER "
            "$DMLC_PS_ROOT_URI $MINE")
    result = lab.run(*LAUNCH, "-H", "n1:1,n2:2,n3:2", "--preset", "dmlc", "--role", "scheduler=0",
                     "--role", "server=1-2", "--role", "worker=3-", "--env-server", "MINE:/a:/b",
                     *show)
    assert lines(result) == ["scheduler n1 2 2 10.77.0.2", *["server n2 2 2 10.77.0.2 /a:/b"] * 2,
                             *["worker n3 2 2 10.77.0.2"] * 2]


def test_20_megabytes_of_input_reach_a_remote_rank_0(lab):
    data = random.Random(1).randbytes(20_000_000)
    result = lab.run(*LAUNCH, "-H", "n2,n1", "-l", "md5sum", stdin=data)
    assert lines(result) == [f"0: {hashlib.md5(data).hexdigest()}  -",
                             f"1: {hashlib.md5().hexdigest()}  -"]


def test_a_host_that_cannot_be_reached_starts_nothing(lab):
    lab.shorten_linger()
    result = lab.run(*LAUNCH, "-H", "n1,n2,nowhere", "touch", "ran")
    assert result.status == 125 and len(result.stderr.splitlines()) == 1
    assert "on nowhere: ssh: Could not resolve" in result.stderr
    assert not lab.path("ran").exists()
    wait_for(lambda: not daemons(lab), "the daemon on n2 to end")


@pytest.mark.parametrize("hosts", ["n2,10.77.0.3", "n1,127.0.0.1"])
def test_one_node_under_two_names_is_refused(lab, hosts):
    result = lab.run(*LAUNCH, "-H", hosts, "true")
    assert result.status == 125 and "this node under two names; give it one" in result.stderr


def test_a_chatty_login_does_no_harm(lab):
    lab.write("/home/alice/.bashrc", "echo Welcome; printf 'no newline'; echo oops >&2\n")
    result = lab.run(*LAUNCH, "-H", "n2", *WHERE)
    assert (lines(result), result.stderr) == (["0 n2"], "")


def test_a_long_wait_shows_on_a_terminal_only(lab):
    slow = lab.script("slow-ssh", f'cd {lab.folder}; touch asked; while [ "$1" = n3 -a ! -e go ]; '
                      'do sleep 0.05; done; exec ssh "$@"')
    command = (*LAUNCH, *PATIENTLY, "-H", "n2,n3", "--ssh", slow, "true")
    piped = lab.start(*command)
    wait_for(lab.path("asked").exists, "the first launch to wait")
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "rb"):
        job = lab.start("sh", "-c", '"$@" 2>&0 && echo ended >&0', "sh", *command, stdin=theirs,
                        env={"NO_COLOR": "1"})
        shown = read_until(terminal, b"waiting for n3 to start")
        lab.write("go", "")
        job.wait().ok()
        shown += read_until(terminal, b"ended")
    assert shown.endswith(b"\r\033[Kended") and b"\033[2m" not in shown
    assert piped.wait().ok().stderr == ""


def test_up_and_down(lab):
    lab.shorten_linger()
    lab.run("rankenv", "up", "-H", "n1,n2").ok()
    lab.run("rankenv", "up", "-H", "n3").ok()
    before = daemons(lab)
    assert sorted(before) == ["n2", "n3"]
    warm = (*LAUNCH, "--ssh", "false")
    jobs = [lab.start(*warm, "-H", "n[1-3]:2", f"A={n}", "printenv", "A") for n in range(4)]
    assert [lines(job.wait()) for job in jobs] == [[str(n)] * 6 for n in range(4)]
    assert lines(lab.run(*warm, "-H", "n3,n2", *WHERE)) == ["0 n3", "1 n2"]
    assert lab.run(*warm, "-H", "n3,n2", "false").status == 1
    assert lines(lab.run(*warm, "-H", "n3,n2", "sh", "-c", "echo ${A-unset}")) == ["unset"] * 2
    assert lines(lab.run(*warm, "-H", "n1,n3", *WHERE, node="n2")) == ["0 n1", "1 n3"]
    assert lab.run(*warm, "-H", "n2", "true", user="bob").status == 125
    assert daemons(lab) == before
    assert lab.run("rankenv", "down").ok().stderr == ""
    lab.assert_nothing_left()


def test_a_warm_daemon_that_died_is_replaced(lab):
    lab.run("rankenv", "up", "-H", "n[1-3]").ok()
    lab.kill(lab.processes("rankenvd", "n2"))
    wait_for(lambda: not lab.processes("rank", "n2"), "its steps to end")
    assert lines(lab.run(*LAUNCH, *PATIENTLY, "-H", "n[1-3]", *WHERE)) == ["0 n1", "1 n2", "2 n3"]
    lab.run("rankenv", "up", "-H", "n[1-3]").ok()
    lab.run(*LAUNCH, "--ssh", "false", "-H", "n[1-3]", "true").ok()


@pytest.mark.rarely_sanitized
def test_warm_launches_leak_no_descriptor(lab):
    def count_descriptors(process):
        try:
            return len(os.listdir(lab.path(f"/proc/{process.pid}/fd")))
        except (FileNotFoundError, ProcessLookupError):  # a spare step was ended
            return 0

    lab.run("rankenv", "up", "-H", "n[1-3]").ok()
    lab.sh('for i in {1..60}; do "$@" -H "n$((i % 3 + 1)):2,n2" echo || exit; done', *LAUNCH).ok()
    assert 0 < max(map(count_descriptors, lab.processes("rankenv"))) < 40


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
@pytest.mark.every_case_sanitized
def test_ranks_stay_inside_a_slurm_step(lab, warm):
    lab.shorten_linger()
    probe = lab.probe(hold=True)
    script = 'rankenv up && "$@" && srun -N3 true && rankenv down' if warm else \
        '"$@" && rankenv down'
    # slurmstepd tells srun of a step's end before it tells slurmctld, so squeue may lag.
    script += ' && while squeue --noheader --steps | grep -q rankenv; do sleep 0.02; done'
    job = lab.start("salloc", "-Q", "-N3", "--ntasks-per-node=2", "sh", "-c", script, "sh", *LAUNCH,
                    "--ssh", "false", *probe.command)
    ranks = probe.wait(6)
    assert [rank.host for rank in ranks] == ["n1", "n1", "n2", "n2", "n3", "n3"]
    for rank in ranks:
        ancestors, pid = [], rank.pid
        while pid > 1:
            name, rest = lab.read(f"/proc/{pid}/stat").split("(", 1)[1].rsplit(") ", 1)
            ancestors.append(name)
            pid = int(rest.split()[1])
        assert "slurmstepd" in ancestors
        assert rank.env["SLURMD_NODENAME"] == rank.host
    assert "rankenv" in lab.run("squeue", "--noheader", "--steps").ok().stdout
    probe.release()
    assert job.wait().ok().stderr == ""
    lab.assert_nothing_left()


def test_a_host_outside_the_allocation(lab):
    result = lab.run("salloc", "-Q", "-w", "n1", *LAUNCH, "-H", "n3", "true")
    assert result.status == 125 and "n3 is not one of this job's nodes" in result.messages()[0]


def test_daemons_that_are_up_end_with_their_slurm_job(lab):
    lab.shorten_linger()
    # Slurm's SIGCONT undoes the SIGSTOP of a leak check, which then waits for ever.
    env = {"ASAN_OPTIONS": "detect_leaks=0"}
    lab.run("salloc", "-Q", "-N2", "rankenv", "up", env=env).ok()
    lab.assert_nothing_left()


def test_up_leaves_no_ssh_that_has_missed_a_signal(lab):
    """OpenSSH's misses one that comes just before it polls."""
    deaf_once = lab.script("ssh", """trap 'trap "kill $!" TERM' TERM
        setsid ssh "$@" <&0 &
        while kill -0 $!; do wait; done""")
    lab.run("rankenv", "up", "-H", "n2", "--ssh", deaf_once).ok()
    wait_for(lambda: "ssh" not in [process.name for process in lab.processes()], "ssh to end")
    assert lines(lab.run(*LAUNCH, "-H", "n2", "--ssh", "false", *WHERE)) == ["0 n2"]


def test_a_deep_tree(new_lab):
    """With a fan-out of 2, nine nodes stand three deep below the head."""
    lab = new_lab(9, slurm=False)
    hosts = ("-H", "n[1-9]", "--fanout", 2, *PATIENTLY)
    values = " ".join(str(rank + 100) for rank in range(9))
    result = lab.run(*LAUNCH, *hosts, "pmix_client", "fence", "modex", "pair", "names")
    assert lines(result) == sorted(
        line for rank in range(9) for line in (
            f"{rank} fence {values}", f"{rank} modex {values}",
            f"{rank} pair" + {0: " 108", 8: " 100"}.get(rank, ""),
            f"{rank} names at the last rank, 8; duplicate; not-found"))

    counting = lab.script("counting-ssh", 'hostname >>"$(dirname "$0")/starters"; exec ssh "$@"')
    lab.run("rankenv", "up", *hosts, "--ssh", counting).ok()
    starters = lab.read("starters").split()
    assert len(starters) == 8 and max(map(starters.count, starters)) == 2
    assert_piecemeal(lab.run(*LAUNCH, "-H", "n[1-9]", "/usr/bin/python3", "-Sc", PIECEMEAL)
                     .ok().stdout, 9)
    # The daemons' checks on each other come and go beside the links to the head's two children.
    wait_for(lambda: [line.split()[3] for line in lab.sh("cat /proc/net/tcp*").stdout.splitlines()]
             .count(ESTABLISHED) == 2, "the head to have two connections")

    lab.kill(lab.processes("rankenvd", "n2"))
    assert "no answer from n2;" in lab.run("rankenv", "down").ok().stderr
    lab.assert_nothing_left()


@pytest.mark.parametrize("via", ["native", "hydra", "srun",
                                 *cases_if(not PRRTE_IS_FAULTY, "openmpi")])
@pytest.mark.parametrize("line, hosts", [
    ("-n 1 -H n1:4 @ : -n 3 -H n2:4 @", "n1 n2 n2 n2"),
    ("-H n2:2 @ : -H n3,n2 @", "n2 n2 n3 n2"),
])
def test_each_program_has_its_own_hosts(lab, via, line, hosts):
    probe = lab.probe()
    lab.sh(f"rankenv launch --via {via} " + line.replace("@", " ".join(probe.command))).ok()
    assert " ".join(rank.host for rank in probe.ranks(4)) == hosts


@pytest.mark.only_if(not PRRTE_IS_FAULTY)
@pytest.mark.parametrize("hosts", ["n2:6", "n2:2,n3:4"])
def test_unused_slots_are_there_for_a_spawn(lab, hosts):
    probe = lab.probe()
    lab.run("rankenv", "launch", "--via", "openmpi", "-n", 1, "-H", hosts, "spawn-openmpi4",
            *probe.command).ok()
    assert len(probe.ranks()) == 5
