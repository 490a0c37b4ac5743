"""rankenv edit makes a new version, and loses neither the old map nor what was typed."""

import json
import os

import pytest

from support.values import VALUES, assignments, wrong_names

NAME = "it's$mine"


@pytest.fixture
def drafts(local):
    """Publishes the map, and returns the folder that edit writes in."""
    folder = local.path("dr afts'$(touch oops)")
    folder.mkdir()
    local.env["TMPDIR"] = str(folder)
    local.run("rankenv", "publish", "--name", NAME, "A=1", "--on", "rank=0", "B=1").ok()
    return folder


def edit(local, code, name=NAME):
    return local.run("rankenv", "edit", name, env={"EDITOR": local.script("editor", code)})


def current(local):
    """The version, and its value of A."""
    status = json.loads(local.run("rankenv", "status", "--json", NAME).ok().stdout)
    value = local.run("rankenv", "exec", "--ticket", NAME, "printenv", "A").stdout
    return status["version"], value.strip()


def test_what_is_saved_is_the_next_version(local, drafts):
    assert edit(local, 'stat -c %a "$1"; sed -i s/A=1/A=2/ "$1"').ok().stdout == "600\n"
    assert current(local) == (2, "2")
    assert os.listdir(drafts) == [] and not local.path("oops").exists()


def test_no_change_makes_no_version(local, drafts):
    edit(local, 'touch "$1"').ok()
    assert current(local) == (1, "1") and os.listdir(drafts) == []


def test_values_that_are_not_touched_stay_exact(local, drafts):
    local.run("rankenv", "publish", "--name", "all", *assignments(VALUES)).ok()
    assert edit(local, 'echo NEW=1 >>"$1"', "all").ok().stderr == ""
    probe = local.probe()
    local.run("rankenv", "exec", "--ticket", "all", *probe.command).ok()
    assert wrong_names(probe.ranks(1)[0].env, {**VALUES, "NEW": "1"}) == []


@pytest.mark.parametrize("code, says, version", [
    ("""printf 'A=typed\\nbroken "line\\n' >"$1" """, ".env:2: ", 1),
    (f"""printf 'A=typed\\n[broken={"x" * 3000}]\\n' >"$1" """, ".env:2: ", 1),
    ("""echo A=typed >"$1"; exit 1""", "failed", 1),
    ("""echo A=typed >"$1"; rankenv update "$(rankenv list --names)" C=1""", "meanwhile", 2),
], ids=["syntax", "long error", "editor fails", "changed meanwhile"])
def test_a_failed_edit_keeps_both_and_says_how_to_go_on(local, drafts, code, says, version):
    result = edit(local, code)
    assert result.status == 125 and says in result.stderr
    assert current(local) == (version, "1")
    kept, = drafts.iterdir()
    assert kept.read_text().startswith("A=typed\n")

    kept.write_text("A=mended\n")
    local.sh(result.stderr[result.stderr.rindex("rankenv update"):]).ok()
    assert current(local) == (version + 1, "mended") and not local.path("oops").exists()


def test_the_text_outlives_a_map_that_ends_meanwhile(local, drafts):
    result = edit(local, 'echo A=typed >"$1"; rankenv withdraw "$(rankenv list --names)"')
    assert result.status == 125
    local.sh(result.stderr[result.stderr.rindex("rankenv publish"):]).ok()
    result = local.sh('rankenv exec --ticket "$(rankenv list --names)" printenv A')
    assert result.stdout == "typed\n"


def test_visual_comes_first_and_may_have_arguments(local, drafts):
    env = {"VISUAL": "sed -i 's/A=1/A=v/'", "EDITOR": "false"}
    local.run("rankenv", "edit", NAME, env=env).ok()
    assert current(local) == (2, "v")


def test_a_missing_editor_leaves_nothing(local, drafts):
    result = local.run("rankenv", "edit", NAME, env={"EDITOR": "no-such-editor"})
    assert result.status == 125 and "set EDITOR" in result.messages()[0]
    assert current(local) == (1, "1") and os.listdir(drafts) == []


@pytest.mark.parametrize("name", ["INT", "QUIT"])
def test_keys_that_signal_are_the_editors_own(local, drafts, name):
    edit(local, f'trap "" {name}; kill -{name} 0; echo A=2 >"$1"').ok()
    assert current(local) == (2, "2")


def test_an_unusable_tmpdir_is_named(local, drafts):
    drafts.rmdir()
    result = edit(local, "true")
    assert result.status == 125 and "set TMPDIR" in result.stderr
