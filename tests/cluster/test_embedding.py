"""A program of the user's starts the launcher, with the environment from librankenv or Python."""

import shutil

import pytest

from support.process import wait_for
from support.python import start_python
from support.values import VALUES, assignments, wrong_names

PUBLISH = """
with rankenv.published(rankenv.Map().rule("file", "map.env")) as env:
    subprocess.run(sys.argv[1:], env=env, check=True)"""


@pytest.fixture(params=["library", "python"])
def start(request, lab, build):
    """start(COMMAND, env) runs a launcher with the rules of map.env."""
    if request.param == "python":
        return lambda command, env: start_python(lab, PUBLISH, *command, env=env)
    shutil.copy(build.path / "tests/library/library_runtime", lab.path("."))
    return lambda command, env: lab.start("./library_runtime", "map.env", *command,
                                          env={**env, "LD_LIBRARY_PATH": "/usr/local/lib"})


def test_values_reach_every_rank(lab, launcher, start):
    lab.write("values", "\0".join(assignments(VALUES)))
    lab.write("map.env", "format env0\nfile values")
    probe = lab.probe(linger=launcher.linger)
    start([*launcher.command(), *probe.command], launcher.env).wait().ok()
    for rank in probe.ranks(4):
        assert wrong_names(rank.env, VALUES) == []


def test_a_failed_rank_is_named_and_ends_the_step(lab, start):
    lab.write("map.env", "[rank=1]\ntemplate A=$ABSENT")
    result = start(["srun", "-N2", "-w", "n1,n2", *lab.probe(hold=True).command], {}).wait()
    assert result.status != 0
    assert "n2, rank 1: map.env:2: " in result.stdout + result.stderr
    wait_for(lambda: not lab.run("rankenv", "list").ok().stdout, "the map to end")
