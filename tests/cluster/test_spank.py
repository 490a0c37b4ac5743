"""The SPANK plugin, in the real Slurm."""

import re

import pytest

from support.build import SOURCE
from support.hooks import ONCE, assert_once, published
from support.process import wait_for
from support.values import VALUES, assignments, wrong_names

PLUGIN = "/usr/local/libexec/rankenv/rankenv-spank.so"


@pytest.fixture(scope="module")
def spank_lab(new_module_lab):
    lab = new_module_lab()
    lab.write("/etc/slurm/plugstack.conf", f"optional {PLUGIN}\n")
    return lab


@pytest.fixture
def lab(spank_lab):
    yield spank_lab
    spank_lab.reset()
    assert not spank_lab.take_sanitizer_reports()


@pytest.mark.parametrize("export", ["ALL", "NONE"])
def test_any_value_arrives_with_no_prolog(lab, export):
    probe = lab.probe()
    lab.run("rankenv", *assignments(VALUES), "--on", "rank=1", "LINES=other\nlines", "srun",
            f"--export={export}", "-N2", "/usr/local/bin/probe", *probe.command[1:]).ok()
    first, second = sorted(probe.ranks(2), key=lambda rank: rank.env["RANKENV_RANK"])
    assert wrong_names(first.env, VALUES) == []
    assert wrong_names(second.env, {**VALUES, "LINES": "other\nlines"}) == []
    assert "SLURM_SCRIPT_CONTEXT" not in first.env, "Slurm sets it when it runs a prolog"


def test_it_stays_out_of_jobs_that_have_no_map(lab):
    assert "rankenv" not in lab.run("srun", "-N2", "env").ok().stdout.lower()
    lab.run("sbatch", "--wait", "-o", "out", "--wrap", "env; srun env").ok()
    assert "rankenv" not in lab.read("out").lower()
    assert lab.processes("rankenv") == []


def test_srun_takes_a_map_file_and_works_as_the_user(lab):
    lab.write("job.env", "A='x,y'\nprepend P=/once\n")
    inner = "echo $A $P; srun --overlap -N1 -n1 printenv P"
    result = lab.run("srun", "--rankenv=job.env", "-w", "n2", "sh", "-c", inner).ok()
    assert result.stdout == "x,y /once\n/once\n"
    assert {process.uid for process in lab.processes("rankenv")} <= {lab.uids["alice"]}
    assert lab.run("srun", "--rankenv", "job.env", "sh", "-c", "exit 3").status == 3
    lab.assert_nothing_left()


def test_sbatch_gives_the_map_to_every_launcher_of_the_script(lab):
    lab.shorten_linger()
    lab.write("job.env", "prepend P=/once\nforward FROM_SHELL\n")
    script = lab.script("job", """#SBATCH --rankenv=job.env
echo "script: $P"
srun printenv P FROM_SHELL
mpiexec.hydra -n 2 printenv P
rankenv list --names | wc -l
touch ended""")
    lab.run("sbatch", "-N2", "-o", "out", "-e", "err", script, env={"FROM_SHELL": "sent"}).ok()
    wait_for(lab.path("ended").exists, "the job", 120)
    assert sorted(lab.read("out").splitlines()) == [*["/once"] * 4, "1", "script: ", "sent", "sent"]
    # srun may say there that it waits for the step before it.
    assert "rankenv" not in lab.read("err")
    lab.assert_nothing_left()


@pytest.mark.parametrize("command", [["srun"], ["sbatch", "--wrap"]])
def test_a_bad_file_is_refused_before_anything_is_queued(lab, command):
    lab.write("bad.env", "A=1\nprepnd P=2\n")
    result = lab.run(command[0], "--rankenv=bad.env", *command[1:], "true")
    assert result.status == 125 and "bad.env:2:" in result.stderr
    assert lab.run("squeue", "--noheader").ok().stdout == ""


def test_a_task_that_cannot_take_its_map_does_not_start_and_ends_the_step(lab):
    result = lab.sh('eval "$(rankenv publish --on rank=1 --template \'X=$UNSET\')"\n'
                    "srun -N2 sh -c 'touch ran.$SLURM_PROCID; sleep 600'")
    assert result.status != 0
    assert "rank 1: template X reads UNSET" in result.stderr
    assert not lab.path("ran.1").exists()


def test_the_users_own_prolog_still_runs_before_the_map(lab):
    prolog = lab.script("prolog", "echo export A=prolog; echo export B=prolog")
    result = lab.run("rankenv", "A=map", "srun", f"--task-prolog={prolog}", "printenv", "A", "B")
    assert result.ok().stdout == "map\nprolog\n"


