"""The Debian package and its units, under systemd as PID 1.

These tests install the package on the system that runs them, so only scripts/test-on runs them,
one at a time, in a root that it has booted.
"""

import os
import signal
import socket
from pathlib import Path

import pytest

from support.process import Job, wait_for

CONFIG = Path("/etc/rankenv/rankenvd.conf")
SITE_MAP = CONFIG.with_name("site.env")
PEERS = f"peers = {socket.gethostname()}\n"
EPHEMERAL_PORTS = Path("/proc/sys/net/ipv4/ip_local_port_range")


def run(*argv):
    return Job(argv).wait(300)


def as_user(code, *words):
    """Runs bash code as a user who is neither root nor the service's."""
    return run("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "env", "-C",
               "/tmp", "HOME=/tmp", "RANKENV_DAEMON=site", "bash", "-ec", code, "bash", *words)


def publish(*rules):
    code = 'eval "$(rankenv publish "$@")"; printenv RANKENV_TICKET'
    return as_user(code, *rules).ok().stdout.strip()


def value_of(ticket, name):
    return as_user('rankenv exec --ticket "$1" printenv "$2"', ticket, name).ok().stdout.strip()


def problems():
    lines = run("rankenv", "status", "--daemon", "--prometheus").stdout.splitlines()
    [count] = [line.split()[1] for line in lines if line.startswith("rankenv_problems ")]
    return int(count)


def main_pid():
    return int(run("systemctl", "show", "--value", "--property=MainPID", "rankenvd").ok().stdout)


@pytest.fixture(scope="module")
def package(build, tmp_path_factory):
    assert socket.gethostname() == "debian-root" and Path("/run/systemd/system").exists(), \
        "this is no root that scripts/debian-root has booted"
    folder = tmp_path_factory.mktemp("package")
    Job(["cpack", "-G", "DEB", "-B", folder], cwd=build.path).wait(600).ok()
    run("dpkg", "--install", *folder.glob("rankenv_*.deb")).ok()
    assert run("systemctl", "is-enabled", "rankenvd").stdout == "disabled\n"
    run("systemctl", "start", "munge").ok()
    yield next(folder.glob("rankenv_*.deb"))
    run("dpkg", "--purge", "rankenv").ok()
    assert run("systemctl", "is-active", "rankenvd.socket", "rankenvd").status != 0


@pytest.fixture(autouse=True)
def service(package):
    CONFIG.write_text(PEERS)
    run("systemctl", "reset-failed").ok()
    run("systemctl", "enable", "--now", "rankenvd.socket", "rankenvd.service").ok()
    yield
    SITE_MAP.unlink(missing_ok=True)
    run("systemctl", "stop", "rankenvd.service").ok()


def test_the_sandboxed_service_gives_an_mpi_job_its_map():
    SITE_MAP.write_text("B=site\n")
    run("systemctl", "reload", "rankenvd").ok()
    result = as_user("""rankenv A=1 --template 'R=$RANKENV_RANK' \\
        mpirun.openmpi --oversubscribe -n 2 sh -c 'echo $A $B $R; sleep 0.3'""")
    assert sorted(result.ok().stdout.splitlines()) == ["1 site 0", "1 site 1"]
    assert problems() == 0
    status = Path(f"/proc/{main_pid()}/status").read_text()
    assert "Seccomp:\t2" in status and "CapBnd:\t0000000000000000" in status


def test_a_launchs_port_is_not_an_ephemeral_one():
    before = EPHEMERAL_PORTS.read_text()
    EPHEMERAL_PORTS.write_text("10000 60999")
    try:
        result = as_user("""rankenv --template 'P=$RANKENV_PORT' mpiexec.hydra -n 1 \\
            sh -c 'echo $P; sleep 0.3'""")
    finally:
        EPHEMERAL_PORTS.write_text(before)
    assert int(result.ok().stdout) > 60999


@pytest.mark.parametrize("path, text", [(CONFIG, PEERS + "fanout = many\n"),
                                        (CONFIG, PEERS + "key_file = /etc/rankenv/absent\n"),
                                        (SITE_MAP, "prepnd A=1\n")], ids=["setting", "key", "map"])
def test_a_bad_reload_fails_and_is_a_problem_until_a_good_one(path, text):
    SITE_MAP.write_text("B=site\n")
    run("systemctl", "reload", "rankenvd").ok()
    ticket, pid, good = publish("A=1"), main_pid(), path.read_text()
    path.write_text(text)
    assert run("systemctl", "reload", "rankenvd").status != 0
    assert (problems(), main_pid(), value_of(ticket, "B")) == (1, pid, "site")
    path.write_text(good)
    run("systemctl", "reload", "rankenvd").ok()
    assert problems() == 0


def test_a_map_survives_a_crash_and_an_upgrade(package):
    ticket, first = publish("A=1"), main_pid()
    os.kill(first, signal.SIGKILL)
    assert value_of(ticket, "A") == "1"
    second = main_pid()
    run("dpkg", "--install", package).ok()
    assert value_of(ticket, "A") == "1"
    assert len({first, second, main_pid()}) == 3


def test_a_map_lasts_as_long_as_a_job_with_its_own_pids():
    script = 'eval "$(rankenv publish --name job A=1)"; rankenv exec printenv A; rankenv list; :'
    result = run("unshare", "--pid", "--fork", "--mount-proc", "env", "SLURM_JOB_ID=7",
                 "RANKENV_DAEMON=site", "bash", "-ec", script).ok()
    assert result.stdout.startswith("1\n") and "with its job" in result.stdout
    wait_for(lambda: "job" not in run("rankenv", "list", "--names").ok().stdout.split(),
             "the map's end")
