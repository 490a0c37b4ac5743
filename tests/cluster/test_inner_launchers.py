"""Workers get their own map, however deep in a rank their launcher is, and whatever it is."""

import shlex

import pytest

from support import launchers
from support.hooks import ONCE, TORCH_OPTIONS, assert_once, carrier, facts
from support.lab import PATH

GPU = ["--template", "GPU=$RANKENV_LOCAL_RANK", *ONCE]
HYDRA = ["mpiexec.hydra", "-launcher", "fork", "-n", "2"]
LIGHTNING = """import subprocess, sys
from lightning.fabric import Fabric
Fabric(accelerator="cpu", devices=2, strategy="ddp").launch()
subprocess.run(sys.argv[1:], check=True)
"""


def these(*names):
    return pytest.mark.parametrize("launcher", names, indirect=True)


def assert_two_workers(probe):
    assert [rank.env["GPU"] for rank in probe.ranks(2)] == ["0", "1"]
    assert_once(probe.ranks())


def with_frameworks(frameworks):
    return {"PATH": f"{frameworks}/bin:{PATH}", "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.rarely_sanitized
def test_torchrun_from_a_module_two_scripts_down(lab):
    probe = lab.probe()
    words = [*TORCH_OPTIONS, "--nproc_per_node=2", "--no_python", *probe.command]
    lab.write("pkg/__main__.py", "from . import driver\n")
    lab.write("pkg/driver.py", f"from torch.distributed import run\nrun.main({words!r})\n")
    lab.script("inner.sh", f"{lab.torch_python} -m pkg")
    lab.run("rankenv", *GPU, "srun", lab.script("outer.sh", "./inner.sh"), timeout=120).ok()
    assert_two_workers(probe)


@these(*launchers.ALL)
@pytest.mark.parametrize("nested", ["", "0"])
def test_a_compiled_driver_unless_the_head_keeps_us_out(lab, launcher, nested):
    probe = lab.probe(linger=1)
    lab.run("rankenv", *GPU, *launcher.command({"n2": 1}), "starter", "posix_spawn",
            "/usr/bin/" + HYDRA[0], *HYDRA[1:], *probe.command,
            env={**launcher.env, "RANKENV_NESTED": nested}).ok()
    if nested:
        assert [rank.env["GPU"] for rank in probe.ranks(2)] == ["0", "0"]
    else:
        assert_two_workers(probe)


@pytest.mark.parametrize("start", ["ssh n2", "rankenv launch --via native -H n2"])
def test_rankenv_nested_over_ssh_and_in_a_native_launch(lab, start):
    probe = lab.probe()
    lab.run("rankenv", *GPU, *start.split(), *HYDRA, *probe.command,
            env={"RANKENV_NESTED": "0"}).ok()
    assert [rank.env["GPU"] for rank in probe.ranks(2)] == ["0", "0"]


def test_a_launcher_typed_into_a_shell_of_sruns(lab):
    probe = lab.probe()
    lab.write("typed", shlex.join([*HYDRA, *probe.command]) + "; exit\n")
    lab.sh(f"script -qec {shlex.quote(shlex.join(['rankenv', *GPU, 'srun', '--pty', 'bash']))} "
           "/dev/null <typed").ok()
    assert_two_workers(probe)


@pytest.mark.parametrize("inner", ["mpirun.openmpi --bind-to none -H n2:2 -n 2",
                                   "mpiexec.hydra -hosts n2 -n 2", "srun -w n2 -n2"])
def test_a_native_rank_that_is_a_launcher(lab, inner):
    probe = lab.probe()
    lab.run("rankenv", "launch", "-n", "1", *GPU, "A=1", *inner.split(), *probe.command).ok()
    assert_two_workers(probe)
    assert {(rank.host, rank.env["A"]) for rank in probe.ranks()} == {("n2", "1")}


def test_accelerate(lab, frameworks):
    probe = lab.probe()
    lab.run("rankenv", *GPU, "srun", "accelerate", "launch", "--multi_gpu", "--num_processes=2",
            "--no_python", *probe.command, env=with_frameworks(frameworks), timeout=120).ok()
    assert_two_workers(probe)


def test_lightnings_subprocesses(lab, frameworks):
    probe = lab.probe()
    lab.run("rankenv", "launch", "-n", "1", *GPU, "python", lab.write("train.py", LIGHTNING),
            *probe.command, env=with_frameworks(frameworks), timeout=180).ok()
    assert_two_workers(probe)


def test_a_virtual_local_rank(lab, frameworks):
    probe = lab.probe()
    lab.run("rankenv", *GPU, "torchrun", "--nproc-per-node=2", "--virtual-local-rank",
            "--no-python", *probe.command, env=with_frameworks(frameworks), timeout=120).ok()
    assert_two_workers(probe)
    assert [rank.env["LOCAL_RANK"] for rank in probe.ranks()] == ["0", "0"]


@pytest.mark.rarely_sanitized
def test_workers_that_start_with_no_exec(lab):
    torchrun = ["torchrun", *TORCH_OPTIONS, "--nproc_per_node=2", "--run_path", lab.write(
        "train.py", "import os\nopen('ran', 'a').write(os.environ['P'] + ' ')\n")]
    refused = lab.run("rankenv", *GPU, "srun", *torchrun, timeout=120)
    assert refused.status != 0 and "without --run_path" in refused.stderr
    assert not lab.path("ran").exists()
    lab.run("rankenv", "--prepend", "P=map", *torchrun, timeout=120).ok()
    assert lab.path("ran").read_text() == "map map "


@pytest.mark.parametrize("rule, status", [("V=$RANKENV_LOCAL_RANK", 0), ("V=$RANKENV_RANK", 125)])
def test_workers_as_lightning_starts_them_on_two_nodes(lab, rule, status):
    driver = lab.write("driver.py", """import os, subprocess, sys
os.environ.update(LOCAL_RANK="0", WORLD_SIZE="4")
sys.exit(subprocess.call(["printenv", "V", "RANKENV_RANK"], env={**os.environ, "LOCAL_RANK": "1"}))
""")
    result = lab.run("rankenv", "--template", rule, "--template", "NODE_RANK=$RANKENV_NODE_RANK",
                     "--template", "MASTER_ADDR=$RANKENV_ROOT_ADDR", "srun", "-N2", "-n2",
                     "/usr/bin/python3", driver, timeout=30)
    assert result.status == status, result
    if status:
        assert "its own V;" in result.stderr
    else:
        assert sorted(result.stdout.split()) == ["1", "1", "1", "3"]


@pytest.mark.rarely_sanitized
def test_a_worker_of_another_node_that_never_came(lab):
    agent = lab.script("agent", '[ "$SLURM_NODEID" = 0 ] || export RANKENV_TICKET=\n'
                       f"exec torchrun {' '.join(TORCH_OPTIONS)} --nnodes=2 --master_addr=n1 "
                       "--node_rank=$SLURM_NODEID --nproc_per_node=2 --no_python true")
    result = lab.run("rankenv", "A=1", "srun", "-N2", agent, timeout=120)
    assert result.status == 125 and "only 2 of 4 ranks of torchrun" in result.stderr, result


def test_spawning_from_a_program_that_no_mpirun_started(lab, get_launcher):
    launcher, probe = get_launcher("openmpi5"), lab.probe(hold=True)
    job = lab.start("rankenv", *ONCE, *launcher.mpi_program("spawn"), *probe.command,
                    env={**launcher.env, "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"})
    ranks = [rank for rank in probe.wait(5) if "RANKENV_RANK" in rank.env]
    probe.release()
    job.wait().ok()
    assert sorted(facts(ranks, "RANK", "SIZE")) == ["0 2", "0 2", "1 2", "1 2"]
    assert_once(ranks)


@these("prun")
def test_spawning_from_deep_in_a_rank(lab, launcher):
    probe = lab.probe(hold=True, linger=launcher.linger)
    script = lab.script("rank", shlex.join([*launcher.mpi_program("spawn"), *probe.command]))
    job = lab.start("rankenv", *ONCE, *launcher.command({"n1": 6})[:-1], "1", script,
                    env=launcher.env)
    ranks = probe.wait(5)
    probe.release()
    job.wait().ok()
    assert sorted(facts(ranks, "RANK", "SIZE")) == ["0 1", "0 2", "0 2", "1 2", "1 2"]
    assert_once(ranks)


@pytest.mark.parametrize("how", ["run", "publish"])
def test_a_list_with_its_own_separator_that_a_script_extends(lab, how):
    probe = lab.probe()
    lab.run(*carrier(how, ["--separator", " ", "--prepend", "F=a"]), "srun", "sh", "-c",
            'F="$F b" "$@"', "sh", *HYDRA, *probe.command).ok()
    assert [rank.env["F"] for rank in probe.ranks(2)] == ["a b", "a b"]
