"""Sisyphus itself, where RANKENV_TEST_SISYPHUS is the path of its `sis` command."""

import os

import pytest

from support.python import LAB_ENV, needs_command
from support.values import VALUES, wrong_names

pytestmark = needs_command("RANKENV_TEST_SISYPHUS")

SETTINGS = """
WAIT_PERIOD_JOB_FS_SYNC = WAIT_PERIOD_JOB_CLEANUP = WAIT_PERIOD_CACHE = 0
WAIT_PERIOD_BETWEEN_CHECKS = 0.3
JOB_AUTO_CLEANUP = False
"""

SLURM = """
def engine():
    import sisyphus.simple_linux_utility_for_resource_management_engine as slurm
    return slurm.SimpleLinuxUtilityForResourceManagementEngine(
        default_rqmt={"cpu": 1, "mem": 0, "time": 1})
"""

RECIPE = """
import subprocess
from sisyphus import Job, Task

class Train(Job):
    def __init__(self, commands):
        self.commands = commands
        self.out = self.output_path("done")

    def tasks(self):
        yield Task("run")

    def run(self):
        for command in self.commands:
            subprocess.run(command, check=True)
        open(self.out, "w").close()
"""

CONFIG = """
import rankenv.sisyphus
from sisyphus import tk
from recipe.train import Train

job = Train({commands!r})
{code}
tk.register_output("done", job.out)
"""


def manage(lab, commands, code, *options, settings="", env={}):
    """Runs the manager until it is idle, and returns the job's folder."""
    lab.run("mkdir", "-p", "work").ok()
    lab.write("settings.py", SETTINGS + settings)
    lab.write("recipe/train.py", RECIPE)
    lab.write("config.py", CONFIG.format(commands=commands, code=code))
    result = lab.run(os.environ["RANKENV_TEST_SISYPHUS"], "manager", "-r", *options,
                     env={**LAB_ENV, "STRAY": "1", **env}, timeout=120).ok()
    assert lab.path("work/train").exists(), result
    [folder] = [each for each in lab.path("work/train").iterdir() if "cleared" not in each.name]
    return folder


def assert_finished(folder):
    assert (folder / "output/done").exists(), (folder / "log.run.1").read_text(errors="replace")


@pytest.mark.parametrize("launcher", ["srun", "openmpi4", "openmpi5", "hydra4", "hydra5", "intel"],
                         indirect=True)
def test_worker_and_ranks(lab, launcher):
    serial, ranks = lab.probe(), lab.probe(linger=launcher.linger)
    code = f"""
env = rankenv.sisyphus.environment(job).keep({list(launcher.env)!r})
for name, value in {VALUES!a}.items():
    env.set_env(name, value)
env.set_env("LIST", "${{LIST:-none}}:$RANKENV_RANK", template=True)
job.set_env("OUT", job.out)"""
    commands = [serial.command, [*launcher.command(), *ranks.command]]
    assert_finished(manage(lab, commands, code, env=launcher.env))
    for number, rank in [*enumerate(serial.ranks(1)), *enumerate(ranks.ranks(4))]:
        assert wrong_names(rank.env, {**VALUES, "LIST": f"none:{number}", "STRAY": None,
                                      "OMP_NUM_THREADS": "1"}) == []
        assert rank.env["OUT"].endswith("/output/done")
    lab.assert_nothing_left()


def test_slurm_engine_without_cleaning(lab):
    serial, ranks = lab.probe(), lab.probe()
    code = "rankenv.sisyphus.environment(job, clean=False).set_env('GPUS', '0,1')"
    commands = [serial.command, ["srun", "--overlap", *ranks.command]]
    assert_finished(manage(lab, commands, code, settings=SLURM))
    for rank in [*serial.ranks(1), *ranks.ranks(1)]:
        assert wrong_names(rank.env, {"GPUS": "0,1", "STRAY": "1"}) == []


def test_edit_and_resubmit(lab):
    commands = [["sh", "-c", 'test "$BATCH" = 32']]
    plain = manage(lab, commands, "")
    code = "rankenv.sisyphus.environment(job).set_env('BATCH', '64')"
    folder = manage(lab, commands, code, "-co")
    assert folder == plain and (folder / "error.run.1").exists()
    file = folder / "rankenv.env"
    file.write_text(file.read_text().replace("\nBATCH=64\n", "\nBATCH=32\n"))
    assert_finished(manage(lab, commands, code, "-co"))
    assert "\nBATCH=32\n" in file.read_text()
