"""rankenv doctor finds each thing that is broken here, and names its remedy."""

import json
import os
import pty
import signal

import pytest

from support.hooks import install_standin
from support.lab import PATH
from support.process import wait_for
from support.site import Site

KEY = "/home/alice/.rankenv.key"
NODES = ["-H", "n[1-3]", "--no-launchers"]
NEW_CONNECTIONS = "iif eth0 tcp flags & (syn|ack) == syn"
IN_JOB = ["/usr/bin/salloc", "--quiet", "-N3"]


class BreakableLab:
    """A lab in which a test breaks things as root, and says how they are repaired afterwards."""

    def __init__(self, lab):
        self.lab = lab
        self._repairs = []

    def damage(self, node, code, repair):
        self._repairs.append((node, repair))
        self.lab.sh(f"set -e; {code}", node=node, user="root").ok()

    def replace(self, node, path, code):
        stand_in = self.lab.script(f"stand-in-{len(self._repairs)}", code)
        self.damage(node, f"mount --bind {stand_in} {path}", f"umount {path}")

    def stop_munge(self, node):
        self.damage(node, "mv /run/munge/munge.socket.2 /run/munge/away",
                    "mv /run/munge/away /run/munge/munge.socket.2")

    def block(self, rule):
        self.damage("n1", "nft 'add table inet t; add chain inet t in { type filter hook input "
                    f"priority 0; }}; add rule inet t in {rule}'", "nft delete table inet t")

    def repair(self):
        self.lab.end_users_processes()
        for node, repair in reversed(self._repairs):
            self.lab.sh(repair, node=node, user="root").ok()
        self.lab.reset()

    def run_doctor(self, *words, around=(), limit=90, **options):
        """`limit` is generous, because torchrun starts slowly on a busy machine."""
        result = self.lab.run(*around, "rankenv", "doctor", "--json", f"--timeout={limit}", *words,
                              timeout=300, **options)
        report = Report(result.stdout)
        assert result.status == bool(report.having("failed")) == (not report.healthy), result
        assert all(check["remedy"] for check in report.having("failed", "warning")), result
        return report


class Report:
    def __init__(self, text):
        self.healthy, self.checks = map(json.loads(text).get, ("healthy", "checks"))

    def __repr__(self):
        return json.dumps(self.checks, indent=1)

    def having(self, *statuses):
        return [check for check in self.checks if check["status"] in statuses]

    def passed(self, name):
        return {c["hosts"]: c["detail"] for c in self.having("ok") if c["check"] == name}

    def launchers(self, status):
        return [c["detail"] for c in self.having(status) if c["check"] == "launcher"]

    def passed_programs(self):
        return [os.path.basename(detail.split(":")[0]) for detail in self.launchers("ok")]

    def only_fault(self, name, hosts, detail, remedy, status="failed"):
        faults = self.having("failed", "warning")
        assert [(c["status"], c["check"], c["hosts"]) for c in faults] == [(status, name, hosts)]
        assert detail in faults[0]["detail"] and remedy in faults[0]["remedy"]


@pytest.fixture(scope="module")
def shared_lab(new_module_lab):
    return new_module_lab()


@pytest.fixture
def cluster(shared_lab):
    cluster = BreakableLab(shared_lab)
    yield cluster
    cluster.repair()
    assert not shared_lab.take_sanitizer_reports()


def test_a_sound_job_passes_and_nothing_is_left(cluster, get_launcher):
    report = cluster.run_doctor(around=IN_JOB, env={"PATH": os.path.dirname(
        get_launcher("openmpi5").program) + ":" + PATH})
    assert report.having("failed", "warning") == []
    for name in "install", "daemon", "munge", "key":
        assert list(report.passed(name)) == ["n1", "n[2-3]"]
    assert report.passed_programs() == [
        "srun", "mpirun", "mpirun.openmpi", "mpiexec.hydra", "prterun", "torchrun"]
    assert all("n1 locally" in d and "n3 over tcp" in d for d in report.launchers("ok")[:-1])
    assert list(report.passed("variables")) == ["n[1-3]"]
    cluster.lab.assert_nothing_left()
    assert not cluster.lab.path(KEY).exists()
    assert not list(cluster.lab.path("/tmp").glob("torch*"))


