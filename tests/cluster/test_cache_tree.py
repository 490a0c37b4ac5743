"""The caches that srun's tasks start form a tree.

With a fan-out of 2, n2 and n3 ask the head; n4 and n5 ask n2, n6 and n7 ask n3, and n8 asks n4.
"""

import json

import pytest

from support.launch import lines
from support.process import wait_for

NODES = 8
SRUN = ("srun", f"-N{NODES}", "--ntasks-per-node=2")
TREE = {"RANKENV_FANOUT": "2", "RANKENV_PORTS": "40000-40001"}
EXPECTED = sorted(f"{rank}/{2 * NODES}" for rank in range(2 * NODES))


@pytest.fixture(scope="module")
def wide_lab(new_module_lab):
    return new_module_lab(NODES)


@pytest.fixture
def lab(wide_lab):
    yield wide_lab
    wide_lab.reset()


def deliver(lab, env, *program):
    """Returns what the ranks print, and how many links the head has accepted."""
    script = """
        eval "$(rankenv publish --template 'A=$RANKENV_RANK/$RANKENV_SIZE')"; "$@"
        rankenv status --daemon --json >health"""
    result = lab.run("bash", "-ec", script, "-", *SRUN, *(program or ("printenv", "A")), env=env)
    return lines(result), json.loads(lab.read("health"))["metrics"]["links_accepted"]


@pytest.mark.parametrize("env", [{}, {"RANKENV_AUTH": "key"}, {"RANKENV_PORTS": "40000-40100"}])
def test_the_head_hears_from_fewer_nodes_than_there_are(lab, env):
    printed, links = deliver(lab, {"RANKENV_FANOUT": "2", **env})
    assert printed == EXPECTED
    # It is 2 unless this machine is so busy that a parent starts late.
    assert links < NODES - 1


def test_a_step_within_the_fan_out_asks_the_head_directly(lab):
    assert deliver(lab, {}) == (EXPECTED, NODES - 1)


@pytest.mark.parametrize("user", ["alice", "bob"])
def test_a_stranger_on_a_parents_port_is_passed_over(lab, user):
    listener = lab.start("/usr/bin/python3", "-c", "import socket, time\n"
                         "s = [socket.create_server(('', port)) for port in (40000, 40001)]\n"
                         "print(flush=True); time.sleep(99)",
                         node="n2", user=user)
    wait_for(lambda: listener.stdout, "the stranger")
    assert deliver(lab, TREE)[0] == EXPECTED


def test_a_later_request_passes_over_a_parent_that_has_died(lab):
    job = lab.start("rankenv", "A=1", *SRUN, "sh", "-c", "echo ready; while [ ! -e go ]; "
                    "do sleep 0.1; done; rankenv A=2 printenv A", env={"RANKENV_FANOUT": "2"})
    wait_for(lambda: job.stdout.count("ready") == 2 * NODES, "the ranks")
    lab.kill(lab.processes("rankenvd", node="n2") + lab.processes("rankenvd", node="n4"))
    lab.write("go", "")
    assert job.wait().ok().stdout.count("2") == 2 * NODES


def test_a_rendezvous_and_a_failure_travel_through_the_tree(lab):
    result = lab.run("rankenv", "--template", "A=$RANKENV_NODE_RANK/$RANKENV_NODES", *SRUN,
                     "printenv", "A", env={"RANKENV_FANOUT": "2"})
    assert lines(result) == [f"{node}/{NODES}" for node in range(NODES) for _ in range(2)]
    result = lab.run("rankenv", "--on", "host=n8", "--require", "ABSENT", *SRUN, "true",
                     env={"RANKENV_FANOUT": "2"})
    assert result.status != 0
    assert "n8" in result.stderr and "ABSENT" in result.stderr
