"""Each rank's share of a made-up node, under the real launchers."""

import pytest

from support import topology
from support.hooks import TORCH_OPTIONS
from support.launchers import ALL

PRESETS = ["--preset", "gpu", "--preset", "nic", "--preset", "threads"]


@pytest.fixture
def env(lab):
    return {"RANKENV_TOPOLOGY": lab.write("node.xml", topology.split_node())}


def found(probe, *names):
    return [" ".join(rank.env.get(name, "-") for name in names) for rank in probe.ranks()]


@pytest.mark.parametrize("way", ALL)
def test_every_launcher(lab, get_launcher, env, way):
    launcher = get_launcher(way)
    launcher.prepare(lab)
    probe = lab.probe(linger=launcher.linger)
    lab.run("rankenv", *PRESETS, *launcher.command(), *probe.command,
            env={**launcher.env, **env}).ok()
    assert found(probe, "CUDA_VISIBLE_DEVICES", "NCCL_IB_HCA", "OMP_NUM_THREADS") == [
        "0,1 =mlx5_0 1", "2,3 =mlx5_1 1"] * 2


def test_gpus_are_near_the_cpus_that_the_launcher_chose(lab, env):
    near, far = topology.OWN_CPUS
    probe = lab.probe()
    lab.run("rankenv", *PRESETS, "--preset", "torch", "mpiexec.hydra", "-hosts", "n2:4", "-n", 4,
            "-bind-to", f"user:{far},{near},{far},{near}", *probe.command, env=env).ok()
    assert found(probe, "RANKENV_GPUS", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES") == [
        f"{gpu} {rank} 2,0,3,1" for rank, gpu in enumerate("2031")]
    lab.assert_nothing_left()


def test_one_node_by_two_names_does_not_give_its_gpus_twice(lab, env):
    probe = lab.probe()
    result = lab.run("rankenv", *PRESETS, "mpiexec.hydra", "-hosts", "n1,localhost", "-n", 2,
                     *probe.command, env=env)
    assert result.status == 125 and "call each node by one name" in result.stderr
    assert len(probe.ranks()) < 2


def test_a_rank_may_ask_again_for_rules_of_its_own(lab, env):
    probe = lab.probe()
    lab.run("rankenv", "--preset", "gpu", "mpiexec.hydra", "-n", 2, "rankenv", "exec", "--preset",
            "torch", *probe.command, env=env).ok()
    assert found(probe, "RANKENV_GPUS", "CUDA_VISIBLE_DEVICES") == ["0,1 0,2,1,3", "2,3 0,2,1,3"]


def test_a_launch_binds_near_the_gpus(lab, env):
    result = lab.run("rankenv", "launch", "-H", "n2:2", "--bind", "gpu", "CUDA_VISIBLE_DEVICES=3,0",
                     "sh", "-c", "echo $RANKENV_RANK $(grep Cpus_allowed_list /proc/self/status)",
                     env=env).ok()
    assert [int(line.split()[2]) for line in sorted(result.stdout.splitlines())] == list(
        reversed(topology.OWN_CPUS))


@pytest.mark.parametrize("inner", [["mpiexec.hydra", "-launcher", "fork", "-n", 2],
                                   ["rankenv", "launch", "-H", "localhost:2"]])
def test_an_inner_launch_keeps_to_its_ranks_share(lab, env, inner):
    probe = lab.probe()
    lab.run("rankenv", *PRESETS, "srun", "-N1", "-n2", *inner, *probe.command, env=env).ok()
    assert sorted(found(probe, "CUDA_VISIBLE_DEVICES")) == ["0", "1", "2", "3"]


@pytest.mark.rarely_sanitized
def test_torchruns_workers_find_their_gpus_by_local_rank(lab, env):
    probe = lab.probe()
    options = [word for word in TORCH_OPTIONS if "nproc" not in word]
    lab.run("rankenv", *PRESETS, "CUDA_DEVICE_ORDER=PCI_BUS_ID", "srun", "-n1", "torchrun",
            *options, "--nproc_per_node=2", "--no_python", *probe.command, env=env).ok()
    assert found(probe, "RANKENV_GPUS", "CUDA_VISIBLE_DEVICES") == ["0,1 0,2,1,3", "2,3 0,2,1,3"]


def test_the_job_is_known_behind_ssh_and_folders_are_made_on_each_node(lab):
    result = lab.run("salloc", "-Q", "-N1", "sh", "-c", """echo /tmp/$SLURM_JOB_ID/0
        rankenv --template 'TMPDIR=/tmp/$RANKENV_JOB/$RANKENV_RANK' --mkdir TMPDIR \\
            ssh n3 'ls -d $TMPDIR; rm -r ${TMPDIR%/*}'""").ok()
    expected, made = result.stdout.split()
    assert made == expected
