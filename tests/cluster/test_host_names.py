"""The scope host=, on nodes that have many names."""

import shlex

import pytest

from support import launchers
from support.launchers import run_ranks
from support.tangled import slots_for, tangle

NAMES = {"box2": ["n2", "box2", "gpubox", "10.77.0.3", "10.88.0.2"],
         "box3": ["n3", "box3", "box3.example.org", "bigbox", "ib3", "storage3", "10.77.0.4"]}
# These are in the nodes' files too, and name neither.
OTHERS = ["n1", "localhost", "second", "10.77.0.2"]


@pytest.fixture(scope="module")
def tangled_lab(new_module_lab):
    return tangle(new_module_lab())


@pytest.fixture
def lab(tangled_lab):
    tangled_lab.new_folder()
    tangled_lab.write("names.env", "".join(f"[host={name}]\nappend NAMES={name}\n"
                                           for name in sum(NAMES.values(), OTHERS)))
    yield tangled_lab
    tangled_lab.end_users_processes()


def names_matched(probe):
    return {rank.host: rank.env["NAMES"].split(":") for rank in probe.ranks(2)}


@pytest.mark.parametrize("way", [*launchers.MAIN, "native"])
def test_every_name_matches_under_every_launcher(lab, get_launcher, way):
    probe = lab.probe()
    result = run_ranks(lab, get_launcher, way, slots_for(way, {"n2": 1, "n3": 1}),
                       ["-f", "names.env"], probe.command).ok()
    assert names_matched(probe) == NAMES
    assert result.stderr.count("matched no rank") == len(OTHERS)


def test_every_name_matches_under_pdsh(lab):
    probe = lab.probe()
    lab.run("rankenv", "-f", "names.env", "pdsh", "-S", "-R", "ssh", "-w", "gpubox,ib3",
            *probe.command).ok()
    assert names_matched(probe) == NAMES


@pytest.mark.parametrize("command", [
    "rankenv launch -f names.env -n 2",
    "rankenv -f names.env mpirun.openmpi -n 2 --map-by node",
    "rankenv -f names.env mpiexec.hydra -iface eth0 -n 2 -ppn 1",
])
def test_in_a_batch_job_the_heads_slurm_name_stays_its_own(lab, command):
    probe = lab.probe()
    lab.script("job", f"{command} {shlex.join(probe.command)}")
    lab.run("sbatch", "--wait", "-w", "n2,n3", "-N2", "-n2", "job").ok()
    assert names_matched(probe) == NAMES
