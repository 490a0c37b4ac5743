"""Debian's Grid Engine. A job takes seconds to start and end, so each test asks much of one."""

from shlex import join

import pytest

from support import gridengine
from support.gridengine import run_job
from support.hooks import ALL_RULES, ONCE, assert_all_rules, assert_once, carrier, facts, hosts
from support.values import assignments


@pytest.fixture(scope="module")
def cluster(new_module_lab):
    if reason := gridengine.why_no_grid_engine():
        pytest.skip(reason)
    lab = new_module_lab(4, slurm=False)
    lab.sh("echo ProxyCommand false >~/.ssh/config").ok()
    gridengine.start(lab)
    return lab


@pytest.fixture
def lab(cluster):
    """Its ssh is turned off, so whatever reaches another node has gone through qrsh."""
    cluster.reset()
    cluster.shorten_linger()
    return cluster


def on_two_nodes(slots_each):
    name = {1: "one", 2: "two"}[slots_each]
    return ["-pe", name, str(2 * slots_each), "-q", "all.q@n1,all.q@n2"]


def test_qrsh_runs_a_command_as_it_would_without_a_map(lab):
    """A shell reads the words, unless there is -noshell or a wrapper."""
    lab.script("wrapper", 'exec "$@"')
    plain, exported = lab.probe(), lab.probe()
    words = ["/usr/bin/printf", "'[%s]'", "a  b", "", "$HOME", "é"]
    result = run_job(lab, f"""
        compare() {{ qrsh -inherit "$@"; echo; rankenv A=1 qrsh -inherit "$@"; echo; }}
        compare n2 {join(words)} >shell &
        compare -noshell n3 {join(words)} >noshell &
        QRSH_WRAPPER=$PWD/wrapper compare n4 {join(words)} >wrapped &
        {join(["rankenv", *ALL_RULES])} qrsh -inherit n2 /usr/local/bin/{join(plain.command)} &
        {join(["rankenv", *ONCE])} sh -c 'qrsh -inherit -V -cwd n3 {join(exported.command)}' &
        rankenv --template 'X=$NOT_SET' qrsh -inherit n4 echo ran; echo $?
        wait""", "-pe", "two", "8").ok()
    assert lab.read("shell") == "[a][b][/home/alice][é]\n" * 2
    assert lab.read("noshell") == lab.read("wrapped") == "'[a  b]''[]''[$HOME]''[é]'\n" * 2
    assert_all_rules(plain.ranks(1))
    assert facts(plain.ranks(), "LAUNCHER", "HOST", "RANK", "SIZE") == ["qrsh n2 0 1"]
    assert_once(exported.ranks(1))
    assert result.stdout == "125\n"
    assert "n4, rank 0" in result.stderr and "NOT_SET" in result.stderr


def test_qrsh_as_a_job_of_its_own(lab):
    jobs = [lab.start("rankenv", "A=a b", "qrsh", "-now", "no", *options,
                      '/bin/echo "$A" $JOB_NAME $NSLOTS')
            for options in (["-pe", "two", "2", "-cwd"], ["-N", "mine"])]
    assert [job.wait().ok().stdout for job in jobs] == ["a b echo 2\n", "a b mine 1\n"]
    refused = lab.run("rankenv", "A=1", "qrsh", "-b", "n", lab.script("script", "echo ran"))
    assert (refused.status, refused.stdout) == (125, "")
    assert "drop -b n" in refused.stderr


def test_commands_on_the_input_of_qrsh(lab):
    """The advice is followed."""
    lab.write("script", "echo $A\n")
    result = lab.sh('''eval "$(rankenv publish A=1)"
        qrsh -now no <script; echo $?
        qrsh -help <script >/dev/null; echo $?
        qrsh -now no bash -s <script''').ok()
    assert result.stdout == "125\n0\n1\n"
    assert "write qrsh bash -s" in result.stderr


def test_a_job_that_is_only_queued_is_refused(lab):
    """The advice is followed. Grid Engine's programs use jemalloc, which LD_AUDIT would break."""
    lab.script("job.sh", "true")
    result = lab.sh('''eval "$(rankenv publish A=1)"
        qsub -verify job.sh; echo $?
        RANKENV_TICKET= qsub -verify job.sh
        unset RANKENV_TICKET; qsub -verify job.sh''').ok()
    assert result.stdout.startswith("125\n") and result.stdout.count("script_file:") == 2
    assert "after RANKENV_TICKET=" in result.stderr


@pytest.mark.rarely_sanitized
def test_mpi_launchers_start_their_daemons_with_qrsh(lab, get_launcher):
    """The map comes from outside the job, and its variables are not exported with -V."""
    probes, script = [], "set -e\n"
    for launcher in map(get_launcher, ["openmpi4", "openmpi5", "hydra4", "intel"]):
        probes.append(lab.probe(linger=launcher.linger))
        settings = assignments({**launcher.env, "I_MPI_HYDRA_BOOTSTRAP": "sge"})
        script += join(["env", *settings, *launcher.command(), *probes[-1].command]) + "\n"
    run_job(lab, script, *on_two_nodes(2), before=carrier("publish", ALL_RULES)).ok()
    for probe in probes:
        assert hosts(probe.ranks(4)) == ["n1", "n1", "n2", "n2"]
        assert_all_rules(probe.ranks())


def test_a_native_launch_starts_its_daemons_with_qrsh(lab):
    """Each node has one slot, so each daemon must have ended before the next can start. With a
    fan-out of two, one daemon starts another. The job itself carries a map, which the launch that
    fails is without, since it may end before all its ranks have started."""
    cold, warm = lab.probe(), lab.probe()
    result = run_job(lab, f"""set -e
        rankenv hosts --slots | sort
        RANKENV_TICKET= rankenv launch --fanout 2 sh -c 'exit 3' || echo $?
        rankenv launch --fanout 2 {join(cold.command)}
        rankenv doctor --no-launchers >doctor
        rankenv up --fanout 2
        rankenv launch {join(warm.command)}
        rankenv down
        rankenv publish --name left A=1 >/dev/null""", "-pe", "one", "4",
                     before=["rankenv", *ALL_RULES]).ok()
    assert result.stdout == "n1 1\nn2 1\nn3 1\nn4 1\n3\n"
    assert "reaches n1" in lab.read("doctor")
    for ranks in cold.ranks(4), warm.ranks(4):
        assert sorted(hosts(ranks)) == lab.nodes
        assert_all_rules(ranks)
        assert all(f"/{rank.host}/" in rank.env["SGE_JOB_SPOOL_DIR"] for rank in ranks)
    lab.assert_nothing_left()


@pytest.mark.rarely_sanitized
def test_a_parallel_environment_that_allows_no_qrsh(lab):
    """The advice is followed."""
    result = run_job(lab, """rankenv launch true; echo $?
        rankenv launch --start ssh --ssh 'ssh -o ProxyCommand=none' echo ran""",
                     "-pe", "loose", "2").ok()
    assert result.stdout == "125\nran\nran\n"
    [message] = result.messages()
    assert "control_slaves" in message and "--start ssh" in message
