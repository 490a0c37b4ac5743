"""What users of mpirun type, and which CPUs the ranks get. Dry runs see a machine of 2 sockets with
2 cores each, and 2 threads in a core."""

import re
import shlex

import pytest

from support.launch import LAUNCH, column, lines

MACHINE = {"HWLOC_SYNTHETIC": "package:2 numa:1 core:2 pu:2", "RANKENV_SSH": "false"}


def dry_run(local, line, **env):
    return local.run(*LAUNCH, "--dry-run", *shlex.split(line), env={**MACHINE, **env})


@pytest.mark.parametrize("line, cpus", [
    ("-n 2 a", "0-7 0-7"),
    ("-n 2 -c 3 a", "0-2 3-5"),
    ("-n 2 --bind core -c 2 a", "0-3 4-7"),
    ("-n 3 --bind socket a", "0-3 4-7 0-3"),
    ("-n 3 --bind core --spread socket a", "0-1 4-5 2-3"),
    ("-n 2 --bind core:3 --oversubscribe a", "0-5 0-3,6-7"),
    ("-n 1 --bind core:2 a : -n 2 --bind thread b : -n 1 --bind none c", "0-3 4 5 0-7"),
    ("-n 1 -c 2 a : -n 2 b", "0-1 2-3 4-5"),
    ("-np 2 --bind-to hwthread a", "0 1"),
    ("-np 2 --map-by slot:PE=2 --bind-to core a", "0-3 4-7"),
    ("-np 3 --map-by socket a", "0-3 4-7 0-3"),
    ("-np 2 --map-by socket --bind-to none a", "0-7 0-7"),
    ("-np 2 --bind-to none --map-by slot:PE=1 a", "0-7 0-7"),
    ("-np 5 --bind-to core:overload-allowed a", "0-1 2-3 4-5 6-7 0-1"),
])
def test_cpus(local, line, cpus):
    assert column(dry_run(local, line).ok().stdout, "CPUS") == cpus.split()


@pytest.mark.parametrize("line", ["-n 5 --bind core a", "-n 3 -c 3 a", "--bind socket:3 a",
                                  "-n 1 --bind core:4 a : -n 1 --bind thread b"])
def test_cpus_that_are_not_there(local, line):
    result = dry_run(local, line)
    assert result.status == 125 and "--oversubscribe" in result.messages()[0]


def test_gpus_are_shown_as_the_map_leaves_them(local):
    rule = "-n 2 --on rank=1 CUDA_VISIBLE_DEVICES=5"
    assert column(dry_run(local, f"{rule} a").ok().stdout, "GPUS") == ["any", "5"]
    said = local.run(*LAUNCH, "-v", *rule.split(), "true", env={"CUDA_VISIBLE_DEVICES": "2,3"})
    assert re.findall(r"GPUs (\S+)", said.ok().stderr) == ["2,3", "5"]


def test_a_dry_run_starts_no_rank_and_opens_no_file(local):
    dry_run(local, "-o log touch ran").ok()
    assert not local.path("log").exists() and not local.path("ran").exists()


@pytest.mark.parametrize("theirs, ours", [
    ("-np 3 --host a:2,b:2", "-n 3 -H a:2,b:2"),
    ("-hostfile hosts -ppn 3", "-H a:3,b:3"),
    ("-machinefile hosts --map-by node", "-H a:2,b:2 --placement cyclic"),
    ("-hosts a,b --map-by ppr:2:node --allow-run-as-root", "-H a:2,b:2"),
    ("--hostfile hosts --host b -np 2", "-H b:2"),
    ("-H c --hostfile hosts", "-H c,a:2,b:2"),
    ("--hostfile hosts -H c", "-H a:2,b:2,c"),
    ("--ntasks=6 --nodelist=a,b", "-H a:3,b:3"),
    ("-n 6 -H a:2,b:2 --map-by :OVERSUBSCRIBE", "-H a:3,b:3"),
])
def test_other_launchers_flags(local, theirs, ours):
    local.write("hosts", "a slots=2\nb slots=2\n")
    plans = [dry_run(local, f"{line} app").ok().stdout.split("# CPUs")[0]
             for line in (theirs, ours)]
    assert plans[0] == plans[1] and "# b: rank" in plans[0]


def test_flags_for_variables_and_folders(local):
    show = "sh -c 'echo $OMPI_COMM_WORLD_RANK $A ${B-none} $OMPI_MCA_btl $PWD'"
    line = f"-genv A 'x y' --mca btl self -np 1 -env B 1 {show} : -np 1 -wdir /usr {show}"
    assert lines(local.run(*LAUNCH, *shlex.split(line))) == [
        f"0 x y 1 self {local.folder}", "1 x y none self /usr"]


def test_a_programs_own_flags_stay_its_own(local):
    show = "sh -c 'echo $OMPI_COMM_WORLD_RANK $A $PWD'"
    line = f"-n 1 -env A own -genv A all -wdir /usr {show} : -n 1 {show}"
    assert lines(local.run(*LAUNCH, *shlex.split(line))) == ["0 own /usr", f"1 all {local.folder}"]


def test_the_end_of_input_does_not_hang_up_a_terminal(local):
    local.run(*LAUNCH, "--pty", "sh", "-c", "cat; exec <&- >&- 2>&-; sleep 0.3", stdin="").ok()


def test_a_value_after_genv_is_not_shown_by_ps(local):
    shown = local.run(*LAUNCH, "-genv", "A", "hunter2", "pgrep", "-af", "launch.*genv A").ok()
    assert "-genv A *******" in shown.stdout and "hunter2" not in shown.stdout


@pytest.mark.parametrize("line, said", [
    ("-N 2 a", "use -H"),
    ("-genvnone a", "use --clean"),
    ("--map-by l3cache a", "can't do --map-by l3cache"),
    ("--mca plm_rsh_agent x a", "a setting of mpirun itself"),
    ("--mem=1G a", "use --via srun"),
    ("-label a", "did you mean --label"),
    ("-f hosts a", "--hostfile"),
    ("-n 1 a : -n 1 --label b", "put it before the first"),
    ("-n 1 a : -n 1 --time 5s b", "put it before the first"),
    ("-n 1 a : -n 1 --placement cyclic b", "give it -H"),
    ("--via srun -n 1 a : -n 1 -o log b", "use --via native"),
])
def test_what_cannot_be_honoured_is_refused(local, line, said):
    local.write("hosts", "n1\nn2\n")
    result = dry_run(local, line)
    assert (result.status, len(result.messages())) == (125, 1) and said in result.stderr, result


def test_each_program_has_its_own_output(local):
    show = ("sh", "-c", "echo out$RANKENV_RANK; echo err$RANKENV_RANK >&2")
    result = local.run(*LAUNCH, "-n", 1, *show, ":", "-n", 1, "-o", "one", *show, ":", "-n", 1,
                       "-o", "r.%r", "--error", "one", *show).ok()
    assert (result.stdout, result.stderr, local.read("r.2")) == ("out0\n", "err0\n", "out2\n")
    assert sorted(local.read("one").split()) == ["err1", "err2", "out1"]
