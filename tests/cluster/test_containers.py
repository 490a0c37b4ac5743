"""The map applies inside a container, on top of the image's variables, and to launchers there."""

import shutil

import pytest

from support import containers
from support.containers import IMAGE_PATH, IMAGES, in_container, pyxis_options
from support.hooks import ALL_RULES, ONCE, TORCH_OPTIONS, assert_all_rules, assert_once, carrier
from support.process import wait_for
from support.record import diff, recalled, values
from support.system import TORCHRUN_IS_FAULTY, cases_if

RUNTIMES = pytest.mark.parametrize("runtime", ["apptainer", "charliecloud", "enroot"])
ON_TOP = ["A=map", "--unset", "GONE", "--prepend", "PATH=/map/bin", "--default", "ONLY_IMAGE=map",
          "--append", "LD_LIBRARY_PATH=/map/lib", "LANG=pl_PL.UTF-8",
          "--template", "OUT=$SLURM_JOB_NAME.$RANKENV_RANK/$RANKENV_NODES"]
GPU = ["--template", "GPU=$RANKENV_LOCAL_RANK", *ONCE]
SRUN = ["srun", "-J", "job", "-w", "n1,n2", "--ntasks-per-node=2"]
INNER = {"torchrun": ["torchrun", *TORCH_OPTIONS, "--nproc_per_node=2", "--no_python"],
         "hydra": ["mpiexec.hydra", "-launcher", "fork", "-hosts", "localhost", "-n", "2"],
         "openmpi": ["env", "-u", "SLURM_JOBID", "mpirun.openmpi", "--mca", "plm", "isolated",
                     "--oversubscribe", "-n", "2"]}


@pytest.fixture(scope="module")
def container_lab(new_module_lab, build):
    apptainer = build.mpi_root / "apptainer/bin/apptainer"
    if not (apptainer.exists() and shutil.which("ch-run") and shutil.which("busybox")):
        pytest.skip("a container runtime is missing; run scripts/install-deps test")
    lab = new_module_lab(nodes=2, packages=True)
    containers.furnish(lab, apptainer)
    return lab


@pytest.fixture
def lab(container_lab):
    yield container_lab
    container_lab.write("/etc/slurm/plugstack.conf", containers.pyxis_line())
    container_lab.reset()
    assert not container_lab.take_sanitizer_reports()


@pytest.fixture
def small(build):
    """The barest image that the helpers run in: they are static unless they are sanitized."""
    return "debian" if build.sanitized else "busybox"


def assert_on_top(ranks):
    for number, rank in enumerate(ranks):
        seen = {name: rank.env.get(name) for name in
                ("A", "GONE", "PATH", "ONLY_IMAGE", "LD_LIBRARY_PATH", "LANG", "OUT")}
        assert seen == {"A": "map", "GONE": None, "PATH": f"/map/bin:{IMAGE_PATH}",
                        "ONLY_IMAGE": "image", "LD_LIBRARY_PATH": "/image/lib:/map/lib",
                        "LANG": "pl_PL.UTF-8", "OUT": f"job.{number}/2"}


def assert_two_workers(probe):
    assert [rank.env["GPU"] for rank in probe.ranks(2)] == ["0", "1"]
    assert_once(probe.ranks())


@pytest.mark.every_case_sanitized
@pytest.mark.parametrize("runtime, options", [
    ("apptainer", []), ("apptainer", ["--cleanenv"]), ("apptainer", ["-wC", "--env", "A=flag"]),
    ("charliecloud", []), ("charliecloud", ["-u0", "--unset-env=*", "--set-env"]),
    ("enroot", []), ("enroot", ["--root"])], ids=str)
def test_the_map_applies_on_top_of_the_image(lab, small, runtime, options):
    lab.shorten_linger()
    probe = lab.probe(static=True)
    result = lab.run("rankenv", *ON_TOP, *ONCE, *SRUN, *in_container(runtime, small, *options),
                     *probe.command).ok()
    assert "rankenv" not in result.stderr
    assert_on_top(probe.ranks(4))
    assert_once(probe.ranks())
    lab.assert_nothing_left()


@pytest.mark.parametrize("start", [
    ["launch", "-H", "n1:2,n2:2"], ["mpiexec.hydra", "-hosts", "n1:2,n2:2"],
    ["mpirun.openmpi", "-H", "n1:2,n2:2"]], ids=lambda start: start[0])
