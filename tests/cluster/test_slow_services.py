"""A daemon goes on serving while munged or the name service hangs, and messages name the cause."""

import contextlib
import json
import re
import signal

import pytest

from support.process import wait_for
from support.transports import assert_one_line

either_node = pytest.mark.parametrize("node", ["n1", "n2"], ids=["listener", "dialler"])


@pytest.fixture(scope="module")
def own_lab(new_module_lab):
    return new_module_lab(2, slurm=False, ssh=False)


@pytest.fixture
def lab(own_lab):
    yield own_lab
    own_lab.reset()


@contextlib.contextmanager
def munged_stopped(lab, node):
    munged = lab.processes("munged", node)
    assert munged
    lab.kill(munged, signal.SIGSTOP)
    try:
        yield
    finally:
        lab.kill(munged, signal.SIGCONT)


def await_call_to_munged(lab, node):
    """A stopped munged accepts nobody, so its callers show in its socket's queue."""
    def queue_length():
        sockets = lab.run("ss", "-Hxl", "src", "/run/munge/*", node=node).ok().stdout
        return int(sockets.split()[2])
    wait_for(queue_length, f"a call to munged on {node}")


def publish(lab, **options):
    code = lab.run("rankenv", "publish", "A=1", **options).ok().stdout
    return re.findall(r"rk1\+[\w.+/-]+", code)[0]


def start_remote_rank(lab, ticket):
    return lab.start("rankenv", "exec", "--ticket", ticket, "printenv", "A", node="n2")


def failed_handshakes(lab):
    status = lab.run("rankenv", "status", "--daemon", "--json").ok().stdout
    return int(json.loads(status)["metrics"]["handshakes_failed"])


def end_daemon(lab, node):
    lab.kill(lab.processes("rankenvd", node), signal.SIGTERM)
    wait_for(lambda: not lab.processes("rankenvd", node), f"the daemon on {node} to end")


@pytest.fixture
def ticket(lab):
    """Of a map on n1 that offers only MUNGE, since there is no key file yet."""
    return publish(lab)


@either_node
def test_a_stopped_munged_holds_up_only_the_handshake(lab, ticket, node):
    by_key = publish(lab, env={"RANKENV_AUTH": "key"})
    with munged_stopped(lab, node):
        rank = start_remote_rank(lab, ticket)
        await_call_to_munged(lab, node)
        # Both daemons serve others before libmunge has given up on that call.
        assert failed_handshakes(lab) == 0
        assert start_remote_rank(lab, by_key).wait().ok().stdout == "1\n"
        assert len(lab.processes("rankenvd", node)) == 1
        assert rank.running()
        result = rank.wait()
    assert_one_line(result, f"can't authenticate to n1: MUNGE on {node}: ", "check munged")
    assert "firewall" not in result.stderr
    # The call that was left behind ends now, and must do no harm.
    assert start_remote_rank(lab, ticket).wait().ok().stdout == "1\n"


def test_a_handshake_goes_on_after_the_listener_has_told_of_a_delay(lab, ticket):
    with munged_stopped(lab, "n1"):
        rank = start_remote_rank(lab, ticket)
        wait_for(lambda: "bytes_received" in lab.run("ss", "-Hti", node="n2").stdout, "the notice")
    assert rank.wait().ok().stdout == "1\n"


@either_node
def test_a_daemon_ends_while_it_waits_for_munged(lab, ticket, node):
    with munged_stopped(lab, node):
        start_remote_rank(lab, ticket)
        await_call_to_munged(lab, node)
        end_daemon(lab, node)


def test_publishing_does_without_a_stopped_munged(lab):
    with munged_stopped(lab, "n1"):
        refusal = lab.run("rankenv", "publish", "A=1", env={"RANKENV_AUTH": "munge"})
        assert_one_line(refusal, "MUNGE on n1: ", "RANKENV_AUTH=key")
        assert start_remote_rank(lab, publish(lab)).wait().ok().stdout == "1\n"


def test_a_hung_name_service_holds_up_only_the_dial(lab, ticket):
    by_name = ticket[:ticket.index("+" + lab.address("n1"))]
    assert start_remote_rank(lab, by_name).wait().ok().stdout == "1\n"
    end_daemon(lab, "n2")  # and its link with it

    # Opening a FIFO that has no writer blocks for good.
    lab.sh("mkfifo hosts && mount --bind hosts /etc/hosts", node="n2", user="root").ok()
    try:
        rank = start_remote_rank(lab, by_name)
        assert start_remote_rank(lab, ticket).wait().ok().stdout == "1\n"
        assert_one_line(rank.wait(), "can't look up n1", "name service", "on n2")
        end_daemon(lab, "n2")
    finally:
        lab.run("umount", "--lazy", "/etc/hosts", node="n2", user="root").ok()
