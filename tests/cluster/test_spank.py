"""The SPANK plugin, in the real Slurm."""

import pytest

from support.process import wait_for
from support.values import VALUES, assignments, wrong_names

PLUGIN = "/usr/local/libexec/rankenv/rankenv-spank.so"


@pytest.fixture(scope="module")
def spank_lab(new_module_lab):
    lab = new_module_lab()
    # "optional" is the harder case: Slurm then ignores the plugin's errors.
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
