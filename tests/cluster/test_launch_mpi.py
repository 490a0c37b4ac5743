"""MPI libraries and plain PMIx clients under a native launch, across nodes."""

import signal
import time

import pytest

from support.launch import LAUNCH, PATIENTLY, lines
from support.process import wait_for

# The launcher that each library comes with, for the settings that it needs in a lab.
LIBRARIES = ("openmpi4", "openmpi5", "hydra4", "hydra5", "intel")
FIVE_RANKS = (*LAUNCH, "-H", "n1:2,n2:2,n3:1")


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.every_case_sanitized
def test_one_job_across_nodes(lab, get_launcher, name):
    library = get_launcher(name)
    program = f"services-{library.mpi}"
    result = lab.run(*FIVE_RANKS, "--placement", "cyclic", "-n", 1, program, ":", "-n", 4, program,
                     env=library.env)
    assert lines(result) == [f"{rank}/5 app {min(rank, 1)} node {1 if rank == 2 else 2} sum 10 "
                             "port here" for rank in range(5)]
    assert result.stderr == ""

    aborted = lab.run(*LAUNCH, "-H", "n1,n2", program, "abort", env=library.env)
    assert aborted.status == 7, aborted
    assert len(aborted.messages()) == 1 and "rank 1 on n2" in aborted.messages()[0]


def test_mpi4py_with_a_clean_environment_inside_slurm(lab):
    code = "from mpi4py.MPI import COMM_WORLD as w; import os; print(w.allgather(os.environ['A']))"
    result = lab.run("salloc", "-Q", "-N2", "--ntasks-per-node=2", *LAUNCH, "--clean", "--bind",
                     "core", "--template", "A=$RANKENV_RANK", "/usr/bin/python3", "-c", code)
    assert lines(result) == ["['0', '1', '2', '3']"] * 4


def test_open_mpi_fetches_data_on_demand(lab):
    result = lab.run(*FIVE_RANKS, "OMPI_MCA_pmix_base_async_modex=1",
                     "OMPI_MCA_pmix_base_collect_data=0", "allreduce-openmpi4")
    assert lines(result) == ["size 5 sum 15"]


@pytest.mark.parametrize("prefix", ["", "openmpi5", "pmix6"])
def test_a_plain_client_gets_a_server_of_its_own_version(lab, prefix):
    folder = lab.build.mpi_root / prefix / "lib"
    env = {}
    if prefix:
        if not (folder / "libpmix.so.2").exists():
            pytest.skip(f"{folder} has no libpmix; run scripts/install-deps test")
        env = {"LD_LIBRARY_PATH": str(folder)}
    own = "$(ldd $(command -v pmix_client) | awk '/libpmix/ { print $3 }')"
    client = ("sh", "-c", f'pmix_client "$@" && grep -q $(realpath {own}) /proc/$PPID/maps', "sh",
              "keys", "last", "fence", "modex", "pair", "names", "stranger", "map", "barrier")
    result = lab.run(*LAUNCH, "-H", "n2:2,n3:1", "-n", 2, *client,
                     ":", "-n", 1, *client, env=env)
    found = lines(result)
    map_id = next(line for line in found if " map " in line).split()[2]
    assert len(map_id) == 16
    assert found == sorted([
        "0 keys 3 2 2 0,1 0 0 0 n2", "1 keys 3 2 2 0,1 1 0 0 n2", "2 keys 3 2 1 2 0 1 1 n3",
        "0 pair 102", "1 pair", "2 pair 100",
        *(f"{rank} {text}" for rank in range(3) for text in (
            "last n3 0 1", "fence 100 101 102", "modex 100 101 102", f"map {map_id} 1",
            "names at the last rank, 2; duplicate; not-found", "stranger error error",
            "barrier waited"))])
    assert result.stderr == ""


@pytest.mark.parametrize("programs, status, said", [
    ("pmix_client abort", 7, "rank 1 on n2 aborted the job with code 7: gave up"),
    ("pmix_client vanish", 1, "rank 1 on n2 exited without calling MPI_Finalize"),
    ("-n 1 pmix_client fence : -n 1 true", 1, "rank 1 on n2 has ended, but other ranks wait"),
    ("-n 1 true : -n 1 allreduce-mpich4", 1, "rank 0 on n1 has ended, but other ranks wait"),
])
def test_a_rank_that_leaves_hangs_nobody(lab, programs, status, said):
    result = lab.run(*LAUNCH, "-H", "n1,n2", *programs.split())
    assert (result.status, len(result.messages())) == (status, 1) and said in result.stderr


def start_with_a_slow_last_node(lab, first, last):
    """Runs bash code on n1 and on n5, a leaf whose news waits for the returned function."""
    wait = "echo ready; until [ -e {} ]; do sleep 0.02; done; "
    job = lab.start(*LAUNCH, *PATIENTLY, "--fanout", 2, "-H", "n[1-5]",
                    "-n", 1, "bash", "-c", wait.format("gone") + first, ":", "-n", 3, "true", ":",
                    "-n", 1, "bash", "-c", wait.format("go") + last)
    wait_for(lambda: job.stdout.count("ready") == 2, "the ranks")
    daemon = lab.processes("rankenvd", "n5")
    lab.kill(daemon, signal.SIGSTOP)
    lab.write("go", "")
    return job, lambda: lab.kill(daemon, signal.SIGCONT)


@pytest.mark.parametrize("code, status, said", [
    ("exit 3", 3, "rank 4 on n5 exited with status 3"),
    ("kill -9 $$", 137, "rank 4 on n5 was killed by signal 9 (Killed)"),
    ("exit 0", 15, "rank 0 on n1 aborted the job with code 15"),
])
def test_a_death_is_blamed_and_not_the_abort_that_outran_it(new_lab, code, status, said):
    lab = new_lab(5, slurm=False)
    job, catch_up = start_with_a_slow_last_node(
        lab, "echo cmd=abort exitcode=15 >&$PMI_FD; echo aborted; exit 1", code)
    wait_for(lambda: not lab.processes("bash", "n5"), "the last rank to end")
    lab.write("gone", "")
    wait_for(lambda: "aborted" in job.stdout, "the abort")
    catch_up()
    result = job.wait()
    assert (result.status, result.stderr) == (status, f"rankenv: {said}\n")


def test_an_aborting_rank_stays_until_its_abort_is_known(new_lab):
    lab = new_lab(5, slurm=False)
    job, catch_up = start_with_a_slow_last_node(lab, "exit 14", "pmix_client abort; touch gone")
    time.sleep(0.5)  # for what must not happen
    catch_up()
    result = job.wait()
    assert (result.status, result.messages()) == \
        (7, ["rankenv: rank 4 on n5 aborted the job with code 7: gave up"])


def test_another_users_client_is_shut_out_and_harms_nobody(lab):
    job = lab.start(*LAUNCH, "-H", "n2:2", "bash", "-c", "export -p | grep ' PMIX_' >v.$PMI_RANK; "
                    "echo on; until [ -e go ]; do sleep 0.02; done; exec pmix_client fence")
    wait_for(lambda: job.stdout.count("on") == 2, "the ranks")
    stranger = lab.sh(". ./v.0; pmix_client fence", user="bob", node="n2")
    assert stranger.status != 0 and stranger.stdout == "", stranger
    lab.write("go", "")
    assert lines(job.wait()) == ["0 fence 100 101", "1 fence 100 101", "on", "on"]
    assert job.stderr == ""


def test_a_lookup_keeps_to_its_timeout(lab):
    assert lines(lab.run(*LAUNCH, "-H", "n2", "pmix_client", "never")) == ["0 never timeout"]
