"""What of the ReFrame and Sisyphus helpers needs neither framework: they get plain objects with
the few attributes that they use. tests/cluster/ has the tests with the frameworks themselves."""

import pytest

from support.build import SOURCE
from support.python import start_python
from support.values import VALUES, wrong_names

LAUNCHER = """
import types, rankenv.reframe
class Launcher:
    registered_name = sys.argv[1]
    is_local = registered_name == "local"
    def run_command(self, job):
        return " ".join([*sys.argv[2:], *self.env_vars])
launcher = rankenv.reframe.wrap(rankenv.reframe.wrap(Launcher()))
job = types.SimpleNamespace(workdir="stage's dir",
                            scheduler=types.SimpleNamespace(registered_name="local"))
os.mkdir(job.workdir)
"""

WORKER = """
import pickle, types, rankenv.sisyphus
class Job:
    def _sis_path(self):
        return "job[1]"
job = Job()
job._sis_environment = types.SimpleNamespace(
    cleanup_env=True, keep_vars={{"KEPT"}}, set_vars={{"THREADS": 1}}, set_vars_verbatim={{}})
os.makedirs("job[1]", exist_ok=True)
{code}
pickle.loads(pickle.dumps(job))._sis_environment.modify_environment()
subprocess.run(sys.argv[1:], check=True)
"""


@pytest.fixture
def python(local, build):
    package = str(build.path / "share/rankenv/python")
    return lambda *arguments, **options: start_python(local, *arguments, package=package,
                                                      **options).wait().ok()


@pytest.mark.parametrize("launcher", [["local"], ["srun", "rankenv", "exec"], ["alps", "env"]])
def test_reframe_commands(local, python, launcher):
    plain, first, second = python(LAUNCHER + f"""
print(launcher.run_command(job))
launcher.env_vars.update({VALUES!a})
print(launcher.run_command(job))
launcher.env_vars["PLAIN"] = "changed"
print(launcher.run_command(job))""", *launcher).stdout.splitlines()
    assert plain == " ".join(launcher[1:])
    assert "changed" not in second
    assert {file.stat().st_mode & 0o777 for file in local.path("stage's dir").iterdir()} == {0o600}
    for command, expected in (first, VALUES), (second, {**VALUES, "PLAIN": "changed"}):
        probe = local.probe()
        local.sh(f'cd /; {command} "$@"', *probe.command).ok()
        assert wrong_names(probe.ranks(1)[0].env, expected) == []


def test_reframes_ssh_scheduler_runs_a_copy_of_the_stage_folder(local, python):
    probe = local.probe()
    command = python(LAUNCHER + f"""
job.scheduler.registered_name = "ssh"
launcher.env_vars.update({VALUES!a})
print(launcher.run_command(job))""", "local").stdout.strip()
    local.path("stage's dir").rename(local.path("a copy"))
    local.write("a copy/job.sh", f'cd /\n{command} "$@"\n')
    local.sh('cd "a copy" && bash job.sh "$@"', *probe.command).ok()
    assert wrong_names(probe.ranks(1)[0].env, VALUES) == []


@pytest.mark.parametrize("clean", [None, False])
def test_sisyphus_worker(local, python, clean):
    probe = local.probe()
    python(WORKER.format(code=f"""
env = rankenv.sisyphus.environment(job, clean={clean})
for name, value in {VALUES!a}.items():
    env.set_env(name, value)
rankenv.sisyphus.environment(job).set_env("LOG", "$STRAY.$RANKENV_RANK", template=True)"""),
           *probe.command, env={"STRAY": "s", "KEPT": "k"})
    expected = {**VALUES, "LOG": "s.0", "THREADS": "1", "KEPT": "k", "RANKENV_NESTED": None,
                "STRAY": "s" if clean is False else None}
    assert wrong_names(probe.ranks(1)[0].env, expected) == []


def test_sisyphus_templates_read_the_original_environment(local, python):
    code = """env = rankenv.sisyphus.environment(job).set_env("KEPT", "new")
env.set_env("T", "$KEPT", template=True)"""
    result = python(WORKER.format(code=code), "printenv", "T", env={"KEPT": "old"})
    assert result.stdout == "old\n"


@pytest.mark.parametrize("edit, expected", [("", "recipe\n"), ("PRICE=$5$A\n", "$5$A\n")])
def test_sisyphus_opens_a_file_of_the_first_version(local, python, edit, expected):
    local.write("job[1]/rankenv.env", (SOURCE / "tests/cases/mapfile-1/sisyphus.env").read_text()
                + edit)
    code = "rankenv.sisyphus.environment(job).set_env('PRICE', 'recipe')"
    assert python(WORKER.format(code=code), "printenv", "PRICE", env={"OLD": ""}).stdout == expected


def test_sisyphus_file_follows_the_recipe_until_it_is_edited(local, python):
    def work(batch):
        code = f"rankenv.sisyphus.environment(job).set_env('BATCH', {batch})"
        result = python(WORKER.format(code=code), "printenv", "BATCH")
        return int(result.stdout), "was edited" in result.stderr

    file = local.path("job[1]/rankenv.env")
    assert work(128) == (128, False)
    assert work(64) == (64, False)
    file.write_text(file.read_text().replace("BATCH=64", "BATCH=32"))
    assert work(64) == (32, False)
    local.path("job[1]").rename(local.path("job[1].cleared.0001"))
    assert work(16) == (32, True)
    file.unlink()
    assert work(16) == (16, False)
