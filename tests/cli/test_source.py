"""--source, for scripts that need no other program. tests/cluster has modules, conda and venv."""

import json
import os

import pytest


def rules(local, code, *before, env=None):
    """The lines of the map file that the script comes to."""
    local.write("env.sh", code)
    local.run("rankenv", "explain", *before, "--source", "env.sh", "--save", "out.env",
              env=env or {}).ok()
    return sorted(local.read("out.env").splitlines()[1:])


@pytest.mark.parametrize("code, env, expected", [
    ("export A=$(echo 1); B=2; cd /", {}, ["A=1"]),
    ("export PATH=/a:$PATH:/z", {}, ["append PATH=/z", "prepend PATH=/a"]),
    ("export PYTHONPATH=/a:$PYTHONPATH", {}, ["prepend PYTHONPATH=/a"]),
    ("export MINE=$MINE:/b", {"MINE": "/a"}, ["append MINE=/b"]),
    ("export URL=$URL:80", {"URL": "http://h"}, ["URL=http://h:80"]),
    ("export PYTHONPATH=/b", {"PYTHONPATH": "/a:/b"}, ["PYTHONPATH=/b"]),
    ("export A=1; B=1; export B; C=1 true", {"A": "1", "B": "1", "C": "1"}, ["A=1", "B=1"]),
    ("unset A ONLY_ON_NODES mine", {"A": "1"}, ["unset A", "unset ONLY_ON_NODES"]),
    ("\ufeffexport A=1\r\nexport B=2\r\n", {}, ["A=1", "B=2"]),
    ("set -aeu; A=1", {}, ["A=1"]),
    ("export A=1; exit 0; export B=1", {}, ["A=1"]),
    ("trap 'echo bye' EXIT; exec 3>&-; export A=1; return", {}, ["A=1"]),
    ("sleep 600 >/dev/null 2>&1 & export A=1", {}, ["A=1"]),
    (": last; export A=$_; : too; B=$_; export B", {}, ["A=last", "B=too"]),
    (". <(echo 'false; :'); [ -f no ] && :; export A=$(false; echo $#)", {}, ["A=0"]),
    ("set +x -a; A=1; set +a; n=B; builtin export $n=1; typeset -x 'C=a b'; D=2 true",
     {"A": "1", "B": "1", "C": "a b", "D": "1"}, ["A=1", "B=1", "C='a b'"]),
    ('export A="uses TOKEN too"', {"TOKEN": "hush"}, ["A='uses TOKEN too'"]),
    ("unset http_proxy PYTHONPATH; export PYTHONPATH=/a", {},
     ["PYTHONPATH=/a", "unset http_proxy"]),
    ('[ "$0" != "$BASH_SOURCE" ] && export A=$(dirname "$0")', {}, ["A=."]),
])
def test_what_a_script_changes(local, code, env, expected):
    assert rules(local, code, env=env) == expected


def test_a_script_sees_earlier_rules(local):
    assert rules(local, "export B=$A", "A=1") == ["A=1", "B=1"]


@pytest.mark.parametrize("code, says", [
    ("exit 3", "env.sh failed with status 3"), ("return 3", "env.sh failed with status 3"),
    ("\nno-such-command\nexport A=1", "env.sh:2: this command failed with status 127"),
    ("if then", "env.sh failed with status 2"), ("exec true", "by exec or exit"),
    ("cd ${BASH_SOURCE%/*}\r\n", "Windows line ends"),
    ("f() {\nfalse; :; }; f", "env.sh:2: this command failed"),
    ("echo 'false; :' >in.sh; . ./in.sh", "in.sh:1: this command failed"),
    ("\nexport GPU=$SLURM_LOCALID", "env.sh:2: SLURM_LOCALID differs between ranks"),
    ("GPU=$((SLURM_LOCALID % 4))\nexport GPU", "env.sh:1: SLURM_LOCALID differs"),
    ("export A=\"it's ${PMI_RANK:-0}\"", "env.sh:1: PMI_RANK differs"),
    ('if [ "$SLURM_PROCID" = 0 ]; then export A=1; fi', "env.sh:1: SLURM_PROCID differs"),
    ("case $RANKENV_HOST in n1) export A=1;; esac", "env.sh:1: RANKENV_HOST differs"),
    ("f() { export A=$(expr $SLURM_NODEID + 1); }; f", "SLURM_NODEID differs"),
    ("export GPU=$LOCAL_RANK", "env.sh:1: LOCAL_RANK differs"),
    ("a=(4 6); export GPU=${a[SLURM_LOCALID]}", "SLURM_LOCALID differs"),
    ("export A=$(printenv PMI_RANK || echo 0)", "PMI_RANK differs"),
    ("echo 'A=$PMI_RANK' >in.sh; . in.sh", "in.sh:1: PMI_RANK differs"),
    ("set -u; echo $NO; :", "env.sh failed"), ("kill -KILL $$", "signal 9")])
def test_a_script_that_fails_stops_the_launch(local, code, says):
    local.write("env.sh", code)
    result = local.run("rankenv", "--source", "env.sh", "touch", "ran")
    assert result.status == 125 and says in result.messages()[0], result
    assert not local.path("ran").exists()


@pytest.mark.parametrize("earlier", ["--preset torch", "--on rank=0 LOCAL_RANK=1 --on all",
                                     "--template 'A=$RANKENV_RANK' --template 'LOCAL_RANK=$A'"])
