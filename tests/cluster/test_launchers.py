"""Each launcher's hook, in each of the ways that users call it."""

import pytest

from support import launchers
from support.hooks import (ALL_RULES, ONCE, TORCH_OPTIONS, assert_all_rules, assert_once,
                           carrier, facts, install_standin, published)
from support.lab import PATH
from support.process import wait_for
from support.system import HAS_ORTE, PRRTE_IS_FAULTY, cases_if

MARKER = "/usr/local/bin/libmarker.so"
TWO_BY_TWO = ["0 4 0 2 n1", "1 4 1 2 n1", "2 4 0 2 n2", "3 4 1 2 n2"]
PLACE = ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE", "HOST")


def these(*names):
    return pytest.mark.parametrize("launcher", names, indirect=True)


def places(launcher):
    """The command line with two slots on each of two nodes, up to -n."""
    return launcher.command()[:-2]


def configure_slurm(lab, setting):
    """The nodes take it up a little later."""
    with lab.path("/etc/slurm/slurm.conf").open("a") as settings:
        settings.write(f"{setting}\n")
    lab.run("scontrol", "reconfigure", user="root").ok()


def assert_reason_shown(result, who):
    lines = [line for line in (result.stdout + result.stderr).splitlines() if "NOT_SET" in line]
    assert len(lines) == 1 and "rankenv: " in lines[0] and f"{who}: " in lines[0], result


@pytest.mark.parametrize("launcher, options", [
    ("srun", ["--mpi=pmix"]), ("srun", ["--export=NONE"]), ("srun", ["--export", "HOME,MINE=1"]),
    ("hydra4", ["-genvnone"]), ("hydra5", ["-genvnone"]), ("intel", ["-genvnone"]),
    ("hydra4", ["-pmi-port"]), ("hydra5", ["-pmi-port"]),
    ("openmpi4", []), ("openmpi5", []), ("prterun", []), ("prun", []),
], indirect=["launcher"], ids=str)
def test_values_and_facts(lab, launcher, options):
    probe = lab.probe(linger=launcher.linger)
    program, *arguments = probe.command
    lab.run("rankenv", *ALL_RULES, *launcher.command(), *options, f"/usr/local/bin/{program}",
            *arguments, env=launcher.env).ok()
    ranks = probe.ranks(4)
    assert_all_rules(ranks)
    assert facts(ranks, *PLACE) == TWO_BY_TWO
    assert facts(ranks, "APP") == ["0"] * 4
    assert not any("libexec" in rank.env.get("PATH", "") or "LD_PRELOAD" in rank.env
                   for rank in ranks)


@these(*launchers.FROM_CONDA, "hydra4",
       *cases_if(not PRRTE_IS_FAULTY, "openmpi4", "prterun", "prun"))
def test_several_programs(lab, launcher):
    probe = lab.probe(linger=launcher.linger)
    where = places(launcher)
    again = where[-2:] if "-H" in where else []
    lab.run("rankenv", *ALL_RULES, "--on", "app=1", "SECOND=yes", *where, "-n", "1", *probe.command,
            "-n", "7", ":", *again, "-n", "3", *probe.command, env=launcher.env).ok()
    ranks = probe.ranks(4)
    assert_all_rules(ranks)
    assert facts(ranks, "RANK", "SIZE", "APP") == ["0 4 0", "1 4 1", "2 4 1", "3 4 1"]
    assert [rank.env.get("SECOND") for rank in ranks] == [None, "yes", "yes", "yes"]


@pytest.mark.parametrize("hook", ["auto", "prolog"])
@pytest.mark.parametrize("export", ["ALL", "NONE"])
@pytest.mark.every_case_sanitized
def test_either_of_sruns_hooks_carries_the_map(lab, hook, export):
    probe = lab.probe()
    program, *arguments = probe.command
    lab.run("rankenv", *ALL_RULES, "srun", f"--export={export}", "-N2", "-n4",
            f"/usr/local/bin/{program}", *arguments, env={"RANKENV_SRUN_HOOK": hook}).ok()
    ranks = probe.ranks(4)
    assert_all_rules(ranks)
    assert not any("LD_PRELOAD" in rank.env for rank in ranks)
    # Slurm sets it when it runs a prolog.
    assert {"SLURM_SCRIPT_CONTEXT" in rank.env for rank in ranks} == {hook == "prolog"}


