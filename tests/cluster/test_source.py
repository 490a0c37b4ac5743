"""--source carries real modules, conda environments and venvs to ranks on other nodes."""

import pytest

from support.launchers import run_ranks

MODULE = """#%Module
prepend-path PATH /opt/{name}/bin
prepend-path LD_LIBRARY_PATH /opt/{name}/lib
setenv {name}_ROOT /opt/{name}
"""
MODULES = ". /usr/share/modules/init/bash; module use $PWD/modules"
PREFIX = ["python3", "-c", "import sys; print(sys.prefix)"]


@pytest.mark.parametrize("way", ["srun", "openmpi4", "hydra4", "native"])
def test_a_module(lab, get_launcher, way):
    lab.write("modules/cuda", MODULE.format(name="cuda"))
    lab.write("env.sh", f"{MODULES}\nmodule load cuda\nhostname >>sourced")
    result = run_ranks(lab, get_launcher, way, {"n2": 1, "n3": 1}, ["--source", "env.sh"], [
        "bash", "-c", 'echo "${PATH%%:*} ${LD_LIBRARY_PATH%%:*} $cuda_ROOT $(type -t module)"'])
    assert result.ok().stdout == "/opt/cuda/bin /opt/cuda/lib /opt/cuda function\n" * 2
    assert lab.read("sourced") == "n1\n"


def test_a_module_that_the_shell_has_loaded_already(lab):
    lab.write("modules/cuda", MODULE.format(name="cuda"))
    lab.write("env.sh", "module load cuda")
    lab.write("/home/alice/.bashrc", "export LD_LIBRARY_PATH=/node")
    result = lab.sh(f"""{MODULES}; module load cuda
                        rankenv --source env.sh ssh n2 printenv cuda_ROOT LD_LIBRARY_PATH""")
    assert result.ok().stdout == "/opt/cuda\n/opt/cuda/lib:/node\n"


def test_a_module_that_is_missing_stops_the_launch(lab):
    lab.write("env.sh", f"{MODULES}\nmodule load nothing\nexport A=1")
    result = lab.run("rankenv", "--source", "env.sh", "ssh", "n2", "echo ran")
    assert (result.status, result.stdout) == (125, "") and "env.sh:2" in result.stderr


def test_a_venv(lab, get_launcher):
    lab.run("/usr/bin/python3", "-m", "venv", "--without-pip", "venv").ok()
    result = run_ranks(lab, get_launcher, "openmpi4", {"n2": 1, "n3": 1},
                       ["--source", "venv/bin/activate"], PREFIX)
    assert result.ok().stdout == f"{lab.folder}/venv\n" * 2


@pytest.mark.parametrize("active", [False, True])
@pytest.mark.rarely_sanitized
def test_conda(lab, build, frameworks, active):
    setup = build.mpi_root / "conda/etc/profile.d/conda.sh"
    if not setup.exists():
        pytest.skip(f"{setup} is missing; run scripts/install-deps test")
    lab.write("env.sh", f". {setup}\n" * (not active) + f"conda activate {frameworks}")
    result = lab.sh(f'. {setup}; . env.sh; ' * active + 'rankenv --source env.sh ssh n2 "$@"',
                    "printenv CONDA_PREFIX; python3 -c 'import sys; print(sys.prefix)'",
                    env={"CONDA_OFFLINE": "1"})
    assert result.ok().stdout == f"{frameworks}\n" * 2
