"""The tarball of scripts/conda-tarball, which must run wherever there is glibc 2.28."""

import fcntl
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import launchers
from support.build import SOURCE
from support.lab import Lab, why_no_lab
from support.launch import LAUNCH, lines
from support.packages import BUILD_TIME, assert_main_job, hide
from support.transports import Published
from support.values import VALUES, assignments, wrong_names

pytestmark = [pytest.mark.optional, pytest.mark.own_build]


def find_toolchain(build):
    folder = build.mpi_root / "toolchain"
    if not folder.exists():
        pytest.skip(f"{folder} is missing; run scripts/install-deps tarball")
    return folder


def make_tarball(build, path):
    """It is built by an ordinary user, on a machine with no compiler, headers or network."""
    if reason := why_no_lab():
        pytest.skip(reason)
    env = {"TOOLCHAIN": str(find_toolchain(build)), "CFLAGS": "--from-a-module"}
    lab = Lab(build, 1, slurm=False, ssh=False, install=False)
    try:
        shutil.copytree(SOURCE, lab.path("source"), ignore=lambda folder, names: [
            name for name in names if folder == str(SOURCE) and name.startswith(("build", "."))])
        hide(lab, "/usr/include", "/usr/lib/gcc")
        lab.run("source/scripts/conda-tarball", env={**env, "BUILD": "build"},
                timeout=BUILD_TIME).ok()
        [made] = lab.path("build").glob("rankenv-*.tar.gz")
        shutil.copy(made, path)
    finally:
        lab.down()


@pytest.fixture(scope="module")
def tarball(build, tmp_path_factory):
    """All workers of a run share one."""
    if given := os.environ.get("RANKENV_TEST_TARBALL"):
        return Path(given).resolve()
    folder = tmp_path_factory.getbasetemp()
    path = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "rankenv.tar.gz"
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            make_tarball(build, path)
    return path


def unpack(tarball, folder):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-xf", tarball, "-C", folder, "--strip-components=1"], check=True)
    return folder


def read_elf(path):
    return subprocess.run(["readelf", "--dynamic", "--version-info", "--program-headers", path],
                          check=True, capture_output=True, text=True).stdout


def newest_glibc(elf):
    return max(tuple(map(int, version.split(".")))
               for version in re.findall(r"Name: GLIBC_([\d.]+)", elf))


def test_it_needs_only_glibc_2_28_and_has_its_licences(build, tarball, tmp_path):
    prefix = unpack(tarball, tmp_path)
    with tarfile.open(tarball) as archive:
        assert len({name.split("/")[0] for name in archive.getnames()}) == 1
    files = {path: path.read_bytes() for path in prefix.rglob("*")
             if path.is_file() and not path.is_symlink()}
    elves = {path: read_elf(path) for path, data in files.items() if data.startswith(b"\x7fELF")}
    libraries = prefix / "lib/rankenv"
    subprocess.run([SOURCE / "scripts/check-bundle", prefix, "2.28"], check=True)

    for name in "rankenv-exec", "rankenv-adapt":
        elf = elves.pop(prefix / "libexec/rankenv" / name)
        assert "no dynamic section" in elf and "INTERP" not in elf
    shim = elves.pop(prefix / "libexec/rankenv/rankenv-shim.so")
    assert set(re.findall(r"\(NEEDED\).*\[(.*)\]", shim)) == {"libc.so.6", "libdl.so.2"}
    assert newest_glibc(shim) <= (2, 17) and "PATH)" not in shim

    assert {prefix / "bin/rankenv", prefix / "bin/rankenvd"} < set(elves)
    for path, elf in elves.items():
        assert newest_glibc(elf) <= (2, 28), path
        # On another machine, anyone might own that folder and put plugins there.
        assert bytes(build.mpi_root) not in files[path], path

    licences = prefix / "share/doc/rankenv/licenses"
    index = dict(re.findall(r"(\S+): conda-forge's ([^,]+),", (licences / "INDEX").read_text()))
    for library in libraries.glob("*.so*"):
        assert any((licences / index[library.name]).iterdir())
    assert (licences / "glibc/COPYING.LIB").exists()


def furnish_debian(build, root):
    """This machine's glibc."""
    libc = subprocess.run(["dpkg", "--listfiles", "libc6"], check=True, capture_output=True,
                          text=True).stdout
    for path in re.findall(r"^/.*/l[^/]*\.so\.\d$", libc, re.MULTILINE):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])


def furnish_glibc_2_28(build, root):
    """conda-forge's sysroot is the glibc of a rebuild of RHEL 8."""
    [sysroot] = find_toolchain(build).glob("*/sysroot")
    (root / "lib64").mkdir()
    for library in (sysroot / "lib64").glob("*.so.[0-9]"):
        shutil.copy(library, root / "lib64")