def test_only_a_prolog_needs_a_value_with_a_newline_to_be_the_same_in_all_ranks(lab):
    probe = lab.probe()
    command = ["rankenv", "--template", "LINES=rank\n$RANKENV_RANK", "srun", "-n2", *probe.command]
    refused = lab.run(*command, env={"RANKENV_SRUN_HOOK": "prolog"})
    assert refused.status == 125 and "can't carry LINES" in refused.stderr, refused
    assert probe.ranks() == []
    lab.run(*command).ok()
    assert sorted(rank.env["LINES"] for rank in probe.ranks()) == ["rank\n0", "rank\n1"]


def test_an_unknown_hook_for_srun_is_refused(lab):
    result = lab.run("rankenv", "A=1", "srun", "echo", "ran", env={"RANKENV_SRUN_HOOK": "prologue"})
    assert (result.status, result.stdout) == (125, "")
    assert "auto or prolog, not 'prologue'" in result.stderr


@pytest.mark.parametrize("program", ["shell", "./shell", "bin/shell", "sh", "absent", "./plain"])
def test_srun_names_the_step_and_finds_the_program_as_without_us(lab, program):
    for name in "shell", "bin/shell":
        lab.write(name, lab.path("/usr/bin/dash").read_bytes(), 0o755)
    lab.write("plain", "echo ran")
    code = "echo $0 $SLURM_JOB_NAME; squeue -h -s -j $SLURM_JOB_ID -o %j"
    bare, mapped = (lab.run(*before, "srun", program, "-c", code)
                    for before in ([], ["rankenv", "A=1"]))
    assert (mapped.status, mapped.stdout) == (bare.status, bare.stdout), mapped
    assert (bare.status == 0) == ("sh" in program), bare


def test_the_sites_task_prolog_runs_before_the_map_and_without_the_shim(new_lab):
    lab = new_lab(1, ssh=False)
    prolog = lab.script("site", 'echo "export P=site${LD_PRELOAD:-}"')
    configure_slurm(lab, f"TaskProlog={prolog}")
    wait_for(lambda: lab.run("srun", "printenv", "P").stdout == "site\n", "the new settings")
    assert lab.run("rankenv", *ONCE, "srun", "printenv", "P").ok().stdout == "map:site\n"


@these("prterun", "prun")
def test_prrte_gives_its_facts_with_no_connection_and_no_variable_of_open_mpi(lab, launcher):
    probe = lab.probe(hold=True, linger=launcher.linger)
    where = places(launcher)
    apps = ["4", *probe.command] if PRRTE_IS_FAULTY else [
        "1", *probe.command, ":", *where[-2:], "-n", "3", *probe.command]
    job = lab.start("rankenv", "A=1", *where, "-n", *apps, env=launcher.env)
    ranks = probe.wait(4)
    assert lab.processes("rankenv-facts") == []
    probe.release()
    job.wait().ok()
    assert facts(ranks, "SIZE", "APP", "LAUNCHER") == [
        "4 0 prrte", *["4 0 prrte" if PRRTE_IS_FAULTY else "4 1 prrte"] * 3]
    assert {name for rank in ranks for name in rank.env
            if name.startswith("OMPI_") or "BORROWED" in name} == {"OMPI_MCA_orte_fork_agent"}


@these("prun")
def test_a_late_rank_that_asks_pmix_for_its_facts_spoils_no_fence(lab, launcher):
    """Its peers are in MPI_Init by then, and stay there alone for a while."""
    late = lab.script("late", """[ $PMIX_RANK != 3 ] || sleep 2
        exec /usr/local/bin/rankenv exec --template 'ADDEND=$RANKENV_SIZE' \\
          bash -c '[ $PMIX_RANK != 3 ] || sleep 1; exec "$@"' bash "$@" """)
    lab.run(*launcher.command(), late, *launcher.mpi_program("allreduce"), f"{lab.folder}/sum",
            env=launcher.env).ok()
    assert lab.read("sum") == "size 4 sum 26\n"
    lab.assert_nothing_left()


@pytest.mark.parametrize("gap, more, by_prolog", [
    (" ", 0, False), (" \\\n", 0, True), (" ", 121, True)], ids=["plain", "continued", "long"])
