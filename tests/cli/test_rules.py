"""Rules on a command line, files that name files, and presets. tests/unit has what rules mean."""

import json
import os

import pytest

from support.explain import explained
from support.values import VALUES, assignments, wrong_names


def refusal(local, *words, **options):
    result = local.run("rankenv", "explain", *words, **options)
    assert result.status == 125, result
    [line] = result.stderr.splitlines()
    return line


def test_spellings_of_options(local):
    assert explained(local, "A=1", "--set", "B=-2", "--set=C=3", "-xD", "-x", "E=5", "--env=F",
                     env={"D": "4", "F": "6"}) == {
        "A": "1", "B": "-2", "C": "3", "D": "4", "E": "5", "F": "6"}


@pytest.mark.parametrize("words, cause", [
    (["--prepnd", "A=hunter2"], "unknown option --prepnd; did you mean --prepend?"),
    (["--temp=A=hunter2"], "unknown option --temp; did you mean --template?"),
    (["-forward", "A"], "unknown option -forward; did you mean --forward?"),
    (["--export=A=hunter2"], "unknown option --export; did you mean --set?"),
    (["-u", "A"], "unknown option -u; did you mean --unset?"),
    (["-np", "2"], "unknown option -np; see rankenv explain --help"),
    (["-x", "HOME,PATH"], "forward each name by itself"),
    (["--set"], "--set needs NAME=VALUE after it"),
    (["--set", "hunter2"], "the = is missing"),
    (["--clean=yes"], "--clean takes no value"),
    (["--env-server", "hunter2"], "env-server takes NAME:VALUE"),
    (["--env", "ABSENT"], "can't forward ABSENT: it is not set here; export it first"),
    (["--on", "hots=n1"], "unknown scope 'hots'; did you mean host?"),
    (["--preset", "pytorch"], "unknown preset 'pytorch'; did you mean torch?"),
    (["--preset", "zzz"], "dmlc, gpu, horovod, jax, nic, threads, torch, torchrun"),
    (["--preset", "../x"], "with --file"),
    (["-f", "gone.env"], "can't read gone.env: No such file"),
    (["-f", "."], "Is a directory"),
    (["-f", "/dev/zero"], "over the limit of 16 MiB"),
])
def test_mistakes_get_one_line(local, words, cause):
    line = refusal(local, *words)
    assert cause in line and "hunter2" not in line


@pytest.mark.parametrize("words, cause", [
    (["PATH+=hunter2"], "use --append"),
    (["A=hunter2.$RANKENV_RANK"], "put --template before it"),
    (["--template", "A=hunter2."], "template A has no $ in it"),
    (["--on", "rank=0", "host=hunter2", "A=1"], "host= sets a variable here"),
    (["A=1", "--on", "rank=0"], "no rule follows the last --on"),
    (["--secret", "A,B"], "--secret takes 'A,B' as one name"),
    (["A=1", "-x", "A_* B_*"], "--forward takes 'A_* B_*' as one name"),
])
def test_habits_that_mean_something_else_draw_a_warning(local, words, cause):
    [line] = local.run("rankenv", "explain", *words).ok().stderr.splitlines()
    assert line.startswith("rankenv: warning: ") and cause in line and "hunter2" not in line


def test_such_words_can_be_meant(local):
    words = ["--set", "A+=$RANKENV_RANK", "host=a", "--unset", r"A\,B", "-x", "B=a,b", "-x", "C,D",
             "--on", "all"]
    assert local.run("rankenv", "explain", *words, env={"C,D": "1"}).ok().stderr == ""


@pytest.mark.parametrize("words", [
    "explain a.txt", "publish a.txt", "update a.txt", "hosts a.txt", "hosts ./a.txt"])
def test_a_file_without_its_option_is_recognised(local, words):
    local.write("a.txt", "")
    [line] = local.run("rankenv", *words.split()).messages()
    assert line.endswith("; to read the file, put -f before it")


@pytest.mark.parametrize("shell, command, form", [
    ("bash", "export -p", "map"), ("sh", "export -p", "map"), ("bash", "env -0", "env0")])
def test_what_shells_dump_reads_back(local, shell, command, form):
    values = {name: value for name, value in VALUES.items() if name.isidentifier()}
    local.run("env", *assignments(values), shell, "-c", f"{command} >dump").ok()
    assert wrong_names(explained(local, "--format", form, "-f", "dump"), values) == []


