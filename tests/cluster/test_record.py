"""--record, diff and the rules that check, under real launchers."""

import signal

import pytest

from support import launchers
from support.hooks import TORCH_OPTIONS, carrier, published
from support.launch import LAUNCH
from support.record import diff, recalled, values
from support.system import TORCHRUN_IS_FAULTY

REMOTE = {"n2": 2, "n3": 2}
RECORD = ["--record", "run.rec"]
PER_RANK = ["--template", "LOG=out.$RANKENV_RANK", "--on", "rank=0", "FIRST=1", "--on", "all"]
ODD_BASHRC = """export LD_LIBRARY_PATH=/opt/nccl NCCL_SOCKET_IFNAME=ib0 HF_TOKEN=hunter2-usual
    [ $HOSTNAME != n3 ] ||
        export LD_LIBRARY_PATH=/opt/old-cuda:/opt/nccl NCCL_SOCKET_IFNAME=eth9 HF_TOKEN=hunter2-odd
"""
WAYS = [*launchers.ALL, "native", "prolog", "pdsh"]
# What the hooks of any launcher leave in a rank, for the launchers that it may start.
HOOKS = ("RANKENV_", "SLURM_RANKENV_", "SLURM_TASK_PROLOG", "OMPI_MCA_orte_fork_agent", "FLUX_",
         "PRTE_MCA_odls_", "PRTE_MCA_prte_", "OMPI_RANKENV_", "I_MPI_GTOOL")
# A remote shell sets the first after the hook, and Slurm removes the others after a prolog.
LATER = ("_", "SLURM_RLIMIT_")


def start_words(lab, get_launcher, way, rules, how="run"):
    """The words before the program, the environment, and the number of ranks on n2 and n3."""
    if way == "native":
        return [*LAUNCH, "-H", "n2:2,n3:2", *rules], {}, 4
    if way == "pdsh":
        return [*carrier(how, rules), "pdsh", "-S", "-R", "ssh", "-w", "n2,n3"], {}, 2
    launcher = get_launcher("srun" if way == "prolog" else way)
    launcher.prepare(lab)
    env = {**launcher.env, **({"RANKENV_SRUN_HOOK": "prolog"} if way == "prolog" else {})}
    return [*carrier(how, rules), *launcher.command(REMOTE)], env, 4


@pytest.mark.parametrize("way", WAYS)
def test_a_healthy_job_is_recorded_as_it_ran_and_shows_nothing(lab, get_launcher, way):
    rules = [*RECORD, "--same", "*", "A=1", "--require", "A"]
    words, env, count = start_words(lab, get_launcher, way, rules)
    probe = lab.probe()
    lab.run("prlimit", "--nofile=999:", *words, *probe.command, env=env).ok()
    assert diff(lab, "run.rec") == []

    rank = probe.ranks(count)[-1]
    shown = recalled(lab, "run.rec", "--host", rank.host, "--rank", count - 1)
    recorded = values(shown)
    apart = HOOKS + LATER
    assert {name: value for name, value in recorded.items() if not name.startswith(apart)} == {
        name: value if recorded.get(name, "") is not None else None
        for name, value in rank.env.items() if not name.startswith(apart)}
    assert shown["folder"] == rank.directory
    assert shown.get("program") == {"prolog": None, "pdsh": "/usr/bin/bash"}.get(
        way, "/usr/local/bin/probe")
    assert shown["cpus"]
    assert (shown["limits"]["nofile"] == "999") == (way in ("srun", "prolog", "native"))


@pytest.mark.parametrize("way", ["openmpi4", "pdsh"])
def test_one_nodes_startup_file_is_found(lab, get_launcher, way):
    lab.write("/home/alice/.bashrc", ODD_BASHRC)
    if way == "pdsh":
        words = ["pdsh", "-S", "-R", "ssh", "-w", "n[1-3]"]
    else:
        words = get_launcher(way).command({"n2": 2, "n3": 1})
    lab.run("rankenv", *RECORD, *PER_RANK, *words, "true").ok()
    usual = "n[1-2]" if way == "pdsh" else "n2"
    secret, other_secret, *rest = diff(lab, "run.rec")
    assert secret.startswith("HF_TOKEN <secret ") and other_secret.endswith("> n3 inherited")
    assert rest == [f"NCCL_SOCKET_IFNAME ib0 {usual} inherited", "eth9 n3 inherited",
                    "LD_LIBRARY_PATH n3 also has /opt/old-cuda, ahead of /opt/nccl"]
    assert "hunter2" not in lab.read("run.rec")


def test_a_shell_records_each_launch_and_compares_its_ssh_commands(lab):
    lab.write("/home/alice/.bashrc", ODD_BASHRC.replace("HF_TOKEN", "_"))
    script = "srun -N2 true && for h in n1 n2 n3; do ssh $h true; done && rankenv diff run.rec"
    result = lab.run(*published(*RECORD), "bash", "-c", script)
    assert result.status == 1, result
    assert [line.split()[:3] for line in result.stdout.splitlines()] == [
        ["launches", "2-4", "(ssh):"], ["NCCL_SOCKET_IFNAME", "ib0", "n[1-2]"],
        ["eth9", "n3", "inherited"], ["LD_LIBRARY_PATH", "n3", "also"]]


def test_a_record_is_whole_while_the_job_hangs_and_after_rankenv_is_killed(lab):
    lab.shorten_linger()
    probe = lab.probe(hold=True)
    job = lab.start("rankenv", *RECORD, *PER_RANK, "srun", "-N3", *probe.command)
    probe.wait(3)
    assert diff(lab, "run.rec") == []
    job.signal(signal.SIGKILL)
    probe.release()
    lab.assert_nothing_left()
    assert values(recalled(lab, "run.rec", "--rank", 2))["LOG"] == "out.2"


