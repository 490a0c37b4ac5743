"""In a Slurm job, rankenv launch gives its ranks what srun gives. srun is the judge."""

import os
import shlex
import time

import pytest

from support import topology
from support.launch import lines
from support.probe import Rank
from support.process import wait_for

LIBRARIES = ("openmpi4", "openmpi5", "hydra4", "hydra5", "intel")
DEVICES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "SLURM_STEP_GPUS",
           "SLURM_GPUS_ON_NODE")
SHOW_GPUS = "echo $SLURM_PROCID $SLURMD_NODENAME " + " ".join(f"${{{name}-}}" for name in DEVICES)
SHOW_CPUS = "echo $SLURM_PROCID $SLURM_CPUS_PER_TASK $(grep Cpus_allowed_list /proc/self/status)"

TASK_PROLOG = """\
echo "export FROM_PROLOG=$SLURMD_NODENAME"
echo "export LIST=/site:$LIST"
echo "unset BANNED"
echo "export THREADS=${SLURM_CPUS_PER_TASK:-1}"
"""


def reconfigure(lab, nodes, *settings, names=None):
    """Restarts Slurm with another line for its nodes. `names` are what it is to call them."""
    changed = {line.split("=")[0] for line in ("NodeName", *settings)}
    kept = [line for line in lab.read("/etc/slurm/slurm.conf").splitlines()
            if line.split("=")[0] not in changed]
    lab.write("/etc/slurm/slurm.conf", "\n".join([*settings, nodes, *kept, ""]))
    lab.kill(lab.processes("slurm"))
    wait_for(lambda: not lab.processes("slurm"), "Slurm to end")
    lab.sh("slurmctld -c </dev/null >/dev/null 2>&1", user="root").ok()
    for node, name in zip(lab.nodes, names or lab.nodes):
        lab.sh('slurmd -N "$1" </dev/null >/dev/null 2>&1', name, node=node, user="root").ok()
    wait_for(lambda: lab.run("sinfo", "-h", "-t", "idle", "-o", "%D").stdout.strip()
             == str(len(lab.nodes)), "the nodes to be idle", 60)


@pytest.fixture(scope="module")
def gpu_lab(new_module_lab):
    """Slurm needs only a device file for a GPU."""
    lab = new_module_lab(2)
    lab.sh("for i in 0 1 2 3; do ln -s /dev/null /var/tmp/nvidia$i; done", user="root").ok()
    lab.write("/etc/slurm/gres.conf", "Name=gpu File=/var/tmp/nvidia[0-3]\n")
    prolog = lab.script("/var/tmp/task-prolog", TASK_PROLOG)
    reconfigure(lab, "NodeName=n[1-2] CPUs=16 Gres=gpu:4", "GresTypes=gpu", f"TaskProlog={prolog}")
    return lab


def in_job(lab, how, request, script, **options):
    """Runs shell code in a job, and returns its output."""
    lab.new_folder()
    lab.script("job", f"set -e\nexec >out\n{script}")
    command = ["salloc", "-Q"] if how == "salloc" else ["sbatch", "-W", "-o", "errors"]
    result = lab.run(*command, *shlex.split(request), "./job", **options)
    assert result.status == 0, (result, how == "sbatch" and lab.read("errors"))
    return lab.read("out")


def assert_as_srun(lab, how, request, code, srun="", launch="", before=""):
    """Returns the lines, which must be the same cold and after rankenv up."""
    show = f"sh -c {shlex.quote(code)} | sort -n; echo"
    text = in_job(lab, how, request, f"""set -o pipefail; {before}
        srun {srun} {show}
        rankenv launch {launch} {show}
        rankenv up; rankenv launch {launch} {show}; rankenv down""")
    by_srun, cold, warm, _ = text.split("\n\n")
    assert cold == by_srun and warm == by_srun
    return by_srun.splitlines()


