"""--record, diff and explain --from, on one machine."""

import hmac
import json
import os
import pty
import signal
import stat

import pytest

from support.build import SOURCE
from support.launch import LAUNCH
from support.process import wait_for
from support.record import diff, recalled, values
from support.values import VALUES, assignments, wrong_names

SAMPLE = SOURCE / "tests/cases/record-1"
SECRETS = {"HF_TOKEN": "hunter2-named", "PLAIN_NAME": "hf_hunter2AbcdefghijklmnopqrstuvW",
           "PROXY": "http://me:hunter2@proxy", "OPTIONS": "-x --api-key hunter2",
           "EXPORTED": "ALL,OTHER=hunter2-named", "DECLARED": "hunter2-declared",
           "JOINED": "xhf_hunter2AbcdefghijklmnopqrstuvW"}
INNOCENT = {"TOKENIZERS_PARALLELISM": "false", "CACHE": "/x/hf_cache_of_all_the_models",
            "LS_COLORS": "di=01:*.key=01;31", "FLAGS": "--max-tokens 5 --keyframes=3"}


def record(local, *words, path="run.rec", ranks=3, **options):
    return local.run(*LAUNCH, "-n", ranks, "--oversubscribe", "--record", path, *words, "true",
                     **options)


def record_apart(local, path, *ranks):
    """Records ranks of one launch that inherit different variables, as nodes give them."""
    local.script("ranks", "".join(
        f"env OMPI_COMM_WORLD_RANK={number} OMPI_COMM_WORLD_SIZE={len(ranks)} PMIX_NAMESPACE=1 "
        f"OMPI_COMM_WORLD_LOCAL_RANK={number} OMPI_COMM_WORLD_LOCAL_SIZE={len(ranks)} "
        f"OMPI_MCA_orte_app_num=0 {words} $OMPI_MCA_orte_fork_agent /bin/true\n"
        for number, words in enumerate(ranks)))
    local.run("rankenv", "--record", path, "./ranks").ok()


def test_every_value_and_its_origin_is_kept_and_can_be_reproduced(local):
    local.write("m.env", "\nFROM_FILE=1\nunset GONE\n[rank=1]\nLOG=out.$RANKENV_RANK\n")
    env = {"GONE": "1", "UCX_TLS": "rc", "HF_TOKEN": "hunter2"}
    record(local, "-f", "m.env", "--forward", "HF_TOKEN", *assignments(VALUES), env=env).ok()
    assert stat.S_IMODE(local.path("run.rec").stat().st_mode) == 0o600
    assert all(json.loads(line) for line in local.path("run.rec").read_bytes().splitlines())
    shown = recalled(local, "run.rec", "--rank", 1, "--save", "again.env")
    assert wrong_names(values(shown), VALUES) == []
    origins = {name: (row["rule"], row["file"], row["line"], row["scope"])
               for name, row in shown["variables"].items()}
    assert [origins[name] for name in ("FROM_FILE", "GONE", "LOG", "UCX_TLS", "RANKENV_RANK")] == [
        ("set", "m.env", 2, None), ("unset", "m.env", 3, None), ("set", "m.env", 5, "rank=1"),
        ("inherited", None, None, None), ("fact", None, None, None)]

    probe = local.probe()
    again = ["rankenv", "exec", "-f", "again.env", *probe.command]
    assert "HF_TOKEN" in local.run(*again).messages()[0]
    local.run(*again, env={"HF_TOKEN": "new", "UCX_NET_DEVICES": "x", "EXTRA": "1"}).ok()
    [rank] = probe.ranks(1)
    assert wrong_names(rank.env, VALUES) == []
    names = ("LOG", "UCX_TLS", "HF_TOKEN", "UCX_NET_DEVICES", "EXTRA", "PMI_RANK")
    assert [rank.env.get(name) for name in names] == ["out.1", "rc", "new", None, None, None]


def test_secrets_are_kept_as_digests_that_only_their_user_can_make(local):
    words = ["--secret", "DECLARED", "--template", "BUILT=$DECLARED.$RANKENV_RANK"]
    record(local, *words, env={**SECRETS, **INNOCENT}).ok()
    assert "hunter2" not in local.read("run.rec")
    kept = values(recalled(local, "run.rec"))
    assert {name: kept[name] for name in [*SECRETS, *INNOCENT, "BUILT"]} == {
        **dict.fromkeys([*SECRETS, "BUILT"]), **INNOCENT}

    record(local, *words, path="same.rec", env={**SECRETS, **INNOCENT}).ok()
    assert diff(local, "run.rec", "same.rec") == []
    record(local, *words, path="new.rec", env={**SECRETS, **INNOCENT, "PROXY": "x://a:b@c"}).ok()
    assert diff(local, "run.rec", "new.rec")[0].startswith("PROXY <secret ")

    key = local.path("home/.local/state/rankenv/record.key")
    assert key.read_text().split()[-1] not in local.read("run.rec")
    key.unlink()
    record(local, *words, path="other.rec", env={**SECRETS, **INNOCENT}).ok()
    digests = [{json.loads(line).get("digest") for line in local.read(path).splitlines()
                if line[0] == "{"} for path in ("run.rec", "other.rec")]
    assert digests[0] & digests[1] == {None}
    result = local.run("rankenv", "diff", "run.rec", "other.rec").ok()
    assert "secrets are not compared" in result.stderr