@pytest.mark.parametrize("hook", ["auto", "prolog"])
def test_the_plugin_and_sruns_own_hook_apply_a_map_once(lab, hook):
    probe = lab.probe()
    lab.run("rankenv", *ONCE, "srun", "-N2", *probe.command, env={"RANKENV_SRUN_HOOK": hook}).ok()
    assert_once(probe.ranks(2))


def test_it_delivers_a_map_whose_hook_was_displaced(lab):
    result = lab.run(*published("A=1"), "eval",
                     "unset LD_AUDIT SLURM_TASK_PROLOG; srun -w n2 printenv A")
    assert result.ok().stdout == "1\n"


@pytest.mark.parametrize("options", [[], ["--export=NONE"], ["--export=MINE"]], ids=str)
def test_sbatch_reads_the_file_when_the_job_starts_whatever_it_exports(lab, options):
    lab.write("job.env", "A=submitted\nB=submitted\n")
    script = lab.script("job", """echo "$MINE/$OTHER/$(env | grep -c -e PENDING -e SPANK_RUN)"
        /usr/bin/mpiexec.hydra -launcher fork -n 1 sh -c 'echo $A/$B'; touch ended""")
    lab.run("sbatch", "--test-only", "--rankenv=job.env", *options, script).ok()
    job = lab.run("sbatch", "--parsable", "--hold", "-o", "out", "--rankenv=job.env", *options,
                  script, env={"MINE": "m", "OTHER": "o"}).ok().stdout.strip()
    lab.write("job.env", "A=started\n")
    lab.run("scontrol", "release", job).ok()
    wait_for(lab.path("ended").exists, "the job", 120)
    exported = {"": "m/o", "--export=NONE": "/", "--export=MINE": "m/"}["".join(options)]
    assert lab.read("out") == f"{exported}/0\nstarted/\n"


def test_a_script_on_stdin_is_refused_only_with_export(lab):
    lab.write("job.env", "A=1\n")
    script = "#!/bin/sh\nsrun /usr/bin/printenv A\n"
    lab.run("sbatch", "--wait", "-o", "plain", "--rankenv=job.env", stdin=script).ok()
    refused = lab.run("sbatch", "--rankenv=job.env", "--export=NONE", stdin=script)
    assert refused.status == 125 and "use rankenv -f FILE sbatch" in refused.stderr, refused
    lab.run("rankenv", "-f", "job.env", "sbatch", "--wait", "-o", "advised", "--export=NONE",
            stdin=script).ok()
    assert lab.read("plain") == lab.read("advised") == "1\n"


@pytest.fixture(scope="module")
def upgraded_lab(new_module_lab):
    """It has the line from the manual, and on n2 a plugin for another release of Slurm."""
    lab = new_module_lab(2, ssh=False)
    [line] = re.findall(r"^    (\w+) /usr/libexec/rankenv/rankenv-spank.so$",
                        (SOURCE / "docs/admin.md").read_text(), re.M)
    lab.write("/etc/slurm/plugstack.conf", f"{line} {PLUGIN}\n")
    lab.run("mount", "--bind", "/usr/local/bin/libspank_old.so", PLUGIN, node="n2",
            user="root").ok()
    return lab


@pytest.mark.parametrize("head", ["n1", "n2"])
@pytest.mark.parametrize("hook", ["auto", "prolog"])
def test_after_an_upgrade_of_slurm_steps_run_with_their_maps(upgraded_lab, head, hook):
    upgraded_lab.run("srun", "-N2", "true", node=head).ok()
    probe = upgraded_lab.probe()
    upgraded_lab.run(*published(*ONCE), "srun", "-N2", *probe.command, node=head,
                     env={"RANKENV_SRUN_HOOK": hook}).ok()
    assert_once(probe.ranks(2))


@pytest.mark.parametrize("before, options", [([], []), ([], ["--export=NONE"]),
                                             (["rankenv", "B=1"], [])], ids=str)
def test_after_an_upgrade_of_slurm_a_job_that_needs_the_plugin_does_not_start(
        upgraded_lab, before, options):
    lab = upgraded_lab
    lab.new_folder()
    lab.write("job.env", "A=1\n")
    job = ["--wait", "-w", "n2", "-o", "out", *options, "--wrap", "echo ran with $A"]
    assert lab.run(*before, "sbatch", "--rankenv=job.env", *job).status == 125
    [line] = [line for line in lab.read("out").splitlines() if "rankenv: " in line]
    assert "rankenv -f FILE sbatch" in line and "ran" not in lab.read("out").split()
    lab.run("rankenv", "-f", "job.env", "sbatch", *job).ok()
    assert lab.read("out").endswith("ran with 1\n")
