"""rankenv launch on this machine, with no set-up."""

import os
import pty
import re
import select
import signal
import subprocess

import pytest

from support.launch import (ESCAPER, LAUNCH, PIECEMEAL, assert_piecemeal, await_sleepers, lines,
                            read_until, sleepers)
from support.process import wait_for
from support.values import VALUES, assignments, wrong_names

HOST = os.uname().nodename


def launch(local, *words, **options):
    return local.run(*LAUNCH, *words, **options)


def shell(local, *words, **options):
    """The last word is each rank's shell code."""
    return launch(local, *words[:-1], "sh", "-c", words[-1], **options)


def test_every_value_and_fact_reaches_every_rank(local):
    probe = local.probe(static=True)
    launch(local, "-n", 3, *assignments(VALUES), *probe.command, env={"INHERITED": "yes"}).ok()
    for number, rank in enumerate(probe.ranks(3)):
        assert wrong_names(rank.env, {
            **VALUES, "INHERITED": "yes", "RANKENV_RANK": str(number), "RANKENV_SIZE": "3",
            "RANKENV_LOCAL_RANK": str(number), "RANKENV_LOCAL_SIZE": "3", "RANKENV_HOST": HOST,
            "RANKENV_APP": "0", "RANKENV_LAUNCHER": "native"}) == []
    assert local.processes("rankenv-") == []
    assert local.run("rankenv", "list", "--json").ok().stdout.strip() == "[]"


def test_each_program_has_its_own_rules_and_folder(local):
    local.write("sub/file", "")
    show = ("sh", "-c", 'echo $RANKENV_RANK $RANKENV_APP $A ${B-none} ${PWD##*/}')
    result = launch(local, "-n", 1, "A=x", *show, ":", "-n", 2, "A=y", "B=1", "-C", "sub", *show,
                    ":", "-n", 1, *show)
    here = os.path.basename(local.folder)
    assert lines(result) == [f"0 0 x none {here}", "1 1 y 1 sub", "2 1 y 1 sub",
                             f"3 2 x none {here}"]


def test_mxnet_roles_take_one_command(local):
    result = shell(local, "-n", 5, "--preset", "dmlc", "--role", "scheduler=0", "--role",
                   "server=1-2", "--role", "worker=3-", "--env-worker", "W:a:b",
                   "echo $DMLC_ROLE $DMLC_NUM_SERVER $DMLC_NUM_WORKER $DMLC_PS_ROOT_URI "
                   "$DMLC_PS_ROOT_PORT $W")
    port = int(result.ok().stdout.split()[4])
    assert lines(result) == [f"{role} 2 2 127.0.0.1 {port}{more}" for role, more in
                             [("scheduler", "")] + [("server", "")] * 2 + [("worker", " a:b")] * 2]


def test_another_launchers_variables_are_dropped(local):
    probe = local.probe()
    stale = {"PMIX_NAMESPACE": "outer", "PMIX_SERVER_URI41": "x", "PMI_PORT": "n9:1",
             "OMPI_COMM_WORLD_RANK": "9", "SLURM_PROCID": "9"}
    kept = {"PMIX_MCA_ptl_base_verbose": "0", "CUDA_VISIBLE_DEVICES": "1"}
    launch(local, *probe.command, env={**stale, **kept}).ok()
    env = probe.ranks(1)[0].env
    assert [name for name in stale if env.get(name) == stale[name]] == []
    assert wrong_names(env, kept) == []


def test_the_program_is_found_by_the_maps_path(local):
    local.script("bin/mine", "echo mine")
    assert lines(launch(local, "--prepend", f"PATH={local.folder}/bin", "mine")) == ["mine"]


def test_a_rank_starts_clean(local):
    code = 'trap "" USR1; umask 027; ulimit -Sn 77; exec 9</dev/null; exec "$@"'
    result = local.sh(code, *LAUNCH, "sh", "-c", "umask; ulimit -n; ls /proc/$$/fd | xargs; "
                      "exec grep -E 'Sig(Blk|Ign)' /proc/self/status")
    mask, files, descriptors, *signals = result.ok().stdout.splitlines()
    assert (mask, files) == ("0027", "77")
    assert "9" not in descriptors.split()
    assert [int(line.split()[1], 16) & 0x7fffffff for line in signals] == [0, 0]


def test_a_scope_that_matches_no_rank_draws_a_warning(local):
    result = launch(local, "-n", 2, "--on", "rank=1", "A=1", "--on", "rank=5", "B=1", "true").ok()
    assert len(result.messages()) == 1 and "rank=5 matched no rank" in result.stderr


