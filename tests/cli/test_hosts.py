"""rankenv hosts. Slurm's variables are also read from a real job, in tests/cluster."""

import json

import pytest


def hosts(local, *words, **options):
    return local.run("rankenv", "hosts", *words, **options)


def test_forms_of_output(local):
    assert hosts(local, "n[2,1]", "n2").ok().stdout == "n2\nn1\nn2\n"
    assert hosts(local, "n[2,1],n2:3", "--slots").ok().stdout == "n2 4\nn1 1\n"
    assert hosts(local, "--fold", "n01 n02 n03 login").ok().stdout == "n[01-03],login\n"
    assert hosts(local, "--fold", "--slots", "n[1-2]:8,n3").ok().stdout == "n[1-2] 8\nn3 1\n"
    assert json.loads(hosts(local, "--json", "n1:2,n2").ok().stdout) == {
        "folded": "n[1-2]", "hosts": [{"name": "n1", "slots": 2}, {"name": "n2", "slots": 1}]}


def test_host_file_from_stdin(local):
    text = "c1 slots=4\r\nc2:2\r\n".encode("utf-16")
    assert hosts(local, "--slots", "-f", "-", stdin=text).ok().stdout == "c1 4\nc2 2\n"


@pytest.mark.parametrize("env, file, expected", [
    ({"SLURM_JOB_NODELIST": "n[1-3]", "SLURM_TASKS_PER_NODE": "2(x2),1"}, "", "n1 2,n2 2,n3 1"),
    ({"SLURM_JOB_NODELIST": "n[1-2]", "SLURM_TASKS_PER_NODE": "1",
      "SLURM_JOB_CPUS_PER_NODE": "8(x2)"}, "", "n1 8,n2 8"),
    ({"SLURM_JOB_NODELIST_HET_GROUP_0": "a1",
      "SLURM_JOB_NODELIST_HET_GROUP_1": "b[1-2]", "SLURM_TASKS_PER_NODE_HET_GROUP_0": "1",
      "SLURM_TASKS_PER_NODE_HET_GROUP_1": "4(x2)"}, "", "a1 1,b1 4,b2 4"),
    ({"PBS_NODEFILE": "nodes"}, "c2\nc2\nc1\nc2\n", "c2 3,c1 1"),
    ({"COBALT_NODEFILE": "nodes"}, "c1\n", "c1 1"),
    ({"LSB_MCPU_HOSTS": "batch1 1 c1 42 "}, "", "batch1 1,c1 42"),
    ({"LSB_MCPU_HOSTS": "batch1 1 c1 42 c2 42", "CSM_ALLOCATION_ID": "7"}, "", "c1 42,c2 42"),
    ({"LSB_DJOB_HOSTFILE": "nodes", "CSM_ALLOCATION_ID": "7"}, "batch1\nc1\nc1\n", "c1 2"),
    ({"PE_HOSTFILE": "nodes"}, "c1 4 all.q@c1 UNDEFINED\nc1 2 big.q@c1 <NULL>\n", "c1 6"),
])
def test_allocations(local, env, file, expected):
    local.write("nodes", file)
    assert hosts(local, "--slots", env=env).ok().stdout.splitlines() == expected.split(",")


@pytest.mark.parametrize("words, env, cause", [
    ([], {}, "not inside a batch job"),
    ([""], {}, "the host list is empty"),
    (["n1,n[1-99999999999]"], {}, "'n[1-99999999999]': over the limit of 1,048,576 hosts"),
    (["--slot", "n1"], {}, "did you mean --slots?"),
    ([], {"PBS_NODEFILE": "gone"}, "PBS_NODEFILE: can't read gone"),
    ([], {"LSB_MCPU_HOSTS": "c1 4 c2"}, "LSB_MCPU_HOSTS: no number of slots follows 'c2'"),
    ([], {"SLURM_JOB_NODELIST": "n[1-2]", "SLURM_TASKS_PER_NODE": "2(x9)"},
     "SLURM_TASKS_PER_NODE=2(x9) doesn't give one count for each of the 2 hosts"),
])
def test_refusals(local, words, env, cause):
    result = hosts(local, *words, env=env)
    assert (result.status, result.stdout) == (125, "")
    [line] = result.stderr.splitlines()
    assert cause in line


def test_the_most_hosts(local):
    assert hosts(local, "--fold", "n[1-1048576]").ok().stdout == "n[1-1048576]\n"
