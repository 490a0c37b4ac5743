"""The rules that check: require and same."""

import pytest

from support.hooks import published
from support.launch import LAUNCH

TWO = [*LAUNCH, "-n", 2, "--oversubscribe"]


@pytest.mark.parametrize("rules, complaint", [
    (["--require", "HAS"], None),
    (["--require", "LATER", "LATER=1"], None),
    (["--require", "HAS=ib[0-9]", "--require", "EMPTY=*", "--require", "EMPTY="], None),
    (["--require", "RANKENV_NODES=1"], None),
    (["--require", "LACKS"], "LACKS is required, but is not set"),
    (["--require", "EMPTY"], "EMPTY is required, but is empty"),
    (["--require", "HAS", "--clean"], "HAS is required, but is not set"),
    (["--require", "HAS=eth*"], "HAS is required to match 'eth*', but doesn't"),
    (["--require", "HF_TOKEN=hunter3"], "HF_TOKEN is not what is required"),
    (["--require", "NCCL_*"], "require takes one variable's name")])
def test_require(local, rules, complaint):
    env = {"HAS": "ib0", "EMPTY": "", "HF_TOKEN": "hunter2"}
    for verb in (["rankenv", "exec"], [*LAUNCH, "-n", 1]):
        result = local.run(*verb, *rules, "echo", "ran", env=env)
        assert (result.status, result.stdout) == ((125, "") if complaint else (0, "ran\n"))
        assert [complaint in line for line in result.messages()] == [True] * bool(complaint)
        assert "hunter" not in result.stderr


def test_require_holds_only_in_its_scope(local):
    local.run(*TWO, "--on", "rank=1", "A=1", "--require", "A", "true").ok()
    assert "rank 1 on" in local.run(*TWO, "--on", "rank=1", "--require", "A", "true").stderr


def test_a_file_has_them_too_and_is_saved_with_them(local):
    local.write("m.env", "A=1\nrequire A B=x* C='a b'  # why\nsame NCCL_* A\n")
    local.run("rankenv", "explain", "-f", "m.env", "--save", "saved.env").ok()
    assert local.read("saved.env").splitlines()[1:] == [
        "same NCCL_*", "same A", "A=1", "require A", "require B='x*'", "require C='a b'"]
    local.run(*TWO, "-f", "saved.env", "B=xy", "C=a b", "true").ok()
    assert "m.env:2: B is required" in local.run(*TWO, "-f", "m.env", "true").stderr


def test_an_outer_maps_requirement_sees_what_inner_maps_do(local):
    outer = published("--require", "A=1")
    local.run(*outer, *TWO, "A=1", "true").ok()
    assert local.run(*outer, *TWO, "A=2", "true", env={"A": "1"}).status == 125


def test_a_plain_command_that_lacks_it_does_not_pass(local):
    local.run("rankenv", "--require", "A", "true", env={"A": "1"}).ok()
    assert local.run("rankenv", "--require", "A", "true").status == 125


@pytest.mark.parametrize("rules, name", [
    (["--same", "*"], None),
    (["--same", "A", "--template", "B=$RANKENV_RANK"], None),
    (["--same", "PMI_RANK"], "PMI_RANK"),
    (["--same", "B*", "--template", "B=$RANKENV_RANK"], "B"),
    (["--same", "*", "--on", "rank=0", "ONLY="], "ONLY"),
    (["--same", "KEY", "--template", "KEY=hunter$RANKENV_RANK"], "KEY")])
def test_same(local, rules, name):
    result = local.run(*TWO, *rules, "true")
    assert result.status == (125 if name else 0)
    assert [f": {name} must be" in line for line in result.messages()] == [True] * bool(name)


def test_exec_refuses_a_comparison_that_it_cannot_make(local):
    result = local.run(*TWO, "rankenv", "exec", "--same", "A", "true")
    assert result.status == 125 and "in front of the launcher" in result.stderr
