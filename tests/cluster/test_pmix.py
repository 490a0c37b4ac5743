"""What only the PMIx transport can meet: other people's servers, and several libpmix."""

import contextlib
import os
import re
import signal
from dataclasses import replace

import pytest

from support.lab import PATH
from support.launchers import MPIRUN_WITH_PRRTE
from support.process import wait_for
from support.system import HAS_ORTE, PMIX, cases_if
from support.transports import REMOTE, Published, assert_one_line, under, write_large_map
from support.values import VALUES, assignments

KEY_FILE = "/home/alice/.rankenv.key"


def assert_dvm_works(lab, prun):
    probe = lab.probe(linger=prun.linger)
    lab.run(*prun.command(REMOTE), *probe.command, env=prun.env).ok()
    probe.ranks(4)


def memory_of(lab, process):
    """The writable memory of a process of this test's."""
    proc = lab.path(f"/proc/{process.pid}")
    with open(proc / "mem", "rb", buffering=0) as memory:
        for line in (proc / "maps").read_text().splitlines():
            span, mode = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if mode == "rw-p":
                with contextlib.suppress(OSError):  # it may have been unmapped meanwhile
                    yield os.pread(memory.fileno(), end - start, start)


@under("prun")
def test_the_dvm_holds_one_sealed_copy_and_we_leave_it(lab, launcher):
    [prte] = lab.processes("prte", "n1")
    published = Published(lab, launcher, "pmix", "-f", write_large_map(lab), "SMALL=confidential")
    published.launch()
    Published(lab, launcher, "pmix", "SMALL=confidential").launch({"n2": 1})
    parts = list(memory_of(lab, prte))
    parcels = {name for part in parts for name in re.findall(rb"rankenv\.parcel\.\w{16}", part)}
    assert len(parcels) == 1
    assert not any(b"confidential" in part for part in parts)

    lab.kill(lab.processes("rankenvd"), signal.SIGTERM)
    lab.assert_nothing_left()
    assert_dvm_works(lab, launcher)


@under("prun")
def test_earlier_helpers_dont_confuse_later_ones(lab, launcher):
    for round_ in "1234":
        ranks = Published(lab, launcher, "pmix", f"A={round_}").launch()
        assert {rank.env["A"] for rank in ranks} == {round_}
        lab.kill(lab.processes("rankenvd"), signal.SIGTERM)
        lab.assert_nothing_left()


@under("prun")
def test_many_daemons_dial_at_once(lab, launcher):
    """More than there are tokens. Each job id gives its caller a daemon of its own."""
    published = Published(lab, launcher, "pmix", "A=1")
    crowd = f"""for job in $(seq 10); do
        LSB_JOBID=$job rankenv exec --ticket {published.ticket} printenv A &
    done; wait"""
    jobs = [lab.start("bash", "-c", crowd, node=node) for node in REMOTE]
    assert [job.wait().ok().stdout for job in jobs] == ["1\n" * 10] * 2
    assert published.transfers() == 20
    assert_dvm_works(lab, launcher)


@under("prterun")
def test_a_launcher_is_found_wherever_its_files_are(lab, launcher):
    probe = lab.probe(linger=launcher.linger)
    lab.run("rankenv", "--transport", "pmix", "A=1", *launcher.command(REMOTE), "--prtemca",
            "prte_tmpdir_base", "/dev/shm", *probe.command, env=launcher.env).ok()
    assert {rank.env["A"] for rank in probe.ranks(4)} == {"1"}


@under(MPIRUN_WITH_PRRTE)
def test_mpi_and_its_launcher_are_undisturbed(lab, launcher):
    command = ["rankenv", "--transport", "pmix", "A=1", *launcher.command({"n1": 1, "n2": 2})]
    lab.run(*command, *launcher.mpi_program("allreduce"), env=launcher.env).ok()

    def explains_a_failure():
        failed = lab.run(*command, "sh", "-c", "sleep 0.3; exit 7", env=launcher.env)
        assert failed.status == 7, failed
        return "non-zero status" in failed.stderr

    # On a busy machine mpirun now and then ends before it has said this, also without us.
    wait_for(explains_a_failure, "mpirun's own message", 60)


