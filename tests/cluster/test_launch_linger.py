"""In a Slurm job, a launch leaves its daemons for the next."""

import signal

import pytest

from support.launch import lines
from support.process import wait_for

STEP = "rankenv launch -n 1 printenv SLURM_STEP_ID"
STEPS = "rankenv launch printenv SLURM_STEP_ID | sort -u"


def in_job(lab, script, **options):
    return lab.run("salloc", "-Q", "-N3", "bash", "-ec", script, **options).ok().stdout.split()


def daemon_steps(lab):
    return lab.run("squeue", "--steps", "-h", "-o", "%j").ok().stdout.split().count("rankenv")


@pytest.fixture
def job(lab):
    """The variables of an allocation that outlasts the commands that are run in it."""
    holder = lab.start("salloc", "-Q", "-N3", "sh", "-c", "env -0; echo; exec sleep infinity")
    wait_for(lambda: holder.stdout.endswith("\0\n"), "an allocation")
    return dict(entry.split("=", 1) for entry in holder.stdout.split("\0")
                if entry.startswith("SLURM_"))


def test_later_launches_start_no_step_and_get_only_their_own_map(lab):
    show = "sh -c 'echo $SLURM_STEP_ID:${A-}:${B-}:$SLURM_NTASKS' | sort -u"
    assert in_job(lab, f"""rankenv launch A=1 {show}; cd /tmp; rankenv launch -n 5 B=2 {show}
                           (rankenv launch -H n2 {show})""") == ["0:1::3", "0::2:5", "0:::1"]
    lab.assert_nothing_left()


def test_a_later_launch_gives_what_a_first_one_does(lab):
    first, later = (lab.run("salloc", "-Q", "-N3", "bash", "-ec", f"""{before}
        rankenv launch -H n2,n3 --label A=1 env""").ok().stdout
                    for before in ("", "rankenv launch -n 4 B=1 true"))

    def stable(text):
        return {line for line in text.splitlines()
                if not any(word in line for word in ("RANKENV_", "PMIX_", "PID", "JOB", "PORT"))}
    assert stable(first) ^ stable(later) == set()
    assert "1: A=1" in stable(later)


def test_launches_that_begin_together_share_one_step(lab):
    assert in_job(lab, f"for i in $(seq 8); do {STEPS} & done; wait") == ["0"] * 8


def test_a_task_prolog_sees_each_new_environment(new_lab):
    lab = new_lab(2)
    prolog = lab.script("/var/tmp/prolog", 'echo "export SEEN=$WISH"\n')
    lab.write("/etc/slurm/slurm.conf", lab.read("/etc/slurm/slurm.conf") + f"TaskProlog={prolog}\n")
    lab.run("scontrol", "reconfigure", user="root").ok()
    wait_for(lambda: lab.run("srun", "-N2", "printenv", "SEEN", env={"WISH": "x"}).stdout
             == "x\nx\n", "the prolog")
    result = lab.run("salloc", "-Q", "-N2", "bash", "-ec",
                     "for w in a a b a; do WISH=$w rankenv launch printenv SEEN | uniq; done")
    assert result.ok().stdout.split() == ["a", "a", "b", "a"]


def test_more_hosts_get_a_new_step_which_then_serves_all(lab):
    assert in_job(lab, f"{STEP}; {STEPS}; {STEP}; {STEPS}") == ["0", "1", "1", "1"]


@pytest.mark.parametrize("setting", ["RANKENV_LINGER=0", "SLURM_TIMELIMIT=5",
                                     "SLURM_TASK_EPILOG=/bin/true", "RANKENV_PORTS=40000-40003"])
def test_each_launch_has_its_own_step_where_the_user_asks_for_that(lab, setting):
    assert in_job(lab, f"export {setting}; {STEPS}; {STEPS}; squeue --steps -h") == ["0", "1"]


def test_a_bad_time_is_refused(lab):
    result = lab.run("rankenv", "launch", "true", env={"RANKENV_LINGER": "soon"})
    assert result.status == 125
    assert "RANKENV_LINGER" in result.stderr and "seconds" in result.stderr


def test_they_leave_the_whole_job_to_an_srun(lab):
    result = lab.run("salloc", "-Q", "-N3", "--exclusive", "bash", "-ec", """rankenv launch true
        srun --immediate=5 --exclusive -N3 -n48 printenv SLURM_STEP_ID | sort | uniq -c""")
    assert result.ok().stdout.split() == ["48", "1"]


def test_they_end_after_the_idle_time(lab, job):
    lab.shorten_linger()
    lab.run("rankenv", "launch", "true", env={**job, "RANKENV_LINGER": "2"}).ok()
    assert daemon_steps(lab) == 1
    lab.assert_nothing_left()
    assert daemon_steps(lab) == 0


def test_down_ends_them(lab, job):
    lab.run("rankenv", "launch", "true", env=job).ok()
    lab.run("rankenv", "down", env=job).ok()
    assert [each for each in lab.processes("rankenv") if each.node != "n1"] == []
    wait_for(lambda: daemon_steps(lab) == 0, "the step's end", 5)


def test_a_batch_job_completes_with_them_and_its_output_is_its_own(lab):
    script = lab.script("job.sh", "rankenv launch echo ran\nrankenv launch -n 1 echo again\n")
    lab.run("sbatch", "--wait", "-N3", "-o", "out", script,
            env={"RANKENV_LINGER": "3600"}).ok()
    assert lab.read("out") == "ran\n" * 3 + "again\n"
    lab.assert_nothing_left()
    wait_for(lambda: not lab.run("squeue", "-h").stdout, "the job's end", 10)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_daemon_that_has_died_meanwhile_is_replaced(lab, job, number):
    lab.run("rankenv", "launch", "true", env=job).ok()
    lab.kill(lab.processes("rankenvd", node="n2"), number)
    assert lines(lab.run("rankenv", "launch", "hostname", env=job)) == ["n1", "n2", "n3"]


def test_nothing_lingers_on_other_nodes_outside_a_job(lab):
    lab.run("rankenv", "launch", "-H", "n1,n2,n3", "true").ok()
    wait_for(lambda: all(each.node == "n1" for each in lab.processes("rankenv")),
             "the other nodes' daemons to end", 3)