@pytest.mark.parametrize("around, words", [([], []), (IN_JOB, ["-H", "n3,n2"])],
                         ids=["no nodes", "hosts out of Slurm's order"])
def test_launchers_are_tried_through_their_backends(cluster, around, words):
    names = ["srun", "mpirun.openmpi", "mpiexec.hydra"]
    cluster.lab.sh('mkdir bin; for name; do ln -s "/usr/bin/$name" bin; done',
                   *names, "ssh", "orted", "hydra_pmi_proxy", "head").ok()
    report = cluster.run_doctor(*words, around=around,
                                env={"PATH": f"{cluster.lab.folder}/bin:/usr/local/bin"})
    assert report.having("failed", "warning") == []
    assert report.passed_programs() == names


def test_outside_a_job_nodes_are_reached_by_ssh(cluster):
    names = ["srun", "flux", "ssh", "pdsh", "clush"]
    folder = os.path.dirname(install_standin(cluster.lab, "flux.py", "flux"))
    cluster.lab.sh('ln -s /usr/bin/{srun,ssh,pdsh,clush,head} "$1"', folder, user="root").ok()
    report = cluster.run_doctor("-H", "n[2-3]", "--start", "ssh",
                                env={"PATH": f"{folder}:/usr/local/bin", "FLUX_URI": "x"})
    assert report.having("failed", "warning") == []
    assert report.passed_programs() == names
    assert all("n3 over tcp" in detail for detail in report.launchers("ok")[2:])


def test_an_interrupted_doctor_leaves_nothing_either(cluster):
    lab = cluster.lab
    ssh = lab.script("hang", "exec tail -f /dev/null")
    job = lab.start("rankenv", "doctor", "-H", "n2", "--ssh", ssh)
    wait_for(lambda: lab.processes("tail"), "the visit")
    job.signal(signal.SIGINT)
    result = job.wait(20)
    assert result.status == 130 and "FAIL" not in result.stdout
    assert not lab.processes("tail") and not lab.path(KEY).exists()


def test_under_a_dvm_maps_travel_over_pmix(cluster, get_launcher):
    prun = get_launcher("prun")
    prun.prepare(cluster.lab)
    cluster.lab.sh(f"mkdir bin; ln -s {prun.program} bin").ok()
    cluster.block(NEW_CONNECTIONS + " reject")
    report = cluster.run_doctor(env={"PATH": f"{cluster.lab.folder}/bin:/usr/local/bin"})
    assert report.having("failed") == [] and "over pmix" in report.passed("transport")["n1"]
    detail, = report.launchers("ok")
    assert "n2 over pmix" in detail


def test_a_dvm_that_carries_no_map_isnt_called_pmix(cluster, get_launcher):
    prun = get_launcher("prun")
    prun.prepare(cluster.lab)
    cluster.lab.sh(f"mkdir bin; ln -s {prun.program} bin").ok()
    env = {"PATH": f"{cluster.lab.folder}/bin:/usr/local/bin"}
    untried = cluster.run_doctor("--no-launchers", env=env)
    cluster.replace("n2", "/usr/local/libexec/rankenv/rankenv-pmix", "exit 1")
    broken = cluster.run_doctor(env=env)
    assert "n2 over tcp" in broken.launchers("ok")[0]
    for report in untried, broken:
        assert "no map was seen" in report.passed("transport")["n1"]
        assert "over pmix" not in repr(report)


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_munge_is_stopped(cluster, node):
    cluster.stop_munge(node)
    report = cluster.run_doctor(*NODES)
    report.only_fault("munge", node, "munge.socket", "check munged, or set RANKENV_AUTH=key")
    assert "n[2-3]" in report.passed("key")
    assert cluster.run_doctor(*NODES, env={"RANKENV_AUTH": "key"}).healthy


