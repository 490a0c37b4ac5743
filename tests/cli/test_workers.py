"""Workers that a program starts by itself, told apart by RANK and LOCAL_RANK."""

import json
import shlex

import pytest

from support.hooks import facts, published

GPU = ["--template", "GPU=$RANKENV_LOCAL_RANK", "--prepend", "P=map"]
DRIVER = """import json, os, subprocess, sys
own, *workers = json.loads(sys.argv[1])
os.environ.update(own)
sys.exit(max(subprocess.run(sys.argv[2:], env={**os.environ, **w}).returncode for w in workers))
"""
HYDRA = ["mpiexec.hydra", "-launcher", "fork", "-n"]


def driver(own, *workers):
    return ["/usr/bin/python3", "-c", DRIVER, json.dumps([own, *workers])]


def values(probe, count, *names):
    return sorted(" ".join(rank.env.get(name, "?") for name in names)
                  for rank in probe.ranks(count))


@pytest.mark.parametrize("outer", [[], ["rankenv", "exec"], ["rankenv", "launch", "-n", "1"],
                                   ["--preset", "torch", *HYDRA, "1"]], ids=str)
@pytest.mark.parametrize("static", [False, True])
def test_as_deepspeed_starts_them(local, outer, static):
    probe = local.probe(static=static)
    shared = {"WORLD_SIZE": "2", "LOCAL_SIZE": "2", "CROSS_RANK": "0", "CROSS_SIZE": "1",
              "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    workers = [{**shared, "RANK": n, "LOCAL_RANK": n} for n in "01"]
    local.run("rankenv", *GPU, *outer, *driver({}, *workers), *probe.command).ok()
    assert values(probe, 2, "GPU", "P") == ["0 map", "1 map"]
    assert facts(probe.ranks(), "RANK", "SIZE", "LOCAL_SIZE", "LAUNCHER") == [
        "0 2 2 worker", "1 2 2 worker"]


@pytest.mark.parametrize("outer", [[], ["rankenv", "exec"]], ids=str)
def test_a_loop_in_a_script(local, outer):
    probe = local.probe()
    code = f"for n in 0 1 2; do LOCAL_RANK=$n {shlex.join(probe.command)}; done"
    local.run("rankenv", *GPU, *outer, "sh", "-c", code).ok()
    assert values(probe, 3, "GPU", "P") == ["0 map", "1 map", "2 map"]


def test_a_driver_that_starts_itself_again(local):
    code = ("import os; os.execve('/proc/self/exe', ['/usr/bin/python3', '-c', "
            "'import os; print(os.environ[\"GPU\"])'], {**os.environ, 'LOCAL_RANK': '1'})")
    result = local.run("rankenv", *GPU, "rankenv", "exec", "/usr/bin/python3", "-c", code)
    assert result.ok().stdout == "1\n"


def test_by_rank_alone(local):
    probe = local.probe()
    local.run("rankenv", "--on", "rank=1", "A=1", "rankenv", "exec",
              *driver({"WORLD_SIZE": "2"}, {"RANK": "0"}, {"RANK": "1"}), *probe.command).ok()
    assert values(probe, 2, "RANK", "A") == ["0 ?", "1 1"]


@pytest.mark.parametrize("exports", [
    "RANK=$PMI_RANK WORLD_SIZE=$PMI_SIZE LOCAL_RANK=$MPI_LOCALRANKID", "LOCAL_RANK=0",
    "RANK=$PMI_RANK LOCAL_RANK=0", "RANK=8", "RANK=0 WORLD_SIZE=4", "LOCAL_RANK=none"])
def test_a_rank_that_describes_itself_stays_what_it_is(local, exports):
    probe = local.probe()
    local.run("rankenv", *GPU, *HYDRA, "2", "sh", "-c",
              f"export {exports}; {shlex.join(probe.command)}").ok()
    assert facts(probe.ranks(2), "RANK", "LAUNCHER") == ["0 hydra", "1 hydra"]
    assert values(probe, 2, "GPU", "P") == ["0 map", "1 map"]


def test_a_script_may_use_the_name_rank_under_a_preset_that_sets_it(local):
    result = local.run("rankenv", "--preset", "torch", *HYDRA, "2", "bash", "-c",
                       "RANK=8 printenv RANK RANKENV_LAUNCHER | xargs", timeout=20)
    assert result.ok().stdout == "8 hydra\n" * 2


@pytest.mark.parametrize("own", ["0", "3"])
def test_a_program_that_sets_its_own_local_rank_starts_no_worker(local, own):
    probe = local.probe()
    local.run("rankenv", *GPU, *HYDRA, "2", *driver({"LOCAL_RANK": own}, {}), *probe.command).ok()
    assert values(probe, 2, "GPU", "RANKENV_LAUNCHER") == ["0 hydra", "1 hydra"]


def test_a_batch_script_may_export_a_local_rank_for_itself(local):
    code = f"export RANK=0 LOCAL_RANK=0; mkdir out; {shlex.join(HYDRA)} 2 printenv RANK | sort"
    result = local.run(*published("--preset", "torch"), "bash", "-ec", code, timeout=20)
    assert (result.ok().stdout, result.stderr) == ("0\n1\n", "")


def test_workers_have_the_agreed_facts_of_the_rank_that_starts_them(local):
    rule = "F=$RANKENV_ROOT_ADDR $RANKENV_PORT $RANKENV_NODE_RANK $RANKENV_NODES"
    result = local.run("rankenv", "--template", rule, *HYDRA, "1", "sh", "-c",
                       "printenv F; RANK=1 LOCAL_RANK=1 printenv F RANKENV_LAUNCHER", timeout=20)
    outer, inner, launcher = result.ok().stdout.splitlines()
    assert (inner, launcher) == (outer, "worker") and outer.endswith(" 0 1")


def test_a_worker_does_not_wait_for_facts_that_nobody_will_give(local):
    result = local.run("rankenv", "--template", "P=$RANKENV_PORT", "sh", "-c",
                       "RANK=1 LOCAL_RANK=1 printenv P", timeout=20)
    assert result.status == 125 and "RANKENV_PORT" in result.stderr


@pytest.mark.parametrize("rule, status", [("GPU=$RANKENV_LOCAL_RANK", 0), ("N=$RANKENV_SIZE", 125)])
def test_a_first_worker_is_refused_if_its_values_are_not_a_workers(local, rule, status):
    own = {"LOCAL_RANK": "0", "NODE_RANK": "0", "WORLD_SIZE": "2"}
    result = local.run("rankenv", "--template", rule, "rankenv", "exec",
                       *driver(own, {"LOCAL_RANK": "1"}), "printenv", "GPU")
    assert (result.status, result.stdout) == (status, "" if status else "1\n")
    assert ("its own N;" in result.stderr) == bool(status)


SPAWNER = """import multiprocessing, os, subprocess, sys
def work(n):
    os.environ["LOCAL_RANK"] = str(n)
    subprocess.run(["printenv", "V"], check=True)
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=work, args=[1])
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
"""


@pytest.mark.parametrize("rule, status", [("V=$RANKENV_RANK", 0), ("V=$RANKENV_LOCAL_RANK", 125)])
def test_a_spawned_function_is_refused_if_the_map_goes_by_local_rank(local, rule, status):
    local.write("spawner.py", SPAWNER)
    result = local.run("rankenv", "--preset", "torch", "--template", rule, *HYDRA, "1",
                       "/usr/bin/python3", "spawner.py")
    assert (result.status, result.stdout) == (status, "" if status else "0\n")
    assert ("its own V;" in result.stderr) == bool(status)


def test_variables_that_were_there_before_start_no_worker(local):
    result = local.run("rankenv", "--allow-missing", "--on", "rank=0-", "A=1",
                       "sh", "-c", "printenv A; :",
                       env={"LOCAL_RANK": "1", "RANK": "1", "WORLD_SIZE": "2"})
    assert result.ok().stdout == ""


def test_a_fact_that_the_framework_does_not_give_is_refused(local):
    probe = local.probe()
    result = local.run("rankenv", "--template", "N=$RANKENV_SIZE", *driver({}, {"LOCAL_RANK": "1"}),
                       *probe.command)
    assert result.status == 125 and "RANKENV_SIZE" in result.stderr
    assert probe.ranks() == []


def test_a_first_worker_that_has_no_map_is_refused(local):
    probe = local.probe()
    result = local.run("rankenv", *GPU, *driver({"LOCAL_RANK": "0"}, {"LOCAL_RANK": "1"}),
                       *probe.command)
    assert result.status == 125 and "put 'rankenv exec' before it" in result.stderr
    assert probe.ranks() == []


def test_a_clean_keeps_what_the_framework_told_the_worker(local):
    probe = local.probe()
    local.run("rankenv", "--clean", *driver({"B": "1"}, {"LOCAL_RANK": "1", "NODE_RANK": "0"}),
              *probe.command).ok()
    assert values(probe, 1, "LOCAL_RANK", "NODE_RANK", "B") == ["1 0 ?"]


def test_a_tool_that_the_hook_runs_is_no_worker(local):
    """The hook looks the name up with getent, which inherits the worker's variables."""
    probe = local.probe()
    worker = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "localhost"}
    local.run("rankenv", "--template", "A=$RANKENV_ROOT_ADDR", *driver({}, worker), *probe.command,
              timeout=5).ok()
    assert probe.ranks(1)[0].env["A"] in ("127.0.0.1", "::1")