def test_a_file_starts_in_its_scope_and_its_own_ends_with_it(local):
    local.write("job/a.env", "A=1\nfile b.env\nappend L=a\n[local-rank=9]\nNEVER=1\n[all]\nB=1\n")
    local.write("job/b.env", "separator ,\nformat json\nfile c.json\n[rank=9]\n")
    local.write("job/c.json", '{"L": "c"}')
    rules = ["--on", "rank=1", "-f", "job/a.env", "C=1", "--on", "all", "D=1"]
    assert explained(local, *rules, "--rank", 1) == {
        "A": "1", "L": "c:a", "B": "1", "C": "1", "D": "1"}
    assert explained(local, *rules, "--rank", 0) == {"D": "1"}


def test_errors_name_the_innermost_file(local):
    local.write("a.env", "\nfile b.env\n")
    local.write("b.env", "\n\n[rank=x]\n")
    assert refusal(local, "-f", "a.env").startswith("rankenv: b.env:3: scope rank=: 'x'")
    local.write("b.env", "file a.env\n")
    assert "does a.env name itself?" in refusal(local, "-f", "a.env")
    assert refusal(local, "-f", "-", stdin="\nfile gone").startswith("rankenv: stdin:2: can't read")


def test_warnings_are_few(local):
    text = "".join(f"A{i}=$1\n" for i in range(1000))
    lines = local.run("rankenv", "explain", "-f", "-", stdin=text).ok().stderr.splitlines()
    assert lines[0].startswith("rankenv: warning: stdin:1: the value of A0 keeps a $")
    assert len(lines) == 21


@pytest.mark.parametrize("form, text, warning", [
    ("map", "", "stdin is empty"),
    ("docker", 'A="1"\n', "stdin:1: as in Docker, the value of A keeps its quotes"),
])
def test_a_file_that_may_be_misread_draws_a_warning(local, form, text, warning):
    result = local.run("rankenv", "explain", "A=1", "--format", form, "-f", "-", stdin=text).ok()
    assert warning in result.stderr


def test_a_map_over_arg_max_is_named_as_that(local):
    local.write("big.env", "".join(f"V{i}={'x' * 100_000}\n" for i in range(70)))
    assert "over ARG_MAX" in refusal(local, "-f", "big.env", "--secret", "*")


def test_a_users_preset_comes_first(local):
    local.write("home/.config/rankenv/presets/torch.env", "append PATHS=mine\n")
    assert explained(local, "PATHS=a", "--separator", ",", "--format", "json",
                     "--preset", "torch") == {"PATHS": "a:mine"}
    local.write("config/rankenv/presets/lab.env", "preset torch\nRANK=7\n")
    env = {"XDG_CONFIG_HOME": os.fspath(local.path("config"))}
    assert explained(local, "--preset", "lab", env=env).items() >= {
        "RANK": "7", "WORLD_SIZE": "1"}.items()


@pytest.mark.parametrize("preset, expected", [
    ("torch", "RANK=5 WORLD_SIZE=12 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 NODE_RANK=1 GROUP_RANK=1 "
              "MASTER_ADDR=fd00::1 MASTER_PORT=77 GLOO_SOCKET_IFNAME=ib0"),
    ("torchrun", "PET_NNODES=12 PET_NODE_RANK=5 PET_RDZV_ENDPOINT=[fd00::1]:77 "
                 "GLOO_SOCKET_IFNAME=ib0"),
    ("jax", "JAX_COORDINATOR_ADDRESS=[fd00::1]:77 JAX_NUM_PROCESSES=12 JAX_PROCESS_ID=5"),
    ("horovod", "HOROVOD_HOSTNAME=n2 HOROVOD_RANK=5 HOROVOD_SIZE=12 HOROVOD_LOCAL_RANK=1 "
                "HOROVOD_LOCAL_SIZE=4 HOROVOD_CROSS_RANK=1 HOROVOD_CROSS_SIZE=3"),
    ("dmlc", "DMLC_ROLE=worker DMLC_NUM_SERVER=2 DMLC_NUM_WORKER=9 DMLC_PS_ROOT_URI=fd00::1 "
             "DMLC_PS_ROOT_PORT=77"),
])
def test_our_presets(local, preset, expected):
    rank = "--rank 5 --size 12 --nodes 3 --host n2 --root-addr fd00::1 --port 77".split()
    rank += ["--interface", "ib0"]
    roles = "--role scheduler=0 --role server=1-2 --role worker=3-".split()
    assert explained(local, "--preset", preset, *roles, *rank) == dict(
        word.split("=") for word in expected.split())


def test_forwarding_copies_nothing_of_our_hooks(local):
    script = """
        eval "$(rankenv publish A=1)"
        test -n "$LD_AUDIT" && rankenv explain --json -x '*'
    """
    forwarded = {row["name"]: row["value"] for row in
                 json.loads(local.sh(script).ok().stdout)["variables"] if row["rule"] == "forward"}
    assert forwarded == {name: local.env[name] for name in ("PATH", "HOME", "LANG")}
