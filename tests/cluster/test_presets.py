"""The presets' values under real launchers. test_frameworks.py runs the frameworks themselves."""

import socket

import pytest

from support.launchers import run_ranks

ALL_REDUCE = """\
import os, socket, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
with open(f"result.{dist.get_rank()}", "w") as result:
    print(socket.gethostname(), os.environ["MASTER_ADDR"], total.item(), file=result)
dist.barrier()
"""


@pytest.mark.rarely_sanitized
def test_gloo_all_reduce(lab, launcher):
    lab.write("train.py", ALL_REDUCE)
    # Debian 13's PyTorch was built without libuv.
    lab.run("rankenv", "--preset", "torch", "USE_LIBUV=0", *launcher.command({"n2": 1, "n3": 1}),
            "/usr/bin/python3", "train.py", env=launcher.env, timeout=180).ok()
    assert [lab.read(f"result.{rank}") for rank in (0, 1)] == [
        f"{node} {lab.address('n2')} 3\n" for node in ("n2", "n3")]


@pytest.mark.parametrize("launcher", ["srun", "hydra4"], indirect=True)
def test_the_master_is_where_rank_0_runs_and_not_the_first_host_by_name(lab, launcher):
    probe = lab.probe()
    lab.run("rankenv", "--preset", "torch", *launcher.command({"n3": 1, "n1": 2}), *probe.command,
            env=launcher.env).ok()
    ranks = probe.ranks(3)
    assert {rank.env["MASTER_ADDR"] for rank in ranks} == {lab.address("n3")}
    assert [(rank.host, rank.env["NODE_RANK"], rank.env["LOCAL_WORLD_SIZE"])
            for rank in ranks] == [("n3", "0", "1"), ("n1", "1", "2"), ("n1", "1", "2")]


@pytest.mark.parametrize("way", ["srun", "openmpi4", "hydra4", "native"])
def test_horovods_cross_values_on_uneven_nodes(lab, get_launcher, way):
    """A rank's cross communicator has one rank from each node that has its local rank."""
    probe = lab.probe()
    run_ranks(lab, get_launcher, way, {"n1": 1, "n2": 3, "n3": 2}, ["--preset", "horovod"],
              probe.command).ok()
    assert ["{HOROVOD_CROSS_RANK}/{HOROVOD_CROSS_SIZE}".format_map(rank.env)
            for rank in probe.ranks(6)] == ["0/3", "1/3", "0/2", "0/1", "2/3", "1/2"]


def test_two_launches_at_once_get_different_ports(lab, launcher):
    probes = [lab.probe(hold=True, linger=launcher.linger) for _ in range(2)]
    jobs, ports = [], []
    # They overlap, but start in turn: two mpiruns can race to create Open MPI's session folder.
    for probe in probes:
        jobs.append(lab.start("rankenv", "--preset", "torch", *launcher.command({"n2": 1, "n3": 1}),
                              *probe.command, env=launcher.env))
        ports.append({rank.env["MASTER_PORT"] for rank in probe.wait(2)})
    assert [len(each) for each in ports] == [1, 1] and ports[0] != ports[1]
    for [port] in ports:
        with lab.socket(socket.AF_INET, node="n2") as listener:
            listener.bind(("", int(port)))
    for probe, job in zip(probes, jobs):
        probe.release()
        job.wait().ok()
