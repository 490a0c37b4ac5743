"""The main job runs from each kind of installation, with the checkout out of sight."""

import shutil
import subprocess

import pytest

from support.build import SOURCE
from support.packages import BUILD_TIME, assert_main_job, hide
from support.process import Job


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is missing; run scripts/install-deps test")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A clone, so that a file which was never committed is missed. Its tests share a build tree."""
    need("git")
    if not (SOURCE / ".git").exists():
        pytest.skip("this tree is not a git repository")
    folder = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", SOURCE.as_uri(), folder], check=True)
    yield folder
    shutil.rmtree(folder)


def compile_rankenv(clone, *, optional_parts):
    """Returns the build tree. A second call compiles only what the optional parts change.

    It is unoptimised, which takes a third of the time and packs the same files.
    """
    parts = [f"-DRANKENV_WITH_{part}={'ON' if optional_parts else 'OFF'}"
             for part in ("INIH", "MUNGE", "SYSTEMD", "SLURM")]
    if not optional_parts:
        parts.append("-DPROTOBUF_C_ARCHIVE=OFF")
    Job([clone / "scripts/build", clone / "build", "-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_TYPE=None",
         "-DRANKENV_WERROR=ON", *parts]).wait(BUILD_TIME).ok()
    return clone / "build"


def test_a_moved_prefix_works_through_its_modulefile(new_lab):
    need("modulecmd")
    lab = new_lab(2, install=False)
    lab.build.install(lab.path("first"))
    lab.path("moved/lib").mkdir(parents=True)  # a name that could be taken for the prefix's own
    lab.path("first").rename(lab.path("moved/lib/rankenv-1"))
    hide(lab, lab.build.path, SOURCE)
    loaded = lab.script("loaded", f"""
        export MODULEPATH={lab.folder}/moved/lib/rankenv-1/share/modulefiles
        eval "$(modulecmd bash load rankenv)" && exec rankenv "$@" """)
    assert_main_job(lab, [loaded])


@pytest.mark.own_build
def test_it_builds_and_works_without_its_optional_parts(new_lab, clone):
    tree = compile_rankenv(clone, optional_parts=False)
    lab = new_lab(2, install=False)
    Job(["cmake", "--install", tree, "--prefix", lab.path("/usr/local")]).wait().ok()
    libraries = lab.run("ldd", "/usr/local/bin/rankenvd").ok().stdout
    assert "libssl" in libraries and "libprotobuf-c" in libraries
    symbols = lab.run("nm", "/usr/local/libexec/rankenv/rankenv-exec").ok().stdout.split()
    assert "store_records" in symbols  # of proto/codec
    assert not [name for name in ("inih", "munge", "systemd") if name in libraries]
    for mode in "--site", "--check-config":
        refused = lab.run("rankenvd", mode)
        assert refused.status == 125 and "without the site service" in refused.stderr, refused
    assert not list(lab.path("/usr/local").rglob("rankenvd.s*"))
    assert_main_job(lab, names=("srun", "openmpi4"))


def build_package(clone):
    tree = compile_rankenv(clone, optional_parts=True)
    Job(["cpack"], cwd=tree).wait(BUILD_TIME).ok()
    [package] = tree.glob("rankenv_*.deb")
    return package.read_bytes()


@pytest.mark.own_build
def test_the_debian_package_installs_works_and_leaves_no_trace(new_lab, clone):
    need("dpkg-shlibdeps", "file", "systemd-sysusers")
    lab = new_lab(2, install=False, packages=True)
    package = lab.write("rankenv.deb", build_package(clone))
    hide(lab, lab.build.path, SOURCE, clone)
    hide(lab, "/var/lib/man-db")  # or dpkg has every manual page of the machine indexed

    depends = lab.run("dpkg-deb", "--field", package, "Depends").ok().stdout
    assert {"libc6", "libmunge2", "libpmix2", "libprotobuf-c1", "libssl3", "libuv1"} \
        <= {dependency.split()[0].removesuffix("t64") for dependency in depends.split(",")}
    assert "-dev" not in depends
    lab.run("dpkg", "--install", package, user="root").ok()
    assert lab.processes("rankenv") == []
    assert_main_job(lab)

    lab.run("getent", "passwd", "rankenv").ok()
    units = [f"/usr/lib/systemd/system/rankenvd.{kind}" for kind in ("service", "socket")]
    lab.run("systemd-analyze", "verify", "--man=no", *units, user="root").ok()
    lab.run("rankenvd", "--check-config").ok()
    lab.write("/etc/rankenv/rankenvd.conf", "peers = n[1-2]\n")
    lab.run("dpkg", "--install", package, user="root").ok()
    assert lab.read("/etc/rankenv/rankenvd.conf") == "peers = n[1-2]\n"

    # A purge deletes the service's state, and /var/lib is the machine's own.
    hide(lab, "/var/lib/rankenv")
    lab.run("dpkg", "--purge", "rankenv", user="root").ok()
    assert lab.run("find", "/usr", "/etc", "-name", "*rankenv*", user="root").ok().stdout == ""


@pytest.mark.own_build
def test_the_rpm_installs_works_and_leaves_no_trace(new_lab, build):
    need("rpmbuild", "systemd-sysusers")
    lab = new_lab(2, install=False, packages=True)
    Job(["cpack", "-G", "RPM", "--config", build.path / "CPackConfig.cmake", "-B", lab.path("rpm")]
        ).wait(BUILD_TIME).ok()
    [package] = [f"rpm/{path.name}" for path in lab.path("rpm").glob("rankenv-*.rpm")]
    hide(lab, build.path, SOURCE)

    def rpm(*words):
        return lab.run("rpm", "--dbpath", f"{lab.folder}/database", *words, user="root").ok().stdout

    required = {line.split("(")[0] for line in rpm("-qp", "--requires", package).splitlines()}
    assert {"libc.so.6", "libmunge.so.2", "libpmix.so.2", "libssl.so.3"} <= required
    assert "librankenv.so.1" in rpm("-qp", "--provides", package)
    assert [path for path in rpm("-qpl", package).splitlines() if "rankenv" not in path] == []

    # Debian's libraries are in no database of rpm's.
    rpm("--install", "--nodeps", package)
    assert rpm("--verify", "--nodeps", "rankenv") == ""
    assert lab.processes("rankenv") == []
    assert_main_job(lab, names=("srun",))
    lab.run("getent", "passwd", "rankenv").ok()
    lab.run("rankenvd", "--check-config").ok()
    lab.write("/etc/rankenv/rankenvd.conf", "peers = n[1-2]\n")
    rpm("--upgrade", "--replacepkgs", "--nodeps", package)
    assert lab.read("/etc/rankenv/rankenvd.conf") == "peers = n[1-2]\n"

    rpm("--erase", "rankenv")
    left = lab.run("find", "/usr", "/etc", "-name", "*rankenv*", "!", "-type", "d", user="root")
    assert left.ok().stdout == "/etc/rankenv/rankenvd.conf.rpmsave\n"
