"""Which callers share a private daemon, and how they find each other's maps."""

import json
import os
from pathlib import Path

import pytest

from support.launch import LAUNCH
from support.process import wait_for

SLURM = {"SLURM_JOB_ID": "7"}
LSF = {"LSB_JOBID": "7"}
GRID_ENGINE = {"SGE_ROOT": "/sge", "JOB_ID": "7"}
FLUX = {"FLUX_URI": "local:///tmp/flux-a/local-0"}
FLUX_JOB = {**FLUX, "FLUX_JOB_ID": "ƒ2ab"}


def publish(local, name, *prefix, **options):
    local.run(*prefix, "rankenv", "publish", "--ttl", "5m", "--name", name, "A=1", **options).ok()


def listed(local):
    return [row["name"] for row in json.loads(local.run("rankenv", "list", "--json").ok().stdout)]


def daemons(local):
    return local.processes("rankenvd")


@pytest.mark.parametrize("first, second", [
    ({"PBS_JOBID": "77[1].srv"}, {"PBS_JOBID": "77[2].srv"}),
    ({"PBS_JOBID": "77.one"}, {"PBS_JOBID": "77.other"}),
    ({**LSF, "LSB_JOBINDEX": "1"}, {**LSF, "LSB_JOBINDEX": "2"}),
    ({**GRID_ENGINE, "SGE_TASK_ID": "1"}, {**GRID_ENGINE, "SGE_TASK_ID": "2"}),
    ({**SLURM, "SLURM_STEP_ID": "0"}, SLURM),
    (SLURM, LSF),
    (FLUX_JOB, {**FLUX, "FLUX_JOB_ID": "ƒ2ac"}),
    (FLUX_JOB, {**FLUX_JOB, "FLUX_URI": "local:///tmp/flux-b/local-0"}),
    (FLUX, {}),
    ({**SLURM, **FLUX_JOB}, SLURM),
], ids=["pbs-array", "pbs-server", "lsf-array", "sge-task", "slurm-step", "same-number", "flux-job",
        "flux-nested", "flux-batch", "flux-in-slurm"])
def test_a_map_outlasts_another_job(local, first, second):
    publish(local, "train", env=first)
    of_first = daemons(local)
    publish(local, "train", env=second)
    local.kill(of_first)
    wait_for(lambda: len(daemons(local)) == 1, "the first daemon to end")
    local.run("rankenv", "withdraw", "train").ok()


def test_look_alikes_make_no_job(local):
    for number, name in enumerate(["JOB_ID", "SGE_TASK_ID", "LSB_JOBINDEX", "SLURM_STEP_ID"]):
        publish(local, f"map{number}", env={name: "3"})
    assert len(daemons(local)) == 1


def test_a_name_means_the_nearest_map(local):
    step, other_step = ({**SLURM, "SLURM_STEP_ID": number} for number in "01")
    for where, env in [("elsewhere", LSF), ("job", SLURM), ("step", step)]:
        local.run("rankenv", "publish", "--ttl", "5m", "--name", "train", f"A={where}",
                  env=env).ok()
    for env, where in [(step, "step"), (other_step, "job"), (SLURM, "job")]:
        assert local.run("rankenv", "explain", "train", env=env).stdout.startswith(f"A={where} ")
    assert "several" in local.run("rankenv", "status", "train").stderr


def test_a_map_ends_with_its_flux_job(local):
    """The Slurm job around it goes on."""
    local.sh("""env "$@" sh -c 'rankenv publish --name inner A=1 && rankenv status inner; :' &&
             while rankenv status inner; do sleep 0.05; done >/dev/null""",
             *(f"{name}={value}" for name, value in FLUX_JOB.items()), env=SLURM, timeout=20).ok()


@pytest.mark.parametrize("limit", ["-t 1000", "-S -t 1000", "-v 100000000", "-S -v 100000000"])
def test_a_map_is_under_no_limit_of_an_earlier_caller(local, build, limit):
    if build.sanitized:
        limit = limit.replace("-v", "-f")  # ASan maps terabytes

    def limits():
        health = json.loads(local.run("rankenv", "status", "--daemon", "--json").ok().stdout)
        return Path(f"/proc/{health['pid']}/limits").read_text().split()

    publish(local, "first", "bash", "-c", f'ulimit {limit}; exec "$@"', "bash")
    publish(local, "second")
    assert not {"1000", "102400000000"} & set(limits())
    assert sorted(listed(local)) == ["first", "second"]
    assert "already have" in local.run("rankenv", "publish", "--name", "first", "A=1").stderr


def test_a_map_outlasts_a_launch_whose_rank_published_first(local):
    probe = local.probe(hold=True)
    launch = local.start(*LAUNCH, "-n", 1, "rankenv", "--allow-missing", "A=1", *probe.command)
    probe.wait(1)
    publish(local, "later")
    probe.release()
    launch.wait().ok()
    assert listed(local) == ["later"]


@pytest.fixture
def in_cgroup():
    """A command prefix that enters a new cgroup, as pam_slurm_adopt does: no variable tells."""
    roots = [Path("/sys/fs/cgroup", name) for name in ("freezer", "unified", "")]
    root = next((each for each in roots if os.access(each / "cgroup.procs", os.W_OK)), None)
    if not root:
        pytest.skip("no cgroup can be made here")
    cgroup = root / f"rankenv-test-{os.getpid()}"
    cgroup.mkdir()
    yield "sh", "-c", f'echo $$ >{cgroup}/cgroup.procs && exec "$@"', "sh"
    wait_for(lambda: not (cgroup / "cgroup.procs").read_text(), "the cgroup to empty")
    cgroup.rmdir()


def test_a_daemon_in_another_cgroup_gets_no_map_and_no_launch(in_cgroup, local):
    local.run(*in_cgroup, "rankenv", "up").ok()
    of_cgroup = daemons(local)
    assert local.run(*LAUNCH, "-n", 1, "cat", "/proc/self/cgroup").ok().stdout == \
        Path("/proc/self/cgroup").read_text()
    publish(local, "later")
    local.kill(of_cgroup)
    assert listed(local) == ["later"]
