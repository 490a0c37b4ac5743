"""publish, withdraw, update and list on one machine, and their code in every shell."""

import json
import os
import signal

import pytest

from support.process import wait_for

# How each shell runs what a verb prints.
SHELLS = {
    "sh": (["dash"], 'eval "$(rankenv {})"'),
    "bash": (["bash"], 'eval "$(rankenv {})"'),
    "zsh": (["zsh", "-f"], 'eval "$(rankenv {})"'),
    "tcsh": (["tcsh", "-f"], 'eval "`rankenv {} --shell csh`"'),
    "fish": (["fish", "--no-config"], "rankenv {} --shell fish | source"),
}
AWKWARD = "a  b\t'q' \"d\" $HOME `id` $(id) !! \\ \\\\ \\' * ~ {x,y} ; # & é" + os.fsdecode(b"\xff")
AGENTS = ["OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent", "SLURM_TASK_PROLOG"]


def in_shell(local, shell, steps, env):
    """Evaluates each step, and returns the environment before the first and after each."""
    command, evaluate = SHELLS[shell]
    probes = [local.probe(static=True) for _ in range(len(steps) + 1)]
    lines = [" ".join(probes[0].command)]
    for step, probe in zip(steps, probes[1:]):
        lines += [evaluate.format(step), " ".join(probe.command)]
    result = local.run(*command, local.write("script", "\n".join(lines) + "\n"), env=env).ok()
    assert result.stdout == "" and result.stderr == ""
    return [probe.ranks(1)[0].env for probe in probes]


def publish(local, *words, **options):
    return local.sh('code=$(rankenv publish "$@") && eval "$code" && printf %s "$RANKENV_TICKET"',
                    *words, **options).ok().stdout


def listed(local):
    return json.loads(local.run("rankenv", "list", "--json").ok().stdout)


def value(local, map_name, name):
    return local.run("rankenv", "exec", "--ticket", map_name, "printenv", name).stdout.rstrip("\n")


def own_settings(local, text):
    library = local.path("lib'$x!\\*.so")
    library.symlink_to(local.build.path / "libexec/rankenv/rankenv-shim.so")
    return {"PATH": f"/{text}:{local.env['PATH']}", "LD_PRELOAD": f"libm.so.6 {library}",
            **dict.fromkeys(AGENTS, f"/opt/{text}")}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("kind", ["plain", "empty", "awkward"])
def test_withdraw_leaves_the_shell_as_it_was(local, shell, kind):
    env = {"plain": {}, "empty": dict.fromkeys(["LD_PRELOAD", *AGENTS], ""),
           "awkward": own_settings(local, AWKWARD)}[kind]
    before, one, two, one_again, after = in_shell(
        local, shell, ["publish A=1", "publish B=2", "withdraw", "withdraw"], env)
    assert one["RANKENV_TICKET"] != two["RANKENV_TICKET"]
    assert (two["PATH"], two.get("LD_PRELOAD")) == (before["PATH"], before.get("LD_PRELOAD"))
    assert "A" not in two and "B" not in two
    assert one_again == one
    assert after == before
    assert listed(local) == []


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
def test_a_newline_survives(local, shell):
    before, _, after = in_shell(local, shell, ["publish A=1", "withdraw"],
                                own_settings(local, "a\nb\n"))
    assert after == before


def test_csh_refuses_a_newline_and_leaves_no_map(local):
    result = local.run("rankenv", "publish", "--shell", "tcsh", env=own_settings(local, "a\nb"))
    assert (result.status, result.stdout) == (125, "false;\n")
    assert "has a newline" in result.stderr and listed(local) == []


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("step", ["publish -f absent.env", "withdraw absent"])
def test_a_failure_survives_eval(local, shell, step):
    command, evaluate = SHELLS[shell]
    result = local.run(*command, local.write("script", evaluate.format(step) + "\n"))
    assert result.status != 0
    assert len(result.stderr.splitlines()) == 1 and "absent" in result.stderr


@pytest.mark.parametrize("redirect", [">/dev/full", ">&-"])
def test_a_map_whose_code_is_lost_is_not_kept(local, redirect):
    result = local.sh(f"rankenv publish A=1 {redirect}")
    assert result.status == 125 and len(result.messages()) == 1
    assert listed(local) == []


def test_stacked_maps_apply_outer_first(local):
    result = local.sh("""eval "$(rankenv publish A=outer --append L=1)"
        eval "$(rankenv publish A=inner --append L=2)"; rankenv exec printenv A L
        eval "$(rankenv withdraw)"; rankenv exec printenv A L""")
    assert result.ok().stdout.split() == ["inner", "1:2", "outer", "1"]


def test_stacked_maps_can_be_withdrawn_in_any_order(local):
    result = local.sh("""env | sort >before
        for name in a b c; do eval "$(rankenv publish --name $name X=$name)"; done
        for name in b c; do eval "$(rankenv withdraw $name)"; done
        rankenv exec printenv X; eval "$(rankenv withdraw a)"; env | sort | diff before -""")
    assert result.ok().stdout == "a\n"
    line, = result.messages()
    assert "builds on the one withdrawn" in line


def test_what_the_user_changes_meanwhile_stays(local):
    result = local.sh("""eval "$(rankenv publish A=1)"; PATH=/first:$PATH:/last
        export LD_PRELOAD=libm.so.6; eval "$(rankenv withdraw)"; printenv PATH LD_PRELOAD""")
    assert result.ok().stdout.split() == [f"/first:{local.env['PATH']}:/last", "libm.so.6"]


