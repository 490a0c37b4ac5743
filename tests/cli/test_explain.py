"""rankenv explain."""

import pytest

from support.explain import explained, rows
from support.values import VALUES, assignments, wrong_names

TRAIN = """\
THREADS=8
template LOG=out.$RANKENV_RANK
role server=0-1

[role=server]
THREADS=1
"""


def lines(local, *words, **options):
    result = local.run("rankenv", "explain", *words, **options).ok()
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_names_the_rule_that_decided(local):
    local.write("train.env", TRAIN)
    server = lines(local, "-f", "train.env", "--unset", "LANG", "--rank", 1)
    assert server[:5] == ["THREADS=1 # train.env:6: set on role=server",
                          "LOG=out.1 # train.env:2: template",
                          "unset LANG # command line: unset",
                          "RANKENV_RANK=1 # fact",
                          "RANKENV_SIZE=2 # assumed fact"]
    worker = lines(local, "--rank", 3, "-f", "train.env")
    assert worker[0] == "THREADS=8 # train.env:1: set"
    assert worker[-1] == "# not for this rank: train.env:5: role=server"
    assert rows(local, "-f", "train.env")["THREADS"] == {
        "name": "THREADS", "value": "1", "secret": False, "rule": "set", "scope": "role=server",
        "map": None, "file": "train.env", "line": 6, "assumes": None}


def test_every_value_is_shown_exactly_and_on_one_line(local):
    assert wrong_names(explained(local, *assignments(VALUES)), VALUES) == []
    shown = local.run("rankenv", "explain", *assignments(VALUES)).ok().stdout
    text = "\n".join(shown.split("\n")[:len(VALUES)])
    assert wrong_names(explained(local, "-f", "-", stdin=text), VALUES) == []


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_what_looks_like_a_secret_is_masked_unless_asked_for(local, form):
    env = {"HF_TOKEN": "hunter2", "https_proxy": "http://me:hunter2@proxy"}
    words = ["rankenv", "explain", "--all", *form, "AWS_SECRET_ACCESS_KEY=hunter2",
             "--template", "HEADER=Bearer $HF_TOKEN", "TOKENIZERS_PARALLELISM=shown"]
    masked = local.run(*words, env=env).ok().stdout
    assert "hunter2" not in masked and "shown" in masked
    assert masked.count('"secret": true' if form else "<secret>") == 4
    assert form or "--show-secrets" in masked.splitlines()[-1]
    assert local.run(*words, "--show-secrets", env=env).ok().stdout.count("hunter2") == 4


def test_a_rank_shows_no_secret_that_its_map_replaced(local):
    shown = local.run("rankenv", "exec", "HF_TOKEN=new", "rankenv", "explain", "--all", "A=1",
                      env={"HF_TOKEN": "hunter2"}).ok().stdout
    assert "HF_TOKEN=<secret>" in shown and "hunter2" not in shown


@pytest.mark.parametrize("words", [
    ["explain", "train"], ["list"], ["list", "--json"], ["status", "train"],
    ["status", "--json", "train"], ["update", "train", "HF_TOKEN=hunter2"],
    ["launch", "--dry-run", "-n", "1", "HF_TOKEN=hunter2", "true"]], ids=" ".join)
def test_no_report_shows_a_secret(local, words):
    local.run("rankenv", "publish", "--name", "train", "HF_TOKEN=hunter2").ok()
    result = local.run("rankenv", *words).ok()
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize("form", [[], ["--json"], ["--show-secrets"]])
def test_declared_secrets_and_what_is_made_of_them_are_masked(local, form):
    result = local.run("rankenv", "explain", "--all", *form, "A_TOKEN=hunter2", "PLAIN=shown",
                       "--template", "URL=https://${B_TOKEN}@host", "--secret", "*_TOKEN",
                       env={"B_TOKEN": "hunter2"}).ok()
    assert "hunter2" not in result.stdout + result.stderr
    assert "shown" in result.stdout
    assert result.stdout.count('"secret": true' if "--json" in form else "<secret>") == 3