@pytest.mark.parametrize("how, asked, first_node", [
    ("sbatch", "-N2 --ntasks-per-node=2 --gpus-per-task=1", ["0", "1"]),
    ("salloc", "-N2 --ntasks-per-node=2 --gpus-per-task=2", ["0,1", "2,3"]),
    ("sbatch", "-N2 -n3 --gpus-per-task=1", ["0", "1"]),
    ("salloc", "-N2 --ntasks-per-node=2 --gpus-per-node=3", ["0,1,2", "0,1,2"]),
    ("sbatch", "-N2 --ntasks-per-node=2 --gres=gpu:2", ["0,1", "0,1"]),
    ("salloc", "-N2 --ntasks-per-node=1 --gpus=5", ["0,1,2,3"]),
    ("sbatch", "-N2 --ntasks-per-node=2 --gres=gpu:4 --gpu-bind=map_gpu:3,1", ["3", "1"]),
    ("salloc", "-N2 --ntasks-per-node=2 --gres=gpu:4 --gpu-bind=mask_gpu:0x5,0x2", ["0,2", "1"]),
    ("sbatch", "-N2 --ntasks-per-node=4 --gres=gpu:2 --gpu-bind=single:2", ["0", "0", "1", "1"]),
])
def test_gpus(gpu_lab, how, asked, first_node):
    found = [line.split() for line in assert_as_srun(gpu_lab, how, asked, SHOW_GPUS)]
    assert [words[2] for words in found if words[1] == "n1"] == first_node


def test_gpus_beside_another_jobs(gpu_lab):
    other = gpu_lab.start("srun", "-w", "n1", "--gres=gpu:2", "sh", "-c", "echo on; exec sleep 99")
    wait_for(lambda: other.stdout, "the other job")
    found = assert_as_srun(gpu_lab, "sbatch", "-w n1 -n2 --gpus-per-task=1", SHOW_GPUS)
    gpu_lab.run("scancel", "--me").ok()
    assert [line.split()[2] for line in found] == ["2", "3"]


@pytest.mark.parametrize("asked", ["--gres=gpu:2", "--gpus-per-task=1"])
def test_the_gpu_preset_gives_out_only_the_jobs_gpus(gpu_lab, asked):
    """The job has GPUs 2 and 3 on the head node, and 0 and 1 on the other."""
    other = gpu_lab.start("srun", "-w", "n1", "--gres=gpu:2", "sh", "-c", "echo on; exec sleep 99")
    wait_for(lambda: other.stdout, "the other job")
    launchers = ["srun", "rankenv launch", "mpiexec.hydra", "mpirun.openmpi --bind-to none"]
    text = in_job(gpu_lab, "sbatch", f"-N2 --ntasks-per-node=2 {asked}", "\n".join(
        f"rankenv --preset gpu {launcher} sh -c "
        "'echo $RANKENV_RANK $CUDA_VISIBLE_DEVICES; sleep 0.3' | sort" for launcher in launchers))
    gpu_lab.run("scancel", "--me").ok()
    assert text.splitlines() == ["0 2", "1 3", "2 0", "3 1"] * len(launchers)


def test_ranks_that_slurm_did_not_start_keep_to_the_jobs_share(gpu_lab):
    """The job has GPUs 0 and 1 on the head node, and 2 and 3 on the other."""
    other = gpu_lab.start("srun", "-w", "n2", "--gres=gpu:2", "sh", "-c", "echo on; exec sleep 99")
    wait_for(lambda: other.stdout, "the other job")
    show = gpu_lab.script("/var/tmp/show", "echo $RANKENV_HOST $CUDA_VISIBLE_DEVICES "
                                           "$OMP_NUM_THREADS; sleep 0.3")
    node = gpu_lab.write("/var/tmp/node.xml", topology.node([range(0, 8), range(8, 16)]))
    whole = ["n1 0 2", "n1 1 2", "n2 2 2", "n2 3 2"]
    expected = {"mpirun.openmpi --bind-to none": whole, "mpiexec.hydra -launcher ssh": whole,
                "rankenv launch --start ssh": whole, "ssh n2": ["n2 2,3 4"],
                "srun -N1 -n1 -w n1 mpiexec.hydra -launcher ssh -hosts n2 -n 2": whole[2:]}
    # Slurm 24 sets an option for Hydra's srun, which Hydra would give to ssh.
    text = in_job(gpu_lab, "salloc", "-N2 --ntasks-per-node=2 -c2 --gres=gpu:2", "\n".join(
        "rankenv --preset gpu --preset threads "
        f"{launcher.replace('mpiexec', 'env -u HYDRA_LAUNCHER_EXTRA_ARGS mpiexec')} {show} "
        "| sort; echo"
        for launcher in expected), env={"RANKENV_TOPOLOGY": node})
    gpu_lab.run("scancel", "--me").ok()
    assert dict(zip(expected, map(str.splitlines, text.split("\n\n")))) == expected


def test_mpis_daemons_cannot_hold_uneven_numbers_of_gpus(gpu_lab):
    text = in_job(gpu_lab, "salloc", "-N2 -n3 --gpus-per-task=1",
                  "rankenv --preset gpu mpiexec.hydra echo ran 2>&1 || echo failed")
    assert "use srun or rankenv launch" in text and "ran\n" not in text and "failed" in text