def test_a_rule_that_fails_stops_the_launch(local):
    result = launch(local, "-n", 2, "--template", "A=$NOT_SET", "touch", "ran")
    assert (result.status, len(result.messages())) == (125, 1) and "NOT_SET" in result.stderr
    assert not local.path("ran").exists()


def test_a_published_map_applies_first_and_gets_receipts(local):
    code = """eval "$(rankenv publish A=outer P=/o)" && rankenv update B=second >/dev/null 2>&1
              "$@" -n 2 --append P=/i sh -c 'echo $A $B $P ${SLURM_TASK_PROLOG-unhooked}'
              "$@" pmix_client map; echo "$RANKENV_TICKET"; rankenv status"""
    first, second, asked, ticket, *status = local.sh(code, *LAUNCH).ok().stdout.splitlines()
    assert first == second == "outer second /o:/i unhooked"
    assert asked == f"0 map {ticket.split('+')[1]} 2"
    assert "ranks 0-1 took version 2" in "\n".join(status)


def test_inside_rankenv_run(local):
    result = local.run("rankenv", "--append", "P=/o", *LAUNCH, "-n", 2, "printenv", "P")
    assert (lines(result), result.stderr) == (["/o", "/o"], "")


def test_inside_a_rank_the_map_applies_once(local):
    result = local.run("rankenv", "--append", "P=/o", "--template", "R=$RANKENV_RANK", "rankenv",
                       "exec", *LAUNCH, "-n", 2, "sh", "-c", "echo $P $R")
    assert lines(result) == ["/o 0", "/o 1"]


def test_no_process_shows_a_value(local):
    probe = local.probe(hold=True)
    local.start(*LAUNCH, "-n", 1, "A=hidden", *probe.command, ":", "-n", 1, "B=hidden",
                *probe.command)
    assert probe.wait(2)[1].env["B"] == "hidden"
    assert [p for p in local.processes() if "hidden" in " ".join(p.argv)] == []


@pytest.mark.parametrize("words, said", [
    (["-n", "0", "true"], "not a number"),
    (["-n", "99999999999", "true"], "not a number"),
    (["-n", "70000", "true"], "65,535"),
    (["-n", "2"], "no program"),
    (["-n", "1", "true", ":"], "no program given after ':'"),
    (["true", ":", "-n", "1", "true"], "each needs one"),
    (["-H", "a:1,b:1", "-n", "3", "true"], "--oversubscribe"),
    (["-H", "-oProxyCommand=x", "true"], "-oProxyCommand"),
    (["--bind", "shelf", "true"], "not one of"),
    (["--placement", "random", "true"], "not one of"),
    (["--output", "out.%x", "true"], "may follow"),
    (["--output", "out.%h", "true"], "add %r"),
    (["--output", "/dev/null/%r", "true"], "can't write /dev/null/0"),
    (["--time", "soon", "true"], "not a time"),
    (["--fanout", "1", "true"], "from 2"),
    (["-C", "nowhere", "true"], "can't enter"),
])
def test_bad_input_gets_one_line(local, words, said):
    result = launch(local, *words)
    assert (result.status, len(result.stderr.splitlines())) == (125, 1) and said in result.stderr


@pytest.mark.parametrize("words, placed", [
    ("-H a,b", "a: rank 0|b: rank 1"),
    ("-H a,b -n 5", "a: ranks 0-2|b: ranks 3-4"),
    ("-H a:2,b:2,c:2 -n 3", "a: ranks 0-1|b: rank 2"),
    ("-H a,b,a", "a: ranks 0-1|b: rank 2"),
    ("-H a:1,b:3,c:3 -n 6 --placement cyclic", "a: rank 0|b: ranks 1,3,5|c: ranks 2,4"),
    ("-H a:1,b:2 -n 5 --oversubscribe", "a: ranks 0-1|b: ranks 2-4"),
    ("-H a[1-2]:9 --ranks-per-host 2", "a1: ranks 0-1|a2: ranks 2-3"),
    ("--hostfile hosts", "a: ranks 0-1|b: rank 2"),
])
def test_placement(local, words, placed):
    local.write("hosts", "a slots=2\nb:1\n")
    shown = launch(local, "--dry-run", *words.split(), "true").ok().stdout
    assert "|".join(re.findall(r"(?m)^# (\w+: .*)", shown)) == placed


def test_binding(local):
    cpus = sorted(os.sched_getaffinity(0))
    show = ("/usr/bin/python3", "-Sc", "import os; print(*sorted(os.sched_getaffinity(0)))")
    bound = lines(launch(local, "-n", 2, "--bind", "thread", *show))
    assert len(set(map(int, bound))) == min(2, len(cpus))
    everywhere = [" ".join(map(str, cpus))]
    assert lines(launch(local, *show)) == everywhere
    assert lines(launch(local, "--bind", f"thread:{len(cpus)}", *show)) == everywhere
    for unit in ("core", "numa", "socket"):
        confined = local.run("taskset", "-c", cpus[-1], *LAUNCH, "--bind", unit, *show)
        assert lines(confined) == [str(cpus[-1])]