def test_all_shows_the_rest(local):
    env = {"JUNK": "1"}
    assert "JUNK=1 # inherited; assumed from this shell" in lines(local, "A=1", "--all", env=env)
    assert "unset JUNK # command line: clean" in lines(local, "--clean", "--all", env=env)
    assert lines(local, "--clean", env=env)[-1].startswith("# clean removes ")


def test_roles_by_app(local):
    assert explained(local, "--role", "w=app:1", "--app-sizes", "2,6", "--rank", 3, "--template",
                     "A=$RANKENV_APP $RANKENV_ROLE_RANK $RANKENV_SIZE_w $RANKENV_SIZE") == {
        "A": "1 1 6 8"}


def test_a_scope_beyond_the_size_draws_a_warning(local):
    result = local.run("rankenv", "explain", "--size", 4, "--on", "rank=3-", "A=1",
                       "--on", "rank=4,9", "A=2").ok()
    assert result.messages() == ["rankenv: warning: the scope rank=4,9 matches no rank of 4"]


@pytest.mark.parametrize("words, cause", [
    (["--rank", "x"], "--rank takes a number from 0"),
    (["--rank", "4", "--size", "4"], "must be below --size, which is 4"),
    (["--app-sizes", "2,,1"], "--app-sizes takes numbers"),
    (["--app-sizes", "2", "--size", "3"], "makes the size 2"),
    (["--template", "B=$ABSENT"], "template B reads ABSENT, which is not set"),
    (["srun", "./app"], "runs no command"),
])
def test_refusals(local, words, cause):
    result = local.run("rankenv", "explain", "A=1", *words)
    assert (result.status, result.stdout) == (125, "")
    assert cause in result.stderr


def test_a_published_map_in_its_current_version(local):
    local.write("train.env", TRAIN)
    local.run("rankenv", "publish", "--name", "train", "-f", "train.env").ok()
    local.run("rankenv", "update", "train", "KEY=hunter2", "--secret", "KEY").ok()
    shown = rows(local, "--rank", 1, "train", "--size", 4)
    assert (shown["THREADS"]["value"], shown["THREADS"]["line"]) == ("1", 6)
    assert shown["THREADS"]["map"].endswith(" version 2")
    assert (shown["KEY"]["value"], shown["KEY"]["secret"]) == (None, True)


def test_outer_maps_apply_first(local):
    result = local.run("rankenv", "--allow-missing", "A=outer", "--role", "server=0",
                       "rankenv", "--allow-missing", "--env-server", "B:inner",
                       "rankenv", "explain", "--template", "C=$A $B $RANKENV_ROLE").ok()
    assert result.stdout.splitlines()[2].startswith("C='outer inner server' ")


@pytest.mark.parametrize("words, cause", [([], "no rules to explain"), (["gone"], "'gone'")])
def test_nothing_to_explain(local, words, cause):
    result = local.run("rankenv", "explain", *words)
    assert result.status == 125 and cause in result.stderr


def test_says_what_it_assumes_of_this_shell(local):
    words = ["--prepend", "LIST=a", "--template", "COPY=$LIST", "--default", "HAD=1", "--default",
             "LACKED=1", "OWN=1", "--template", "FROM_RULES=$OWN.$RANKENV_RANK"]
    env = {"LIST": "b", "HAD": "0"}
    shown = rows(local, *words, env=env)
    assert {name: row["assumes"] for name, row in shown.items() if "RANKENV" not in name} == {
        "LIST": "LIST", "COPY": "LIST", "HAD": "HAD", "LACKED": "LACKED", "OWN": None,
        "FROM_RULES": None}
    text = lines(local, *words, env=env)
    assert "COPY=a:b # command line: template; assumes this shell's LIST" in text
    assert "HAD=0 # inherited; assumed from this shell" in text
    assert "--from RECORD" in text[-1]
