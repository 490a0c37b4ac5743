"""Runs the examples of the manual, with the probe in the place of the user's programs."""

import os
import re
import shlex
import shutil

import pytest

from support import topology
from support.build import SOURCE
from support.examples import read_examples
from support.lab import PATH
from support.process import wait_for
from support.python import LAB_ENV, PYTHON, needs_command

PAGES = ["README.md", "docs/guide.md", "docs/recipes.md", "docs/records.md", "docs/api.md",
         "docs/hardware.md"]
EXAMPLES = [pytest.param(example, id=example.title,
                         marks=[mark for name in example.needs for mark in needs_command(name)])
            for page in PAGES for example in read_examples(SOURCE / page)]

SISYPHUS_JOB = """
import subprocess, sisyphus
class Train(sisyphus.Job):
    def __init__(self, epochs):
        self.out_model = self.output_path("model")
    def run(self):
        subprocess.run(["srun", "-N2", {app!r}], check=True)
        open(self.out_model, "w").close()
"""


def furnish(lab, probe):
    """What the examples take for granted."""
    app = lab.script("app", f"exec {shlex.join(probe.command)}")
    lab.write("train.py", f"import os\nos.execv({app!r}, ['app'])")
    lab.write("node.xml", topology.split_node())
    lab.write("train.env", "NCCL_DEBUG=WARN\n")
    lab.write("recipe/training.py", SISYPHUS_JOB.format(app=app))
    lab.write("settings.py", "WAIT_PERIOD_JOB_FS_SYNC = WAIT_PERIOD_JOB_CLEANUP = 0\n"
              "WAIT_PERIOD_CACHE = WAIT_PERIOD_BETWEEN_CHECKS = 0.3\n")
    lab.sh("""mkdir -p bin work image/{dev,etc,home,proc,sys,tmp,usr}
              touch image/etc/{group,hosts,passwd,resolv.conf}
              ln -s usr/bin usr/lib usr/lib64 image
              ln -s "$1" bin/python""", PYTHON).ok()
    lab.write("/home/alice/.bashrc", f"PATH={lab.folder}/bin:$PATH")
    # The image is empty, and borrows the node's programs.
    lab.script("bin/ch-run", 'exec /usr/bin/ch-run --bind /usr "$@"')


def names_set_by(script):
    lines = re.findall(r"\brankenv .*", script.replace("\\\n", ""))
    return set(re.findall(r"[ ']([A-Z][A-Z_]+)[=:]", " ".join(lines)))


@pytest.mark.parametrize("example", EXAMPLES)
def test_example(lab, example):
    if "ch-run" in example.script and not shutil.which("ch-run"):
        pytest.skip("ch-run is missing; run scripts/install-deps test")
    probe = lab.probe()
    furnish(lab, probe)
    for name, text in example.files.items():
        lab.write(name, text)
    for variable in example.needs:
        command = os.environ[variable]
        lab.path("bin").joinpath(os.path.basename(command)).symlink_to(command)

    result = lab.sh(f"set -e\n{example.script}", timeout=120,
                    env={**LAB_ENV, "PATH": f"{lab.folder}/bin:{PATH}",
                         "RANKENV_TOPOLOGY": f"{lab.folder}/node.xml",
                         "OMPI_MCA_rmaps_base_oversubscribe": "1"}).ok()
    assert result.messages() == []
    wait_for(lambda: not lab.run("squeue", "--noheader", "--name=train.sh,chain.sh").stdout,
             "the example's jobs")
    scripts = example.script + "".join(text for name, text in example.files.items()
                                       if name.endswith(".sh") and name in example.script)
    if re.search(r"/app\b|train\.py|^sis ", scripts, re.MULTILINE):
        seen = {name for rank in probe.ranks() for name in rank.env}
        assert {"RANKENV_RANK", *names_set_by(scripts)} - seen == set()
