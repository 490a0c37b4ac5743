"""What goes wrong in a native launch, and that nothing is left of it."""

import signal
import time

import pytest

from support.launch import (ESCAPER, LAUNCH, PATIENTLY, PIECEMEAL, assert_piecemeal, await_sleepers,
                            sleepers)
from support.process import wait_for

EVERYWHERE = (*LAUNCH, "-H", "n[1-3]:2")


def assert_ranks_and_steps_end(lab):
    await_sleepers(lab, 0)
    wait_for(lambda: not [left for left in lab.leftovers() if not left.startswith("n1")],
             "the other nodes to be clean")


@pytest.mark.parametrize("code, status, said", [
    ("exit 3", 3, "exited with status 3"),
    ("kill -9 $$", 137, "was killed by signal 9 (Killed)"),
])
def test_one_ranks_failure_ends_all(lab, code, status, said):
    job = lab.start(*EVERYWHERE, "sh", "-c", "if [ $RANKENV_RANK = 3 ]; then until [ -e go ]; do "
                    f"sleep 0.02; done; echo last words; {code}; fi; {ESCAPER}")
    await_sleepers(lab, 10)
    lab.write("go", "")
    result = job.wait()
    assert (result.status, result.stderr) == (status, f"rankenv: rank 3 on n2 {said}\n")
    assert "last words" in result.stdout and sleepers(lab) == []


def test_a_missing_program_is_reported_once(lab):
    result = lab.run(*EVERYWHERE, "missing")
    assert (result.status, len(result.stderr.splitlines())) == (127, 1)
    assert "missing: command not found" in result.stderr


def test_a_child_that_called_setsid_ends_with_a_job_that_succeeds(lab):
    lab.run(*EVERYWHERE, "sh", "-c", "setsid sh -c 'sleep 1000 & sleep 1000' &").ok()
    assert sleepers(lab) == []


def test_ctrl_c(lab):
    job = lab.start(*EVERYWHERE, "sh", "-c", ESCAPER)
    await_sleepers(lab, 12)
    job.signal(signal.SIGINT)
    result = job.wait()
    assert (result.status, result.stderr, sleepers(lab)) == (130, "", [])


@pytest.mark.parametrize("victim, node", [
    ("rankenv", "n1"), ("rankenvd", "n1"), ("rankenv-step", "n1"),
    ("rankenvd", "n2"), ("rankenv-step", "n2"),
])
@pytest.mark.every_case_sanitized
def test_nothing_survives_kill_9(lab, victim, node):
    lab.shorten_linger()
    job = lab.start(*EVERYWHERE, "sh", "-c", ESCAPER)
    await_sleepers(lab, 12)
    lab.kill([process for process in lab.processes(node=node) if process.name == victim])
    result = job.wait()
    if victim == "rankenv":
        lab.assert_nothing_left()
    else:
        assert (result.status, len(result.stderr.splitlines())) == (125, 1)
        # The head's daemon carries every link, so any of them may be the first to be missed.
        assert f"lost {'' if (victim, node) == ('rankenvd', 'n1') else node}" in result.stderr
    assert_ranks_and_steps_end(lab)


@pytest.mark.parametrize("victim", ["rankenv", "rankenvd"])
def test_warm_daemons_go_on_after_kill_9(lab, victim):
    lab.run("rankenv", "up", "-H", "n[1-3]").ok()
    job = lab.start(*EVERYWHERE, "sh", "-c", ESCAPER)
    await_sleepers(lab, 12)
    node = "n1" if victim == "rankenv" else "n3"
    lab.kill([process for process in lab.processes(node=node) if process.name == victim])
    job.wait()
    await_sleepers(lab, 0)
    lab.run(*EVERYWHERE, *PATIENTLY, "true").ok()


def test_a_node_that_is_cut_off(new_lab):
    lab = new_lab(slurm=False)
    job = lab.start(*EVERYWHERE, "--node-timeout", "10s", "sh", "-c", ESCAPER)
    await_sleepers(lab, 12)
    lab.cut("n2")
    result = job.wait()
    assert (result.status, len(result.stderr.splitlines())) == (125, 1)
    assert "lost n2: no answer for 6 s" in result.stderr
    assert_ranks_and_steps_end(lab)


def test_a_node_that_comes_back_loses_nothing(new_lab):
    lab = new_lab(slurm=False)
    job = lab.start(*LAUNCH, "--fanout", 2, "-H", "n[1-3]", "sh", "-c",
                    "echo on; until [ -e cut ]; do sleep 0.05; done; seq 100000")
    wait_for(lambda: job.stdout.count("on") == 3, "the ranks")
    lab.cut("n2")
    lab.write("cut", "")
    wait_for(lambda: "silent" in job.stderr, "the notice")
    lab.heal("n2")
    result = job.wait().ok()
    assert sorted(result.stdout.split()) == sorted(["on", *map(str, range(1, 100001))] * 3)
    assert result.messages() == [
        "rankenv: n2 has been silent for 10 s; the job ends if that lasts 120 s",
        "rankenv: n2 answers again"]


def test_a_step_that_is_killed_with_its_keeper_leaves_no_folder(lab):
    job = lab.start(*EVERYWHERE, "sleep", 1000)
    await_sleepers(lab, 6)
    victims = lab.processes("rank-keeper") + lab.processes("rankenv-step")
    lab.kill(victims, signal.SIGSTOP)
    lab.kill(victims)
    assert job.wait().status == 125
    wait_for(lambda: not [left for left in lab.leftovers() if "rankenv-step." in left],
             "the folders to go")


def test_no_line_is_lost_or_torn(lab):
    assert_piecemeal(lab.run(*EVERYWHERE, "/usr/bin/python3", "-Sc", PIECEMEAL).ok().stdout, 6)


def test_a_slow_reader_slows_the_ranks_and_fills_no_memory(lab):
    def number(pid, file, name):
        text = lab.read(f"/proc/{pid}/{file}")
        return int(text.split(f"{name}:")[1].split()[0])

    def written():
        return [number(process.pid, "io", "wchar") for process in lab.processes("head")]

    def stands_still():
        before = written()
        time.sleep(0.3)
        return len(before) == 6 and before == written()

    job = lab.start("bash", "-c", 'set -o pipefail; "$@" | { until [ -e go ]; do sleep 0.05; done; '
                    "wc -c; }", "bash", *EVERYWHERE, "sh", "-c",
                    f"yes {'x' * 99} | head -c 20000000")
    wait_for(stands_still, "the ranks to be held up")
    assert sum(written()) < 16_000_000
    peaks = {(p.node, p.name): number(p.pid, "status", "VmHWM") for p in lab.processes("rank")}
    assert lab.build.sanitized or max(peaks.values()) < 16 * 1024, peaks
    lab.write("go", "")
    assert job.wait().ok().stdout == "120000000\n"


def test_head_ends_the_job(lab):
    result = lab.sh('"$@" | head -1; exit ${PIPESTATUS[0]}', *EVERYWHERE, "yes")
    assert (result.status, result.stdout, result.stderr) == (141, "y\n", "")
    assert lab.processes("yes") == []