@under(MPIRUN_WITH_PRRTE)
def test_one_map_serves_two_mpiruns_at_once(lab, launcher):
    published = Published(lab, launcher, "pmix", "A=1")
    probes = [lab.probe(hold=True, linger=launcher.linger) for _ in range(2)]
    jobs = [published.start(*launcher.command(REMOTE), *probe.command) for probe in probes]
    assert {rank.env["A"] for probe in probes for rank in probe.wait(4)} == {"1"}
    for probe, job in zip(probes, jobs):
        probe.release()
        job.wait().ok()


@under("srun", *cases_if(HAS_ORTE, "openmpi4"))
def test_other_servers_are_never_attached_to(lab, launcher):
    result = lab.run("rankenv", "--transport", "pmix", "A=1", *launcher.command({"n2": 1}),
                     *launcher.mpi_options, "true", env={"RANKENV_LOG": "/home/alice/log"})
    assert result.status != 0, result
    assert "no PRRTE of yours runs on n2" in result.stderr + result.stdout, result
    assert "attached" not in lab.read("/home/alice/log") and not lab.processes("rankenv-pmix")


@under("prun")
def test_a_server_that_hangs_costs_one_line_and_survives(lab, launcher):
    published = Published(lab, launcher, "pmix", "A=1")
    prted = lab.processes("prted", "n2")
    lab.kill(prted, signal.SIGSTOP)
    assert_one_line(published.print_on("n2", "A"), "prted", "doesn't answer", "--transport tcp")

    # Neither its daemon's end nor a signal may take the helper out of the handshake.
    lab.kill(lab.processes("rankenv", "n2"), signal.SIGTERM)
    wait_for(lambda: not lab.processes("rankenvd", "n2"), "the daemon to end")
    lab.kill(prted, signal.SIGCONT)
    wait_for(lambda: not lab.processes("rankenv-pmix", "n2"), "the helper to end")
    assert {rank.env["A"] for rank in published.launch()} == {"1"}


@under("prun")
def test_the_daemons_outlive_helpers_and_the_dvm(lab, launcher):
    published = Published(lab, launcher, "pmix", "A=1")
    published.launch()
    lab.kill(lab.processes("rankenv-pmix"))
    assert {rank.env["A"] for rank in published.launch()} == {"1"}

    lab.kill(lab.processes("prte"))
    wait_for(lambda: not lab.processes("prte"), "the DVM to end")
    assert_one_line(published.print_on("n2", "A"), "no PRRTE of yours")
    lab.sh("rm -r /tmp/prte.*").ok()  # or prun can't tell which DVM is meant
    launcher.prepare(lab)
    assert {rank.env["A"] for rank in published.launch()} == {"1"}


@under("prun")
def test_a_request_sent_with_a_dead_helpers_token_is_made_again(lab, launcher):
    published = Published(lab, launcher, "pmix", "A=1")
    assert published.print_on("n3", "A").ok().stdout == "1\n"
    head = lab.processes("rankenvd", "n1")
    lab.kill(head, signal.SIGSTOP)
    lab.kill(lab.processes("rankenv-pmix", "n1"))
    log = lab.write("log", "", 0o666)
    job = lab.start("rankenv", "exec", "--ticket", published.ticket, "printenv", "A", node="n2",
                    env={"RANKENV_LOG": log})
    wait_for(lambda: "attached" in lab.read(log), "n2's request")
    lab.kill(head, signal.SIGCONT)
    assert job.wait().ok().stdout == "1\n"


@under("prun")
def test_a_caller_with_another_key_gets_nothing(lab, launcher):
    published = Published(lab, launcher, "pmix", "A=1")
    lab.path(KEY_FILE).write_text("0" * 64 + "\n")
    assert_one_line(published.print_on("n2", "A"), "key file on n2")
    assert published.transfers() == 0


def test_pmix_needs_the_key_file(lab):
    assert_one_line(lab.run("rankenv", "--transport", "pmix", "A=1", "true",
                            env={"RANKENV_AUTH": "munge"}), "key file", "RANKENV_AUTH")
    assert not lab.path(KEY_FILE).exists()


def library_folder(build, version):
    """Empty for the system's own."""
    name = {5: "openmpi5", 6: "pmix6", PMIX[0]: None}[version]
    if name and not (build.mpi_root / name).exists():
        pytest.skip(f"libpmix {version} is missing; run scripts/install-deps test")
    return str(build.mpi_root / name / "lib") if name else ""


