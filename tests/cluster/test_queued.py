"""A job keeps the map that it was submitted with."""

import shlex
import shutil
import time

import pytest

from support.build import SOURCE
from support.hooks import ALL_RULES, ONCE, assert_all_rules, assert_once
from support.process import wait_for

KEPT = "/home/alice/.local/state/rankenv/queued"
HYDRA = "/usr/bin/mpiexec.hydra -launcher fork -n 2"


def jobs(lab, *options):
    return lab.run("squeue", "--noheader", "--format=%i", *options).ok().stdout.split()


def drain(lab):
    wait_for(lambda: not jobs(lab), "the jobs' end", 60)


def kept(lab):
    return sorted(lab.path(KEPT).glob("*"))


def test_a_sweep_outlives_its_map_and_the_daemon(lab):
    lab.script("job", 'echo "$LR $(srun printenv LR)" >"out.$SLURM_JOB_NAME"')
    result = lab.sh("""eval "$(rankenv publish A=1)"
        for lr in 1 2 3; do rankenv update LR=$lr; sbatch --hold -w n2 -J $lr job; done
        eval "$(rankenv withdraw)" """).ok()
    assert result.stderr == ""
    lab.end_users_processes()
    assert {path.stat().st_mode & 0o777 for path in kept(lab)} == {0o600}
    lab.run("scontrol", "release", ",".join(jobs(lab))).ok()
    drain(lab)
    assert [lab.read(f"out.{n}") for n in "123"] == ["1 1\n", "2 2\n", "3 3\n"]


@pytest.mark.parametrize("line, directive", [
    ("sbatch job", ""), ("sbatch --export=NONE job", ""), ("sbatch job", "--export=NONE"),
    ("sbatch <job", "-J 'a b' --export NONE # --export=ALL"), ("sbatch <(cat job)", ""),
    ("SBATCH_EXPORT=NONE sbatch --wrap ./job", ""), ("sbatch --export OWN job", "--export=ALL"),
    ("env -i PATH=/usr/bin sbatch job", "")])
def test_each_way_to_submit(lab, line, directive):
    by_srun, by_hydra = lab.probe(), lab.probe()
    lab.script("job", f"""#SBATCH {directive}
        PATH=/usr/local/bin:/usr/bin; echo "$PLAIN $P${{FIRST-}}"; echo "${{OWN-}}"
        echo "$SLURM_EXPORT_ENV"
        srun -n2 /usr/local/bin/{shlex.join(by_srun.command)}
        {HYDRA} {shlex.join(by_hydra.command)}""")
    line = line.replace("sbatch ", "sbatch --wait -n2 -o out ")
    result = lab.run("rankenv", *ALL_RULES, "bash", "-c", line, env={"OWN": "own"})
    assert (result.status, result.stderr) == (0, ""), lab.read("out")
    listed = "OWN" if "OWN" in line else "NONE" if "NONE" in line + directive else ""
    own = "" if listed == "NONE" or "env -i" in line else "own"
    assert lab.read("out") == f"abc map\n{own}\n{listed}\n"
    assert_all_rules(by_srun.ranks(2) + by_hydra.ranks(2))


@pytest.mark.parametrize("directive", ["#PBS -v B=2", "#SLURM --export=B=2"])
def test_directives_in_other_spellings(lab, directive):
    lab.script("job", f'{directive}\necho "$A $B ${{OWN-}}"')
    lab.run("rankenv", "A=1", "sbatch", "-W", "-o", "out", "job", env={"OWN": "own"}).ok()
    assert lab.read("out") == "1 2 \n"


def test_an_array_and_a_requeue(lab):
    lab.script("job", """srun printenv P >>"out.$SLURM_ARRAY_TASK_ID"
        rankenv update P=changed""")
    job = lab.run("rankenv", "--prepend", "P=map", "sbatch", "--parsable", "--requeue",
                  "--array=0-2", "job").ok().stdout.strip()
    drain(lab)
    lab.run("rankenv", "list").ok()
    lab.run("scontrol", "requeue", f"{job}_1").ok()
    wait_for(lambda: jobs(lab, "--states=PD"), "the requeue")
    # slurmd takes a credential from the second in which the first run ended for a revoked one.
    time.sleep(1.1)
    lab.run("scontrol", "update", f"job={job}_1", "StartTime=now", user="root").ok()
    wait_for(lambda: lab.read("out.1") == "map\nmap\n", "the second run", 60)
    assert lab.read("out.0") == lab.read("out.2") == "map\n"