def test_two_runs_of_other_sizes_and_launchers_differ_in_what_was_changed(lab):
    lab.run("rankenv", "--record", "old.rec", "NCCL_DEBUG=WARN", *PER_RANK, "srun", "-N3", "-n6",
            "true").ok()
    lab.run(*LAUNCH, "-H", "n2:2", "--record", "new.rec", "NCCL_DEBUG=INFO", *PER_RANK,
            "true").ok()
    assert [line for line in diff(lab, "old.rec", "new.rec") if "(limit" not in line][-2:] == [
        "NCCL_DEBUG WARN old command line: set", "INFO new command line: set"]


@pytest.mark.rarely_sanitized
@pytest.mark.only_if(not TORCHRUN_IS_FAULTY)
def test_the_workers_of_an_inner_launcher_are_recorded_too(lab):
    lab.run("rankenv", *RECORD, "--template", "GPU=$RANKENV_LOCAL_RANK", "srun", "-w", "n2",
            "torchrun", *TORCH_OPTIONS, "--nproc_per_node=2", "--no_python", "true").ok()
    assert diff(lab, "run.rec") == []
    worker = recalled(lab, "run.rec", "--rank", 1)
    assert (worker["launch"], worker["launcher"], values(worker)["GPU"]) == (2, "torchrun", "1")


@pytest.mark.parametrize("way, how", [("srun", "run"), ("openmpi4", "publish"), ("hydra4", "run"),
                                      ("native", "run")])
def test_ranks_that_differ_in_the_same_rules_end_their_launch(lab, get_launcher, way, how):
    rules = ["--same", "NCCL_*", "NCCL_A=1", "--on", "host=n3", "NCCL_TOKEN=hunter2"]
    words, env, _ = start_words(lab, get_launcher, way, rules, how)
    result = lab.run(*words, "sleep", 100, env=env)
    assert result.status == 125, result
    [line] = result.messages()
    assert "NCCL_TOKEN must be the same" in line and "n2, rank" in line and "n3, rank" in line
    assert "hunter2" not in result.stderr


def test_a_rank_that_lacks_what_is_required_does_not_start_and_is_missing_from_the_record(lab):
    lab.write("/home/alice/.bashrc", ODD_BASHRC)
    probe = lab.probe()
    result = lab.run("rankenv", *RECORD, "--require", "NCCL_SOCKET_IFNAME=ib*", "pdsh", "-S", "-R",
                     "ssh", "-w", "n2,n3", *probe.command)
    assert (result.status, result.messages()) == (125, [
        "rankenv: n3, rank 1: NCCL_SOCKET_IFNAME is required to match 'ib*', but doesn't"]), result
    assert [rank.host for rank in probe.ranks()] == ["n2"]
    assert lab.run("rankenv", "explain", "--from", "run.rec", "--host", "n3").status == 125


def test_a_queued_job_is_not_left_unrecorded(lab):
    result = lab.run("rankenv", *RECORD, "sbatch", "--wrap", "srun true")
    assert result.status == 125 and "inside the job's script" in result.stderr
    assert lab.run("squeue", "-h").ok().stdout == ""


def test_secrets_that_only_the_head_has_stay_out_of_other_values(lab, get_launcher):
    lab.write("m.env", "URL=x:hunter2\nLOG=hunter2.$RANKENV_RANK\nOUT=$JOINED/$RANKENV_RANK\n")
    lab.run("rankenv", *RECORD, "--secret", "DB", "-f", "m.env",
            *get_launcher("openmpi4").command(REMOTE), "true", "hunter2",
            env={"DB": "hunter2", "JOINED": "x-hunter2"}).ok()
    assert "hunter2" not in lab.read("run.rec") and diff(lab, "run.rec") == []


def test_what_per_rank_rules_find_on_a_node_or_the_head_is_compared(lab, get_launcher):
    lab.write("/home/alice/.bashrc", "[ $HOSTNAME != n3 ] || export THREADS=64")
    lab.write("m.env", "default THREADS=$RANKENV_LOCAL_SIZE\nOUT=$BASE/$RANKENV_RANK\n")
    for base in "ab":
        lab.run("rankenv", "--record", base, "-f", "m.env",
                *get_launcher("openmpi4").command(REMOTE), "true", env={"BASE": base}).ok()
    assert diff(lab, "a") == ["(inherited THREADS) '' n2", "64 n3"]
    assert diff(lab, "a", "b") == ["(publisher's BASE) a old", "b new"]


@pytest.mark.parametrize("words", [["salloc", "-Q", "-N2", "mpirun.openmpi"],
                                   ["mpirun.openmpi", "-H", "n1,n3"]], ids=["slurm", "ssh"])
def test_what_open_mpi_tells_only_other_nodes_is_no_difference(lab, words):
    lab.run("rankenv", *RECORD, "--same", "OMPI_MCA_*", "--same", "S[R]UN_*", *words, "true").ok()
    assert [line for line in diff(lab, "run.rec") if line.startswith(("OMPI", "SRUN"))] == []


def test_same_compares_a_loop_of_ssh_commands(lab):
    rules = ["--same", "X", "--on", "host=n3", "X=1"]
    result = lab.run("rankenv", *rules, "sh", "-c", "for h in n1 n2 n3; do ssh $h hostname; done")
    assert (result.status, result.stdout) == (125, "n1\nn2\n")
    assert "X must be the same" in result.stderr