def test_input_goes_to_rank_0_alone(local):
    assert lines(launch(local, "-n", 2, "-l", "wc", "-c", stdin="12345")) == ["0: 5", "1: 0"]
    assert lines(launch(local, "--no-stdin", "wc", "-c", stdin="12345")) == ["0"]
    assert lines(local.sh('yes | "$@" head -1', *LAUNCH)) == ["y"]
    assert lines(local.sh('"$@" wc -c <&-', *LAUNCH)) == ["0"]


def test_labels_and_streams(local):
    result = shell(local, "-n", 11, "--label", "echo out; printf 'err\\nunended' >&2")
    assert lines(result) == [f"{rank:2}: out" for rank in range(11)]
    assert sorted(result.stderr.splitlines()) == \
        [f"{rank:2}: {text}" for rank in range(11) for text in ("err", "unended")]


def test_no_line_is_torn(local):
    assert_piecemeal(launch(local, "-n", 4, "/usr/bin/python3", "-Sc", PIECEMEAL).ok().stdout, 4)


def test_lines_of_megabytes_stay_whole(local):
    result = shell(local, "-n", 3, 'head -c 5000000 /dev/zero | tr "\\0" $RANKENV_RANK; echo')
    assert lines(result) == [digit * 5_000_000 for digit in "012"]


def test_no_byte_is_added_and_an_unended_line_spoils_no_other(local):
    result = shell(local, "-n", 2, "if [ $RANKENV_RANK = 0 ]; then printf end; touch ended; else "
                   "until [ -e ended ]; do sleep 0.02; done; echo line; fi")
    assert result.ok().stdout == "line\nend"


def test_output_files(local):
    code = "echo out $RANKENV_RANK; echo err $RANKENV_RANK >&2"
    assert shell(local, "-n", 2, "--output", "logs/%h/%r.100%%", code).ok().stdout == ""
    assert local.read(f"logs/{HOST}/1.100%") == "out 1\nerr 1\n"
    shell(local, "-n", 2, "--output", "all", "--error", "err.%r", code).ok()
    assert sorted(local.read("all").splitlines()) == ["out 0", "out 1"]
    assert local.read("err.0") == "err 0\n"


def test_output_that_cannot_be_written_fails_the_launch(local):
    result = local.sh('"$@" echo lost >/dev/full', *LAUNCH)
    assert result.status == 125 and "No space left" in result.messages()[0]


def test_a_helper_may_finish_writing_after_its_rank(local):
    helper = "read -r line; while kill -0 $$; do :; done; echo $line"
    assert lines(launch(local, "bash", "-c", f"exec > >({helper}); echo late")) == ["late"]


def test_a_helper_that_writes_for_ever_does_not_keep_the_job(local):
    local.sh('set -o pipefail; "$@" | gzip >/dev/null', *LAUNCH, "sh", "-c", "yes &").ok()


@pytest.mark.parametrize("rank", ["yes", "echo y; sleep 1000"])
def test_head_ends_the_job(local, rank):
    result = local.sh('"$@" | head -1; exit ${PIPESTATUS[0]}', *LAUNCH, "-n", 2, "sh", "-c", rank)
    assert (result.status, result.stdout, result.stderr) == (141, "y\n", "")


@pytest.mark.parametrize("program, status", [("missing", 127), ("./plain", 126)])
def test_a_program_that_cannot_run_is_reported_once(local, program, status):
    local.write("plain", "")
    result = launch(local, "-n", 4, program)
    assert (result.status, len(result.stderr.splitlines())) == (status, 1)
    assert program in result.stderr


def test_time_limit(local):
    result = shell(local, "-n", 2, "--time", "1s", "--grace", "0", "trap '' TERM; sleep 1000")
    assert result.status == 124 and "time limit" in result.messages()[0]
    assert sleepers(local) == []


def start_listening(local):
    """Each rank has a child, prints the signals that it gets, and lives on until SIGRTMAX."""
    job = local.start(*LAUNCH, "-n", 2, "--grace", "1h", "sh", "-c", "sleep 1000 & exec signals")
    wait_for(lambda: job.stdout.count("ready") == 2, "the ranks")
    await_sleepers(local, 2)
    return job


def pass_on(job, number):
    job.signal(number)
    wait_for(lambda: job.stdout.splitlines().count(str(number.value)) == 2, number.name)