def test_the_gpu_binding_of_newer_slurms_and_too_many_ranks(gpu_lab):
    text = in_job(gpu_lab, "salloc", "-w n1 --gres=gpu:2", """
        export SLURM_TRES_BIND=gres/gpu:verbose,per_task:1+gres/nic:closest
        rankenv launch -n 2 --dry-run true | tail -2
        rankenv launch -n 3 echo ran 2>&1 || echo $?""").splitlines()
    assert [line.split()[5] for line in text[:2]] == ["0", "1"]
    assert "3 ranks with 1 GPU each don't fit" in text[2] and text[3:] == ["125"]


SHOW_PLACE = "echo $SLURM_PROCID $SLURM_NTASKS $SLURMD_NODENAME ${CUDA_VISIBLE_DEVICES-} $THREADS"


@pytest.mark.parametrize("how, asked, before, ranks", [
    ("sbatch", "-N2 -n4 --ntasks-per-node=4", "", 4),
    ("sbatch", "-n5 --ntasks-per-node=4", "", 5),
    ("salloc", "-N2 --ntasks-per-node=2", "export SLURM_NTASKS=2; unset SLURM_NPROCS", 2),
    ("salloc", "-N2 -n4 -m cyclic", "", 4),
    ("salloc", "-N2 --ntasks-per-node=2", "export SLURM_DISTRIBUTION=cyclic", 4),
    ("salloc", "-N2 --gres=gpu:4", "export SLURM_GPUS_PER_NODE=2", 2),
    ("salloc", "-N2 --gres=gpu:4", "export SLURM_GRES=gpu:1", 2),
    ("sbatch", "-N2 --ntasks-per-node=2 -c2", "export SRUN_CPUS_PER_TASK=2", 4),
    ("salloc", "-N2", "export SLURM_DEBUG=1 SLURM_EXCLUSIVE=", 2),
])
def test_what_the_job_asks_of_its_steps(gpu_lab, how, asked, before, ranks):
    assert len(assert_as_srun(gpu_lab, how, asked, SHOW_PLACE, before=before)) == ranks


def test_daemons_hold_all_gpus_whatever_up_was_told(gpu_lab):
    assert in_job(gpu_lab, "salloc", "-N1 --gres=gpu:3", """SLURM_GRES=gpu:1 rankenv up
        rankenv launch printenv CUDA_VISIBLE_DEVICES; rankenv down""") == "0,1,2\n"


@pytest.mark.parametrize("outer", ["srun", "rankenv up; srun", "rankenv launch"])
def test_a_launch_in_a_task_keeps_to_that_tasks_gpu(gpu_lab, outer):
    text = in_job(gpu_lab, "sbatch", "-N1 -n4 --gpus-per-task=1",
                  f"{outer} rankenv launch -n 2 printenv CUDA_VISIBLE_DEVICES")
    assert sorted(text.split()) == list("00112233")


def test_launches_side_by_side_have_gpus_of_their_own(gpu_lab):
    text = in_job(gpu_lab, "salloc", "-N1 -n4 --gpus-per-task=1", """
        hold='touch gpu$CUDA_VISIBLE_DEVICES; until [ -e go ]; do sleep 0.05; done'
        rankenv launch -n 2 sh -c "$hold" & rankenv launch -n 1 sh -c "$hold" &
        until [ $(ls | grep -c ^gpu) = 3 ]; do sleep 0.05; done
        rankenv launch -n 2 echo ran 2>&1 || echo $?
        rankenv launch -n 1 sh -c 'touch gpu$CUDA_VISIBLE_DEVICES go'; wait; echo gpu*
        rankenv launch -n 4 true""").splitlines()
    assert "another launch of this job is using 3 of its 4 GPUs" in text[0]
    assert text[1:] == ["125", "gpu0 gpu1 gpu2 gpu3"]


@pytest.mark.parametrize("asked, line, said, remedy, hosts", [
    ("-N1 : -N1", "rankenv launch", "heterogeneous", "rankenv A=1 srun --het-group=0,1", "n1 n2"),
    ("-N2 -n4 -m plane=2", "rankenv launch", "--distribution=plane",
     "rankenv launch -n 2 --placement cyclic", "n1 n2"),
    ("-N2", "srun rankenv launch -n 1", "one of 2 tasks", "srun rankenv launch -H localhost",
     "n1 n2"),
    ("-w n1", "rankenv launch -H n1,n2", "n2 is not one of this job's nodes",
     "rankenv launch -H n1,n2 --start ssh", "n1 n2"),
])
def test_what_a_job_cannot_mean_is_refused(gpu_lab, asked, line, said, remedy, hosts):
    text = in_job(gpu_lab, "salloc", asked, f"""{line} touch ran 2>said || echo $?
        {remedy} hostname | sort""")
    assert text.split() == ["125", *hosts.split()]
    assert said in gpu_lab.read("said") and not gpu_lab.path("ran").exists()


