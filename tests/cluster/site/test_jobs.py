"""The site service ends a map with its job, however that job counts pids."""

import pytest

from support.process import wait_for

OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc"]
HIDEPID = ["unshare", "--mount", "sh", "-c", 'mount -t proc -o hidepid=2 proc /proc && exec "$@"',
           "sh"]
AS_ALICE = ["setpriv", "--reuid=alice", "--regid=alice", "--clear-groups"]


def start_job(site, around, pid=0):
    """Publishes in a job's script, whose pid in a namespace of its own is `pid`. Returns the job,
    which ends with its input, and the ticket."""
    script = site.lab.script("job", """eval "$(rankenv publish A=1)"
        echo "$RANKENV_TICKET"; read -r; :""")
    choose = f"echo {pid - 1} >/proc/sys/kernel/ns_last_pid;" if pid else ""
    job = site.lab.start(*around, "sh", "-c", f'{choose} SLURM_JOB_ID=7 "$@"; :', "sh", *AS_ALICE,
                         script, user="root")
    return job, wait_for(lambda: job.stdout.strip(), "the map")


@pytest.mark.parametrize("service, around", [([], []), ([], OWN_PIDS), (HIDEPID, [])],
                         ids=["plain", "own pids", "hidepid"])
@pytest.mark.every_case_sanitized
def test_a_map_lasts_as_long_as_its_job(site, service, around):
    site.start(["n1"], through=service)
    site.await_log("n1", " serves ")
    job, ticket = start_job(site, around)
    site.stop("n1").ok()
    site.start(["n1"], through=service)
    site.await_log("n1", " serves 1 maps")
    assert site.value_of(ticket).ok().stdout == "1\n"
    job.process.stdin.close()
    site.await_log("n1", "its job ended")
    assert site.value_of(ticket).status == 125


@pytest.mark.parametrize("service", [[], HIDEPID], ids=["plain", "hidepid"])
def test_a_map_outlasts_a_stranger_with_its_jobs_pid(site, service):
    site.start(["n1"], through=service)
    site.await_log("n1", " serves ")
    stranger = site.lab.start("sh", "-c", "echo $$; exec cat", user="bob")
    _, ticket = start_job(site, OWN_PIDS, int(wait_for(lambda: stranger.stdout, "its pid")))
    stranger.process.stdin.close()
    stranger.wait().ok()
    assert site.value_of(ticket).ok().stdout == "1\n"