def test_srun_multi_prog(lab, gap, more, by_prolog):
    probe = lab.probe()
    command = " ".join(probe.command)
    lab.write("programs", f"# 1 no\n\n  0\t{command} 'one %t'\n* {command}{gap}rest%t")
    lab.run("rankenv", *ALL_RULES, "srun", "-N2", "-n4", "--ntasks-per-node=2", "--multi-prog",
            "programs", "all", *["word"] * more).ok()
    ranks = probe.ranks(4)
    assert_all_rules(ranks)
    assert facts(ranks, *PLACE) == TWO_BY_TWO
    assert facts(ranks, "APP") == ["?"] * 4
    assert [rank.argv[2:] for rank in ranks] == [
        [first, "all", *["word"] * more] for first in ("one %t", "rest1", "rest2", "rest3")]
    assert {"SLURM_SCRIPT_CONTEXT" in rank.env for rank in ranks} == {by_prolog}


def test_a_heterogeneous_job_is_one_launch(lab):
    probe = lab.probe()
    command = [f"/usr/local/bin/{probe.command[0]}", *probe.command[1:]]
    lab.run("rankenv", *ALL_RULES, "--template", "ROOT=$RANKENV_ROOT_HOST/$RANKENV_NODES", "srun",
            "-n1", "-wn2", *command, ":", "--export=NONE", "-n", "2", "-wn3", *command).ok()
    ranks = probe.ranks(3)
    assert_all_rules(ranks)
    assert facts(ranks, *PLACE, "APP") == ["0 3 0 1 n2 0", "1 3 0 2 n3 1", "2 3 1 2 n3 1"]
    assert {rank.env["ROOT"] for rank in ranks} == {"n2/2"}
    assert len(set(facts(ranks, "LAUNCH"))) == 1


@pytest.mark.parametrize("how, around", [("run", ""), ("publish", ""),
                                         ("run", "salloc -N3 --ntasks-per-node=2")])
@pytest.mark.parametrize("hook", ["auto", "prolog"])
def test_one_failing_rank_ends_all_components(lab, how, around, hook):
    rules = ["--on", "rank=2", "--template", "X=$NOT_SET"]
    line = "srun -n1 -N1 sleep 99 : -n2 -N1 sleep 99 : -n1 -N1 sleep 99"
    # srun waits 32 s for a task that was killed as it began, and never reported its end.
    result = lab.run(*around.split(), *carrier(how, rules), *line.split(), timeout=60,
                     env={"RANKENV_SRUN_HOOK": hook})
    assert result.status != 0, result
    assert_reason_shown(result, "rank 2")


@pytest.mark.parametrize("around, line", [
    ("", "-N3 sleep 99"), ("", "-n1 sleep 99 : -n1 sleep 99 : -n1 sleep 99"),
    ("salloc -N3", "-N1 -n1 sleep 99 : -N1 -n1 sleep 99 : -N1 -n1 sleep 99")])
def test_a_failed_rank_ends_its_step_where_nothing_outlives_a_task(lab, around, line):
    """As under proctrack/cgroup, scancel gets nowhere once the task that started it has gone."""
    lab.script("bin/scancel", 'kill -0 "$SLURM_TASK_PID" && exec /usr/bin/scancel "$@"')
    result = lab.run(*around.split(), *published("--on", "rank=1", "--template", "X=$NOT_SET"),
                     "srun", *line.split(), env={"PATH": f"{lab.folder}/bin:{PATH}"})
    assert result.status != 0, result
    assert_reason_shown(result, "rank 1")


def test_a_failed_rank_that_is_alone_just_exits(lab):
    result = lab.run(*published("--template", "X=$NOT_SET"), "srun", "-n1", "true")
    assert result.status == 125, result
    assert_reason_shown(result, "rank 0")


def test_a_failed_step_is_signalled_and_not_terminated_which_could_drain_its_node(new_lab):
    lab = new_lab(1, ssh=False)
    configure_slurm(lab, "SlurmdDebug=debug2")
    log = lab.outside / "log/slurmd-n1.log"
    wait_for(lambda: lab.run("srun", "true").ok() and "RPC: REQUEST_LAUNCH" in log.read_text(),
             "the new settings")
    result = lab.run("rankenv", "--on", "rank=1", "--template", "X=$NOT_SET", "srun", "-n2",
                     "sleep", "99")
    assert result.status == 125, result
    assert "RPC: REQUEST_SIGNAL_TASKS" in log.read_text()
    assert "RPC: REQUEST_TERMINATE_TASKS" not in log.read_text()


