"""rankenv status, PMIx tools and debuggers beside a native launch."""

import glob
import json
import signal

import pytest

from support.launch import LAUNCH, await_sleepers, sleepers
from support.process import wait_for

GATED = ("sh", "-c", "echo ran; while [ ! -e gate ]; do sleep 0.02; done")


def ranks(lab):
    status = lab.run("rankenv", "status", "--json")
    return json.loads(status.stdout)["launches"][0]["processes"] if status.status == 0 else []


def cli_pid(lab):
    [pid] = [p.pid for p in lab.processes("rankenv") if "launch" in p.argv]
    return pid


def tool_port(lab):
    found = wait_for(lambda: lab.sh("cat /tmp/rankenv-step.*/pmix.*.tool.*").stdout, "the file")
    return int(found.splitlines()[0].rpartition(":")[2])


def tool(lab, prefix, *args):
    folder = lab.build.mpi_root / prefix / "lib"
    if prefix and not glob.glob(f"{folder}/libpmix.so.2"):
        pytest.skip(f"{folder} has no libpmix; run scripts/install-deps test")
    return ("env", f"LD_LIBRARY_PATH={folder if prefix else ''}", "pmix_dynamic", "tool",
            cli_pid(lab), *args)


def test_status_shows_a_running_launchs_ranks_hosts_and_pids(lab):
    launch = lab.start(*LAUNCH, "-H", "n1,n2", "A=1", "sleep", 1000)
    await_sleepers(lab, 2)
    wait_for(lambda: all(rank["pid"] for rank in ranks(lab)), "the pids")
    found = ranks(lab)
    assert {rank["pid"] for rank in found} == {process.pid for process in sleepers(lab)}
    shown = [f"  rank {rank} on n{rank + 1}, pid {found[rank]['pid']}, sleep: running"
             for rank in range(2)]
    assert lab.run("rankenv", "status").ok().stdout.splitlines()[1:] == shown
    [published] = json.loads(lab.run("rankenv", "list", "--json").ok().stdout)
    assert lab.run("rankenv", "status", published["ticket"]).ok().stdout.splitlines()[-2:] == shown
    assert lab.run("rankenv", "status", user="bob").stdout == ""
    launch.signal(signal.SIGTERM)
    launch.wait()


@pytest.mark.parametrize("prefix", ["", "openmpi5", "pmix6"])
def test_a_tool_reads_the_table_of_held_ranks_and_releases_them(lab, prefix):
    launch = lab.start(*LAUNCH, "--wait-for-debugger", "-H", "n1,n2:2", *GATED)
    wait_for(lambda: "wait for a debugger" in launch.stderr, "the held ranks")
    held = ranks(lab)
    assert [rank["state"] for rank in held] == ["held"] * 3
    table = [f"{rank['rank']} {rank['host']} {rank['pid']} sh" for rank in held]
    assert lab.run(*tool(lab, prefix)).ok().stdout.splitlines() == table
    assert launch.stdout == ""

    lab.run(*tool(lab, prefix, "release")).ok()
    wait_for(lambda: launch.stdout == "ran\n" * 3, "the ranks")
    staying = lab.start(*tool(lab, prefix, "stay"))
    wait_for(lambda: staying.stdout.splitlines() == table, "the table")
    lab.run("touch", "gate").ok()
    launch.wait().ok()
    assert staying.wait().stdout.endswith("the job has ended\n")
    lab.assert_nothing_left()


def test_the_ranks_run_once_gdb_has_taken_one(lab):
    launch = lab.start(*LAUNCH, "--wait-for-debugger", "-H", "n1,n2", "A=1", "printenv", "A")
    wait_for(lambda: "wait for a debugger" in launch.stderr, "the held ranks")
    debugged = lab.run("gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-p",
                       ranks(lab)[1]["pid"], "-ex", "handle all nostop", "-ex", "catch syscall "
                       "exit_group", "-ex", "continue", node="n2")
    assert "call to syscall exit_group" in debugged.stdout, debugged
    assert launch.wait().ok().stdout == "1\n1\n"


def test_held_ranks_end_with_the_launch(lab):
    result = lab.run(*LAUNCH, "--wait-for-debugger", "--time", "1s", "-H", "n1,n2", "echo", "ran")
    assert (result.status, result.stdout) == (124, "")
    lab.assert_nothing_left()


def test_no_tool_harms_the_job_and_other_users_stay_out(lab):
    launch = lab.start(*LAUNCH, "-H", "n1,n2", *GATED)
    wait_for(lambda: launch.stdout == "ran\n" * 2, "the ranks")
    port = tool_port(lab)
    connect = f"exec 3<>/dev/tcp/127.0.0.1/{port}"
    silent = lab.start("bash", "-c", f"{connect}; echo open; read -u 3")
    wait_for(lambda: silent.stdout, "the silent connection")
    lab.run("bash", "-c", f"{connect}; yes | head -c 100000 >&3")
    assert lab.run(*tool(lab, "", "crash")).status != 0
    # The port is closed on another user at once, though it waits for this user's greeting.
    assert lab.run("bash", "-c", f"{connect}; read -u 3", user="bob").status == 1
    assert lab.run(*tool(lab, ""), user="bob").stdout == ""
    assert len(lab.run(*tool(lab, "")).ok().stdout.splitlines()) == 2
    lab.run("touch", "gate").ok()
    assert launch.wait().ok().stderr == ""
    silent.wait()
    lab.assert_nothing_left()
