"""Each rank's share of a made-up node, in a native launch on this machine."""

import shlex

import pytest

from support import topology
from support.launch import LAUNCH, column, lines

TWO_SOCKETS = [range(0, 4), range(4, 8)]
GPU = ["--preset", "gpu"]


def launch(local, ranks, rules, code, node=None, **env):
    """The ranks' outputs, in their order."""
    env["RANKENV_TOPOLOGY"] = local.write("node.xml", node or topology.node(TWO_SOCKETS))
    return local.run(*LAUNCH, "-n", ranks, "--oversubscribe", *rules, "sh", "-c",
                     f'echo "$RANKENV_RANK {code}"', env=env)


def values(result):
    return [line.partition(" ")[2] for line in sorted(lines(result.ok()))]


def table(local, line, node):
    return local.run(*LAUNCH, *shlex.split(line), "--dry-run", "true",
                     env={"RANKENV_TOPOLOGY": local.write("node.xml", node)})


@pytest.mark.parametrize("listed, shares", [
    (None, ["0,1,2,3"]), (None, ["0,1", "2,3"]), (None, ["0,1", "2", "3"]),
    (None, ["0", "0", "1", "1", "2", "3"]), ("3,1", ["3", "1"]), ("2", ["2", "2"]),
    ("1,3,-1,0", ["1", "3"]), ("GPU-a1,GPU-b2", ["GPU-a1", "GPU-b2"]),
    ("MIG-a,MIG-b", ["MIG-a", "MIG-b"])])
def test_gpus(local, listed, shares):
    env = {"CUDA_VISIBLE_DEVICES": listed} if listed else {}
    result = launch(local, len(shares), GPU, "$CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER", **env)
    assert values(result) == [f"{share} PCI_BUS_ID" for share in shares]


@pytest.mark.parametrize("listed, node, complaint", [
    ("", None, "names no GPU"), ("NoDevFiles", None, "names no GPU"), ("1,1", None, "twice"),
    ("4", None, "names GPU 4"), (None, topology.node(TWO_SOCKETS, gpus=0), "has no GPU"),
    (None, "<topology", "is no topology")])
def test_a_rank_with_no_gpu_does_not_start(local, listed, node, complaint):
    env = {} if listed is None else {"CUDA_VISIBLE_DEVICES": listed}
    result = launch(local, 1, GPU, "ran", node, **env)
    assert (result.status, result.stdout) == (125, "")
    assert [complaint in line for line in result.messages()] == [True]


def test_a_topology_with_dos_line_ends(local):
    node = topology.node(TWO_SOCKETS).replace("\n", "\r\n")
    assert values(launch(local, 2, GPU, "$RANKENV_GPUS", node)) == ["0,1", "2,3"]


def test_a_fallback_serves_a_node_with_no_gpu(local):
    rule = ["--template", "G=${RANKENV_GPUS:-cpu}"]
    assert values(launch(local, 1, rule, "$G", topology.node(TWO_SOCKETS, gpus=0))) == ["cpu"]


def test_facts_are_set_only_where_a_rule_names_them(local):
    code = "${RANKENV_GPUS-}/${RANKENV_CPUS-}/${RANKENV_NIC-}"
    assert values(launch(local, 1, ["A=1"], code, "not even a topology")) == ["//"]


@pytest.mark.parametrize("env, shares", [
    ({}, ["0,1", "2,3"]),
    ({"ROCR_VISIBLE_DEVICES": "1,2,3", "HIP_VISIBLE_DEVICES": "2,0"}, ["3", "1"]),
    ({"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3"}, ["2", "3"])])
def test_amds_lists_become_one(local, env, shares):
    code = "$ROCR_VISIBLE_DEVICES${HIP_VISIBLE_DEVICES-}${CUDA_VISIBLE_DEVICES-}"
    node = topology.node(TWO_SOCKETS, vendor="amd")
    assert values(launch(local, 2, GPU, code, node, **env)) == shares


def test_intel(local):
    node = topology.node(TWO_SOCKETS, vendor="intel")
    assert values(launch(local, 2, GPU, "$ZE_AFFINITY_MASK", node)) == ["0,1", "2,3"]


@pytest.mark.parametrize("presets", [("gpu", "torch"), ("torch", "gpu")])
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_local_rank_is_the_number_of_the_ranks_own_gpu(local, presets, ranks):
    result = launch(local, ranks, [word for name in presets for word in ("--preset", name)],
                    "$LOCAL_RANK $CUDA_VISIBLE_DEVICES $RANKENV_GPUS", CUDA_VISIBLE_DEVICES="3,0,2")
    found = [line.split() for line in values(result)]
    assert [int(number) for number, _, _ in found] == list(range(ranks))
    picked = [visible.split(",")[int(number)] for number, visible, _ in found]
    assert picked == [own.split(",")[0] for _, _, own in found] and len(set(picked)) == ranks


def test_more_torch_ranks_than_gpus_are_refused_with_advice_that_works(local):
    rules = [*GPU, "--preset", "torch"]
    result = launch(local, 2, rules, "ran", CUDA_VISIBLE_DEVICES="3")
    assert result.status == 125 and "put LOCAL_RANK=0 after the presets" in result.stderr
    assert values(launch(local, 2, [*rules, "LOCAL_RANK=0"], "$CUDA_VISIBLE_DEVICES",
                         CUDA_VISIBLE_DEVICES="3")) == ["3", "3"]