def test_the_users_defaults_for_scancel_do_not_spare_a_failed_step(lab):
    result = lab.run("rankenv", "--on", "rank=1", "--template", "X=$NOT_SET", "srun", "-n2",
                     "sleep", "99", env={"SCANCEL_PARTITION": "other", "SQUEUE_NAMES": "other"})
    assert result.status == 125, result


@these("srun", "openmpi4", "prun", "hydra4")
def test_a_programs_own_arguments_are_not_taken_for_the_launchers(lab, launcher):
    words = ["--task-prolog", "x", "--export=NONE", "--rtos", "y", "-genvlist", "A", "orted"]
    probe = lab.probe(linger=launcher.linger)
    lab.run("rankenv", *ALL_RULES, *launcher.command({"n1": 1}), *probe.command, *words,
            env=launcher.env).ok()
    assert probe.ranks(1)[0].argv[-len(words):] == words


@these("openmpi4", "openmpi5", "prun", "hydra4", "hydra5", "intel")
def test_each_spawn_is_a_launch(lab, launcher):
    probe = lab.probe(hold=True, linger=launcher.linger)
    # These builds of MPICH can't spawn over UCX, with or without a map.
    program = ["pmi_spawn"] if "hydra" in launcher.name else launcher.mpi_program("spawn")
    # Across nodes, PRRTE 3 fails in each MPI_Comm_spawn by itself, and at times crashes of it.
    uses_prrte = launcher.mpi in ("openmpi5", launchers.MPIRUN_WITH_PRRTE)
    slots = {"n1": 6} if uses_prrte else {"n1": 3, "n2": 3}
    job = lab.start("rankenv", *ONCE, *launcher.command(slots)[:-1], "1", *program,
                    *probe.command, env=launcher.env)
    ranks = probe.wait(5)
    probe.release()
    assert job.wait().ok().messages() == []
    assert_once(ranks)
    assert sorted(facts(ranks, "RANK", "SIZE")) == ["0 1", "0 2", "0 2", "1 2", "1 2"]
    assert len(set(facts(ranks, "LAUNCH"))) == 3


@these(*launchers.ALL)
def test_the_map_sets_the_search_for_the_program_and_its_libraries(lab, launcher):
    probe = lab.probe(linger=launcher.linger)
    for folder, source, name in ("bin", "probe", "only-here"), ("lib", "libmarker.so", "libm2.so"):
        lab.write(f"{folder}/{name}", lab.path(f"/usr/local/bin/{source}").read_bytes(), 0o755)
    lab.run("rankenv", "--prepend", f"PATH={lab.folder}/bin", f"LD_LIBRARY_PATH={lab.folder}/lib",
            "LD_PRELOAD=libm2.so", *launcher.command({"n1": 1, "n2": 1}), "only-here",
            *probe.command[1:], env=launcher.env).ok()
    for rank in probe.ranks(2):
        assert (rank.env["MARKED"], rank.env["LD_PRELOAD"]) == ("only-here", "libm2.so")
        assert rank.argv[1:] == probe.command[1:]
        assert rank.env.get("OMPI_COMMAND", "only-here") == "only-here"
        assert "--program" not in rank.env.get("OMPI_ARGV", "")


@these("openmpi4", "openmpi5")
def test_the_users_path_and_forwarded_variables(lab, launcher):
    probe = lab.probe(linger=launcher.linger)
    lab.write("bin/only-here", lab.path("/usr/local/bin/probe").read_bytes(), 0o755)
    lab.run("rankenv", *ONCE, "--append", "PATH=/nowhere", *launcher.command(), "-x", "P", "--path",
            f"{lab.folder}/bin", "only-here", *probe.command[1:],
            env={**launcher.env, "P": "mine"}).ok()
    assert_once(probe.ranks(4), "map:mine")