@pytest.mark.parametrize("odd, sentence", [
    ("/x:/a:/b:/c", "also has /x, ahead of /a"),
    ("/a:/b:/c:/x:/y", "also has /x and /y, at the end"),
    ("/a:/c", "lacks /b"),
    ("/b:/a:/c", "has /b ahead of /a"),
    ("/a::/x", "also has an empty element and /x, at the end; lacks /b and /c"),
    ("/a:/b:/a:/c", None)])
def test_lists_are_compared_by_element(local, odd, sentence):
    usual = "PYTHONPATH=/a:/b:/c"
    record_apart(local, "run.rec", usual, f"PYTHONPATH={odd}", usual)
    assert [line.partition(" rank 1 ")[2] for line in diff(local, "run.rec")] == (
        [sentence] if sentence else [])


def test_the_odd_ones_come_first_and_what_is_meant_to_differ_only_with_all(local):
    record_apart(local, "run.rec", "A=1 CUDA_VISIBLE_DEVICES=0 SSH_CLIENT=a",
                 "A=1 CUDA_VISIBLE_DEVICES=1 SSH_CLIENT=b ROCR_VISIBLE_DEVICES=0",
                 "A=2 CUDA_VISIBLE_DEVICES=2 Z=$'\\e[2J\\n'",
                 "A=2 CUDA_VISIBLE_DEVICES=3 OMPI_MCA_btl=tcp prlimit --memlock=4096")
    lines = diff(local, "run.rec")
    assert [line.split()[0] for line in lines[::2]] == [
        "(limit", "OMPI_MCA_btl", "ROCR_VISIBLE_DEVICES", "Z", "A"]
    assert lines[7].startswith('"\\x1b[2J\\n" ') and lines[7].endswith(" rank 2 inherited")
    everything = " ".join(diff(local, "--all", "run.rec"))
    assert "SSH_CLIENT" in everything and "CUDA_VISIBLE_DEVICES" in everything

    printed = json.loads(local.run("rankenv", "diff", "--json", "run.rec").stdout)
    assert [(each["value"], each["ranks"], each["count"])
            for each in printed["differences"][-1]["values"]] == [("1", "0-1", 2), ("2", "2-3", 2)]


def test_a_per_rank_rule_does_not_hide_what_it_builds_on(local):
    record(local, "--template", "PATH=/r$RANKENV_RANK:$PATH").ok()
    record(local, "--template", "PATH=/r$RANKENV_RANK:$PATH", path="new.rec", ranks=2,
           env={"PATH": "/new:" + local.env["PATH"]}).ok()
    assert diff(local, "run.rec") == []
    [line] = diff(local, "run.rec", "new.rec")
    assert line.startswith("(inherited PATH) new also has /new, ahead of ")


def test_two_runs_differ_in_their_rules_and_not_in_their_job_ids(local):
    for path, job, log in [("old.rec", "4711", "a"), ("new.rec", "4802", "b")]:
        record(local, "--template", f"LOG={log}.$RANKENV_RANK", "PINNED=4711", path=path,
               env={"JOB_ID": job, "SCRATCH": f"/scratch/{job}/x"}).ok()
    assert diff(local, "old.rec", "new.rec") == [
        "LOG 'a.$RANKENV_RANK' old command line: template",
        "'b.$RANKENV_RANK' new command line: template"]


def test_colour_is_only_for_a_terminal(local):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs) as its_end:
        for env, coloured in [({"NO_COLOR": "1"}, False), ({}, True)]:
            local.sh('exec rankenv diff "$1" >&0', SAMPLE, stdin=its_end.fileno(), env=env)
            assert (b"\x1b[31meth9" in terminal.read(4096)) == coloured


def test_a_record_of_the_first_version_opens_whole(local):
    assert diff(local, SAMPLE) == [
        "NCCL_SOCKET_IFNAME ib0 n2 inherited", "eth9 n3 inherited",
        "LD_LIBRARY_PATH n3 also has /opt/old-cuda, ahead of /opt/nccl"]
    shown = recalled(local, SAMPLE, "--rank", 2)
    kept = values(shown)
    assert (shown["host"], shown["program"], shown["limits"]["stack"]) == (
        "n2", "/usr/bin/true", "8388608")
    assert [kept[name] for name in ("LOG", "PORT", "HF_TOKEN", "BYTES")] == [
        "out.2", "6002", None, "\udcff\n"]
    assert shown["variables"]["LOG"]["line"] == 1


def test_a_key_of_the_first_version_gives_the_same_digests(local):
    name, key = "0123456789abcdef", "5a" * 32
    local.write("home/.local/state/rankenv/record.key", f"rankenv-record-key 1\n{name} {key}\n")
    record(local, "A_TOKEN=hunter2").ok()
    digest = hmac.new(key.encode(), b"hunter2", "sha256").hexdigest()[:24]
    assert f'"key":"{name}"' in local.read("run.rec") and digest in local.read("run.rec")