@pytest.mark.parametrize("furnish", [furnish_debian, furnish_glibc_2_28], ids=["debian", "el8"])
def test_the_main_job_in_a_bare_root(lab, tarball, get_launcher, furnish):
    hydra = get_launcher("hydra5")
    root = lab.path("root")
    unpack(tarball, root / "apps/moved")
    furnish(lab.build, root)
    shutil.copy("/bin/busybox", root / "apps/sh")
    shutil.copy(lab.build.test_programs / "probe-static", root / "apps")
    ours = {path.name.partition(".")[0] for path in root.glob("apps/moved/lib/rankenv/lib*")}
    assert "libssl" in ours
    assert not [path for path in root.rglob("lib*.so*")
                if "apps" not in path.parts and path.name.split(".")[0] in ours]
    published, launched = lab.probe(static=True), lab.probe(static=True)

    # Of the machine it sees only accounts, hosts, and the launcher from conda-forge.
    shared = ["/etc/passwd", "/etc/hosts", lab.build.mpi_root / "mpich5"]
    enter = ["bwrap", *(word for path in root.iterdir()
                        for word in ("--ro-bind", f"root/{path.name}", f"/{path.name}")),
             *(word for path in shared for word in ("--ro-bind-try", path, path)),
             "--bind", "/home", "/home", "--bind", "/proc", "/proc", "--dev", "/dev",
             "--ro-bind", "/sys", "/sys", "--tmpfs", "/tmp",
             "--setenv", "PATH", "/apps:/apps/moved/bin"]
    result = lab.run(*enter, "/apps/sh", "-ec", f"""
        rankenv launch -n 2 "$@" --preset torch {" ".join(launched.command)}
        code=$(rankenv publish "$@")
        eval "$code"
        {hydra.program} -launcher fork -n 2 {" ".join(published.command)}
        eval "$(rankenv withdraw)" """, "sh", *assignments(VALUES)).ok()
    assert (result.stdout, result.stderr) == ("", "")
    for probe in published, launched:
        assert [wrong_names(rank.env, VALUES) for rank in probe.ranks()] == [[]] * 2
    assert [rank.env["RANK"] for rank in launched.ranks()] == ["0", "1"]


@pytest.fixture(scope="module")
def cluster(new_module_lab, tarball):
    lab = new_module_lab(3, install=False)
    unpack(tarball, lab.path("/home/apps/moved"))
    lab.path("/usr/local/bin/rankenv").symlink_to("/home/apps/moved/bin/rankenv")
    hide(lab, lab.build.path, SOURCE, lab.build.mpi_root / "toolchain")
    return lab


@pytest.fixture
def unpacked(cluster):
    yield cluster
    cluster.reset()


def test_the_main_job_by_the_sites_munge(unpacked):
    assert_main_job(unpacked, ["env", "RANKENV_AUTH=munge", "rankenv"])


def test_ranks_get_the_names_that_a_plain_build_gives_them(unpacked, new_lab):
    def names(lab):
        commands = [[*LAUNCH, "-H", "n1,n2"]]
        commands += [["rankenv", "A=1", *launcher.command({"n1": 1, "n2": 1})] for launcher
                     in launchers.installed(lab.build.mpi_root, ("openmpi5", "hydra4"))]
        for command in commands:
            probe = lab.probe()
            lab.run(*command, *probe.command).ok()
            for rank in probe.ranks(2):
                assert not [value for value in rank.env.values()
                            if "/lib/rankenv" in value or "/nonexistent" in value]
                # Another libpmix has other variables for its clients.
                yield {name for name in rank.env
                       if not name.startswith("PMIX_") or name.startswith("PMIX_PKG")}

    assert list(names(unpacked)) == list(names(new_lab(2, slurm=False)))


def test_mpi_under_launch(unpacked, get_launcher):
    for library in map(get_launcher, ("openmpi4", "openmpi5", "hydra4")):
        result = unpacked.run(*LAUNCH, "-H", "n1:2,n2:1", f"allreduce-{library.mpi}",
                              env=library.env)
        assert (lines(result), result.stderr) == (["size 3 sum 6"], "")


def test_prrte_gives_facts_and_carries_a_map(unpacked, get_launcher):
    published = Published(unpacked, get_launcher("prterun"), "pmix", "--template",
                          "PLACE=$RANKENV_LOCAL_RANK/$RANKENV_SIZE")
    assert [rank.env["PLACE"] for rank in published.launch()] == ["0/4", "1/4"] * 2
    assert published.ways() == {"n2": "pmix", "n3": "pmix"}


def test_its_libraries_and_the_users_keep_apart(unpacked, get_launcher):
    lab = unpacked
    ours = "/home/apps/moved/lib/"
    for name in "libssl.so.3", "libuv.so.1", "libpmix.so.2", "libjansson.so.4", "libhwloc.so.15":
        lab.write(f"other/{name}", "no library")
    lab.write("openssl.cnf", "config_diagnostics = 1\nopenssl_conf = init\n[init]\nabsent = x\n")
    env = {"LD_LIBRARY_PATH": f"{lab.folder}/other", "OPENSSL_CONF": f"{lab.folder}/openssl.cnf"}
    # The daemon of n2 starts with these. ssh itself would fail on them.
    lab.write("/home/alice/.bashrc", f"export {' '.join(assignments(env))}\n")
    probe = lab.probe(hold=True)
    lab.start(*LAUNCH, "-H", "n2", *probe.command)
    [rank] = probe.wait(1)
    assert not [name for name, value in rank.env.items() if ours in value]
    assert ours not in lab.read(f"/proc/{rank.pid}/maps")
    steps = "".join(lab.read(f"/proc/{step.pid}/maps") for step in lab.processes("rankenv-step"))
    assert f"{ours}rankenv/pmix/pmix_mca_pcompress_zlib.so" in steps
    probe.release()

    result = lab.run(*LAUNCH, "-n", 1, "printenv", "LD_LIBRARY_PATH", env=env).ok()
    assert (result.stdout, result.stderr) == (f"{lab.folder}/other\n", "")

    probe = lab.probe(hold=True)
    lab.start("rankenv", "A=1", *get_launcher("hydra4").command({"n1": 1}), *probe.command)
    [rank] = probe.wait(1)
    assert "LD_LIBRARY_PATH" not in rank.env
    [launcher] = lab.processes("mpiexec")
    for process in rank, launcher:
        assert ours not in lab.read(f"/proc/{process.pid}/maps")
