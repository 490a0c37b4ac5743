"""The harness itself: a test that passes on a broken harness proves nothing."""

import subprocess

from support.lab import SCRIPT
from support.launch import lines
from support.process import Job, wait_for


def test_a_cut_node_is_out_of_reach_until_it_is_healed(new_lab):
    lab = new_lab(2, slurm=False)
    ssh = ["ssh", "-o", "ConnectTimeout=1", "n2", "hostname"]
    lab.cut("n2")
    assert lab.run(*ssh).status == 255
    lab.heal("n2")
    wait_for(lambda: lab.run(*ssh).stdout == "n2\n", "n2 to answer")


def test_leftovers_are_seen_and_a_reset_removes_them(lab):
    lab.sh("mkdir /tmp/rankenv-x; cp /bin/sleep rankenv-sleep", node="n3").ok()
    lab.start("./rankenv-sleep", 60, node="n2")
    lab.start("/usr/bin/python3", "-c", "import socket, time; s = socket.socket(socket.AF_UNIX);"
              "s.bind('\\0rankenv-s'); time.sleep(60)")
    expected = {"n3: rankenv-x under /tmp", "n2: process rankenv-sleep", "n1: socket @rankenv-s"}
    wait_for(lambda: set(lab.leftovers()) == expected, "three leftovers")
    lab.reset()
    assert lab.leftovers() == []


def test_a_lab_ends_with_its_owner(lab):
    folder = lab.outside.with_name(f"{lab.name}-owned")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as owner:
        Job([SCRIPT, "up", folder.name, 1, "--no-slurm", f"--owner={owner.pid}"]).wait().ok()
        assert Job([SCRIPT, "on", folder.name, "n1", "bob", "whoami"]).wait().stdout == "bob\n"
        owner.kill()
    wait_for(lambda: not folder.exists(), "the lab to go")


def test_a_barrier_under_srun_waits_for_a_late_rank(lab):
    result = lab.run("srun", "--mpi=pmix", "-N2", "pmix_client", "barrier")
    assert lines(result) == ["0 barrier waited", "1 barrier waited"]


def test_prrte_forks_ranks_from_its_main_thread(lab, get_launcher):
    prterun = get_launcher("prterun")
    lab.run(*prterun.command({"n2": 1}), "sh", "-c", "ls /proc/$PPID/task >threads",
            env=prterun.env).ok()
    assert 0 < len(lab.read("threads").split()) < 16, "it has its pool of 16"