def test_others_can_read_the_key(cluster):
    cluster.lab.run("rankenv", "publish", "--ttl=1", env={"RANKENV_AUTH": "key"}).ok()
    key = cluster.lab.read(KEY)
    cluster.lab.run("chmod", "644", KEY).ok()
    cluster.run_doctor(*NODES).only_fault("key", "n1", f"others can use {KEY}", "chmod 600")
    cluster.lab.run("chmod", "600", KEY).ok()
    assert cluster.run_doctor(*NODES).healthy and cluster.lab.read(KEY) == key


def test_a_node_has_another_key(cluster):
    cluster.lab.sh(f"umask 077; printf '%064d\\n' 1 >{KEY}; printf '%064d\\n' 2 >other").ok()
    cluster.damage("n3", f"mount --bind other {KEY}", f"umount {KEY}")
    cluster.run_doctor(*NODES).only_fault("key", "n3", "key file", f"copy {KEY}", "warning")
    report = cluster.run_doctor(*NODES, env={"RANKENV_AUTH": "key"})
    report.only_fault("key", "n3", "key file", "copy")


def test_the_port_is_blocked(cluster):
    cluster.block(NEW_CONNECTIONS + " tcp dport != { 22, 6817, 6818, 40000-40009 } reject")
    report = cluster.run_doctor(*NODES)
    report.only_fault("network", "n[2-3]", "can't reach TCP port", "RANKENV_PORTS")
    cluster.lab.end_users_processes()
    assert cluster.run_doctor(*NODES, env={"RANKENV_PORTS": "40000-40009"}).healthy


def test_one_of_the_heads_addresses_is_reachable(cluster):
    """Before the good one come one with no route to it, and one that swallows packets."""
    add = "ip address add {} dev eth0; "
    cluster.damage("n1", "ip address flush dev eth0; " + "".join(
        map(add.format, ["10.88.0.1/24", "10.77.9.9/32", "10.77.0.2/16"])),
        "ip address flush dev eth0; " + add.format("10.77.0.2/16"))
    cluster.block("iif eth0 ip daddr 10.77.9.9 drop")
    report = cluster.run_doctor(*NODES)
    assert report.healthy
    assert report.passed("network") == {
        "n[2-3]": "reaches n1 at 10.77.0.2, though not at 10.88.0.1 (Network is unreachable), "
                  "10.77.9.9 (Connection timed out)"}
    cluster.lab.end_users_processes()
    result = cluster.lab.run("rankenv", "A=1", "srun", "-N3", "printenv", "A").ok()
    assert result.stdout == "1\n" * 3


@pytest.mark.parametrize("folder, missing",
                         [("libexec/rankenv", "rankenv-exec"), ("bin", "rankenv")])
def test_files_are_missing_on_one_node(cluster, folder, missing):
    cluster.damage("n2", f"mount -t tmpfs none /usr/local/{folder}", f"umount /usr/local/{folder}")
    report = cluster.run_doctor("--no-launchers", around=IN_JOB)
    report.only_fault("install", "n2", f"/usr/local/{folder}/{missing}", "same path on every node")
    assert "n3" in report.passed("munge")


def test_any_helper_is_missed(lab):
    """Completion is a comfort, and the SPANK plugin is for the admin to switch on."""
    optional = {"complete", "rankenv-spank.so", "rankenv-slurm"}
    lab.sh("mkdir -p prefix/bin && cp /usr/local/bin/rankenv* prefix/bin && "
           "cp -a /usr/local/libexec /usr/local/lib prefix").ok()
    folder = lab.path("prefix/libexec/rankenv")
    helpers = [path for path in folder.rglob("*") if path.is_file() and path.name not in optional]
    assert helpers
    for path in helpers:
        path.rename(folder / "away")
        report = Report(lab.run("prefix/bin/rankenv", "doctor", "--json", "--no-launchers").stdout)
        report.only_fault("install", "n1", f"/{path.relative_to(folder)} (", "same path")
        (folder / "away").rename(path)