def test_signals_are_passed_on_and_the_status_is_the_ranks(local):
    job = start_listening(local)
    pass_on(job, signal.SIGUSR1)
    pass_on(job, signal.SIGTERM)
    local.kill(local.processes("signals"), signal.SIGRTMAX)
    assert job.wait().ok().stderr == ""


def test_a_second_ctrl_c_does_not_wait(local):
    job = start_listening(local)
    pass_on(job, signal.SIGINT)
    job.signal(signal.SIGINT)
    assert job.wait().status == 130 and sleepers(local) == []


def test_ctrl_z_stops_the_ranks_too(local):
    def states():
        return {open(f"/proc/{p.pid}/stat").read().split()[2] for p in sleepers(local)}
    job = local.start(*LAUNCH, "-n", 2, "sleep", "1000")
    await_sleepers(local, 2)
    job.signal(signal.SIGTSTP)
    wait_for(lambda: states() == {"T"} and open(f"/proc/{job.pid}/stat").read().split()[2] == "T",
             "all to stop")
    job.signal(signal.SIGCONT)
    wait_for(lambda: states() == {"S"}, "the ranks to go on")


def test_ctrl_c_works_while_the_reader_is_stuck(local):
    os.mkfifo(local.path("fifo"))
    with open(local.path("fifo"), "r+b", buffering=0) as unread:
        job = local.start("sh", "-c", 'exec "$@" >fifo', "sh", *LAUNCH, "--grace", 0, "yes")
        wait_for(lambda: not select.select([], [unread], [], 0)[1], "the pipe to fill")
        job.signal(signal.SIGINT)
        assert job.wait().status == 130
    wait_for(lambda: not local.processes("yes"), "the rank to end")


@pytest.mark.parametrize("victims", [["rankenv"], ["rankenv-step"], ["rank-keeper"],
                                     ["rankenv", "rankenv-step"]], ids=" ".join)
def test_nothing_survives_kill_9(local, victims):
    local.path("tmp").mkdir()
    job = local.start(*LAUNCH, "-n", 2, "sh", "-c", ESCAPER, env={"TMPDIR": f"{local.folder}/tmp"})
    await_sleepers(local, 4)
    # In this order, or rankenv might end by itself before it is killed.
    running = local.processes()
    local.kill([process for name in victims for process in running if process.name == name])
    assert job.wait().status == (137 if "rankenv" in victims else 125)
    wait_for(lambda: not local.processes("rank") and not sleepers(local), "all to end")
    assert os.listdir(local.path("tmp")) == []


def test_a_prompt_shows_on_a_terminal(local):
    ours, theirs = pty.openpty()
    job = local.start("sh", "-c", 'exec "$@" >&0', "sh", *LAUNCH, "-n", 2, "sh", "-c",
                      '[ $RANKENV_RANK = 1 ] || { printf "Name? "; read x; echo "hi $x"; }',
                      stdin=theirs)
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "rb"):
        assert read_until(terminal, b"? ") == b"Name? "
        terminal.write(b"Al\n")
        job.wait().ok()
        assert read_until(terminal, b"hi Al\r\n") == b"Al\r\nhi Al\r\n"


def test_pmi1_answers_what_it_serves_and_refuses_the_rest(local):
    code = 'ask() { echo "$1" >&$PMI_FD; read -r -u $PMI_FD reply; echo "$reply"; }; '
    result = launch(local, "bash", "-c", code + "ask 'cmd=put key=k value=a b=c'; "
                    "ask cmd=barrier_in; ask 'cmd=get key=k'; ask 'cmd=get key=none'; "
                    "ask cmd=create_kvs; sleep 1000", stdin=subprocess.DEVNULL)
    assert result.stdout.splitlines()[2:4] == [
        "cmd=get_result rc=0 msg=success value=a b=c",
        "cmd=get_result rc=-1 msg=key_not_found value=unknown"]
    assert result.status == 125 and "create_kvs, which isn't served" in result.messages()[0]


def test_a_rank_that_never_joins_does_not_hang_the_others(local):
    result = launch(local, "-n", 1, "pmix_client", "fence", ":", "-n", 1, "true")
    assert result.status == 1 and f"rank 1 on {HOST} ended without" in result.messages()[0]


def test_up_on_this_machine_keeps_one_step_for_many_launches(local):
    local.run("rankenv", "up").ok()
    parents = {shell(local, "echo $PPID").ok().stdout for _ in range(6)}
    assert len(parents) < 6
    local.run("rankenv", "down").ok()
    wait_for(lambda: not local.processes("rank"), "the daemon to end")
    local.run("rankenv", "down").ok()
