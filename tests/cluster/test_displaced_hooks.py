"""No word of a command, and no setting of the user's, takes a launcher's hook away."""

import shlex

import pytest

from support.hooks import ONCE, assert_once, carrier, facts, install_standin, published
from support.system import HAS_ORTE, cases_if

both_ways = pytest.mark.parametrize("how", ["run", "publish"])


@pytest.mark.parametrize("line", [
    "srun PROBE --runtime prted --steps 5", "srun -J orted PROBE", "srun PROBE rankenvd --node",
    "srun ./orted --linger 1 FOLDER", "ssh n2 'rsync --version; PROBE --server-port 80'",
    "ssh n2 'scp -t x; PROBE'", "ssh n2 PROBE hydra_pmi_proxy --control-port 1",
    "mpiexec.hydra -n 1 PROBE hydra_pmi_proxy --control-port 1"])
def test_no_word_changes_the_outcome(lab, line):
    probe = lab.probe()
    lab.write("orted", lab.path("/usr/local/bin/probe").read_bytes(), 0o755)
    line = line.replace("PROBE", " ".join(probe.command)).replace("FOLDER", probe.command[-1])
    lab.run(*published("A=1"), "eval", line.replace("scp -t x", "scp -t x </dev/null")).ok()
    [rank] = probe.ranks(1)
    assert rank.env["A"] == "1" and "--proxy" not in rank.argv


@pytest.mark.parametrize("launcher, options", [
    ("hydra5", "-rankmap (vector,(0,1,1)) -n=1"), ("hydra4", "-n=1"), ("srun", "-ln 1"),
], indirect=["launcher"])
def test_an_option_does_not_hide_the_apps(lab, launcher, options):
    probe = lab.probe()
    words = [*options.split(), *probe.command]
    if launcher.name != "srun":
        words += [":", "-n=1", *probe.command]
    lab.run("rankenv", "A=1", launcher.program, *words, env=launcher.env).ok()
    assert facts(probe.ranks(), "APP") == (["0"] if launcher.name == "srun" else ["0", "1"])


@both_ways
@pytest.mark.parametrize("launcher, file, text, words", [
    *cases_if(
        HAS_ORTE,
        ("openmpi4", "~/.openmpi/mca-params.conf", "orte_fork_agent = AGENT", ""),
        ("openmpi4", "mine", "orte_fork_agent=AGENT\r", "OMPI_MCA_mca_base_param_files=mine"),
        ("openmpi4", "mine", "-x X --mca orte_fork_agent AGENT", "--tune mine")),
    *cases_if(
        not HAS_ORTE,
        ("openmpi4", "~/.prte/mca-params.conf", "odls_base_exec_agent = AGENT", ""),
        ("openmpi4", "", "", "PRTE_MCA_rtos=exec-agent=AGENT")),
    ("openmpi5", "~/.prte/mca-params.conf", "odls_base_exec_agent = AGENT", ""),
    ("openmpi5", "~/.openmpi/mca-params.conf", "odls_base_exec_agent = AGENT", ""),
    ("prterun", "~/.prte/mca-params.conf", "rtos = exec-agent=AGENT", ""),
    ("openmpi5", "", "", "PRTE_MCA_rtos=exec-agent=AGENT"),
    ("openmpi5", "", "", "OMPI_MCA_odls_base_exec_agent=AGENT"),
    ("openmpi5", "", "", "--prtemca runtime_options exec-agent=AGENT"),
    ("prun", "~/.prte/mca-params.conf", "odls_base_exec_agent = AGENT", ""),
    ("prun", "", "", "PRTE_MCA_rtos=exec-agent=AGENT"),
    ("prun", "", "", "--prtemca rtos exec-agent=AGENT"),
], indirect=["launcher"])
def test_the_users_agent_from_anywhere(lab, launcher, how, file, text, words):
    agent = lab.script("agent", 'AGENT_SAW=$P exec "$@"')
    if file:
        lab.write(file.replace("~", "home"), f"# mine\n{text.replace('AGENT', agent)}\n")
    words = words.replace("AGENT", agent).split()
    variables, options = ([], words) if words and words[0].startswith("-") else (words, [])
    probe = lab.probe(linger=launcher.linger)
    lab.run(*carrier(how, ONCE), "env", f"HOME={lab.folder}/home" if "~" in file else "X=1",
            *variables, *launcher.command({"n1": 2}), *options, *probe.command,
            env=launcher.env).ok()
    assert_once(probe.ranks(2))
    assert [rank.env["AGENT_SAW"] for rank in probe.ranks()] == ["map", "map"]


