"""The shim is in all that a rank starts, and none of it can tell."""

import shlex

import pytest

from support.build import SOURCE
from support.hooks import ONCE, assert_once, facts, published

RANK = ["rankenv", *ONCE, "rankenv", "exec"]
HYDRA = ["/usr/bin/mpiexec.hydra", "-launcher", "fork", "-n", "2"]
FUNCTIONS = ["execv", "execve", "execvp", "execvpe", "execl", "execlp", "execle", "fexecve",
             "posix_spawn", "posix_spawnp", "system", "popen"]


def assert_hooked(probe):
    assert facts(probe.ranks(2), "RANK", "LAUNCHER") == ["0 hydra", "1 hydra"]
    assert_once(probe.ranks())


def traces(env):
    return {name for name in env if name.startswith(("LD_", "RANKENV_SHIM"))}


@pytest.mark.parametrize("starter", ["starter", "starter-static"])
@pytest.mark.parametrize("how", FUNCTIONS)
def test_a_driver_starts_a_launcher(local, starter, how):
    between, probe = local.probe(), local.probe()
    script = local.script("inner", f"{shlex.join(between.command)}; {shlex.join(HYDRA)} "
                          + shlex.join(probe.command))
    assert local.run(*RANK, starter, how, script).ok().stderr == ""
    assert_hooked(probe)
    assert [traces(rank.env) for rank in between.ranks(1) + probe.ranks()] == [set()] * 3


@pytest.mark.parametrize("how", ["posix_spawn", "posix_spawnp", "execvp"])
def test_a_missing_program_is_the_callers_own_error(local, how):
    result = local.run(*RANK, "starter", how, "LOCAL_RANK=1", "./srun")
    assert result.status == 127 and result.stderr.startswith("starter: ")


@pytest.mark.parametrize("rules, preload", [(["--unset", "LD_PRELOAD"], None),
                                            (["LD_PRELOAD=libm.so.6"], "libm.so.6")])
@pytest.mark.parametrize("start", [["rankenv", "exec"], ["rankenv", "launch", "-n", "1"], HYDRA[:-1]
                                   + ["1"]], ids=["exec", "native", "hydra"])
def test_a_rank_sees_the_maps_path_and_preload(local, start, rules, preload):
    script = local.script("rank", '# ssh to the node, srun, torchrun\necho "$PATH ${LD_PRELOAD-}"\n'
                          "env; tr '\\0' '\\n' </proc/$$/environ; grep -c libm.so /proc/$$/maps; :")
    lines = local.run("rankenv", *rules, "PATH=/usr/bin", *start, script,
                      env={"LD_PRELOAD": "libdl.so.2"}).ok().stdout.splitlines()
    assert lines[0] == f"/usr/bin {preload or ''}"
    assert {line for line in lines if line.startswith(("LD_", "PATH="))} == {
        "PATH=/usr/bin", *[f"LD_PRELOAD={preload}"] * bool(preload)}
    assert (lines[-1] != "0") == bool(preload)


@pytest.mark.parametrize("cleared", [
    ["env", "-i"], ["env", "-i", "/bin/sh", "-c", '"$@"', "sh"],
    ["bash", "-c", 'exec -c "$@"', "-"],
    ["/usr/bin/python3", "-c", "import subprocess, sys; subprocess.run(sys.argv[1:], env={})"],
    ["env", "-i", "/usr/bin/python3", "-c", "import os, sys; os.system(' '.join(sys.argv[1:]))"],
], ids=["env", "env-sh", "exec-c", "subprocess", "system"])
@pytest.mark.parametrize("how", ["run", "publish", "rank"])
def test_a_cleared_environment_keeps_the_map(local, how, cleared):
    probe = local.probe()
    start = {"run": RANK[:-2], "publish": published(*ONCE), "rank": RANK}[how]
    local.run(*start, *cleared, *HYDRA, local.build.path / "tests/bin/probe",
              *probe.command[1:]).ok()
    assert_hooked(probe)


@pytest.mark.parametrize("call", ["os.system(c)", "os.popen(c).read()"])
def test_a_program_that_keeps_part_of_its_environment_gets_the_map_once(local, call):
    code = f"import os, sys; c = sys.argv[1]; kept = {{n: os.environ[n] for n in ('P', 'PATH')}}; \
             os.environ.clear(); os.environ.update(kept); {call}"
    probe = local.probe()
    local.run("rankenv", "--prepend", "P=map", "rankenv", "exec", "/usr/bin/python3", "-c", code,
              shlex.join([*HYDRA, *probe.command])).ok()
    assert [rank.env["P"] for rank in probe.ranks(2)] == ["map", "map"]


@pytest.mark.parametrize("rule, before, edit, expected", [
    ("--template=V=${V:-1}", None, "16", "16"),
    ("--template=V=${V:-eth0}", None, "$V,eth1", "eth0,eth1"),
    ("--template=V=${V:-1}0", None, "100", "1000"),
    ("--template=V=${V:-out}.x", None, "layout.x", "layout.x.x"),
    ("--template=V=${V:-out}.x", None, "$V/sub", "out/sub.x"),
    ("--template=V=${V:-/default}:/x", None, "/a:$V", "/a:/default:/x"),
    ("--template=V=-O2 ${V:-}", None, "-g $V", "-O2 -g"),
    ("--template=V=/x:$V", "/a:/b", "${V/:\\/b/:/new:/b}", "/x:/a:/new:/b"),
    ("--prepend=V=/x", "/a:/b:", "${V/:\\/b/:/new:/b}", "/x:/a:/new:/b"),
    ("--append=V=/x", "/a:/b", "${V/:\\/b/}", "/a:/x"),
])
def test_a_value_that_a_script_edits_between_launchers(local, rule, before, edit, expected):
    code = f'export V="{edit}"; {shlex.join(HYDRA)} printenv V'
    result = local.run("rankenv", rule, "rankenv", "exec", "bash", "-c", code,
                       env={"V": before} if before else {})
    assert result.ok().stdout == f"{expected}\n" * 2