def test_any_value_under_other_launchers_and_behind_a_script(lab, small, start):
    probe = lab.probe(static=True)
    words = [*start, *ALL_RULES] if start[0] == "launch" else [*ALL_RULES, *start]
    script = lab.script("rank", 'export P=$P:script\n"$@"; exit')
    lab.run("rankenv", *words, script, *in_container("apptainer", small), *probe.command).ok()
    ranks = probe.ranks(4)
    assert_once(ranks, "map:script")
    for rank in ranks:
        rank.env["P"] = "map"
    assert_all_rules(ranks)


def test_facts_that_the_ranks_agree_on_are_the_same_inside(lab, small):
    probe = lab.probe(static=True)
    rank = [*in_container("apptainer", small, "--cleanenv"), *probe.command]
    lab.run("rankenv", "launch", "-H", "n1:2,n2:1", "--preset", "torch",
            "--role", "a=app:0", "--role", "b=app:1",
            "--template", "PLACE=$RANKENV_ROLE$RANKENV_ROLE_RANK/$RANKENV_SIZE_b",
            "--on", "host=n2", "FAR=yes", "-n", "1", *rank, ":", "-n", "2", *rank).ok()
    ranks = probe.ranks(3)
    assert [(rank.env["PLACE"], rank.env.get("FAR")) for rank in ranks] == [
        ("a0/2", None), ("b0/2", None), ("b1/2", "yes")]
    assert {rank.env["MASTER_ADDR"] for rank in ranks} == {lab.address("n1")}
    assert len({rank.env["MASTER_PORT"] for rank in ranks}) == 1


@pytest.mark.parametrize("runtime, inner", [
    *cases_if(not TORCHRUN_IS_FAULTY, ("apptainer", "torchrun")), ("apptainer", "openmpi"),
    ("charliecloud", "hydra"), ("charliecloud", "openmpi"), ("enroot", "hydra")])
def test_a_launcher_in_the_image_gives_each_rank_its_own(lab, runtime, inner):
    probe = lab.probe(static=True, linger=0.5)
    lab.run("rankenv", *GPU, "srun", "-w", "n2", *in_container(runtime, "debian"), *INNER[inner],
            *probe.command, timeout=120).ok()
    assert_two_workers(probe)


@pytest.mark.parametrize("how", ["run", "publish"])
def test_a_container_that_is_no_rank(lab, how):
    probe = lab.probe(static=True, linger=0.5)
    result = lab.run(*carrier(how, ["A=map", *GPU]), *in_container("apptainer", "debian", "-e"),
                     "sh", "-c", 'echo $A $P $GPU; "$@"', "sh", *INNER["hydra"], *probe.command)
    assert result.ok().stdout == ("map map\n" if how == "run" else "image\n")
    assert_two_workers(probe)


def test_a_launcher_that_starts_after_the_nodes_daemon_has_gone(lab):
    lab.shorten_linger()
    probe = lab.probe(static=True, linger=0.5)
    job = lab.start("rankenv", *GPU, "srun", "-w", "n2", *in_container("charliecloud", "debian"),
                    "sh", "-c", f'echo in; until test -e {lab.folder}/go; do sleep 0.1; done; "$@"',
                    "sh", *INNER["hydra"], *probe.command)
    wait_for(lambda: lab.processes("sleep", "n2")[1:], "the container")
    wait_for(lambda: not lab.processes("rankenvd", "n2"), "the daemon to go")
    lab.write("go", "")
    job.wait().ok()
    assert_two_workers(probe)


def test_apptainers_other_actions_and_enroots_entrypoint(lab, small):
    image = f"{IMAGES}/pyxis_{small}"
    probe = lab.probe(static=True)
    rank = ["rankenv", "A=map", "srun"]
    for action in "run", "test":
        lab.run(*rank, "apptainer", action, "-eB", "/home", image, *probe.command[1:]).ok()
    lab.run(*rank, *in_container("enroot", small, "--env", "ENTRYPOINT=probe-static"),
            *probe.command[1:]).ok()
    assert sorted((rank.argv[-1] == "from-runscript", rank.env["A"]) for rank in probe.ranks()) == [
        (False, "map"), (True, "map"), (True, "map")]
    for options in [], ["--shell", "/bin/sh"]:
        result = lab.run(*rank, "apptainer", "shell", *options, image, stdin="echo $A\n")
        assert result.ok().stdout == "map\n"