# These name the step or its srun, or say how srun binds. Only a node's first task gets a TMPDIR.
OF_ONE_STEP = ("SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_LAUNCHER_PORT", "SLURM_SRUN_COMM_PORT",
               "SLURM_TASK_PID", "SLURM_DISTRIBUTION", "SLURM_UMASK", "SRUN_DEBUG", "_", "SHLVL",
               "OLDPWD", "TMPDIR")
WRONG_UNDER_SRUN = ("HOSTNAME",)  # the batch node's, on every node
OUR_OWN = ("RANKENV_", "PMI", "OMPI_", "MPI", "LD_")


@pytest.mark.parametrize("how, asked, srun, launch", [
    ("salloc", "-N2 --ntasks-per-node=2", "", ""),
    ("sbatch", "-N2 -n5 -J name --gres=gpu:1", "", ""),
    ("sbatch", "-N2 -n4 --export=NONE", "--export=ALL -N2 -n3 -m cyclic",
     "-H n1:2,n2:1 --placement cyclic"),
])
def test_every_variable(gpu_lab, how, asked, srun, launch):
    in_job(gpu_lab, how, asked, f"""export LIST=/mine BANNED=1; mkdir by-srun cold warm
        srun {srun} probe by-srun
        rankenv launch {launch} probe cold
        LIST=/of/up rankenv up; rankenv launch {launch} probe warm; rankenv down""")

    def ranks(folder):
        found = sorted(map(Rank.read, gpu_lab.path(folder).iterdir()),
                       key=lambda rank: rank.env["SLURM_PROCID"])
        assert all(rank.env["SLURM_TASK_PID"] == str(rank.pid) for rank in found)
        return [{name: value for name, value in rank.env.items()
                 if name not in OF_ONE_STEP + WRONG_UNDER_SRUN and not name.startswith(OUR_OWN)}
                for rank in found]

    expected = ranks("by-srun")
    assert (expected[-1]["LIST"], "BANNED" in expected[-1]) == ("/site:/mine", False)
    for folder in "cold", "warm":
        assert [set(a.items()) ^ set(b.items()) for a, b in zip(ranks(folder), expected,
                                                                strict=True)] == \
            [set()] * len(expected)


def test_cpus(new_lab):
    count = len(os.sched_getaffinity(0))
    if count < 2 or count != os.cpu_count():
        pytest.skip("Slurm's binding needs all of a machine's CPUs, and two at least")
    lab = new_lab(2)
    layout = lab.run("slurmd", "-C").ok().stdout.splitlines()[0].split(None, 1)[1]
    reconfigure(lab, f"NodeName=n[1-2] {layout}", "TaskPlugin=task/affinity")
    # Slurm 22.05's srun alone doesn't inherit the job's --cpus-per-task.
    for tasks, cpus in (2, 1), (1, 2):
        found = assert_as_srun(lab, "sbatch", f"-N2 --ntasks-per-node={tasks} -c{cpus}",
                               "echo $SLURM_PROCID $SLURM_CPUS_PER_TASK $(nproc)",
                               srun=f"-c{cpus} --cpu-bind=threads")
        assert found == [f"{rank} {cpus} {cpus}" for rank in range(2 * tasks)]
    own = in_job(lab, "salloc", "-N1 -n2 -c1", f"rankenv launch sh -c {shlex.quote(SHOW_CPUS)}")
    assert len({line.split()[-1] for line in own.splitlines()}) == 2
    assert in_job(lab, "salloc", "-N1 -n1", "rankenv launch nproc") == "1\n"
    lab.script("/var/tmp/side", f"{SHOW_CPUS}; touch on.$$\n"
               "until [ $(ls | grep -c ^on) = 2 ]; do sleep 0.05; done")
    script = "rankenv launch -n 1 /var/tmp/side & " * 2 + "wait"
    sides = in_job(lab, "salloc", "-N1 -n2 -c1", script)
    assert len({line.split()[-1] for line in sides.splitlines()}) == 2
    assert in_job(lab, "salloc", "-N1 -n2 -c1",
                  "rankenv launch -n 1 --bind thread:2 printenv SLURM_CPUS_PER_TASK") == "2\n"


