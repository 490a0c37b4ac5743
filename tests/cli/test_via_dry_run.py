"""rankenv launch --via, where no launcher is installed: what it would run, and what it refuses."""

import os
import re
import shlex
from pathlib import Path

import pytest


@pytest.fixture
def launch(local, build):
    def run(line, *words, **env):
        return local.run(build.bin / "rankenv", "launch", *shlex.split(line), *words,
                         env={"PATH": local.folder, **env})
    return run


@pytest.mark.parametrize("line, expected", [
    ("srun -H n[1-2]:2 --label -o /tmp/o.%r.%h --bind core:2 --launcher-arg=--mpi=pmix app",
     "srun --ntasks=4 --nodes=2 '--nodelist=n[1-2]' --ntasks-per-node=2 --distribution=block "
     "--cpu-bind=cores --cpus-per-task=2 --threads-per-core=1 --chdir=/w --export=ALL --input=0 "
     "--kill-on-bad-exit=1 --label --output /tmp/o.%t.%N --mpi=pmix app"),
    ("openmpi -H n1:2,n2:2 --placement cyclic --bind core:2 --label --no-stdin app",
     "mpirun --bind-to core --map-by node:PE=2 --tag-output --host n1:2,n2:2 -n 4 --wdir /w app "
     "</dev/null"),
    ("hydra -H n1:2,n2:1 --error /tmp/e.%r --time 2m -n 1 a : -n 2 b",
     "cat >./rankenv.hosts <<'END OF FILE' n1:2 n2:1 END OF FILE "
     "timeout --foreground --kill-after=13 120 mpiexec.hydra -machinefile ./rankenv.hosts "
     "-errfile-pattern /tmp/e.%r -n 1 -wdir /w a : -n 2 -wdir /w b"),
    ("openmpi -H n1:2,n2:4,n3:2 -n 3 app",
     "mpirun --bind-to none --map-by slot --host n1:2,n2:4,n3:2 -n 3 --wdir /w app"),
    ("hydra -H n1:4,n2:4 -n 1 app", "cat >./rankenv.hosts <<'END OF FILE' n1:4 n2:4 END OF FILE "
     "mpiexec.hydra -machinefile ./rankenv.hosts -n 1 -wdir /w app"),
    ("srun -H gpu1-ib,gpu2-ib app",
     "srun --ntasks=2 --nodes=2 --nodelist=gpu1-ib,gpu2-ib --ntasks-per-node=1 "
     "--distribution=block --chdir=/w --export=ALL --input=0 --kill-on-bad-exit=1 app"),
])
def test_the_launchers_own_flags(launch, line, expected):
    assert shlex.split(launch(f"--dry-run -C /w A=secret --via {line}").ok().stdout) \
        == shlex.split(expected)


def test_the_rank_file_shares_each_hosts_cores_out(launch, build):
    siblings = Path("/sys/devices/system/cpu/cpu0/topology/thread_siblings").read_text()
    core = int(siblings.replace(",", ""), 16).bit_count()
    result = launch("--dry-run --via jsrun -C /w -n 3 --ranks-per-host 2 -o /tmp/log "
                    "--launcher-arg=-gpu --launcher-arg=--exit_on_error=1 app", LSB_JOBID="1",
                    CSM_ALLOCATION_ID="1", LSB_MCPU_HOSTS="batch1 1 c1 42 c2 42")
    *file, command = result.ok().stdout.splitlines()
    assert file == [
        "cat >./rankenv.erf <<'END OF FILE'", "overlapping_rs: allow", "cpu_index_using: logical",
        f"rank: 0: {{ hostname: c1; cpu: {{0-{21 * core - 1}}} ; gpu: * ; mem: * }}",
        f"rank: 1: {{ hostname: c1; cpu: {{{21 * core}-{42 * core - 1}}} ; gpu: * ; mem: * }}",
        f"rank: 2: {{ hostname: c2; cpu: {{0-{42 * core - 1}}} ; gpu: * ; mem: * }}",
        "END OF FILE"]
    assert shlex.split(command) == [
        "jsrun", "--erf_input", "./rankenv.erf", "--chdir", "/w", "--stdio_stdout", "/tmp/log",
        "--stdio_stderr", "/tmp/log", "--smpiargs", "-gpu", "--exit_on_error=1",
        f"{build.bin}/rankenv", "exec", "--launcher=jsrun", "--", "app"]