@pytest.mark.parametrize("publish", [
    'eval "$(rankenv publish -f m.env)"', 'eval "$(rankenv publish --prepend P=map N=$1)"',
    'eval "$(rankenv publish --source env.sh)"',
    'eval "$(rankenv publish --prepend P=map STEP$1=1)"',
    '[ $1 != 1 ] || eval "$(rankenv publish -f m.env)"'])
def test_a_chain_of_jobs(lab, publish):
    lab.write("m.env", "P=map:$P\n")
    lab.write("env.sh", "export P=map${P:+:$P}\n")
    lab.script("job", f"""{publish}
        echo "$(srun printenv P) $(rankenv list --names | wc -l)" >>out
        [ $1 = 4 ] || sbatch -d afterany:$SLURM_JOB_ID "$0" $(($1 + 1))""")
    lab.run("sbatch", "job", "1").ok()
    drain(lab)
    lines = [line.split() for line in lab.read("out").splitlines()]
    assert [value for value, _ in lines] == ["map"] * 4
    assert int(lines[-1][1]) <= 2


@pytest.mark.parametrize("again", [[], ["rankenv", *ONCE]])
def test_a_job_that_a_rank_submits(lab, again):
    probe = lab.probe()
    lab.script("job", 'echo "${FIRST-}${RANKENV_RANK-}" >leaked\n'
               + shlex.join([*again, "srun", "-n2", *probe.command]))
    lab.run("rankenv", *ONCE, "srun", "sbatch", "--hold", "-n2", "job").ok()
    lab.run("scontrol", "release", *jobs(lab, "--states=PD")).ok()
    drain(lab)
    assert_once(probe.ranks(2))
    assert lab.read("leaked") == "\n"


def test_through_a_sites_wrapper(lab):
    lab.script("site/sbatch", 'date >/dev/null; /usr/bin/sbatch "$@"')
    lab.run("rankenv", "A=1", "site/sbatch", "-W", "-o", "out", "--wrap", "srun printenv A").ok()
    assert lab.read("out") == "1\n"


def submit_held(lab):
    job = lab.run("rankenv", "A=1", "sbatch", "--parsable", "--hold", "-o", "out", "--wrap",
                  "echo ran $A $(srun printenv P)").ok().stdout.strip()
    return job, kept(lab)[0]


def test_the_first_format_stays_readable(lab):
    job, path = submit_held(lab)
    shutil.copyfile(SOURCE / "tests/cases/queued-1", path)
    lab.run("scontrol", "release", job).ok()
    drain(lab)
    assert lab.read("out") == "ran frozen inner:outer\n"


@pytest.mark.parametrize("content, says", [(None, "can't read this job's map"),
                                           (b"\x08\x02", "newer rankenv"), (b"\xff", "damaged")])
def test_a_job_does_not_run_without_its_map(lab, content, says):
    job, path = submit_held(lab)
    path.unlink() if content is None else path.write_bytes(content)
    lab.run("scontrol", "release", job).ok()
    drain(lab)
    line, = lab.read("out").splitlines()
    assert line.startswith("rankenv: ") and says in line


@pytest.mark.parametrize("words, says", [(["--partition=none"], "nvalid partition"),
                                         (["--export-file=/dev/null"], "use --export=NONE")])
def test_a_submission_that_fails_leaves_nothing(lab, words, says):
    result = lab.run("rankenv", "A=1", "sbatch", *words, "--wrap", "true")
    assert result.status != 0 and says in result.stderr
    assert kept(lab) == [] and jobs(lab) == []


def test_a_map_is_kept_until_slurm_forgets_its_job(new_lab):
    lab = new_lab(1, ssh=False)
    lab.write("/etc/slurm/slurm.conf", lab.read("/etc/slurm/slurm.conf") + "MinJobAge=2\n")
    lab.run("scontrol", "reconfigure", user="root").ok()
    waiting, path = submit_held(lab)
    cancelled, _ = submit_held(lab)
    lab.run("scancel", cancelled).ok()
    wait_for(lambda: jobs(lab, "--states=all") == [waiting], "Slurm to forget", 90)
    lab.run("rankenv", "list", env={"SQUEUE_PARTITION": "other"}).ok()
    assert kept(lab) == [path, path.with_suffix(".job")]