@pytest.mark.parametrize("launcher, words", [
    *cases_if(HAS_ORTE, ("openmpi4", "--mca orte_fork_agent AGENT"),
              ("openmpi4", "OMPI_MCA_orte_fork_agent=AGENT")),
    *cases_if(not HAS_ORTE, ("openmpi4", "--runtime-options exec-agent=AGENT")),
    ("openmpi5", "--runtime-options exec-agent=AGENT"),
    ("openmpi5", "--prtemca odls_base_exec_agent AGENT"),
    ("prterun", "PRTE_MCA_runtime_options=exec-agent=AGENT"),
    ("prun", "--runtime-options error-nonzero-status,exec-agent=AGENT"),
    *cases_if(HAS_ORTE, ("prun", "--rtos=exec-agent=AGENT")),  # PRRTE 3.0.8 lacks this name
    ("intel", "-gtool AGENT:all"), ("intel", "I_MPI_GTOOL=AGENT:all"),
], indirect=["launcher"])
def test_the_users_agent_runs_with_the_map(lab, launcher, words):
    agent = lab.script("agent", 'AGENT_SAW=$P exec "$@"')
    words = words.replace("AGENT", agent, 1).split()
    variables, options = ([], words) if words[0].startswith("-") else (words, [])
    probe = lab.probe(linger=launcher.linger)
    lab.run("rankenv", *ONCE, "--append", "PATH=/nowhere", "env", *variables,
            *launcher.command({"n1": 1, "n2": 1}), *options, *probe.command, env=launcher.env).ok()
    assert_once(probe.ranks(2))
    assert [rank.env["AGENT_SAW"] for rank in probe.ranks()] == ["map", "map"]


@pytest.mark.parametrize("command", ["srun --task-prolog prolog", "srun -n1 --task-pro=./prolog",
                                     "env SLURM_TASK_PROLOG=prolog /usr/bin/srun"])
def test_the_users_task_prolog_runs_before_the_map(lab, command):
    lab.script("prolog", "echo export P=prolog; echo print hello; echo unset LANG")
    probe = lab.probe()
    result = lab.run("rankenv", *ONCE, *command.split(), *probe.command).ok()
    assert_once(probe.ranks(1), "map:prolog")
    assert result.stdout == "hello\n" and "LANG" not in probe.ranks()[0].env


@these("srun", "hydra4", "intel")
@pytest.mark.parametrize("how", ["run", "publish"])
def test_the_users_preload_replaces_ours_and_both_work(lab, launcher, how):
    probe = lab.probe()
    program, *options = launcher.command({"n1": 1, "n2": 1})
    folder, _, name = program.rpartition("/")
    # The shell that publishes was started without the shim, and sets the variable itself.
    shell = ["eval"] if how == "publish" else ["bash", "-c"]
    lab.run(*carrier(how, ONCE), *shell,
            " ".join([f"LD_PRELOAD={MARKER}", name, *options, *probe.command]),
            env={**launcher.env, "PATH": f"{folder or '/usr/bin'}:{PATH}"}).ok()
    assert_once(probe.ranks(2))
    for rank in probe.ranks():
        assert (rank.env["MARKED"], rank.env["LD_PRELOAD"]) == ("probe", MARKER)


def test_a_hook_runs_a_script_that_names_no_interpreter(lab):
    script = lab.write("bare", 'echo "$A" "$@"\n', 0o755)
    result = lab.run("rankenv", "A=1", "mpiexec.hydra", "-n", "1", script, "two words", "3")
    assert result.ok().stdout == "1 two words 3\n"


@pytest.mark.parametrize("launcher, options", [
    *((name, []) for name in launchers.ALL), ("hydra4", ["-pmi-port"])], indirect=["launcher"],
    ids=str)
@pytest.mark.parametrize("how", ["run", "publish"])
@pytest.mark.every_case_sanitized
def test_one_failing_rank_ends_its_peers_in_mpi_init(lab, launcher, options, how):
    rules = ["--on", "rank=3", "--template", "X=$NOT_SET"]
    result = lab.run(*carrier(how, rules), *launcher.command(), *options,
                     *launcher.mpi_program("allreduce"), env=launcher.env, timeout=30)
    if how == "run":
        assert result.status == 125, result
    elif launcher.name != "prun":  # which exits 0 whatever its ranks do
        assert result.status != 0, result
    assert_reason_shown(result, "n2, rank 3")
    assert "sum" not in result.stdout


