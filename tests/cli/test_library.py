"""librankenv: its calls, its symbols, and the example launcher against a prefix that has moved."""

import re
import shutil
import subprocess

import pytest

from support.build import SOURCE
from support.values import VALUES, assignments, wrong_names

# What prints to the caller's streams, ends the caller, or starts a thread. _exit is for forked
# children, and fortified builds add "__" and "_chk".
FORBIDDEN = re.compile(r"(__)?(v?[fd]?printf|f?puts|f?putc|putchar|fwrite|perror|psignal|v?warnx?"
                       r"|v?errx?|error|v?syslog|stdout|stderr|exit|_Exit|quick_exit|abort|raise"
                       r"|assert_fail|atexit|pthread_create|thrd_create|clone3?|timer_create"
                       r"|getaddrinfo_a|setenv|putenv|unsetenv)(_unlocked)?(_chk)?")


def output(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def symbols(build, which):
    lines = output("nm", "--dynamic", which, build.path / "lib/librankenv.so").splitlines()
    return {line.split()[-1].split("@")[0] for line in lines}


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    build.install(folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def compiler(build):
    cache = (build.path / "CMakeCache.txt").read_text()
    return [re.search(r"^CMAKE_C_COMPILER:\w+=(.*)", cache, re.MULTILINE)[1], "-Wall", "-Wextra",
            "-Werror", *["-fsanitize=address,undefined"] * build.sanitized]


@pytest.fixture(scope="module")
def by_pkg_config(prefix, compiler):
    flags = output("env", f"PKG_CONFIG_PATH={prefix}/lib/pkgconfig", "pkg-config", "--cflags",
                   "--libs", "rankenv").split()
    output(*compiler, prefix / "share/doc/rankenv/example/minirun.c", "-o",
           prefix.parent / "minirun", *flags)
    return ["env", f"LD_LIBRARY_PATH={prefix}/lib", prefix.parent / "minirun"]


@pytest.fixture(scope="module")
def by_cmake(prefix, compiler):
    folder = prefix.parent / "cmake"
    output("cmake", "-G", "Ninja", "-S", prefix / "share/doc/rankenv/example", "-B", folder,
           f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_COMPILER={compiler[0]}",
           f"-DCMAKE_C_FLAGS={' '.join(compiler[1:])}")
    output("ninja", "-C", folder)
    return [folder / "minirun"]


def test_calls(local, build):
    local.run(build.path / "tests/library/library_calls").ok()


def test_exports_are_the_headers_functions(build):
    header = (SOURCE / "client/lib/rankenv.h").read_text()
    declared = set(re.findall(r"^\w.*\b(rankenv_\w+)\(", header, re.MULTILINE))
    assert symbols(build, "--defined-only") == declared | {"RANKENV_1"}
    assert "[librankenv.so.1]" in output("readelf", "--dynamic", build.path / "lib/librankenv.so")


def test_imports_nothing_that_prints_exits_or_starts_a_thread(build):
    imported = symbols(build, "--undefined-only")
    assert "fork" in imported
    assert [name for name in imported if FORBIDDEN.fullmatch(name)] == []


def test_header_is_plain_c(prefix, compiler):
    output(*compiler, "-std=c89", "-pedantic", "-fsyntax-only", "-xc", prefix / "include/rankenv.h")


@pytest.mark.parametrize("how", ["by_pkg_config", "by_cmake"])
def test_example_launcher(local, prefix, how, request):
    local.write("values", "\0".join(assignments(VALUES)))
    local.write("map.env", "preset torch\nformat env0\nfile values\nrole worker=app:0\n"
                "template PLACE=$RANKENV_NODE_RANK/$RANKENV_NODES/$RANKENV_SIZE_worker")
    probe = local.probe(hold=True)
    job = local.start(*request.getfixturevalue(how), "map.env", 3, *probe.command)
    ranks = probe.wait(3)
    for number, rank in enumerate(ranks):
        assert wrong_names(rank.env, {**VALUES, "RANK": str(number), "PLACE": "0/1/3",
                                      "MASTER_PORT": ranks[0].env["MASTER_PORT"]}) == []
    assert [daemon.argv[0] for daemon in local.processes("rankenvd")] == [f"{prefix}/bin/rankenvd"]
    status = local.run("rankenv", "status", ranks[0].env["RANKENV_TICKET"]).ok().stdout
    assert "ranks 0-2 took version 1" in status
    probe.release()
    assert job.wait().ok().stderr == ""


def test_example_starts_no_rank_if_one_fails(local, by_cmake):
    local.write("map.env", "[rank=1]\ntemplate A=$ABSENT")
    probe = local.probe()
    result = local.run(*by_cmake, "map.env", 2, *probe.command)
    assert result.status == 125
    assert re.fullmatch(r"minirun: map.env:2: .*ABSENT.*\n", result.stderr)
    probe.ranks(0)


def test_library_outside_its_installation(local, prefix, by_pkg_config):
    shutil.copy(prefix / "lib/librankenv.so.1", local.path("."))
    result = local.run("env", "LD_LIBRARY_PATH=.", by_pkg_config[-1], "/dev/null", 1, "true")
    assert result.status == 125
    assert "librankenv.so.1 is outside its installation" in result.stderr