@pytest.mark.parametrize("loss", ["rankenv withdraw >/dev/null", "RANKENV_TICKET=rk1+cut"])
def test_the_shell_can_let_go_of_a_map_that_is_lost(local, loss):
    result = local.sh(f"""env | sort >before; eval "$(rankenv publish A=1)"; {loss}
        rankenv B=2 touch ran; eval "$(rankenv withdraw)"; env | sort | diff before -""").ok()
    assert 'eval "$(rankenv withdraw)"' in result.messages()[0]
    assert not local.path("ran").exists()


def test_a_map_goes_by_name_id_or_ticket(local):
    ticket = publish(local, "--name", "train", "A=1")
    other = publish(local, "A=2")
    entry, = (entry for entry in listed(local) if entry["name"] == "train")
    assert (entry["ticket"], entry["version"], entry["ends"]) == (ticket, 1, "unused")
    assert [value(local, word, "A") for word in ("train", entry["id"], ticket)] == ["1"] * 3
    rows = local.run("rankenv", "list").ok().stdout.splitlines()
    assert len(rows) == 3 and [entry["id"], "train", "1", "3"] in [row.split()[:4] for row in rows]

    assert "already have a map named" in local.run("rankenv", "publish", "--name=train").stderr
    code = local.run("rankenv", "withdraw", "train", env={"RANKENV_TICKET": other}).ok().stdout
    assert code == ""
    assert [entry["ticket"] for entry in listed(local)] == [other]
    publish(local, "--name", "train")


@pytest.mark.parametrize("words, says", [
    ("publish --name a=b", "taken for a rule"), ("publish --name -a", "taken for an option"),
    ("publish --name a\tb", "no spaces"), (f"publish --name {'n' * 256}", "at most 255"),
    ("publish --ttl 0", "such as 90s"), ("publish --ttl 5y", "such as 90s"),
    ("publish --shell cmd", "not 'cmd'"), ("publish A=1 srun", "runs no command"),
    ("withdraw", "no map is named"), ("withdraw a b", "takes one map"),
    ("update A=1", "no map is named"), ("update absent A=1", "no map named 'absent'"),
    ("status", "no map is named"), ("status rk1+cut", "ticket"), ("list a", "takes no 'a'")],
    ids=lambda words: words[:30])
def test_refusals(local, words, says):
    result = local.run("rankenv", *words.split(" "))
    line, = result.stderr.splitlines()
    assert result.status == 125 and says in line
    assert listed(local) == []


def test_a_map_ends_with_its_ttl(local):
    publish(local, "--name", "long", "--ttl", "1h30m")
    short = publish(local, "--ttl", "1s", "A=1")
    wait_for(lambda: len(listed(local)) == 1, "the short one's end")
    entry, = listed(local)
    assert (entry["name"], entry["ends"]) == ("long", "ttl")
    assert 0 <= entry["expires_at"] - entry["published_at"] - 5400 <= 1
    result = local.run("rankenv", "exec", "--ticket", short, "touch", "ran")
    assert result.status == 125 and not local.path("ran").exists()


def test_update_adds_or_replaces(local):
    ticket = publish(local, "--name", "m", "A=1", "B=1", "--on", "rank=5", "C=1")
    local.run("rankenv", "update", "A=2", env={"RANKENV_TICKET": ticket}).ok()
    assert [value(local, "m", name) for name in "AB"] == ["2", "1"]
    local.run("rankenv", "update", "m", "--replace", "-f", "-", stdin="A=3\n").ok()
    assert [value(local, "m", name) for name in "AB"] == ["3", ""]
    assert listed(local)[0]["version"] == 3


@pytest.mark.parametrize("words", [[], ["--replace"], ["A=2", "--on", "rnak=0"], ["-x", "UNSET"]])
def test_a_bad_update_changes_nothing(local, words):
    publish(local, "--name", "m", "A=1")
    result = local.run("rankenv", "update", "m", *words)
    assert result.status == 125 and len(result.messages()) == 1
    assert (listed(local)[0]["version"], value(local, "m", "A")) == (1, "1")


@pytest.mark.parametrize("words, warnings", [
    ("--on role=servre B=1", 1), ("--role worker=1- --on role=server B=1", 0),
    ("--replace --role worker=0 --on role=server B=1", 1)])
def test_an_update_is_linted_once_with_the_whole_map(local, words, warnings):
    publish(local, "--name", "m", "A=1", "--role", "server=0")
    assert len(local.run("rankenv", "update", "m", *words.split()).ok().messages()) == warnings


@pytest.mark.parametrize("words", [[], ["--replace"]])
def test_many_updates_at_once_all_count(local, words):
    publish(local, "--name", "m")
    local.sh("""for i in {1..24}; do rankenv update m "$@" --append L=$i & all+=($!); done
        for pid in "${all[@]}"; do wait $pid || exit; done""", *words).ok()
    assert listed(local)[0]["version"] == 25
    assert len(set(value(local, "m", "L").split(":"))) == (1 if words else 24)


def test_a_map_is_lost_with_its_daemon_and_says_so(local):
    ticket = publish(local, "A=1")
    local.kill(local.processes("rankenvd"), signal.SIGKILL)
    wait_for(lambda: not local.processes("rankenvd"), "the daemon's end")
    result = local.run("rankenv", "update", ticket, "A=2")
    assert result.status == 125 and "publish again" in result.stderr
