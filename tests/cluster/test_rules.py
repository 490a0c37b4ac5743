"""Every rule means the same under every launcher."""

import pytest

from support import launchers
from support.system import PRRTE_IS_FAULTY, cases_if

EVERY_RULE = """\
PLAIN='$HOME'
default HOME=/nowhere
default FRESH=default
unset LOGN*
prepend PATH=/first
append PATH=/last
separator ,
append LIST=a
append LIST=b
forward HEAD_* *_VISIBLE_DEVICES
except HEAD_PRIVATE
secret HEAD_*
template WHERE=$RANKENV_RANK/$RANKENV_SIZE/$RANKENV_LOCAL_RANK/$RANKENV_LOCAL_SIZE/$RANKENV_HOST
template NODE=$RANKENV_NODE_RANK/$RANKENV_NODES/${ABSENT:-$USER}
template PART=$RANKENV_ROLE/$RANKENV_ROLE_RANK/$RANKENV_SIZE_worker
role server=0
role worker=1-
env-server THREADS:1
env-worker THREADS:8

[rank=0,3]
append PICKED=rank
[local-rank=1]
append PICKED=local
[host=n[2-3] role=worker]
append PICKED=host
"""

# The launchers carry the head's variables by themselves, so these are removed after publishing.
HEAD = {"HEAD_A": "a b", "HEAD_PRIVATE": "p", "CUDA_VISIBLE_DEVICES": "7"}
WITHOUT_HEAD = ["env", *(f"-u{name}" for name in HEAD)]


def test_every_rule(lab, launcher):
    lab.write("every.env", EVERY_RULE)
    probe = lab.probe(linger=launcher.linger)
    lab.run("rankenv", "-f", "every.env", *WITHOUT_HEAD, *launcher.command(), *probe.command,
            env={**launcher.env, **HEAD, "RANKENV_PORT": "1", "RANKENV_ROLE": "stale"}).ok()
    same = {"PLAIN": "$HOME", "FRESH": "default", "LOGNAME": None, "LIST": "a,b", "HEAD_A": "a b",
            "HEAD_PRIVATE": None, "CUDA_VISIBLE_DEVICES": None, "RANKENV_PORT": None}
    names = ("WHERE", "NODE", "PART", "THREADS", "PICKED")
    own = [("0/4/0/2/n1", "0/2/alice", "server/0/3", "1", "rank"),
           ("1/4/1/2/n1", "0/2/alice", "worker/0/3", "8", "local"),
           ("2/4/0/2/n2", "1/2/alice", "worker/1/3", "8", "host"),
           ("3/4/1/2/n2", "1/2/alice", "worker/2/3", "8", "rank,local,host")]
    for rank, values in zip(probe.ranks(4), own):
        expected = {**same, **dict(zip(names, values))}
        assert {name: rank.env.get(name) for name in expected} == expected
        assert rank.env["HOME"] != "/nowhere"
        first, *middle, last = rank.env["PATH"].split(":")
        assert (first, last) == ("/first", "/last")
        assert "/usr/bin" in middle and not {"", "/first", "/last"} & set(middle)


@pytest.mark.parametrize("launcher", [*cases_if(not PRRTE_IS_FAULTY, "openmpi4"), "openmpi5",
                                      "hydra4"], indirect=True)
def test_apps(lab, launcher):
    probe = lab.probe(linger=launcher.linger)
    hosts = ["-hosts", "n1:4"] if launcher.name == "hydra4" else ["--oversubscribe"]
    lab.run("rankenv", "--role", "server=app:0", "--role", "worker=app:1", "--template",
            "PART=$RANKENV_ROLE/$RANKENV_ROLE_RANK/$RANKENV_SIZE_worker", "--on", "app=1", "B=1",
            launcher.program, *hosts, "-n", 1, *probe.command, ":", "-n", 2, *probe.command,
            env=launcher.env).ok()
    assert [(rank.env["PART"], rank.env.get("B")) for rank in probe.ranks(3)] == [
        ("server/0/2", None), ("worker/0/2", "1"), ("worker/1/2", "1")]


@pytest.mark.parametrize("launcher", [*launchers.MAIN, "hydra5", "intel", "prterun"],
                         indirect=True)
def test_mpi_works_in_a_clean_environment(lab, launcher):
    *options, program = launcher.mpi_program("allreduce")
    check = f'test "${{JUNK-gone}} $KEPT" = "gone 1" && exec {program} result'
    exported = ["-x", "JUNK", "-x", "KEPT"] if launcher.linger or "openmpi" in launcher.name else []
    lab.run("rankenv", "--clean", "--keep", "KEP?", *launcher.command(), *options, *exported,
            "bash", "-c", check, env={**launcher.env, "JUNK": "1", "KEPT": "1"}).ok()
    assert lab.read("result") == "size 4 sum 10\n"


def test_a_scope_that_matches_no_rank_draws_a_warning(lab, launcher):
    lab.write("m.env", "[rank=3]\nA=1\n[rank=4]\nA=2\n")
    probe = lab.probe(linger=launcher.linger)
    result = lab.run("rankenv", "-f", "m.env", *launcher.command(), *probe.command,
                     env=launcher.env).ok()
    [warning] = result.messages()
    assert "m.env:3: rank=4" in warning


def test_a_rule_that_fails_on_one_rank_ends_the_launch(lab, launcher):
    lab.write("m.env", "[rank=3]\ntemplate A=$ABSENT\n")
    probe = lab.probe(hold=True)
    result = lab.run("rankenv", "-f", "m.env", *launcher.command(), *probe.command,
                     env=launcher.env)
    assert result.status != 0
    assert "m.env:2: template A reads ABSENT, which is not set" in result.stderr


def test_a_map_over_arg_max_is_named_as_that(lab, launcher):
    lab.write("big.env", "".join(f"V{i}={'x' * 100_000}\n" for i in range(70)))
    probe = lab.probe(linger=launcher.linger)
    result = lab.run("rankenv", "-f", "big.env", *launcher.command({"n1": 1}), *probe.command,
                     env=launcher.env)
    assert result.status != 0 and "over ARG_MAX" in result.stderr, result
    probe.ranks(0)