@pytest.mark.parametrize("part", ["bin/rankenv", "bin/rankenvd", "libexec/rankenv/rankenv-exec"])
def test_one_node_has_another_version(cluster, part):
    cluster.replace("n3", f"/usr/local/{part}", f"echo {os.path.basename(part)} 0.0.1")
    cluster.run_doctor(*NODES).only_fault("install", "n3", "0.0.1', not ", "install one version")


def test_a_daemon_is_stuck(cluster):
    cluster.lab.run("rankenv", "publish").ok()
    cluster.lab.kill(cluster.lab.processes("rankenvd"), signal.SIGSTOP)
    cluster.run_doctor(*NODES).only_fault("daemon", "n1", "doesn't answer", "kill -CONT")
    cluster.lab.kill(cluster.lab.processes("rankenvd"), signal.SIGCONT)


@pytest.mark.parametrize("around, where", [([], ""), (IN_JOB, "in a shell as ssh starts it, ")],
                         ids=["ssh", "srun"])
def test_variables_differ(cluster, around, where):
    """Lines that don't run, or whose effect doesn't last, must not be blamed."""
    rc, odd = "/home/alice/.bashrc", "/var/lib/node/odd.sh"
    cluster.lab.write(rc, f"""export UCX_TLS=rc CUDA_CACHE_PATH=/tmp/cache-$HOSTNAME
        [ $HOSTNAME != n1 ] || export OMP_PLACES=$'a\\e[2J\\n"b'
        if [ -r {odd} ]; then . {odd}; fi
        false && export NCCL_SOCKET_IFNAME=eth1
        (export NCCL_SOCKET_IFNAME=eth2); NCCL_SOCKET_IFNAME=eth1 true""")
    cluster.lab.write("odd.sh", """load() { PATH=$1:$PATH; }
        export NCCL_SOCKET_IFNAME=eth1
        load /opt/odd
        unset UCX_TLS
        export https_proxy=http://me:hunter2@proxy ftp_proxy=me:hunter2@proxy
        eval $':\\nexport GLOO_SOCKET_IFNAME=lo'
        export UNRELATED=1""")
    cluster.damage("n3", f"cp odd.sh {odd}", f"rm {odd}")
    cluster.damage("n2", "echo '[ $(uname -n) != n2 ] || export FI_PROVIDER=tcp' "
                   ">/etc/profile.d/x.sh", "rm /etc/profile.d/x.sh")
    report = cluster.run_doctor(*NODES, around=around)
    assert report.healthy and "hunter2" not in repr(report)
    assert sorted((c["hosts"], c["detail"]) for c in report.having("warning")) == sorted([
        ("n1", f"{where}OMP_PLACES is 'a\\x1b[2J\\x0a\"b' ({rc}:2), but unset on n[2-3]"),
        ("n2", "in a login shell, FI_PROVIDER is 'tcp' (/etc/profile.d/x.sh:1), "
               "but unset on n[1,3]"),
        *[("n3", f"{where}{detail} on n[1-2]") for detail in [
            f"NCCL_SOCKET_IFNAME is 'eth1' ({odd}:2), but unset",
            f"PATH has /opt/odd ({odd}:3), unlike",
            f"UCX_TLS is unset ({odd}:4), but 'rc' ({rc}:1)",
            f"https_proxy is a secret ({odd}:5), but unset",
            f"ftp_proxy is a secret ({odd}:5), but unset",
            f"GLOO_SOCKET_IFNAME is 'lo' ({odd}), but unset"]]])


def test_unknown_nodes_fold(cluster):
    report = cluster.run_doctor("-H", "n2,x[1-9]", "--no-launchers")
    report.only_fault("node", "x[1-9]", "Could not resolve hostname", "check the name")


