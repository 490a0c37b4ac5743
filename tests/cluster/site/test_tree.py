"""Site daemons form a tree. With a fan-out of 2: n1 has n2 and n3, n2 has n4 and n5, and so on."""

import json
import signal

import pytest

from support.record import recalled, values
from support.site import STATE

# One launch with a rank on each node, whichever launcher: here srun's variables stand for it.
RANK = ('SLURM_PROCID=$(($(hostname | tr -d n) - 1)) SLURM_STEP_NUM_TASKS=$2 SLURM_JOB_ID=1 '
        'SLURM_STEP_ID=$3 rankenv exec --launcher srun --ticket "$1" printenv A')


@pytest.fixture(scope="module")
def site_lab(new_module_lab):
    return new_module_lab(9, slurm=False, ssh=False)


@pytest.fixture
def site(site):
    site.configure("fanout = 2\n")
    site.start(site.lab.nodes)
    return site


def launch(site, ticket, nodes, step=0):
    jobs = [site.lab.start("bash", "-c", RANK, "bash", ticket, len(site.lab.nodes), step, node=node)
            for node in nodes]
    return [job.wait().ok().stdout.strip() for job in jobs]


def passed_over(site):
    return any("passing over" in site.log(node) for node in site.jobs)


def test_the_head_talks_only_to_its_children(site):
    nodes = site.lab.nodes
    ticket = site.publish("--template", "A=$RANKENV_NODE_RANK/$RANKENV_NODES@$RANKENV_ROOT_HOST"
                          "=$RANKENV_ROOT_ADDR")
    address = site.lab.address("n1")
    assert launch(site, ticket, nodes) == [f"{number}/9@n1={address}" for number in range(9)]
    assert [site.metric("maps_received", node) for node in nodes] == [0] + [1] * 8
    # On a machine so busy that a daemon seems slow, going further up is right too.
    if not passed_over(site):
        assert [site.metric("maps_sent", node) for node in nodes] == [2, 2, 2, 2] + [0] * 5
    status = json.loads(site.lab.run("rankenv", "status", "--json", ticket).ok().stdout)
    receipts = status["launches"][0]["receipts"]
    assert {each["host"]: each["ranks"] for each in receipts} == {
        node: str(rank) for rank, node in enumerate(nodes)}


def test_a_record_and_a_comparison_go_up_the_tree(site):
    lab = site.lab
    ticket = site.publish("--record", "run.rec", "--same", "B", "A=1", "--template",
                          "A_TOKEN=hunter$RANKENV_RANK", "--on", "host=n9", "B=1")
    assert launch(site, ticket, lab.nodes[:8]) == ["1"] * 8
    odd = lab.run("bash", "-c", RANK, "bash", ticket, 9, 0, node="n9")
    assert odd.status != 0 and "n9, rank 8: B must be the same" in odd.stderr
    assert [values(recalled(lab, "run.rec", "--rank", rank)).get("B") for rank in (7, 8)] == [
        None, "1"]
    assert lab.sh(f"grep -r SLURM_PROCID {STATE}", user="root").status == 1


def test_any_node_can_be_the_root(site):
    ticket = site.publish("A=1", node="n8")
    assert launch(site, ticket, site.lab.nodes) == ["1"] * 9
    assert site.metric("maps_sent", "n8") == 2 or passed_over(site)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_children_of_dead_or_slow_daemons_go_further_up(site, fault):
    ticket = site.publish("A=1")
    assert launch(site, ticket, ["n8"]) == ["1"]
    site.kill("n4", fault)
    assert launch(site, ticket, ["n8", "n9"], step=1) == ["1", "1"]
    site.await_log("n8", "passing over n4")
    site.kill("n2", fault)
    assert launch(site, ticket, ["n5", "n8", "n9"], step=2) == ["1"] * 3
    assert "n[5,8-9]: ranks 4,7-8 took" in site.lab.run("rankenv", "status", ticket).ok().stdout


def test_maps_travel_down_the_tree_of_daemons_that_are_up(new_lab):
    lab = new_lab(7, slurm=False)
    lab.run("rankenv", "up", "--fanout", "2", "-H", "n[1-7]").ok()
    result = lab.run("rankenv", "A=1", "mpiexec.hydra", "-hosts", ",".join(lab.nodes), "-n", "7",
                     "printenv", "A")
    assert result.ok().stdout == "1\n" * 7
    assert not any("--cache" in each.argv for each in lab.processes("rankenvd"))
    sent = [json.loads(lab.run("rankenv", "status", "--daemon", "--json", node=node).ok().stdout)
            ["metrics"]["maps_sent"] for node in lab.nodes]
    assert sum(sent) >= 6 and sent[0] < 6, sent
    lab.run("rankenv", "down").ok()
