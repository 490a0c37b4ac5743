"""A command that is no launcher gets the rules that are the same for all ranks."""

import shlex

import pytest

from support.hooks import ONCE, assert_once, published
from support.values import VALUES, assignments, wrong_names

HYDRA = ["/usr/bin/mpiexec.hydra", "-launcher", "fork", "-n", "2"]


def test_it_is_env(local):
    probe = local.probe(static=True)
    result = local.run("rankenv", *assignments(VALUES), "--unset", "GONE", "--prepend", "P=a",
                       "--template", "T=$PLAIN${TMPDIR:-/}$P", *probe.command,
                       env={"GONE": "", "P": "b"})
    assert result.ok().stderr == ""
    expected = {**VALUES, "GONE": None, "P": "a:b", "T": "abc/a:b", "RANKENV_RANK": None}
    assert wrong_names(probe.ranks(1)[0].env, expected) == []


def test_it_is_found_in_the_maps_path(local):
    local.script("bin/true", "echo the other")
    result = local.run("rankenv", "--prepend", f"PATH={local.folder}/bin", "true")
    assert result.ok().stdout == "the other\n"


@pytest.mark.parametrize("rules", [
    ["--on", "rank=0", "A=1"], ["--template", "A=$RANKENV_RANK"], ["--clean"],
    ["--template", "B=${RANKENV_RANK:-0}", "--template", "A=$B"],
    ["--template", "A=$SLURM_PROCID"], ["--template", "A=$ONLY_ON_NODES"]], ids=str)
def test_rules_for_ranks_need_a_rank(local, rules):
    command = ["sh", "-c", 'echo "${A-none} $OWN"']
    result = local.run("rankenv", *rules, *command, env={"OWN": "kept"})
    assert (result.status, result.stdout) == (125, "none kept\n")
    assert "only for ranks" in result.stderr


@pytest.mark.parametrize("between", [[], ["rankenv", "B=2"], ["env", "-i", "PATH=/usr/bin"]],
                         ids=str)
def test_its_launcher_is_untouched_and_the_ranks_get_the_map_once(local, between):
    seen, probe = local.probe(), local.probe()
    programs = [[str(local.build.test_programs / "probe"), *each.command[1:]]
                for each in (seen, probe)]
    launcher = local.script("mpirun", f"{shlex.join(programs[0])}; exec {shlex.join(HYDRA)} \"$@\"")
    code = f'test "$A $P" = "1 map" && {shlex.join([*between, launcher, *programs[1]])}'
    local.run("rankenv", "A=1", *ONCE, "sh", "-c", code, env={"A": "own"}).ok()
    assert [seen.ranks(1)[0].env.get(name) for name in "AP"] == [
        None if "env" in between else "own", None]
    assert_once(probe.ranks(2))
    assert [rank.env["A"] for rank in probe.ranks()] == ["1", "1"]


@pytest.mark.parametrize("inner", [["rankenv", "exec"], ["rankenv", "launch", "-n", "1"],
                                   ["rankenv", "B=1"]], ids=str)
@pytest.mark.parametrize("outer", [["rankenv", "--prepend", "P=a"], published("--prepend", "P=a"),
                                   ["rankenv", "--prepend", "P=a", "rankenv", "exec"]], ids=str)
def test_an_outer_map_applies_once(local, outer, inner):
    assert local.run(*outer, *inner, "printenv", "P").ok().stdout == "a\n"


def test_a_secret_that_is_removed_is_gone(local):
    result = local.run("rankenv", "--unset", "HF_TOKEN", "--secret", "S", "S=new", "env",
                       env={"HF_TOKEN": "hush", "S": "hush"})
    assert "S=new" in result.ok().stdout and "hush" not in result.stdout


def test_a_launcher_whose_ranks_went_without(local):
    result = local.run("rankenv", "A=1", local.script("mpirun", 'echo "${A-none}"'))
    assert (result.status, result.stdout) == (125, "none\n")


@pytest.mark.parametrize("words, start", [(["help"], "Usage: rankenv [run]"),
                                          (["help", "publish"], "Usage: rankenv publish")])
def test_help(local, words, start):
    assert local.run("rankenv", *words).ok().stdout.startswith(start)