def test_hydra_ends_when_a_node_lacks_the_helpers(new_lab, get_launcher):
    lab = new_lab(3, slurm=False)
    lab.run("mount", "-t", "tmpfs", "none", "/usr/local/libexec/rankenv", node="n2",
            user="root").ok()
    for launcher in map(get_launcher, ("hydra4", "hydra5", "intel")):
        sound, bare = (lab.run("rankenv", "A=1", *launcher.command({node: 1}), "echo", "ran",
                               env=launcher.env, timeout=30) for node in ("n3", "n2"))
        assert sound.ok().stdout == "ran\n"
        assert bare.status != 0 and "ran\n" not in bare.stdout, bare
        # Intel's passes on nothing from the node, and dies of SIGPIPE if it was writing to it.
        assert launcher.name == "intel" or "rankenv-exec" in bare.stderr, bare


def test_torchrun_with_and_without_python(lab):
    plain, python = lab.probe(), lab.probe()
    lab.write("train.py", "import os, sys\nos.execvp(sys.argv[1], sys.argv[1:])\n")
    options = " ".join([*TORCH_OPTIONS, "--nproc_per_node=2"])
    lab.run("rankenv", *ALL_RULES, "--preset", "torch", "bash", "-ec",
            f"torchrun {options} --master_port=29501 --no_python {' '.join(plain.command)} &"
            f"{lab.torch_python} -m torch.distributed.run {options} --master_port=29502 "
            f"train.py {' '.join(python.command)}; wait $!", timeout=120).ok()
    for probe, port in (plain, "29501"), (python, "29502"):
        ranks = probe.ranks(2)
        assert_all_rules(ranks)
        assert facts(ranks, *PLACE, "LAUNCHER") == ["0 2 0 2 n1 torchrun", "1 2 1 2 n1 torchrun"]
        assert {rank.env["MASTER_PORT"] for rank in ranks} == {port}
        assert not any("LD_PRELOAD" in rank.env for rank in ranks)


def test_the_stand_in_for_flux(lab):
    flux, probe = install_standin(lab, "flux.py", "flux"), lab.probe()
    lab.run("rankenv", *ALL_RULES, "--unset", "LANG", "--template",
            "WHERE=$RANKENV_ROOT_HOST $RANKENV_NODE_RANK/$RANKENV_NODES", flux, "run", "-N2", "-n4",
            *probe.command).ok()
    ranks = probe.ranks(4)
    assert_all_rules(ranks)
    assert facts(ranks, *PLACE) == [place.replace("n2", "n1") for place in TWO_BY_TWO]
    assert [rank.env["WHERE"] for rank in ranks] == ["n1 0/2", "n1 0/2", "n1 1/2", "n1 1/2"]
    assert not any("LANG" in rank.env or "LD_PRELOAD" in rank.env for rank in ranks)

    failed = lab.run(*published("--template", "X=$NOT_SET"), flux, "run", "-n1", "echo", "ran")
    assert (failed.status, failed.stdout) == (1, "")
    assert_reason_shown(failed, "n1, rank 0")


@pytest.mark.every_case_sanitized
def test_exec_behind_the_stand_ins_for_jsrun_and_pals(lab):
    erf = "".join(f"rank: {n}: {{ hostname: n{1 + n // 2}; cpu: {{0-0}} ; gpu: * ; mem: * }}\n"
                  for n in range(4))
    lab.write("erf", "overlapping_rs: allow\ncpu_index_using: logical\n" + erf)
    jsrun = [install_standin(lab, "jsrun.py", "jsrun"), "--erf_input", "erf"]
    pals = [install_standin(lab, "pals.sh", "mpiexec"), "-n", "2"]
    for name, command, expected in (("jsrun", jsrun, TWO_BY_TWO),
                                    ("pals", pals, ["0 2 0 2 n1", "1 2 1 2 n1"])):
        probe = lab.probe()
        lab.run("rankenv", *ALL_RULES, *command, "rankenv", "exec", *probe.command).ok()
        ranks = probe.ranks(len(expected))
        assert_all_rules(ranks)
        assert facts(ranks, *PLACE) == expected
        assert set(facts(ranks, "LAUNCHER")) == {name}


@these(*launchers.ALL)
def test_exec_learns_its_facts_with_no_map_published(lab, launcher):
    probe = lab.probe(linger=launcher.linger)
    lab.run(*launcher.command(), "/usr/local/bin/rankenv", "exec", *ONCE, *probe.command,
            env=launcher.env).ok()
    assert facts(probe.ranks(4), *PLACE) == TWO_BY_TWO
    assert_once(probe.ranks())
