"""A map applies exactly once, with the innermost launcher's facts, however launchers nest."""

import shlex

import pytest

from support.hooks import (ALL_RULES, ONCE, TORCH_OPTIONS, assert_all_rules, assert_once, facts,
                           install_standin)

ALLOCATION = ["salloc", "--quiet", "-N2", "--ntasks-per-node=2"]


def these(*names):
    return pytest.mark.parametrize("launcher", names, indirect=True)


@these("openmpi4", "openmpi5", "prterun", "hydra4", "hydra5", "intel")
def test_mpirun_in_a_slurm_allocation(lab, launcher):
    probe = lab.probe(hold=True, linger=launcher.linger)
    options = ["--bind-to", "none"] if "-H" in launcher.command() else ["-launcher", "slurm"]
    job = lab.start(*ALLOCATION, "rankenv", *ALL_RULES, launcher.program, *options, "-n", "4",
                    *probe.command, env=launcher.env)
    ranks = probe.wait(4)
    assert lab.processes("slurmstepd", "n2")
    probe.release()
    assert job.wait().ok().messages() == []
    assert_all_rules(ranks)
    assert facts(ranks, "RANK", "SIZE", "HOST") == ["0 4 n1", "1 4 n1", "2 4 n2", "3 4 n2"]


@pytest.mark.rarely_sanitized
def test_srun_torchrun(lab):
    probe = lab.probe()
    agent = lab.script("agent", f"exec torchrun {' '.join(TORCH_OPTIONS)} --nnodes=2 "
                       '--node_rank=$SLURM_NODEID --master_addr=n1 --nproc_per_node=2 "$@"')
    lab.run("rankenv", *ALL_RULES, "--template", "NODE=$RANKENV_NODE_RANK/$RANKENV_NODES", "srun",
            "-N2", agent, "--no_python", *probe.command, timeout=120).ok()
    ranks = probe.ranks(4)
    assert_all_rules(ranks)
    assert facts(ranks, "RANK", "SIZE", "LOCAL_RANK") == ["0 4 0", "1 4 1", "2 4 0", "3 4 1"]
    assert [rank.env["NODE"] for rank in ranks] == ["0/2", "0/2", "1/2", "1/2"]


@these("srun", "openmpi4", "hydra4")
def test_a_rankenv_inside_another(lab, launcher):
    probe = lab.probe()
    lab.run("rankenv", *ONCE, "A=outer", "B=outer", "rankenv", "--prepend", "P=inner", "B=inner",
            *launcher.command(), *probe.command, env=launcher.env).ok()
    assert_once(probe.ranks(4), "inner:map")
    assert {(rank.env["A"], rank.env["B"]) for rank in probe.ranks()} == {("outer", "inner")}


def test_a_rankenv_inside_a_rank(lab):
    probe = lab.probe()
    lab.run("rankenv", *ONCE, "srun", "-n1", "rankenv", "--prepend", "P=inner", "mpiexec.hydra",
            "-launcher", "fork", "-n", "2", *probe.command).ok()
    assert_once(probe.ranks(2), "inner:map")


@pytest.mark.parametrize("launcher, options", [
    ("srun", []), ("srun", ["--export=P,FIRST,PATH"]),
    ("openmpi4", ["-x", "P", "-x", "FIRST"]), ("openmpi5", ["-x", "P", "-x", "FIRST"]),
    ("prterun", ["-x", "P", "-x", "FIRST"]), ("prun", ["-x", "P", "-x", "FIRST"]),
    ("hydra4", []), ("hydra4", ["-genvlist", "P,FIRST"]), ("intel", ["-genvlist", "P,FIRST"]),
], indirect=["launcher"], ids=str)
def test_a_rank_starts_a_launcher_and_forwards_what_the_map_gave_it(lab, launcher, options):
    probe = lab.probe(hold=True, linger=launcher.linger)
    script = lab.script("inner", shlex.join([*launcher.command(), *options, *probe.command]))
    job = lab.start("rankenv", *ONCE, "rankenv", "exec", script,
                    env={**launcher.env, "P": "s3cr3t"})
    ranks = probe.wait(4)
    on_show = [process.argv for process in lab.processes()
               if process.name != "nsenter" and "s3cr3t" in " ".join(process.argv)]
    probe.release()
    job.wait().ok()
    assert_once(ranks, "map:s3cr3t")
    assert on_show == []
    assert not [name for rank in ranks for name in rank.env if "_RANKENV_UNDO" in name]