@pytest.mark.only_if(HAS_ORTE)
def test_an_agent_that_the_site_has_fixed_is_refused(lab):
    probe = lab.probe()
    lab.write("etc/openmpi-mca-params-override.conf", "orte_fork_agent = /usr/bin/env\n")
    result = lab.run(*published("A=1"), "mpirun.openmpi", "-n", "1", *probe.command,
                     env={"OPAL_SYSCONFDIR": f"{lab.folder}/etc"})
    assert result.status == 125 and "override.conf fixes orte_fork_agent" in result.stderr
    assert probe.ranks() == []


@both_ways
@pytest.mark.parametrize("line", ["/usr/bin/srun -N2", "/usr/bin/mpiexec.hydra -hosts n1,n2",
                                  "HOME=~ PATH=/usr/bin /usr/bin/mpirun.openmpi -H n1,n2"])
def test_env_i(lab, how, line):
    probe = lab.probe()
    script = lab.script("job", f"env -i {line} /usr/local/bin/{shlex.join(probe.command)}")
    lab.run(*carrier(how, ONCE), script).ok()
    assert_once(probe.ranks(2))
    assert not any("LANG" in rank.env for rank in probe.ranks() if rank.host == "n1")


@both_ways
def test_flux_with_no_environment(lab, how):
    probe = lab.probe()
    lab.run(*carrier(how, ONCE), install_standin(lab, "flux.py", "flux"), "run", "-n2", "--env=-*",
            f"/usr/local/bin/{probe.command[0]}", *probe.command[1:]).ok()
    assert_once(probe.ranks(2))
    assert not any("LANG" in rank.env for rank in probe.ranks())


def test_what_another_plugin_gives_a_flux_task(lab):
    probe = lab.probe()
    lab.write("plugins/bind.lua", 'plugin.register { handlers = { { topic = "task.init", fn = '
              'function() for _, name in ipairs {"A", "B", "C"} do task.setenv(name, "plugin") end '
              "end } } }")
    lab.run("rankenv", "--default", "A=map", "--unset", "B", "--template", "D=${C:-none}",
            install_standin(lab, "flux.py", "flux"), "run", "-n1", *probe.command,
            env={"FLUX_SHELL_RC_PATH": f"{lab.folder}/plugins"}).ok()
    assert [probe.ranks(1)[0].env.get(name) for name in "ABD"] == ["plugin", None, "plugin"]


def test_a_batch_script_that_a_rank_submits(lab):
    probe = lab.probe()
    script = lab.script("batch", 'mpiexec.hydra -launcher fork -n 2 "$@"')
    lab.run("rankenv", *ONCE, "rankenv", "exec", "sbatch", "--wait", script, *probe.command).ok()
    assert facts(probe.ranks(2), "RANK", "LAUNCHER") == ["0 hydra", "1 hydra"]
    assert_once(probe.ranks())


@pytest.mark.parametrize("outer", ["run", "publish", "rank"])
def test_an_empty_ticket_turns_the_map_off(lab, launcher, outer):
    probe = lab.probe(linger=launcher.linger)
    rules = ["--on", "rank=0-", "A=1"]
    code = "RANKENV_TICKET= " + shlex.join([*launcher.command(), *probe.command])
    words = {"run": ["rankenv", "--allow-missing", *rules, "sh", "-c"],
             "publish": [*published(*rules), "eval"],
             "rank": ["rankenv", "--on", "rank=1-", "A=1", "--on", "all", "rankenv", "exec", "sh",
                      "-c"]}[outer]
    lab.run(*words, code, env=launcher.env).ok()
    assert {rank.env.get(name) for rank in probe.ranks() for name in ("A", "LD_AUDIT")} == {None}


def test_an_empty_ticket_keeps_the_map_from_a_job(lab):
    probe = lab.probe()
    lab.run(*published("A=1"), "eval", "RANKENV_TICKET= sbatch --wait --wrap "
            + shlex.quote(shlex.join(["srun", *probe.command]))).ok()
    assert "A" not in probe.ranks(1)[0].env


@pytest.mark.parametrize("launcher, hosts", [
    ("hydra4", "-hosts n2,n3,n2,n3"), ("hydra5", "-f hosts"), ("hydra4", "-f <(cat hosts)"),
    ("intel", "-ppn 1 -hosts n2,n3,n2,n3"), ("intel", "-machinefile hosts"),
    ("hydra4", "-hosts n2,n2,n3,n3"), ("hydra5", "-f <(sort hosts)")], indirect=["launcher"])