@pytest.mark.parametrize("line", ["rankenv {} --source env.sh true",
                                  'eval "$(rankenv publish {})"; rankenv --source env.sh true'])
def test_a_script_cant_read_what_an_earlier_rule_sets_for_each_rank(local, earlier, line):
    local.write("env.sh", "export GPU=$LOCAL_RANK")
    result = local.sh(line.format(earlier))
    assert result.status == 125 and "env.sh:1: LOCAL_RANK differs" in result.stderr


def test_a_script_may_name_a_ranks_variable_without_reading_it(local):
    local.write("env.sh", """echo "rank $SLURM_PROCID"; f() { echo $SLURM_PROCID; }
        RANK=7; export A='$SLURM_PROCID' B=\\$PMI_RANK C=RANK D=$((RANK + 1))
        PATH=/x:$PATH""")
    result = local.sh("rankenv exec --template 'RANK=$RANKENV_RANK' --on rank=0 --append PATH=/y "
                      "--on all --source env.sh printenv A B C D")
    assert result.ok().stdout.split() == ["$SLURM_PROCID", "$PMI_RANK", "RANK", "8"]


@pytest.mark.parametrize("code, expected", [
    ("export CPATH=$CPATH:/x", "/own:/x"), ("export CPATH=/x:$CPATH", "/x:/own"),
    ('export CPATH="${CPATH:+$CPATH:}/x"', "/own:/x"), ("export CPATH+=:/x", "/own:/x"),
    ("export CPATH=/x${CPATH:+:$CPATH}", "/x:/own"),
    ("export CPATH=/x:$CPATH:/y", "/x:/own:/y"),
    ("export CPATH=$CPATH:/y; CPATH=/x:$CPATH", "/x:/own:/y"),
    ("export CPATH=/x:$CPATH; CPATH=$CPATH:/y", "/x:/own:/y")])
def test_a_list_that_the_head_lacks_grows_at_the_right_end(local, code, expected):
    local.write("env.sh", code)
    result = local.sh('eval "$(rankenv publish --source env.sh)"; '
                      "CPATH=/own rankenv exec printenv CPATH")
    assert result.ok().stdout == expected + "\n"


def test_it_runs_once_and_keeps_off_the_commands_input_and_output(local):
    local.write("env.sh", "echo once; cat; f() { echo \"f $1\"; }; export -f f")
    result = local.run("rankenv", "--source", "env.sh", "rankenv", "exec", "bash", "-c",
                       'f "$(cat)"', stdin="input")
    assert (result.ok().stdout, result.stderr) == ("f input\n", "once\n")


@pytest.mark.parametrize("rules, text, expected", [
    (["--source", "f"], 'set -a; [ -n "$DONE" ] || V="$V-O2" DONE=1', "-O2"),
    (["-f", "f"], "V=/x:$V", "/x")])
@pytest.mark.parametrize("between", [[], ["rankenv", "exec"]], ids=str)
def test_a_file_that_is_given_again_further_in_applies_once(local, rules, text, expected, between):
    local.write("f", text)
    result = local.run("rankenv", *rules, *between, "rankenv", *rules, "rankenv", "exec",
                       "printenv", "V")
    assert result.ok().stdout == f"{expected}\n"


def test_a_script_from_a_pipe(local):
    result = local.run("rankenv", "--source", "/dev/stdin", "printenv", "A", stdin="export A=1")
    assert result.ok().stdout == "1\n"


def test_explain_masks_what_a_script_builds_from_a_secret(local):
    local.write("env.sh", 'export HEADER="Bearer $HF_TOKEN"')
    result = local.run("rankenv", "explain", "--source", "env.sh", env={"HF_TOKEN": "hf_hush"})
    assert "HEADER=<secret>" in result.ok().stdout


def test_explain_names_the_script(local):
    local.write("in/env.sh", "export A=1")
    local.write("in/m.env", "[rank=0]\n--source env.sh\n")
    assert "# in/env.sh: set on rank=0" in local.run("rankenv", "explain", "-f", "in/m.env").stdout
    first = json.loads(local.run("rankenv", "explain", "--json", "-f", "in/m.env").stdout)
    assert (first["variables"][0]["file"], first["variables"][0]["line"]) == ("in/env.sh", None)


def test_a_saved_map_is_private_and_replaces_only_another(local):
    assert rules(local, "export A=1") == ["A=1"] and rules(local, "export A=2") == ["A=2"]
    assert local.path("out.env").stat().st_mode & 0o777 == 0o600
    assert local.run("rankenv", "explain", "A=1", "--save", "env.sh").status == 125
    assert local.read("env.sh") == "export A=2"


@pytest.mark.parametrize("name", ["outer.env", "inner.env"])
@pytest.mark.parametrize("flaw", ["owner", "mode"])
def test_only_the_users_own_files_may_run_a_script(local, name, flaw):
    if flaw == "owner" and os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    local.write("env.sh", "touch ran")
    local.write("outer.env", "file inner.env")
    local.write("inner.env", "--source env.sh")
    if flaw == "owner":
        os.chown(local.path(name), 12345, -1)
    else:
        local.path(name).chmod(0o666)
    result = local.run("rankenv", "explain", "-f", "outer.env")
    assert result.status == 125 and "inner.env:1: only a file that is yours" in result.stderr
    assert not local.path("ran").exists()