@pytest.mark.rarely_sanitized
@RUNTIMES
def test_a_libc_that_cannot_load_the_shim_says_nothing(lab, runtime, small):
    image = "nolibdl" if small == "busybox" else small
    result = lab.run("rankenv", "A=map", "srun", *in_container(runtime, image), "/bin/sh", "-c",
                     "/bin/sh -c 'echo $A'").ok()
    assert result.stdout == "map\n"
    assert "rankenv" not in result.stderr and "ld.so" not in result.stderr


def test_a_rule_that_fails_only_inside_ends_the_launch(lab, small):
    result = lab.run("rankenv", "--on", "rank=1", "--template", "B=$ON_NODE", "srun", "-N2", "env",
                     *in_container("apptainer", small, "--cleanenv"), "sleep", "600",
                     env={"SLURM_TASK_PROLOG": lab.script("prolog", "echo export ON_NODE=1")})
    assert result.status == 125
    assert "rank 1: in the container, " in result.messages()[0]


@pytest.mark.parametrize("command, message", [
    (["srun", "--container=/bundle", "true"], "srun --container fixes"),
    (["enroot", "start", "--rc", "/etc/profile", "pyxis_debian"], "an rc script of your own"),
    (in_container("apptainer", "debian", "--net", "--network=none") + ["true"],
     "share the node's network")], ids=["oci", "rc", "network"])
def test_what_the_map_cannot_enter_is_refused(lab, command, message):
    result = lab.run("rankenv", "A=1", *command)
    assert result.status == 125
    assert message in result.messages()[0]


@pytest.mark.parametrize("how, options, env", [
    ("run", [], {}), ("publish", ["--container-remap-root"], {}), ("run", ["--export=NONE"], {}),
    ("publish", [], {"RANKENV_SRUN": "prolog"})], ids=["run", "root", "none", "prolog"])
def test_pyxis(lab, small, how, options, env):
    lab.shorten_linger()
    probe = lab.probe(static=True)
    lab.run(*carrier(how, [*ON_TOP, *ALL_RULES]), *SRUN, *pyxis_options(small), *options,
            *probe.command, env=env).ok()
    assert_on_top(probe.ranks(4))
    assert_all_rules(probe.ranks())
    if how == "run":
        lab.assert_nothing_left()


@pytest.mark.parametrize("ours_first", [True, False])
def test_pyxis_with_our_plugin_in_either_order(lab, small, ours_first):
    lines = [containers.pyxis_line(), "required /usr/local/libexec/rankenv/rankenv-spank.so\n"]
    lab.write("/etc/slurm/plugstack.conf", "".join(lines[::-1] if ours_first else lines))
    probe = lab.probe(static=True)
    lab.run("rankenv", *ON_TOP, *ONCE, *SRUN, *pyxis_options(small), *probe.command).ok()
    assert_on_top(probe.ranks(4))
    assert_once(probe.ranks())
    lab.write("job.env", "A=map\n")
    result = lab.run("srun", "--rankenv=job.env", *pyxis_options(small), "sh", "-c", "echo $A")
    assert result.ok().stdout == "map\n"


def test_pyxis_with_a_launcher_in_the_image(lab):
    probe = lab.probe(static=True, linger=0.5)
    lab.run("rankenv", *GPU, "srun", "-w", "n2", *pyxis_options("debian"),
            "--container-remap-root", *INNER["hydra"], *probe.command).ok()
    assert_two_workers(probe)


def test_pyxis_ends_the_step_of_a_task_that_cannot_take_a_published_map(lab, small):
    result = lab.run(*carrier("publish", ["--on", "rank=1", "--template", "B=$NOT_SET"]), "srun",
                     "-N2", *pyxis_options(small), "sleep", "600")
    assert result.status == 137
    assert "NOT_SET" in result.messages()[0]


def test_a_record_has_the_ranks_inside_their_containers_too(lab, small):
    inside = in_container("apptainer", small, "--cleanenv")
    lab.run("rankenv", "--record", "run.rec", "A=map", *SRUN, *inside, "sh", "-c", "exit 0").ok()
    assert diff(lab, "run.rec") == []
    shown = recalled(lab, "run.rec", "--rank", 3)
    assert (shown["launcher"], values(shown)["A"]) == ("container", "map")
    assert "ONLY_IMAGE" in values(shown)

    result = lab.run("rankenv", "--require", "OUTSIDE", *SRUN, *inside, "sh", "-c", "exit 0",
                     env={"OUTSIDE": "1"})
    assert result.status == 125 and "in the container, OUTSIDE is required" in result.stderr
