"""Who took the map: what status shows, and what run makes of it."""

import json
import re
import shlex
import signal
import time

import pytest

from support.process import wait_for
from support.system import HAS_ORTE


def test_status_folds_hosts_and_ranks(lab):
    result = lab.sh("""eval "$(rankenv publish --name train T=hush)"
        rankenv status >before
        srun -N3 --ntasks-per-node=2 true
        rankenv update --on host=n2 --template 'B=$NOT_SET'
        mpiexec.hydra -hosts n2:2 -n 2 true
        rankenv status >text; rankenv status --json train""").ok()
    assert lab.read("before").splitlines()[1:] == ["no launch has taken it yet"]
    lines = lab.read("text").splitlines()
    assert re.match(r"map \w+ named train, version 2, in the private daemon on n1; ends", lines[0])
    assert re.match(r"srun launch \d+\.0, \d+s ago: 6 of 6 took the map", lines[1])
    assert lines[2] == "  n[1-3]: ranks 0-5 took version 1"
    assert re.match(r"hydra launch \w+, \d+s ago: 0 of 2 took the map", lines[3])
    assert re.match(r"  n2: ranks? [01-]+ failed: .*NOT_SET", lines[4])

    good, bad = json.loads(result.stdout[result.stdout.index("{\n"):])["launches"]
    assert [good[key] for key in ("version", "size", "took", "failed", "complete", "missing")] == \
        [1, 6, 6, 0, True, ""]
    assert sorted((r["host"], r["ranks"], r["outcome"], r["transport"]) for r in good["receipts"]) \
        == [("n1", "0-1", "took", "local"), ("n2", "2-3", "took", "tcp"),
            ("n3", "4-5", "took", "tcp")]
    assert (bad["version"], bad["complete"]) == (2, False)
    assert "NOT_SET" in bad["receipts"][0]["reason"]
    assert "hush" not in result.stdout + lab.read("text")


def test_a_scope_that_matches_no_rank_draws_a_warning(lab, launcher):
    lab.write("job.env", "[rank=3]\nA=1\n[rank=4-]\nB=1\n[host=n2]\nC=1\n")
    result = lab.run("rankenv", "-f", "job.env", "--on", "host=n3", "D=1", *launcher.command(),
                     *lab.probe(linger=launcher.linger).command, env=launcher.env).ok()
    in_file, on_line = result.messages()
    assert "warning: job.env:3: rank=4- matched no rank" in in_file
    assert "host=n3 matched no rank" in on_line


def test_a_launcher_without_the_hooks_is_noticed(lab):
    result = lab.run("rankenv", "--on", "rank=0-", "A=1", "env", "-i", "RANKENV_TICKET=",
                     "/usr/bin/srun", "-N2", "/bin/true")
    line, = result.messages()
    assert result.status == 125 and "no rank took the map" in line


@pytest.fixture(scope="module")
def bare_n2(new_module_lab):
    lab = new_module_lab()
    lab.run("mount", "-t", "tmpfs", "none", "/usr/local/libexec/rankenv", node="n2",
            user="root").ok()
    return lab


@pytest.mark.parametrize("name", ["srun", "openmpi4", "openmpi5"])
@pytest.mark.parametrize("slots", [{"n1": 2, "n2": 2}, {"n2": 2}], ids=["some", "all"])
def test_a_node_without_helpers_is_never_a_silent_miss(bare_n2, get_launcher, name, slots):
    launcher = get_launcher(name)
    probe = bare_n2.probe(linger=launcher.linger)
    result = bare_n2.run("rankenv", "A=1", *launcher.command(slots), *probe.command,
                         env=launcher.env)
    assert result.status != 0, result
    # Open MPI 5 may end before the node's own message, which has the path, has come.
    is_orte = name == "openmpi4" and HAS_ORTE
    cause = "/usr/local/libexec/rankenv/" if is_orte or name == "srun" else "n2"
    assert cause in result.stderr, result
    assert all(rank.env.get("A") == "1" for rank in probe.ranks())
    if is_orte:  # whose own status is 0
        assert result.status == 125
        assert re.search(r"(only [0-2] of 4 ranks .*|no rank) took the map.*run rankenv doctor",
                         result.messages()[-1])