def test_hydra_with_a_repeated_host_gives_no_local_rank_twice(lab, launcher, hosts):
    lab.write("hosts", "n2:1\nn3\nn2\nn3\n")

    def run(fact):
        return lab.sh(f"rankenv --template 'V=$RANKENV_{fact}' {launcher.program} {hosts} -n 4 "
                      "sh -c 'echo $(hostname) $V'", env=launcher.env)
    assert len(set(run("RANK").ok().stdout.splitlines())) == 4
    result = run("LOCAL_RANK")
    if launcher.name == "intel" or "n2,n2" in hosts or "sort" in hosts:
        assert sorted(result.ok().stdout.splitlines()) == ["n2 0", "n2 1", "n3 0", "n3 1"]
    else:
        assert result.status == 125 and "RANKENV_LOCAL_RANK" in result.stderr


def test_a_set_id_pdsh(new_lab):
    lab = new_lab(2, slurm=False)
    probe = lab.probe()
    lab.run("install", "-m", "4755", "/usr/bin/pdsh.bin", "/usr/local/bin/pdsh", user="root").ok()
    lab.run(*published(*ONCE), "pdsh", "-S", "-R", "ssh", "-w", "n1,n2", *probe.command).ok()
    assert facts(probe.ranks(2), "RANK", "LAUNCHER") == ["0 pdsh", "1 pdsh"]


def test_withdraw_reports_ranks_that_went_without(lab):
    result = lab.sh('eval "$(rankenv publish A=1)"; mpiexec.hydra -n 1 true : -n 1 -env '
                    'RANKENV_TICKET "" true; eval "$(rankenv withdraw)"')
    [line] = result.ok().messages()
    assert "warning: only 1 of 2 ranks of hydra" in line


@pytest.mark.parametrize("size, arrives", [(131069, True), (131070, False)])
def test_the_longest_value_that_a_task_prolog_carries(lab, size, arrives):
    probe = lab.probe()
    lab.write("big.env", "V=" + "x" * (size - 1))
    result = lab.run(*published("-f", "big.env"), "srun", *probe.command,
                     env={"RANKENV_SRUN_HOOK": "prolog"})
    assert [len(rank.env["V"]) for rank in probe.ranks()] == [size - 1] * arrives
    assert (result.status == 0, "Slurm would drop V" in result.stdout) == (arrives, not arrives)


@pytest.mark.parametrize("start", ["srun -n2", "rankenv launch -n 2"])
def test_a_secret_that_one_rank_loses_is_nowhere_in_it(lab, start):
    probe = lab.probe()
    lab.run("rankenv", "--secret", "S", "--on", "rank=1", "--unset", "S", *start.split(),
            *probe.command, env={"S": "s3cr3t"}).ok()
    assert [[name for name, value in rank.env.items() if "s3cr3t" in value]
            for rank in probe.ranks(2)] == [["S"], []]


def test_ps_shows_no_value_of_an_inner_rankenv(lab):
    probe = lab.probe(hold=True)
    job = lab.start("rankenv", "A=1", "rankenv", "TOKEN=s3cr3t", "srun", *probe.command)
    assert probe.wait(1)[0].env["TOKEN"] == "s3cr3t"
    assert [process.argv for process in lab.processes()
            if process.name != "nsenter" and "s3cr3t" in " ".join(process.argv)] == []
    probe.release()
    job.wait().ok()


@pytest.mark.parametrize("launcher", ["srun", "openmpi4", "openmpi5", "prterun", "hydra4", "intel"],
                         indirect=True)
def test_exec_takes_the_name_that_a_rank_is_told(lab, launcher):
    probe = lab.probe(linger=launcher.linger)
    script = lab.script("rank", 'exec rankenv exec --launcher "$RANKENV_LAUNCHER" "$@"')
    lab.run("rankenv", *ONCE, *launcher.command({"n1": 2}), script, *probe.command,
            env=launcher.env).ok()
    assert facts(probe.ranks(2), "RANK", "SIZE") == ["0 2", "1 2"]
    assert_once(probe.ranks())


@pytest.mark.only_if(HAS_ORTE)  # which exits with 0 then, while PRRTE tells the script
def test_a_script_whose_mpirun_finds_rankenv_on_no_node(new_lab):
    lab = new_lab(2, slurm=False)
    lab.run("mount", "-t", "tmpfs", "none", "/usr/local/libexec", node="n2", user="root").ok()
    result = lab.run("rankenv", "A=1", "sh", "-c", "mpirun.openmpi -H n2 true; :")
    assert result.status == 125 and "no rank took the map" in result.stderr
    lab.run("rankenv", "A=1", "sh", "-c", "mpirun.openmpi --version; :").ok()