def test_a_dry_run_writes_nothing_and_prints_what_a_shell_can_run(local, launch):
    words = ["two words", "", "it's", "a\nb", "$(touch x)", "*"]
    code = launch("--dry-run --via srun -H n2,n1 -o new/%r app", *words).ok().stdout
    assert os.listdir(local.folder) == ["home"]
    received = local.sh('srun() { printf "%s\\0" "$@"; }\n' + code).ok().stdout.split("\0")[:-1]
    assert received[-len(words):] == words
    assert local.read("rankenv.hosts") == "n2\nn1\n"


@pytest.mark.parametrize("line, env, message", [
    ("srun", {}, "srun is not in PATH; install .*slurm-client"),
    ("openmpi", {}, "mpirun is not in PATH; install Open MPI"),
    ("hydra", {}, "mpiexec.hydra is not in PATH; install MPICH"),
    ("jsrun", {}, "no LSF job was found"),
    ("jsrun -H c1", {"LSB_JOBID": "1"}, "jsrun is not in PATH; install .*Job Step Manager"),
    ("aprun", {}, "choose native, srun, openmpi, hydra, jsrun or auto"),
    ("native --launcher-arg=-x", {}, "drop --launcher-arg"),
    ("srun --dry-run --bind socket:2", {}, "one socket"),
    ("jsrun --dry-run --bind numa", {}, "use --bind core:N"),
    ("hydra --dry-run -H n1:1,n2:3 --placement cyclic", {}, "different slots"),
    ("hydra --dry-run -H n10,n9", {"SLURM_JOB_ID": "1"}, "Slurm's order"),
    ("openmpi --dry-run -H n2,localhost --bind core", {}, "name this host first"),
])
def test_what_cannot_work_is_refused_with_a_remedy(launch, line, env, message):
    result = launch(f"--via {line} app", **env)
    assert (result.status, result.stdout) == (125, "")
    assert re.fullmatch(f"rankenv: .*{message}.*\n", result.stderr)


def test_a_launcher_that_is_killed_at_the_time_limit_gives_124(local):
    local.script("bin/mpiexec.hydra", "trap 'kill -9 $$' TERM; while :; do sleep 0.05; done")
    result = local.run("rankenv", "launch", "--via", "hydra", "--time", 1, "app",
                       env={"PATH": f"{local.folder}/bin:{local.env['PATH']}"})
    assert result.status == 124, result


def test_another_mpis_mpirun_is_not_taken_for_open_mpis(local, launch):
    local.script("mpirun", "exit 0")
    assert "install Open MPI" in launch("--via openmpi app").stderr


def test_intels_hydra_is_not_asked_to_bind(local, launch):
    for program in ("mpiexec.hydra", "hydra_bstrap_proxy"):
        local.script(program, "exit 0")
    assert "I_MPI_PIN_DOMAIN" in launch("--via hydra --bind core app").stderr


@pytest.mark.parametrize("job, installed, via", [
    ({}, "srun jsrun", "native"),
    ({"SLURM_JOB_ID": "1"}, "srun jsrun", "native"),
    ({"RANKENV_VIA": "hydra", "LSB_JOBID": "1"}, "jsrun", "hydra"),
    ({"LSB_JOBID": "1"}, "srun", "native"),
    ({"LSB_JOBID": "1", "SLURM_JOB_ID": "1"}, "srun jsrun", "jsrun"),
])
def test_auto_looks_at_the_job_and_at_path(local, launch, job, installed, via):
    for program in installed.split():
        local.script(program, "exit 1")
    assert f"via {via}, because" in launch("-v --dry-run -H c1 app", **job).ok().stderr