@pytest.mark.parametrize("names", [("gpu1-ib", "gpu2-ib"), ("a1.site.org", "a2.site.org"),
                                   ("x1c0s0b0n0", "x1c0s1b0n0")])
def test_node_names(new_lab, names):
    lab = new_lab(2)
    reconfigure(lab, "\n".join(f"NodeName={name} NodeHostname={node} CPUs=16"
                               for name, node in zip(names, lab.nodes)), names=names)
    code = "echo $SLURM_PROCID $SLURMD_NODENAME $(scontrol show hostnames $SLURM_STEP_NODELIST)"
    expected = [" ".join([str(rank), name, *names]) for rank, name in enumerate(names)]
    assert assert_as_srun(lab, "salloc", "-N2", code) == expected
    assert lines(lab.run("salloc", "-Q", "-N2", "rankenv", "launch", "--via", "srun", "sh", "-c",
                         code)) == expected


@pytest.mark.rarely_sanitized
@pytest.mark.parametrize("how", ["salloc -Q -N2", "sbatch -W -N2 -o out --wrap"])
def test_suspend_and_resume(lab, how):
    lab.script("rank", "touch on.$SLURM_PROCID; until [ -e go ]; do sleep 0.05; done")
    launch = "rankenv launch --node-timeout 5s ./rank"
    job = lab.start(*how.split(), *([launch] if "--wrap" in how else launch.split()))
    wait_for(lambda: len(list(lab.path(".").glob("on.*"))) == 2, "the ranks")
    number = lab.run("squeue", "--noheader", "--format=%i").ok().stdout.strip()
    lab.run("scontrol", "suspend", number, user="root").ok()
    wait_for(lambda: all(") T " in lab.read(f"/proc/{p.pid}/stat")
                         for p in lab.processes("rankenv-step", "n2")), "the step to be stopped")
    time.sleep(8)
    lab.run("scontrol", "resume", number, user="root").ok()
    lab.write("go", "")
    assert job.wait().ok().messages() == []


@pytest.mark.parametrize("name", LIBRARIES)
def test_one_line_has_one_meaning(lab, get_launcher, name):
    library = get_launcher(name)
    launch = ("rankenv launch $HOSTS --template 'B=$RANKENV_LOCAL_RANK@$RANKENV_HOST' "
              f"hello-{library.mpi} OWN B OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_LOCAL_SIZE | sort")
    settings = shlex.join(f"{key}={value}" for key, value in library.env.items())
    script = (f"set -o pipefail; export OWN=script I_MPI_PMI_LIBRARY=libpmi2.so {settings}\n"
              f"{launch}\nrankenv up $HOSTS; {launch}; rankenv down")
    expected = 2 * "".join(f"rank {rank} of 4: OWN=script B={rank % 2}@n{rank // 2 + 1} "
                           f"OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_LOCAL_SIZE=2\n"
                           for rank in range(4))
    assert lab.sh(script, env={"HOSTS": "-H n1:2,n2:2"}).ok().stdout == expected
    assert in_job(lab, "salloc", "-N2 --ntasks-per-node=2", script) == expected
    assert in_job(lab, "sbatch", "-N2 --ntasks-per-node=2 --export=NONE", script) == expected


def test_the_daemons_of_up_keep_no_old_value(lab):
    text = in_job(lab, "salloc", "-N2", """export KRB5CCNAME=old MY_ON_NODE=old; rankenv up
        show() { rankenv launch sh -c 'echo ${KRB5CCNAME-none},${MY_ON_NODE-none}'; }
        export KRB5CCNAME=new MY_ON_NODE=new; show; unset KRB5CCNAME MY_ON_NODE; show
        rankenv down""")
    assert text.split() == ["new,new"] * 2 + ["none,none"] * 2


def test_a_hostname_that_srun_carried_is_put_right(lab):
    text = in_job(lab, "salloc", "-N3", "HOSTNAME=n1 srun -w n2 -N1 -n1 "
                  "rankenv launch -H n2,n3 printenv HOSTNAME")
    assert sorted(text.split()) == ["n2", "n3"]


def test_the_batch_nodes_name_and_display_reach_no_other_node(lab):
    script = lab.script("job.sh", "export DISPLAY=:7\nrankenv launch sh -c "
                        "'echo $SLURMD_NODENAME $(printenv HOSTNAME DISPLAY)' | sort\n")
    lab.run("sbatch", "--wait", "-N3", "-o", "out", script).ok()
    assert lab.read("out") == "n1 n1 :7\nn2 n2\nn3 n3\n"