def test_nodes_that_hang_cost_one_timeout_however_many(cluster):
    ssh = cluster.lab.script("hang", "exec sleep 600")
    report = cluster.run_doctor("-H", "x[1-5000]", "--ssh", ssh, limit=1)
    failures = report.having("failed")
    assert [check["detail"][:21] for check in failures] == \
        ["no answer through ssh", "not tried, because so"]
    assert failures[0]["hosts"].startswith("x[1-") and failures[1]["hosts"].endswith("-5000]")
    wait_for(lambda: not [p for p in cluster.lab.processes("sleep") if p.uid], "their end")


@pytest.mark.parametrize("code, status, detail, remedy", [
    ('shift 2; "$@"', "warning", "only through rankenv exec", "mpirun ... rankenv exec"),
    ('shift 2; RANKENV_TICKET= env -i "$@"', "failed", "gave the map to 0 of 1 ranks",
     "keeps the environment"),
    ('[ -z "$RANKENV_TICKET" ] || exec yes no', "failed", "(no end within 4 s)", "with -H"),
    ("echo out of licences; exit 1", "warning", "even without rankenv (out of licences)", "use it"),
], ids=["no hook", "clears the environment", "hangs with a map", "broken anyway"])
def test_a_launcher_fails(cluster, code, status, detail, remedy):
    cluster.lab.script("bin/mpirun", f'[ "$1" != --version ] || exit 0\nPATH=/usr/bin\n{code}')
    report = cluster.run_doctor(limit=4 if "no end" in detail else 90,
                                env={"PATH": f"{cluster.lab.folder}/bin:/usr/local/bin"})
    report.only_fault("launcher", "n1", detail, remedy, status)


def test_the_shell_carries_a_map_that_has_ended(cluster):
    around = ["bash", "-c", 'eval "$(rankenv publish)"; rankenv withdraw >/dev/null; "$@"', "bash"]
    report = cluster.run_doctor("--no-launchers", around=around)
    report.only_fault("shell", "n1", "every launch from this shell fails", "rankenv withdraw")


def test_a_setting_means_nothing(cluster):
    report = cluster.run_doctor(env={"RANKENV_AUTH": "none"})
    report.only_fault("settings", "n1", "RANKENV_AUTH is auto, munge or key", "unset it")


def test_site_daemons(new_lab):
    site = Site(new_lab(slurm=False))
    cluster = BreakableLab(site.lab)
    site.start(site.lab.nodes)
    report = cluster.run_doctor(*NODES)
    assert report.healthy and report.passed("site")["n[2-3]"] == "got a map from the site daemon"
    assert "between site daemons" in report.passed("transport")["n1"]
    for node in "n3", "n1":
        site.stop(node)
        report = cluster.run_doctor(*NODES)
        report.only_fault("site", node, "no site daemon answers", "RANKENV_DAEMON")
    assert cluster.run_doctor(*NODES, env={"RANKENV_DAEMON": "private"}).healthy


@pytest.mark.parametrize("on_terminal, env, coloured", [
    (True, {}, True), (True, {"NO_COLOR": "1"}, False), (True, {"TERM": "dumb"}, False),
    (False, {}, False)])
def test_colour_is_for_terminals(cluster, on_terminal, env, coloured):
    master, slave = pty.openpty()
    with open(master, "rb", buffering=0) as screen, open(slave, "rb"):
        result = cluster.lab.sh(f"rankenv doctor >&{0 if on_terminal else 1}", stdin=slave,
                                env={**env, "RANKENV_DAEMON": "x"})
        text = screen.read(4096).decode() if on_terminal else result.stdout
    assert result.status == 1
    assert text.startswith("\x1b[31mFAIL\x1b[0m  settings" if coloured else "FAIL  settings")
    assert ("\x1b" in text) == coloured


def test_a_nodes_name_inside_a_word_is_chance(cluster):
    cluster.lab.write("/home/alice/.bashrc", "export NCCL_SOCKET_IFNAME=e$HOSTNAME")
    warnings = cluster.run_doctor(*NODES).having("warning")
    assert {warning["hosts"] for warning in warnings if "IFNAME" in warning["detail"]} == {
        "n2", "n3"}