@pytest.mark.parametrize("outer, inner", [
    ("srun -n2", "mpirun.openmpi --bind-to none --oversubscribe -n 2"),
    ("mpirun.openmpi --bind-to none -H n1,n2", "mpiexec.hydra -n 2"),
    ("mpiexec.hydra -hosts n1,n2", "mpiexec.hydra -n 2"),
    ("mpiexec.hydra -hosts n1,n2", "srun -n2"),
    ("pdsh -S -R ssh -w n1,n2", "mpiexec.hydra -n 2"),
])
def test_each_rank_starts_its_own_launcher(lab, outer, inner):
    # Open MPI gives rank 1 an empty stdin, whose end Hydra must pass on before its ranks exit.
    probe = lab.probe(linger=1 if outer.startswith("mpirun") else 0)
    lab.run("rankenv", *ONCE, *outer.split(), *inner.split(), *probe.command).ok()
    ranks = probe.ranks(4)
    assert_once(ranks)
    assert facts(ranks, "RANK", "SIZE") == ["0 2", "0 2", "1 2", "1 2"]
    assert len(set(facts(ranks, "LAUNCH"))) == 2


def test_exec_inside_a_rank_adds_only_its_own_rules(lab):
    probe = lab.probe()
    lab.run("rankenv", *ONCE, "srun", "-n2", "rankenv", "exec", "--prepend", "P=own",
            *probe.command).ok()
    assert_once(probe.ranks(2), "own:map")
    assert facts(probe.ranks(), "RANK", "LAUNCHER") == ["0 srun", "1 srun"]


@pytest.mark.parametrize("around", ["rankenv RULES srun -n1", "sbatch --wait -n2 batch RULES"])
def test_exec_behind_a_launcher_without_a_hook_inside_a_rank_or_a_batch_script(lab, around):
    probe = lab.probe()
    lab.script("batch", 'rankenv "$@"')
    pals = install_standin(lab, "pals.sh", "aprun")
    before, after = around.split("RULES")
    lab.run(*before.split(), *ONCE, *after.split(), pals, "-n", "3", "rankenv", "exec", "rankenv",
            "exec", *probe.command).ok()
    assert_once(probe.ranks(3))
    assert facts(probe.ranks(), "RANK", "SIZE", "LAUNCHER") == [f"{n} 3 pals" for n in range(3)]


def test_variables_of_an_outer_launcher_without_a_hook_are_not_believed(lab):
    probe = lab.probe()
    lab.run("rankenv", *ONCE, install_standin(lab, "pals.sh", "aprun"), "-n", "1", "srun", "-n2",
            "rankenv", "exec", *probe.command).ok()
    assert facts(probe.ranks(2), "RANK", "LAUNCHER") == ["0 srun", "1 srun"]


def test_exec_in_a_batch_script_is_alone(lab):
    probe = lab.probe()
    script = lab.script("batch", 'rankenv exec "$@"')
    lab.run("sbatch", "--wait", "-n4", script, *probe.command).ok()
    assert facts(probe.ranks(1), "RANK", "SIZE", "LAUNCHER") == ["0 1 none"]


def test_sallocs_interactive_shell_is_no_rank(lab):
    probe = lab.probe()
    result = lab.run("rankenv", *ONCE, "salloc", "-n2", "srun", "--interactive", "--preserve-env",
                     "bash", "-c", 'echo "${P-none}"; /usr/bin/srun "$@"', "bash", *probe.command)
    assert result.ok().stdout == "none\n"
    assert_once(probe.ranks(2))
