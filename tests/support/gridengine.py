"""Debian's Grid Engine in a lab: the master on n1, and an execution daemon on each node."""

import os
import shlex
from typing import Any, Optional, Sequence

from support.lab import PATH, Lab
from support.process import Result, wait_for

ROOT = "/var/tmp/gridengine"
PROGRAMS = "/usr/lib/gridengine"

# The parallel environments, each with its allocation rule and whether it lets qrsh start tasks.
ENVIRONMENTS = {"two": ("2", "TRUE"), "one": ("1", "TRUE"), "loose": ("1", "FALSE")}

CREATE = f"""set -e
export SGE_ROOT={ROOT} SGE_CELL=default
echo SGE_ROOT=$SGE_ROOT >/etc/default/gridengine
share=/usr/share/gridengine common=$SGE_ROOT/default/common spool=$SGE_ROOT/spool
mkdir -p $common $spool/{{database,execd,qmaster/job_scripts}}
ln -s /var/lib/gridengine/{{bin,lib,util,utilbin}} $SGE_ROOT
echo n1 >$common/act_qmaster
sed "s,^admin_user .*,admin_user none,; s,/var/spool/gridengine/spooldb,$spool/database,
     s,/var/spool/gridengine,$spool," $share/default-bootstrap >$common/bootstrap
sed "s,/var/spool/gridengine,$spool,; s,^mailer .*,mailer /bin/true,
     s,^load_report_time .*,load_report_time 00:00:01," $share/default-configuration >configuration
{PROGRAMS}/spoolinit berkeleydb libspoolb $spool/database init
{PROGRAMS}/spooldefaults configuration configuration
{PROGRAMS}/spooldefaults complexes $share/util/resources/centry
{PROGRAMS}/spooldefaults usersets $share/util/resources/usersets
{PROGRAMS}/spooldefaults managers root
sge_qmaster
"""

# By default the scheduler runs every 15 seconds, and closes a queue whose machine is busy.
CONFIGURE = """set -e
for node; do qconf -ah $node; qconf -as $node; done
qconf -ssconf | sed 's/^\\(flush_[a-z]*_sec\\) .*/\\1 1/
                     s/^schedule_interval .*/schedule_interval 0:0:1/
                     s/^job_load_adjustments .*/job_load_adjustments NONE/' >scheduler
qconf -Msconf scheduler
for file in *.pe; do qconf -Ap $file; done
qconf -sq | sed "s/^qname .*/qname all.q/; s/^hostlist .*/hostlist $*/; s/^slots .*/slots 16/
                 s/^pe_list .*/pe_list $(basename -s .pe *.pe | xargs)/
                 s,^shell .*,shell /bin/bash,; s/^load_thresholds .*/load_thresholds NONE/" >queue
qconf -Aq queue
"""

ENVIRONMENT = """pe_name {}
slots 999
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule {}
control_slaves {}
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
"""


def why_no_grid_engine() -> Optional[str]:
    if all(os.path.exists(f"{PROGRAMS}/{name}") for name in ("sge_qmaster", "sge_execd")):
        return None
    return "Grid Engine is missing; run scripts/install-deps test"


def start(lab: Lab) -> None:
    for name, settings in ENVIRONMENTS.items():
        lab.write(f"{name}.pe", ENVIRONMENT.format(name, *settings))
    lab.sh(CREATE, user="root").ok()
    wait_for(lambda: lab.run("qconf", "-sh", user="root").status == 0, "Grid Engine's master", 60)
    lab.sh(CONFIGURE, *lab.nodes, user="root").ok()
    for daemon in [lab.start("sge_execd", user="root", node=node) for node in lab.nodes]:
        daemon.wait().ok()
    wait_for(lambda: not lab.run("qstat", "-f", "-qs", "u", user="root").ok().stdout,
             "Grid Engine's nodes", 60)


def run_job(lab: Lab, script: str, *options: str, before: Sequence[str] = (),
            **run_options: Any) -> Result:
    """Runs bash code as a job whose first node is n1. The result has the job's own output."""
    lab.write("job.sh", f"PATH={PATH}\n{script}\n")
    lab.path("job.out").unlink(missing_ok=True)
    lab.path("job.err").unlink(missing_ok=True)
    submit = ["qsub", "-sync", "y", "-cwd", "-o", "job.out", "-e", "job.err", *options, "job.sh"]
    if "-pe" in options:
        submit[1:1] = ["-masterq", "all.q@n1"]
    return lab.sh(f"{shlex.join([*before, *submit])} >/dev/null; status=$?; "
                  "cat job.out; cat job.err >&2; exit $status", **run_options)
