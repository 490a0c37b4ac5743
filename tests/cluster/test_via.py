"""One rankenv launch line gives the same job through each launcher. jsrun is a stand-in."""

import re
from dataclasses import dataclass

import pytest

from support.build import SOURCE
from support.lab import PATH, Lab
from support.system import PRRTE_IS_FAULTY
from support.values import VALUES, assignments, wrong_names

AWKWARD = ["two words", "", "it's", "a\nb", "%t", "\\", "+", "$HOME", "-n"]
VIAS = ["srun", "openmpi4", "openmpi5", "hydra", "intel", "jsrun"]
LSF_JOB = {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": "n1 4 n2 4 n3 4"}


@dataclass
class Via:
    lab: Lab
    name: str
    env: dict
    linger: float = 0

    def launch(self, *arguments, **options):
        return self.lab.run("rankenv", "launch", "--via", self.name, *arguments, env=self.env,
                            **options)

    def shell(self, code):
        return ["sh", "-c", f"{code}; sleep {self.linger}"]


def install_jsrun(lab):
    lab.write("jsm/jsrun", (SOURCE / "tests/standins/jsrun.py").read_text(), 0o755)
    return {**LSF_JOB, "PATH": f"{lab.folder}/jsm:{PATH}"}


@pytest.fixture(params=VIAS)
def via(request, lab, get_launcher, build):
    if request.param == "jsrun":
        return Via(lab, "jsrun", install_jsrun(lab))
    if request.param == "openmpi5":
        return Via(lab, "openmpi", {"PATH": f"{build.mpi_root}/openmpi5/bin:{PATH}"},
                   get_launcher("openmpi5").linger)
    if request.param == "intel":
        return Via(lab, "hydra", {**get_launcher("intel").env,
                                  "PATH": f"{build.mpi_root}/impi/bin:{PATH}"})
    return Via(lab, request.param.rstrip("4"), {})


@pytest.mark.every_case_sanitized
def test_hosts_values_and_words_arrive(lab, via):
    lab.shorten_linger()
    probe = lab.probe(linger=via.linger)
    via.launch("-H", "n[2-3]:2", "-C", "/tmp", *assignments(VALUES), *probe.command, *AWKWARD).ok()
    assert [rank.host for rank in probe.ranks()] == ["n2", "n2", "n3", "n3"]
    for rank in probe.ranks():
        assert wrong_names(rank.env, VALUES) == []
        assert (rank.argv[-len(AWKWARD):], rank.directory) == (AWKWARD, "/tmp")
    lab.assert_nothing_left()


@pytest.mark.parametrize("via", [via for via in VIAS if via != "openmpi4" or not PRRTE_IS_FAULTY],
                         indirect=True)
@pytest.mark.parametrize("placement, hosts", [("block", "n3 n3 n3 n1 n1"),
                                              ("cyclic", "n3 n1 n3 n1 n3")])
def test_several_programs_on_hosts_in_any_order(lab, via, placement, hosts):
    probe = lab.probe(linger=via.linger)
    via.launch("-H", "n3:3,n1:2", "--placement", placement,
               "-n", 1, "ALL=1", *probe.command, "first", ":",
               "-n", 3, "-C", "/tmp", "OWN=b", *probe.command, *AWKWARD, ":",
               "-n", 1, "OWN=c", *probe.command, *["many"] * 200).ok()
    ranks = probe.ranks()
    assert [rank.host for rank in ranks] == hosts.split()
    assert [(rank.env["ALL"], rank.env["RANKENV_APP"], rank.env.get("OWN"), rank.directory,
             rank.argv[len(probe.command):]) for rank in ranks] == [
        ("1", "0", None, lab.folder, ["first"]), *[("1", "1", "b", "/tmp", AWKWARD)] * 3,
        ("1", "2", "c", lab.folder, ["many"] * 200)]


def test_each_rank_gets_its_files(lab, via):
    talk = via.shell("echo out $RANKENV_RANK; echo err $RANKENV_RANK >&2")
    assert via.launch("-H", "n1,n2", "-o", "log.%r.%h", *talk).ok().stdout == ""
    assert sorted(lab.read("log.0.n1").splitlines()) == ["err 0", "out 0"]
    assert sorted(lab.read("log.1.n2").splitlines()) == ["err 1", "out 1"]

    via.launch("-H", "n1,n2", "-o", "new/%r/100%%", "--error", "errors", *talk).ok()
    assert [lab.read(f"new/{rank}/100%") for rank in (0, 1)] == ["out 0\n", "out 1\n"]
    assert {"err 0", "err 1"} <= set(lab.read("errors").splitlines())


def test_labels_in_one_file_and_the_exit_status(lab, via):
    via.launch("-H", "n1,n2", "--label", "-o", "all", *via.shell("hostname")).ok()
    for rank, host in enumerate(("n1", "n2")):
        assert re.search(rf"\b{rank}\b.*{host}\n", lab.read("all")), lab.read("all")
    assert via.launch("-H", "n2", "sh", "-c", "sleep 0.3; exit 3").status == 3


@pytest.mark.parametrize("via", ["srun", "openmpi4", "hydra"], indirect=True)
def test_stdin_binding_and_the_time_limit(lab, via):
    script = 'if [ $RANKENV_RANK = 0 ]; then cat; fi; echo $RANKENV_RANK $(nproc)'
    lines = via.launch("-H", "n1,n2", "--bind", "thread", *via.shell(script), stdin="typed\n")
    assert "typed" in lines.ok().stdout.splitlines()
    if via.name != "srun":  # the lab's Slurm has no plugin that binds
        assert {"0 1", "1 1"} <= set(lines.stdout.splitlines())
    assert via.launch("-H", "n2", "--no-stdin", "cat", stdin="typed\n").ok().stdout == ""
    assert via.launch("-H", "n2", "--time", 1, "sleep", 600).status == 124


@pytest.mark.parametrize("via", ["openmpi4", "openmpi5", "hydra"], indirect=True)
def test_more_ranks_than_a_slurm_job_has_tasks(lab, via):
    probe = lab.probe(linger=via.linger)
    lab.run("salloc", "-N2", "rankenv", "launch", "--via", via.name, "-n", 5, *probe.command,
            env=via.env).ok()
    assert [rank.host for rank in probe.ranks()] == ["n1", "n1", "n1", "n2", "n2"]


def test_srun_finds_nodes_itself_and_takes_the_users_flags(lab):
    result = Via(lab, "srun", {}).launch("-n", 3, "--launcher-arg=--mpi=pmix", "--launcher-arg=-N3",
                                         "ADDEND=10", "allreduce-openmpi4")
    assert result.ok().stdout == "size 3 sum 36\n"


def test_the_default_can_be_set_and_then_keeps_the_scripts_variables(lab):
    lab.script("job", "export OWN=1 RANKENV_VIA=srun\n"
               "rankenv launch -v sh -c 'echo $RANKENV_LAUNCHER $OWN'")
    lab.run("sbatch", "-W", "-N2", "--export=NONE", "-o", "out", "job").ok()
    assert lab.read("out").splitlines() == ["rankenv: via srun, because RANKENV_VIA names it",
                                            "srun 1", "srun 1"]


def test_a_flag_for_srun_is_not_lost_to_the_default(lab):
    result = lab.run("salloc", "-Q", "rankenv", "launch", "--launcher-arg=--gpus=1", "true")
    assert result.status == 125 and "add --via srun" in result.messages()[0]


def test_auto_takes_jsrun_in_an_lsf_job(lab):
    probe = lab.probe()
    result = lab.run("rankenv", "launch", "-v", "--ranks-per-host", 1, "--launcher-arg=-gpu",
                     "--launcher-arg=-async", "A=1", *probe.command, env=install_jsrun(lab)).ok()
    assert "via jsrun, because this is an LSF job" in result.stderr
    assert [(rank.host, rank.env["A"], rank.env["STANDIN_SMPIARGS"]) for rank in probe.ranks()] == [
        (node, "1", "-gpu -async") for node in lab.nodes]


@pytest.mark.optional
@pytest.mark.parametrize("how", ["hydra", "native"])
def test_a_horovod_all_reduce(lab, build, how):
    folder = build.mpi_root / "horovod/bin"
    if not folder.exists():
        pytest.skip("run scripts/install-deps horovod")
    lab.write("train.py", """if 1:
        import os, torch, horovod.torch as hvd
        hvd.init()
        for name in "rank", "local_rank", "cross_rank", "cross_size":
            assert getattr(hvd, name)() == int(os.environ[f"HOROVOD_{name.upper()}"]), name
        total = hvd.allreduce(torch.tensor(hvd.rank() + int(os.environ["ADDEND"])), op=hvd.Sum)
        open(f"sum.{hvd.rank()}", "w").write(f"{hvd.size()} {total.item()}")""")
    Via(lab, how, {"PATH": f"{folder}:{PATH}"}).launch(
        "-H", "n1:1,n2:3", "--preset", "horovod", "ADDEND=100", folder / "python", "train.py",
        timeout=180).ok()
    assert [lab.read(f"sum.{rank}") for rank in range(4)] == ["4 406"] * 4
