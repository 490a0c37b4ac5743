"""Maps that outlive one command, under real launchers."""

import json
import shlex
import signal

import pytest

from support import launchers
from support.process import wait_for
from support.values import VALUES, assignments, wrong_names


def publish(lab, *words):
    """Returns the variables with which a shell carries the map."""
    probe = lab.probe(static=True)
    lab.sh(f'eval "$(rankenv publish "$@")" && {shlex.join(probe.command)}', *words).ok()
    return probe.ranks(1)[0].env


def listed(lab):
    return json.loads(lab.run("rankenv", "list", "--json").ok().stdout)


def test_one_publish_serves_every_launcher_of_a_batch_script(lab, get_launcher):
    lines, probes = ['eval "$(rankenv publish --prepend LIST=once "$@")"'], []
    for launcher in map(get_launcher, launchers.MAIN):
        probes.append(lab.probe(linger=launcher.linger))
        settings = {name: value for name, value in launcher.env.items() if name != "PATH"}
        lines.append(shlex.join(["env", *assignments(settings), *launcher.command(),
                                 *probes[-1].command]))
    after = lab.probe()
    lines += ["rankenv status --json >status", 'eval "$(rankenv withdraw)"',
              shlex.join([*get_launcher("srun").command(), *after.command])]
    script = lab.script("job", "\n".join(["set -e", *lines]))

    result = lab.run("sbatch", "--wait", "-N2", "-w", "n1,n2", "--ntasks-per-node=2", "-o", "out",
                     script, *assignments(VALUES), timeout=120)
    assert result.status == 0, lab.read("out")
    for probe in probes:
        for rank in probe.ranks(4):
            assert wrong_names(rank.env, {**VALUES, "LIST": "once"}) == []
    assert [(launch["launcher"], launch["took"]) for launch
            in json.loads(lab.read("status"))["launches"]] == \
        [("srun", 4), ("openmpi", 4), ("openmpi", 4), ("hydra", 4)]
    for rank in after.ranks(4):
        assert not [name for name in rank.env if "RANKENV" in name or name == "LIST"]


@pytest.mark.parametrize("shell, evaluate", [
    ("zsh", 'eval "$(rankenv publish A=1)"'), ("tcsh", 'eval "`rankenv publish --shell csh A=1`"'),
    ("fish", "rankenv publish --shell fish A=1 | source")], ids=["zsh", "tcsh", "fish"])
def test_other_shells_carry_a_map(lab, get_launcher, shell, evaluate):
    probe = lab.probe()
    lines = [shlex.join([*get_launcher(name).command({"n2": 1}), *probe.command])
             for name in ("srun", "openmpi4", "hydra4")]
    lab.run(shell, lab.write("script", "\n".join([evaluate, *lines, ""]))).ok()
    assert [rank.env.get("A") for rank in probe.ranks(3)] == ["1"] * 3


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_map_ends_with_its_batch_job(lab, cancelled):
    script = lab.script("job", """eval "$(rankenv publish --name ours A=1)"
        srun true; touch published; until [ -e go ]; do sleep 0.05; done""")
    job = lab.run("sbatch", "--parsable", "-N2", "-w", "n1,n2", script).ok().stdout.strip()
    wait_for(lab.path("published").exists, "the job")
    assert [(entry["name"], entry["ends"]) for entry in listed(lab)] == [("ours", "job")]
    lab.run(*(["scancel", job] if cancelled else ["touch", "go"])).ok()
    wait_for(lambda: listed(lab) == [], "the map's end")


def test_a_launch_keeps_its_version_and_the_next_gets_the_new_one(lab, launcher):
    """Rank 1's node is held back at its door, so that the update falls within the launch."""
    # A cache would be one step's; a daemon that is up serves every rank there.
    lab.run("rankenv", "up", "-H", "n2").ok()
    env = {**publish(lab, "A=1"), **launcher.env}
    first, second = lab.probe(hold=True), lab.probe(linger=launcher.linger)
    held = wait_for(lambda: lab.processes("rankenvd", "n2"), "n2's daemon")
    lab.kill(held, signal.SIGSTOP)
    running = lab.start(*launcher.command({"n1": 1, "n2": 1}), *first.command, env=env)
    first.wait(1)
    lab.run("rankenv", "update", "A=2", env=env).ok()
    lab.kill(held, signal.SIGCONT)
    assert [rank.env["A"] for rank in first.wait(2)] == ["1", "1"]

    lab.run(*launcher.command({"n1": 1, "n2": 1}), *second.command, env=env).ok()
    assert [rank.env["A"] for rank in second.ranks(2)] == ["2", "2"]
    first.release()
    running.wait().ok()
    status = json.loads(lab.run("rankenv", "status", "--json", env=env).ok().stdout)
    assert [launch["version"] for launch in status["launches"]] == [1, 2]


def test_every_node_can_change_a_map_at_once(lab):
    env = publish(lab, "--name", "train", "A=1")
    lab.run("srun", "-N3", "--ntasks-per-node=4", "sh", "-c",
            "rankenv update train --append LIST=$SLURM_PROCID", env=env).ok()
    lab.run("rankenv", "edit", node="n2", env={**env, "EDITOR": "sed -i s/^A=1/A=2/"}).ok()
    values = lab.run("rankenv", "exec", "printenv", "A", "LIST", node="n3", env=env).ok().stdout
    assert values.split()[0] == "2"
    assert sorted(map(int, values.split()[1].split(":"))) == list(range(12))
    assert listed(lab)[0]["version"] == 14

    assert lab.run("rankenv", "update", "other", "A=3", node="n2", env=env).status == 125
    assert lab.run("rankenv", "update", "A=3", node="n2", user="bob", env=env).status == 125
    lab.run("rankenv", "withdraw", node="n3", env=env).ok()
    assert listed(lab) == []
    assert lab.run("rankenv", "exec", "true", node="n2", env=env).status == 125