def test_some_ranks_missing_is_an_error_unless_allowed(lab):
    lab.script("rank", '((SLURM_PROCID % 3)) || exec rankenv exec --ticket "$1" true')
    command = ["A=1", "sh", "-c", 'env -i RANKENV_TICKET= PATH=/usr/local/bin:/usr/bin '
               'srun -N2 -n6 ./rank "$RANKENV_TICKET"']
    strict = lab.run("rankenv", *command)
    line, = strict.messages()
    assert strict.status == 125
    assert re.search(r"only 2 of 6 ranks of srun launch \S+ took the map, not ranks 1-2,4-5", line)
    line, = lab.run("rankenv", "--allow-missing", *command).ok().messages()
    assert "warning: only 2 of 6" in line


def test_a_failed_launch_that_a_script_hides_is_noticed(lab):
    script = "srun -N2 true; rankenv update --template 'B=$NOT_SET'; srun -N2 true; exit 0"
    result = lab.run("rankenv", "A=1", "sh", "-c", script)
    assert result.status == 125
    assert "NOT_SET" in result.messages()[0] and "could not take the map" in result.messages()[-1]


def has_unread_input(lab, node):
    """Whether bytes or a connection wait at any socket of the daemon on that node."""
    sockets = lab.run("ss", "--no-header", "-atxnp", node=node).ok().stdout.splitlines()
    return any('"rankenvd"' in line and line.split()[2] != "0" for line in sockets)


@pytest.mark.parametrize("node, launch", [
    ("n1", "mpiexec.hydra -n 1"), ("n2", "srun -w n2")], ids=["hydra", "srun"])
def test_a_rank_starts_only_once_the_head_has_its_receipt(lab, node, launch):
    """Otherwise a launcher could end, and run count the receipts, while one is still under way.

    A rank sends two requests, its pull and its receipt, so strace stops it before the second.
    The hooks are off, or they would send a receipt ahead of strace.
    """
    program = lab.script("program", "touch ran")
    rank = lab.script("rank", f"""exec strace -D -o trace -e trace=sendto \\
        -e inject=sendto:error=EINTR:signal=STOP:when=2 rankenv exec --ticket "$1" {program}""")
    job = lab.start("rankenv", "A=1", "sh", "-c", "env -i RANKENV_TICKET= "
                    f'PATH=/usr/local/bin:/usr/bin {launch} {rank} "$RANKENV_TICKET"')
    wait_for(lambda: lab.path("trace").exists() and "stopped by SIGSTOP" in lab.read("trace"),
             "the rank to stop")
    head = lab.processes("rankenvd", "n1")
    lab.kill(head, signal.SIGSTOP)
    lab.kill([p for p in lab.processes("rankenv", node) if program in p.argv], signal.SIGCONT)
    wait_for(lambda: has_unread_input(lab, "n1"), "the receipt to reach the head")
    time.sleep(0.5)  # for what must not happen
    assert not lab.path("ran").exists()
    lab.kill(head, signal.SIGCONT)
    assert job.wait().ok().messages() == []
    assert lab.path("ran").exists()
    assert lab.read("trace").count("sendto(") == 3, "the pull, and two tries at the receipt"


def repeat(lab, count, command, *around, env={}):
    loop = f"for i in $(seq {count}); do rankenv A=1 {shlex.join(command)} || exit; done"
    result = lab.run(*around, "sh", "-c", loop, env=env, timeout=60 + 3 * count).ok()
    assert result.messages() == []


@pytest.mark.optional
def test_the_end_of_a_launcher_never_overtakes_its_receipts(lab):
    count = 20 if lab.build.sanitized else 100  # slow exits hide the race there anyway
    repeat(lab, 10 * count, ["mpiexec.hydra", "-n", "2", "true"])
    repeat(lab, count, ["srun", "true"], "salloc", "--quiet", "-N3", "--ntasks-per-node=2")


@pytest.mark.optional
def test_nor_under_any_launcher(lab, launcher):
    repeat(lab, 75, [*launcher.command(), "sleep", str(launcher.linger)], env=launcher.env)