def test_a_cleared_environment_stays_clear(local):
    assert local.run(*RANK, "env", "-i", "A=1", "/usr/bin/env").ok().stdout == "A=1\n"


def test_a_shell_that_has_the_shim_can_let_go_of_its_map(local):
    code = f'eval "$(rankenv withdraw)"; {shlex.join(HYDRA)} sh -c \'echo "${{A-none}}"\''
    assert local.run(*published("A=1"), "bash", "-c", code).ok().stdout == "none\nnone\n"


def test_a_launcher_by_any_name_and_after_a_module_load(local):
    probe = local.probe()
    local.path("mpi").mkdir()
    local.path("mpi/go").symlink_to(HYDRA[0])
    local.path("mpi/hydra_pmi_proxy").symlink_to("/usr/bin/hydra_pmi_proxy")
    local.sh(f'eval "$(rankenv publish {shlex.join(ONCE)})"; export LD_PRELOAD=libm.so.6 '
             f'PATH=$PWD/mpi:$PATH; go {shlex.join(HYDRA[1:] + probe.command)}').ok()
    assert_hooked(probe)
    assert [rank.env["LD_PRELOAD"] for rank in probe.ranks()] == ["libm.so.6"] * 2


@pytest.mark.parametrize("order", ["$PWD/mine.so:$LD_AUDIT", "$LD_AUDIT:$PWD/mine.so"])
def test_beside_the_users_own_audit_library(local, order):
    probe = local.probe()
    local.write("mine.c", "unsigned la_version(unsigned version) { return 1; }")
    local.run("gcc", "-shared", "-fPIC", "mine.c", "-o", "mine.so").ok()
    local.run(*published(*ONCE), "eval", f"LD_AUDIT={order} {shlex.join(HYDRA + probe.command)}",
              timeout=10).ok()
    assert_hooked(probe)
    assert {rank.env["LD_AUDIT"] for rank in probe.ranks()} == {str(local.path("mine.so"))}


@pytest.mark.parametrize("verb", ["status", "withdraw"])
def test_a_shell_that_has_lost_the_hook_is_told(local, verb):
    [line] = local.run(*published("A=1"), "eval", f"unset LD_AUDIT; rankenv {verb}").ok().messages()
    assert "LD_AUDIT has lost rankenv-shim.so" in line


def test_a_program_is_given_its_own_path_as_an_argument(local):
    result = local.sh('eval "$(rankenv publish A=1)"; basename /usr/bin/basename')
    assert result.ok().stdout == "basename\n"


@pytest.mark.parametrize("tool", [
    ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full"],
    ["gdb", "-q", "-batch-silent", "-return-child-result", "-iex", "set debuginfod enabled off",
     "-ex", "run", "--args"],
    ["strace", "-f", "-o", "/dev/null"],
], ids=lambda tool: tool[0])
def test_under_a_debugging_tool(local, tool):
    probe = local.probe()
    result = local.run(*RANK, *tool, "starter", "posix_spawn", *HYDRA, *probe.command, timeout=120)
    assert result.ok().stderr == ""
    assert_hooked(probe)


@pytest.mark.parametrize("start", [RANK, published(*ONCE)], ids=["rank", "publish"])
def test_a_program_with_address_sanitizer(local, start):
    probe = local.probe()
    local.write("checked.c", "#include <stdlib.h>\nint main(int argc, char **argv) "
                '{ return getenv("LD_PRELOAD") || system(argv[1]); }')
    local.run("gcc", "-fsanitize=address", "checked.c", "-o", "checked").ok()
    assert local.run(*start, "./checked", shlex.join(HYDRA + probe.command)).ok().stderr == ""
    assert_hooked(probe)


def test_in_a_container_that_lacks_rankenv(local):
    result = local.run(*RANK, "bwrap", "--dev-bind", "/", "/", "--tmpfs",
                       local.build.path / "libexec", *HYDRA, "printenv", "P")
    assert (result.ok().stdout, result.stderr) == ("map\nmap\n", "")


@pytest.mark.parametrize("start", [RANK, published("A=1")], ids=["rank", "publish"])
def test_ldd_lists_only_the_programs_own_libraries(local, start):
    def libraries(*words):
        lines = local.run(*words, "ldd", "/bin/true").ok().stdout.splitlines()
        return [line.split()[0] for line in lines]
    assert libraries(*start) == libraries()


def test_xargs_fills_a_command_line(local):
    code = "seq 600000 | xargs -s $(($(getconf ARG_MAX) - 4096 - $(env | wc -c))) echo | wc -w"
    assert local.run(*RANK, "sh", "-c", code).ok().stdout == "600000\n"


@pytest.mark.parametrize("start", [RANK, published(*ONCE)], ids=["rank", "publish"])
@pytest.mark.parametrize("how", ["execv", "posix_spawn", "system"])
def test_under_glibc_2_17(local, start, how):
    root = local.build.mpi_root / "glibc217/x86_64-conda-linux-gnu/sysroot"
    if not root.exists():
        pytest.skip(f"{root} is missing; run scripts/install-deps test")
    probe = local.probe()
    local.run("gcc", "-D_GNU_SOURCE", f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/lib64",
              f"-Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2,-rpath,{root}/lib64",
              "-Wl,--disable-new-dtags", SOURCE / "tests/programs/starter.c", "-o", "old").ok()
    script = local.script("inner", shlex.join(HYDRA + probe.command))
    assert local.run(*start, "./old", how, script).ok().stderr == ""
    assert_hooked(probe)
