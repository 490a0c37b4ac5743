"""The main job runs from each kind of installation, with the checkout out of sight."""

import shutil
import subprocess

import pytest

from support import launchers
from support.build import SOURCE
from support.process import Job
from support.values import VALUES, assignments, wrong_names

BUILD_TIME = 900


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is missing; run scripts/install-deps test")


def compile_rankenv(source, folder, *options):
    """Unoptimised, which takes a third of the time and packs the same files."""
    Job([source / "scripts/build", folder, "-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_TYPE=None",
         *options]).wait(BUILD_TIME).ok()


def hide(lab, *trees):
    for node in lab.nodes:
        lab.sh('for tree; do [ ! -e "$tree" ] || mount -t tmpfs tmpfs "$tree" || exit; done',
               *trees, node=node, user="root").ok()


def assert_main_job(lab, rankenv=("rankenv",), names=launchers.MAIN):
    lab.shorten_linger()
    for launcher in launchers.installed(lab.build.mpi_root, names):
        probe = lab.probe(linger=launcher.linger)
        lab.run(*rankenv, *assignments(VALUES), *launcher.command(), *probe.command,
                env=launcher.env).ok()
        assert [wrong_names(rank.env, VALUES) for rank in probe.ranks()] == [[]] * 4, launcher.name
    probe = lab.probe()
    lab.run(*rankenv, "launch", "-H", "n1,n2", "--preset", "torch", *probe.command).ok()
    assert [rank.env["RANK"] for rank in probe.ranks()] == ["0", "1"]
    lab.assert_nothing_left()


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
def test_it_builds_and_works_without_its_optional_parts(new_lab, tmp_path):
    lab = new_lab(2, install=False)
    compile_rankenv(SOURCE, tmp_path, "-DRANKENV_WERROR=ON", "-DRANKENV_WITH_MUNGE=OFF",
                    "-DRANKENV_WITH_SYSTEMD=OFF", "-DRANKENV_WITH_SLURM=OFF")
    Job(["cmake", "--install", tmp_path, "--prefix", lab.path("/usr/local")]).wait().ok()
    libraries = lab.run("ldd", "/usr/local/bin/rankenvd").ok().stdout
    assert "libssl" in libraries
    assert "munge" not in libraries and "systemd" not in libraries
    assert_main_job(lab, names=("srun", "openmpi4"))


def build_package(folder):
    """From a clone, so that a file which was never committed is missed."""
    if not (SOURCE / ".git").exists():
        pytest.skip("this tree is not a git repository")
    subprocess.run(["git", "clone", "--quiet", SOURCE.as_uri(), folder], check=True)
    compile_rankenv(folder, folder / "build")
    Job(["cpack"], cwd=folder / "build").wait(BUILD_TIME).ok()
    [package] = folder.glob("build/rankenv_*.deb")
    content = package.read_bytes()
    shutil.rmtree(folder)
    return content


@pytest.mark.own_build
def test_the_debian_package_installs_works_and_leaves_no_trace(new_lab, tmp_path):
    need("git", "dpkg-shlibdeps", "file", "systemd-sysusers")
    lab = new_lab(2, install=False, packages=True)
    package = lab.write("rankenv.deb", build_package(tmp_path / "clone"))
    hide(lab, lab.build.path, SOURCE)
    hide(lab, "/var/lib/man-db")  # or dpkg has every manual page of the machine indexed

    depends = lab.run("dpkg-deb", "--field", package, "Depends").ok().stdout
    assert {"libc6", "libmunge2", "libpmix2", "libprotobuf-c1", "libssl3", "libuv1"} \
        <= {dependency.split()[0] for dependency in depends.split(",")}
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