def intercept_helper(lab, launcher, code):
    """Gives the launcher a copy of our programs in which `code` runs ahead of rankenv-pmix."""
    lab.sh("mkdir -p prefix/bin && cp /usr/local/bin/rankenv* prefix/bin && "
           "cp -r /usr/local/libexec /usr/local/lib prefix").ok()
    lab.script("prefix/libexec/rankenv/rankenv-pmix",
               f'{code}\nexec /usr/local/libexec/rankenv/rankenv-pmix "$@"')
    path = launcher.env.get("PATH", PATH)
    return replace(launcher, env={"PATH": f"{lab.folder}/prefix/bin:{path}"})


@pytest.mark.only_if(HAS_ORTE)  # or the server's is ours
@under("prun")
def test_our_own_libpmix_serves_where_the_servers_cant(lab, launcher):
    failing = intercept_helper(lab, launcher, '[[ -z $LD_LIBRARY_PATH ]] || exit 127')
    assert {rank.env["A"] for rank in Published(lab, failing, "pmix", "A=1").launch()} == {"1"}
    assert "/opt/" not in lab.read(f"/proc/{lab.processes('rankenv-pmix', 'n1')[0].pid}/maps")


@pytest.mark.only_if(PMIX < (6,))
@under("prun")
def test_a_libpmix_that_cant_attach_costs_one_line(lab, launcher, build):
    too_new = intercept_helper(lab, launcher, f"export LD_LIBRARY_PATH={library_folder(build, 6)}")
    published = Published(lab, too_new, "pmix", "A=1")
    assert_one_line(lab.run("rankenv", "exec", "--ticket", published.ticket, "true", node="n2",
                            env=too_new.env), "has PMIx 5", "libpmix 6", "--transport tcp")
    assert_dvm_works(lab, launcher)


@under(MPIRUN_WITH_PRRTE)
def test_prrte_takes_the_name_that_newer_servers_need(lab, launcher):
    newer = intercept_helper(lab, launcher, 'set -- "$1" 5000009')
    assert {rank.env["A"] for rank in Published(lab, newer, "pmix", "A=1").launch()} == {"1"}


def start_stand_in(lab, **env):
    """No PRRTE is packaged for libpmix 4.2 or 6, so n1 and n2 share a server of the tests'."""
    lab.sh("mkdir /tmp/prte.test && cp $(which pmix_store) prte").ok()
    server = lab.start("./prte", "/tmp/prte.test", env=env)
    wait_for(lambda: "ready" in server.stdout or not server.running(), "the server")
    lab.run("mkdir", "/tmp/prte.test", node="n2").ok()
    for file in lab.path("/tmp/prte.test").glob("pmix.*"):
        lab.run("tee", f"/tmp/prte.test/{file.name}", stdin=file.read_text(), node="n2").ok()
    return server


def test_tokens_that_dead_diallers_took_are_replaced_for_the_next_launch(lab, get_launcher):
    server = start_stand_in(lab, STORE_LOSES="8")
    published = Published(lab, get_launcher("srun"), "pmix", "A=1")
    lab.start("rankenv", "exec", "--ticket", published.ticket, "true", node="n2")
    wait_for(lambda: "\n0 left to lose" in server.stdout, "all tokens to be lost")
    Published(lab, get_launcher("srun"), "pmix", "B=1")
    assert published.print_on("n2", "A").ok().stdout == "1\n"


def test_an_answer_that_the_server_leaves_queued_is_fetched(lab, get_launcher):
    start_stand_in(lab, STORE_DOZES="1")
    published = Published(lab, get_launcher("srun"), "pmix", "A=1")
    assert published.print_on("n2", "A").ok().stdout == "1\n"


@pytest.mark.parametrize("version", sorted({PMIX[0], 5, 6}))
def test_the_servers_own_libpmix_is_used(lab, get_launcher, build, version):
    folder = library_folder(build, version)
    server = start_stand_in(lab, LD_LIBRARY_PATH=folder)
    published = Published(lab, get_launcher("srun"), "pmix", *assignments(VALUES))
    assert published.print_on("n2", "BIG").ok().stdout == VALUES["BIG"] + "\n"
    [helper] = lab.processes("rankenv-pmix", "n1")
    assert f"{folder or '-gnu/pmix2/lib'}/libpmix.so" in lab.read(f"/proc/{helper.pid}/maps")

    lab.kill(lab.processes("rankenvd"), signal.SIGTERM)
    lab.assert_nothing_left()
    assert server.running(), server.wait()
    wait_for(lambda: server.stdout.endswith("\n0 values, 0 lookups\n"), "the store to be empty", 10)
