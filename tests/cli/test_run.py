"""rankenv before a command changes nothing else, and refuses what can't work."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest

from support.hooks import published
from support.process import wait_for

RUN = ["rankenv", "--allow-missing", "A=1"]
MARKER = signal.SIGRTMAX - 1


def state(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0]
    return "Z"


def start_counter(local, *between):
    """Returns the job, and the pid of the command in it."""
    job = local.start(*RUN, *between, "signals")
    pid = int(wait_for(lambda: re.match(r"ready (\d+)\n", job.stdout), "the command")[1])
    return job, pid


@pytest.mark.parametrize("send, between", [(os.kill, []), (os.killpg, []), (os.killpg, ["setsid"])],
                         ids=["alone", "group", "group that the command has left"])
def test_a_signal_arrives_exactly_once(local, send, between):
    job, _ = start_counter(local, *between)
    expected = []
    for name in "HUP INT QUIT TERM USR1 USR2 PIPE ALRM WINCH TSTP CONT XCPU RTMIN".split() * 3:
        # The marker goes only after the first copy came, or a second could merge with it.
        for sender, number in (send, getattr(signal, f"SIG{name}")), (os.kill, MARKER):
            sender(job.pid, number)
            expected.append(str(int(number)))
            wait_for(lambda: len(job.stdout.split()[2:]) >= len(expected), name)
    job.signal(signal.SIGRTMAX)
    assert job.wait().ok().stdout.split()[2:] == expected


def test_a_signal_for_the_commands_parent_reaches_the_caller(local):
    child = 'trap "echo bounced; exit" USR1; kill -USR1 $PPID; until [ -e seen ]; do :; done'
    result = local.sh('trap "echo told; touch seen" USR1; "$@" & wait; wait',
                      *RUN, "bash", "-c", child)
    assert result.stdout == "told\n"


def test_the_command_ends_when_rankenv_is_killed(local):
    job, pid = start_counter(local)
    job.signal(signal.SIGKILL)
    wait_for(lambda: state(pid) == "Z" and not local.processes("signal-witness"), "their end")
    wait_for(lambda: not local.run("rankenv", "list").ok().stdout, "the map's end")


def test_a_debugger_can_stop_and_continue_the_command(local):
    job, pid = start_counter(local)
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: state(pid) == "T", "the stop")
    os.kill(pid, signal.SIGCONT)
    job.signal(signal.SIGRTMAX)
    job.wait().ok()


class Terminal:
    """An interactive bash on a pseudo-terminal."""

    def __init__(self, local):
        self.fd, slave = pty.openpty()
        self._unread = ""
        self.job = local.start(
            "sh", "-c", "exec setsid --ctty --wait bash --norc --noediting -i >&0 2>&0",
            stdin=slave, env={"PS1": "prompt> "})
        os.close(slave)
        self.expect("prompt> ")

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, pattern):
        """Returns the match, whose `string` begins where the last one ended."""
        while not (found := re.search(pattern, self._unread)):
            assert select.select([self.fd], [], [], 30)[0], f"no {pattern} in {self._unread!r}"
            self._unread += os.read(self.fd, 4096).decode()
        self._unread = self._unread[found.end():]
        return found


@pytest.fixture
def terminal(local):
    terminal = Terminal(local)
    yield terminal
    local.kill(local.processes("bash"))
    with contextlib.suppress(OSError):
        os.close(terminal.fd)


def test_ctrl_c_arrives_once(local, terminal):
    terminal.type(" ".join(RUN) + " signals\n")
    terminal.expect(r"ready \d+\r\n")
    for _ in range(3):
        terminal.type("\x03")
        terminal.expect(r"2\r\n")
        local.kill([p for p in local.processes("rankenv") if p.name == "rankenv"], MARKER)
        assert terminal.expect(r"(\d+)\r\n")[1] == str(MARKER)
    local.kill(local.processes("signals"), signal.SIGRTMAX)


def test_ctrl_c_ends_a_loop_in_a_script(local, terminal):
    local.script("loop", "for i in 1 2; do rankenv A=1 sh -c 'echo turn; exec sleep 60'; done")
    terminal.type("./loop\n")
    terminal.expect("turn")
    terminal.type("\x03")
    assert "turn" not in terminal.expect("prompt> ").string
    terminal.type("echo status=$?\n")
    terminal.expect("status=130")


def test_ctrl_z_bg_and_fg(local, terminal):
    terminal.type("set -b; " + " ".join(RUN) + " sed -u 's/^/got /; 3q7'\none\n")
    terminal.expect("got one")
    terminal.type("\x1a")
    terminal.expect(r"(?s)Stopped.*prompt> ")
    assert [state(p.pid) for p in local.processes("sed")] == ["T"]
    terminal.type("fg\ntwo\n")
    terminal.expect("got two")
    terminal.type("\x1a")
    terminal.expect(r"(?s)Stopped.*prompt> ")
    terminal.type("bg\n")
    terminal.expect("Stopped")  # by reading from the background
    terminal.type("fg; echo status=$?\nthree\n")
    terminal.expect(r"(?s)got three.*status=7")


def test_hangup_ends_it_unless_under_nohup(local, terminal):
    run = " ".join(RUN)
    waiter = "sh -c 'touch up; until [ -e go ]; do sleep 0.05; done; echo survived'"
    terminal.type(f"nohup {run} {waiter} &\n{run} tail -f /dev/null\n")
    wait_for(lambda: local.processes("tail") and local.path("up").exists(), "both commands")
    os.close(terminal.fd)
    terminal.fd = -1
    wait_for(lambda: not local.processes("tail"), "the hangup")
    local.write("go", "")
    wait_for(lambda: "survived" in local.read("nohup.out"), "the one under nohup")


@pytest.mark.parametrize("setup", [
    "", "exec <&-", "exec >&-", "exec 2>&-", "exec <&- >&- 2>&-", "exec 3</dev/null 77>extra",
    "umask 027; ulimit -Sn 99; cd /usr"])
def test_the_command_inherits_what_it_would_without_rankenv(local, setup):
    look = """for fd in $(seq 0 99); do [ -e /proc/$$/fd/$fd ] && open="$open $fd"; done
        group=$(cut -d' ' -f5 /proc/$$/stat)
        echo "$open; $(umask) $(ulimit -n) $PWD $((group == $1))" >"$0" """
    for name, prefix in ("bare", []), ("ours", RUN):
        local.sh(f'{setup}\nexec "$@" $$', *prefix, "sh", "-c", look, local.path(name)).ok()
    assert local.read("ours") == local.read("bare")


def test_blocked_and_ignored_signals_are_inherited(local):
    setup = ["env", "--ignore-signal=HUP,CHLD,PIPE", "--block-signal=USR1,TERM"]
    look = ["grep", "^Sig[BI]", "/proc/self/status"]
    assert local.run(*setup, *RUN, *look).ok().stdout == local.run(*setup, *look).ok().stdout


@pytest.mark.parametrize("fd", [1, 5])
def test_a_pipe_ends_when_the_command_closes_it(local, fd):
    command = f"exec {fd}>&-; until [ -e ended ]; do sleep 0.02; done"
    redirect = "5>&1 >/dev/null" if fd == 5 else ""
    local.sh(f'"$@" {redirect} | (cat; touch ended)', *RUN, "sh", "-c", command, timeout=20).ok()


def test_stdin_is_the_commands_alone(local):
    result = local.sh('"$@"; cat', *RUN, "sh", "-c", 'read -r x; echo "got $x"', stdin="a\nb\n")
    assert result.ok().stdout == "got a\nb\n"


def test_a_closed_pipe_ends_the_command_as_usual(local):
    assert local.sh('"$@" | head -1; echo ${PIPESTATUS[0]}', *RUN, "yes").stdout == "y\n141\n"


def test_arguments_are_untouched(local):
    probe = local.probe()
    words = ["B=2", "--set", "", " ", "--", ":", "--help", os.fsdecode(b"\xff")]
    local.run(*RUN, *probe.command, *words, env={"OWN": "kept"}).ok()
    seen, = probe.ranks(1)
    assert seen.argv == [*probe.command, *words]
    assert seen.env["OWN"] == "kept" and "B" not in seen.env


def test_values_do_not_show_in_ps(local):
    job = local.start("rankenv", "T=hush", "--set=U=hush", "--env-worker", "V:hush", "sh", "-c",
                      "echo started; exec cat", stdin=subprocess.PIPE)
    wait_for(lambda: job.stdout, "the command")
    assert not [p for p in local.processes() if "hush" in " ".join(p.argv)]


@pytest.mark.parametrize("code, status", [
    ("exit 0", 0), ("exit 1", 1), ("exit 127", 127), ("exit 255", 255), ("kill -TERM $$", 143),
    ("kill -KILL $$", 137), ("kill -INT $$", 130), ("ulimit -c 0; kill -SEGV $$", 139)])
def test_exit_status(local, code, status):
    result = local.run(*RUN, "sh", "-c", code)
    assert result.status == status
    assert result.messages() == []


@pytest.mark.parametrize("words, status, says", [
    ([], 125, "no command"),
    (["A=1"], 125, "no command"),
    (["run", "A=1", "--"], 125, "no command"),
    (["--alow-missing", "true"], 125, "did you mean --allow-missing"),
    (["--allow", "true"], 125, "unknown option --allow"),
    (["--transport", "udp", "true"], 125, "auto, tcp or pmix, not 'udp'"),
    (["--transport"], 125, "--transport needs"),
    (["-x", "NOT_SET", "true"], 125, "NOT_SET"),
    (["--on", "rank=0", "A=1", "true"], 125, "no rank took the map: true called no launcher"),
    (["A=1", "./plain"], 126, "Permission denied"),
    (["A=1", "/usr"], 126, "Is a directory"),
    (["A=1", "no-such-program"], 127, "no-such-program: command not found"),
    (["pubish", "A=1"], 127, "did you mean publish?"),
    (["version"], 127, "did you mean --version?"),
    (["A=1", "explain"], 127, "a verb comes before the rules"),
    (["plain", "true"], 127, "put -f before it"),
    (["./plain", "true"], 126, "put -f before it"),
    (["A=1", "./absent"], 127, "No such file"),
    (["A=1", ""], 127, "command not found"),
    (["A=1", "./orphan"], 127, "orphan"),
])
def test_refusals(local, words, status, says):
    local.write("plain", "true\n")
    local.write("orphan", "#!/no/such/shell\n", 0o755)
    result = local.run("rankenv", *words)
    assert (result.status, result.stdout) == (status, "")
    line, = result.stderr.splitlines()
    assert line.startswith("rankenv: ") and says in line


@pytest.mark.parametrize("name", ["RANKENV_DAEMON", "RANKENV_AUTH", "RANKENV_PORTS"])
def test_a_setting_that_means_nothing_is_refused(local, name):
    result = local.run(*RUN, "touch", "ran", env={name: "9-1"})
    assert result.status == 125 and f"{name} is " in result.stderr
    assert not local.path("ran").exists()


@pytest.mark.parametrize("words", [["--", "launch"], ["run", "launch"], ["A=1", "launch"]])
def test_only_the_first_word_is_a_verb(local, words):
    local.write("bin/launch", 'echo "mine $*"; exit 9\n', 0o755)
    result = local.run("rankenv", *words, "-n", "2",
                       env={"PATH": f"{local.folder}/bin:{local.env['PATH']}"})
    assert (result.status, result.stdout) == (9, "mine -n 2\n")


@pytest.mark.parametrize("line, refused", [
    ("qsub job.sh", True), ("bsub ./app", True), ("qsub -sync n job.sh", True),
    ("bsub -n 4 ./app -K", True), ("flux batch job.sh --wait", True), ("flux submit ./app", True),
    ("flux -p bulksubmit ./app", True), ("srun --async ./app", True),
    ("qsub -sync y job.sh", False), ("qsub -V -W block=true job.sh", False),
    ("qsub -pe mpi 4 -sync y job.sh", False), ("bsub -K ./app", False),
    ("flux submit --wait ./app", False), ("flux run ./app submit", False),
    ("srun ./app --async", False)])
@pytest.mark.parametrize("how", ["run", "publish"])
def test_a_command_that_only_queues_is_refused(local, how, line, refused):
    name, *words = line.split()
    before = RUN if how == "run" else published("A=1")
    result = local.run(*before, local.script(name, "echo queued"), *words)
    assert (result.status, result.stdout) == ((125, "") if refused else (0, "queued\n"))
    assert ("put rankenv inside the job's script" in result.stderr) == refused


def test_help_and_version(local):
    assert re.fullmatch(r"rankenv \d+\.\d+\.\d+\n", local.run("rankenv", "--version").ok().stdout)
    overview = local.run("rankenv", "--help").ok().stdout
    verbs = re.findall(r"^  ([a-z]+)  ", overview, re.MULTILINE)
    assert {"run", "publish", "withdraw", "doctor"} <= set(verbs)
    for verb in verbs:
        text = local.run("rankenv", verb, "--help").ok().stdout
        assert text.startswith(f"Usage: rankenv {verb}")
        assert max(map(len, text.splitlines())) <= 100
    assert not local.processes("rankenvd")
    assert local.sh("rankenv --help >/dev/full").status == 125