@pytest.mark.parametrize("change, status, message", [
    (lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"), 1, None),
    (lambda text: text[:-3], 2, "is cut off"),
    (lambda text: text[:200], 2, "cut off before its first rank"),
    (lambda text: text.replace(b'{"set":1,', b'{"set":9,'), 2, "line of the record is damaged"),
    (lambda text: text + text, 2, "line of the record is damaged"),
    (lambda text: text.replace(b'_record":1', b'_record":2'), 2, "version 2"),
    (lambda text: b"A=1\n", 2, "is not a record"),
    (lambda text: b"", 2, "is empty")])
def test_a_file_that_is_not_as_it_was_written(local, change, status, message):
    local.write("run.rec", change(SAMPLE.read_bytes()))
    result = local.run("rankenv", "diff", "run.rec")
    assert result.status == status
    assert [message in line for line in result.messages()] == [True] * bool(message)


def test_ranks_that_never_reported_are_named(local):
    local.write("run.rec", b"".join(SAMPLE.read_bytes().splitlines(keepends=True)[:-1]))
    assert diff(local, "run.rec")[-1].endswith("of 4 is not in the record: refused, or not "
                                               "started yet")


def test_a_full_disk_does_not_harm_the_job(local):
    result = record(local, path="/dev/full").ok()
    assert ["No space left" in line for line in result.messages()] == [True]

    result = local.run("prlimit", "--fsize=1000", *LAUNCH, "--record", "run.rec", "echo", "ran")
    assert result.ok().stdout == "ran\n"
    assert ["is cut off" in line for line in result.messages()] == [True]
    assert "cut off" in local.run("rankenv", "diff", "run.rec").stderr


def test_a_stalled_recorder_does_not_hold_the_job_and_loses_nothing(local):
    probe = local.probe()
    pipe = os.pipe()
    job = local.start("rankenv", "--record", "run.rec", "sh", "-c", 'read go; exec "$@"', "sh",
                      *LAUNCH, "-n", 2, "--oversubscribe", *probe.command, stdin=pipe[0])
    recorder = wait_for(lambda: local.processes("rankenv-record"), "the recorder")
    local.kill(recorder, signal.SIGSTOP)
    os.write(pipe[1], b"\n")
    probe.wait(2)
    wait_for(lambda: not local.run("rankenv", "list", "--names").ok().stdout, "the map's end")
    local.kill(recorder, signal.SIGCONT)
    job.wait().ok()
    for end in pipe:
        os.close(end)
    assert recalled(local, "run.rec", "--rank", 1)["launcher"] == "native"


def test_only_a_record_is_overwritten(local):
    local.write("train.py", "print(1)\n")
    result = record(local, path="train.py")
    assert result.status == 125 and "not a record" in result.stderr
    assert local.read("train.py") == "print(1)\n"
    assert record(local, path="no/such/folder").status == 125

    local.write("run.rec", SAMPLE.read_bytes(), 0o644)
    record(local).ok()
    assert diff(local, "run.rec") == []
    assert stat.S_IMODE(local.path("run.rec").stat().st_mode) == 0o600


@pytest.mark.parametrize("old, new, name", [
    ("--on rank=0 V=1 --on rank=1 V=2", "--on rank=0 V=2 --on rank=1 V=1", "V"),
    ("--on rank=0 V=1", "--on rank=1 V=1", "V"),
    ("--template R=$RANKENV_RANK --template V=a$R", "--template R=$RANKENV_RANK --template V=b$R",
     "V"),
    ("--template V=$RANKENV_RANK --prepend V=/a", "--template V=$RANKENV_RANK --prepend V=/b", "V"),
    ("CUDA_VISIBLE_DEVICES=0", "CUDA_VISIBLE_DEVICES=1", "CUDA_VISIBLE_DEVICES")])
def test_a_change_in_per_rank_rules_shows_between_runs(local, old, new, name):
    record(local, *old.split(), path="old.rec").ok()
    record(local, *new.split(), path="new.rec").ok()
    assert diff(local, "old.rec", "new.rec")[0].split()[0] == name


@pytest.mark.parametrize("none", ["", "-1", "NoDevFiles"])
def test_a_list_with_no_gpu_is_a_difference(local, none):
    record_apart(local, "run.rec", "CUDA_VISIBLE_DEVICES=0,1", f"CUDA_VISIBLE_DEVICES={none}")
    assert len(diff(local, "run.rec")) == 2
    for path, listed in ("a", "0,1"), ("b", "2,3"), ("c", none):
        record_apart(local, path, f"CUDA_VISIBLE_DEVICES={listed}")
    assert diff(local, "a", "b") == [] and len(diff(local, "a", "c")) == 2


def test_diff_shows_what_a_same_rule_has_ended_the_launch_for(local):
    assert record(local, "--same", "X", "--on", "rank=2", "X=1").status == 125
    assert [line.split()[:2] for line in diff(local, "run.rec")][0] == ["X", "<unset>"]


def test_a_pipe_is_refused(local):
    os.mkfifo(local.path("pipe"))
    assert "not a record" in record(local, path="pipe").stderr
