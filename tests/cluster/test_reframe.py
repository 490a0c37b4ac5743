"""ReFrame itself, where RANKENV_TEST_REFRAME is the path of its `reframe` command."""

import os

import pytest

from support import launchers
from support.python import LAB_ENV, needs_command
from support.values import VALUES, wrong_names

pytestmark = needs_command("RANKENV_TEST_REFRAME")

SITE = """
import rankenv.reframe
site_configuration = {{
    "systems": [{{"name": "lab", "hostnames": [".*"], "partitions": [
        {{"name": "all", "scheduler": {scheduler!r}, "launcher": {launcher},
          "access": {access!r}, "sched_options": {{"ssh_hosts": ["n2"]}},
          "environs": ["builtin"]}}]}}],
}}
"""

CHECK = """
import reframe as rfm
import reframe.utility.sanity as sn
import rankenv.reframe

@rfm.simple_test
class Values(rfm.RunOnlyRegressionTest):
    valid_systems = [{system!r}]
    valid_prog_environs = ["*"]
    sourcesdir = None
    num_tasks = 4
    num_tasks_per_node = 2
    executable = {command!r}
    prerun_cmds = ["cd /"]
    postrun_cmds = ["echo status $?"]

    @sanity_function
    def succeeded(self):
        return sn.assert_found("^status 0$", self.stdout)

    @run_before("run")
    def set_variables(self):
        self.job.launcher.options = {options!r}
        {prepare}
        for name, value in {values!a}.items():
            self.job.launcher.env_vars[name] = value
"""

WRAP = "self.job.launcher = rankenv.reframe.wrap(self.job.launcher)"


def run_check(lab, probe, scheduler, launcher, *, access=[], options=[], prepare="", env={},
              system="*"):
    lab.write("site.py", SITE.format(scheduler=scheduler, launcher=launcher, access=access))
    lab.write("check.py", CHECK.format(command=" ".join(probe.command), options=options,
                                       prepare=prepare, values=VALUES, system=system))
    lab.run(os.environ["RANKENV_TEST_REFRAME"], "-C", "site.py", "-c", "check.py", "--run",
            env={**LAB_ENV, **env}, timeout=120).ok()
    assert [rank for rank in probe.ranks() if wrong_names(rank.env, VALUES)] == []


@pytest.mark.parametrize("launcher, prepare", [("rankenv.reframe.backend('srun')", ""),
                                               ("'srun'", WRAP), ("'srunalloc'", WRAP)])
def test_srun(lab, launcher, prepare):
    probe = lab.probe()
    # The lab has no accounting, which the scheduler "slurm" asks about its jobs.
    run_check(lab, probe, "squeue", launcher, prepare=prepare,
              system="%launcher=srunalloc" if "alloc" in launcher else "%launcher=srun")
    assert len({rank.host for rank in probe.ranks(4)}) == 2


@pytest.mark.parametrize("launcher, backend", [
    ("openmpi4", "mpirun-openmpi"), ("openmpi5", "mpirun"), ("hydra4", "mpirun"),
    ("hydra5", "mpiexec"), ("intel", "mpirun-intelmpi")], indirect=["launcher"])
def test_mpirun(lab, launcher, backend):
    folder = os.path.dirname(launcher.program)
    if folder == "/usr/bin":
        folder = lab.folder
        lab.path("mpirun").symlink_to(launcher.program)
        lab.path("hydra_pmi_proxy").symlink_to("/usr/bin/hydra_pmi_proxy")
    probe = lab.probe(linger=launcher.linger)
    run_check(lab, probe, "local", f"rankenv.reframe.backend({backend!r})",
              options=launcher.place(launchers.LOCAL_AND_REMOTE),
              env={**launcher.env, "PATH": f"{folder}:{launchers.PATH}"})
    assert [rank.host for rank in probe.ranks(4)] == ["n1", "n1", "n2", "n2"]


@pytest.mark.parametrize("backend, access", [("ssh", ["n2"]), ("pdsh", ["-R", "ssh", "-w", "n2"]),
                                             ("clush", ["-w", "n2"])])
def test_remote_shells(lab, backend, access):
    probe = lab.probe()
    run_check(lab, probe, "local", f"rankenv.reframe.backend({backend!r})", access=access)
    assert probe.ranks(1)[0].host == "n2"


@pytest.mark.parametrize("backend, ranks", [("local", 1), ("srunalloc", 4)])
def test_the_ssh_scheduler(lab, backend, ranks):
    """It copies the stage folder to n2, where the original can't be seen."""
    probe = lab.probe()
    run_check(lab, probe, "ssh", f"rankenv.reframe.backend({backend!r})",
              env={"RFM_STAGE_DIR": "/tmp/stage"}, system=f"%launcher={backend}")
    assert "n2" in {rank.host for rank in probe.ranks(ranks)}


def test_no_launcher(lab):
    probe = lab.probe()
    run_check(lab, probe, "local", "rankenv.reframe.backend('local')")
    probe.ranks(1)