def test_only_the_ranks_of_a_scope_share(local):
    assert values(launch(local, 3, ["--on", "rank=1-", *GPU], "${CUDA_VISIBLE_DEVICES-}")) == [
        "", "0,1", "2,3"]


def test_ranks_with_more_choice_leave_a_gpu_to_one_with_none(local):
    rules = ["--on", "rank=3", "CUDA_VISIBLE_DEVICES=0", "--on", "all", *GPU]
    assert values(launch(local, 4, rules, "$CUDA_VISIBLE_DEVICES")) == ["1", "2", "3", "0"]


def test_threads(local):
    code = "$OMP_NUM_THREADS $MKL_NUM_THREADS"
    node = topology.node([range(0, 6)])
    assert values(launch(local, 2, ["--preset", "threads"], code, node)) == ["3 3"] * 2
    assert values(launch(local, 1, ["--preset", "threads"], code, node,
                         OMP_NUM_THREADS="5,2")) == ["5,2 5"]


def test_nic(local):
    rules, code = [*GPU, "--preset", "nic"], "$UCX_NET_DEVICES ${NCCL_IB_HCA-}"
    assert values(launch(local, 2, rules, code)) == ["mlx5_0:1 =mlx5_0", "mlx5_1:1 =mlx5_1"]
    assert values(launch(local, 2, rules, code, topology.node(TWO_SOCKETS, infiniband=False))) == [
        "eno0 ", "eno1 "]


def test_the_table_of_ranks_bound_near_gpus_that_are_not_in_pci_order(local):
    node = topology.node(TWO_SOCKETS, vendor="amd", amd_order=[2, 3, 0, 1])
    shown = table(local, "-n 4 --bind gpu", node).ok().stdout
    assert [line.split()[3:] for line in shown.splitlines()[-5:]] == [
        ["CPUS", "NUMA", "GPUS", "NIC", "HCA"],
        ["4-5", "1", "0", "ib1", "mlx5_1"], ["6-7", "1", "1", "ib1", "mlx5_1"],
        ["0-1", "0", "2", "ib0", "mlx5_0"], ["2-3", "0", "3", "ib0", "mlx5_0"]]


@pytest.mark.parametrize("line, heading, expected", [
    ("-n 4 --bind core --spread socket --preset gpu", "GPUS", "0 2 1 3"),
    ("-n 4 --bind core --preset gpu", "GPUS", "0 1 2 3"),
    ("-n 2 --bind gpu:3", "CPUS", "0-2 4-6")])
def test_binding_and_gpus_follow_each_other(local, line, heading, expected):
    shown = table(local, line, topology.node(TWO_SOCKETS)).ok().stdout
    assert column(shown, heading) == expected.split()


def test_binding_near_gpus_needs_the_cores(local):
    result = table(local, "-n 9 --bind gpu", topology.node(TWO_SOCKETS))
    assert result.status == 125 and "--oversubscribe" in result.stderr


def test_explain_and_a_record_show_the_same_share(local):
    assert values(launch(local, 2, ["--record", "r", *GPU], "$RANKENV_GPUS"))[1] == "2,3"
    for source in (["--from", "r"], [*GPU, "--size", 2]):
        shown = local.run("rankenv", "explain", *source, "--rank", 1,
                          env={"RANKENV_TOPOLOGY": "node.xml"}).ok().stdout
        assert "CUDA_VISIBLE_DEVICES=2,3 " in shown
    assert local.run("rankenv", "diff", "r").ok().stdout == ""


@pytest.mark.parametrize("env, job", [
    ({"PBS_JOBID": "7.head"}, "7.head"), ({"LSB_JOBID": "8"}, "8"), ({"JOB_ID": "9"}, "none"),
    ({"JOB_ID": "9", "SGE_ROOT": "/sge"}, "9"), ({"FLUX_JOB_ID": "f2", "PBS_JOBID": "7"}, "f2")])
def test_job(local, env, job):
    assert local.run("rankenv", "exec", "--launcher", "none", "--template",
                     "J=${RANKENV_JOB:-none}", "printenv", "J", env=env).ok().stdout == f"{job}\n"


def test_mkdir(local):
    local.write("m.env", "mkdir CACHE\nCACHE=$PWD/a b/$RANKENV_RANK\n")
    local.run(*LAUNCH, "-n", 2, "--oversubscribe", "-f", "m.env", "true").ok()
    assert sorted(path.name for path in local.path("a b").iterdir()) == ["0", "1"]


@pytest.mark.parametrize("rules, complaint", [
    (["--mkdir", "NOTHING"], "not set"), (["--mkdir", "/tmp/x"], "the name of a variable"),
    (["D=/dev/null/x", "--mkdir", "D"], "can't make /dev/null/x"),
    (["D=/dev/null/hunter2", "--secret", "D", "--mkdir", "D"], "can't make its folder")])
def test_mkdir_that_fails(local, rules, complaint):
    result = local.run("rankenv", "exec", *rules, "echo", "ran")
    assert (result.status, result.stdout) == (125, "") and complaint in result.stderr
