"""Flux's allocations. Each test runs with the stand-in, and with flux-core itself where
RANKENV_TEST_FLUX is the path of its `flux` command."""

import os
from shlex import join

import pytest

from support.hooks import ALL_RULES, assert_all_rules, facts, hosts, install_standin
from support.lab import PATH
from support.process import wait_for
from support.python import needs_command

needs_flux = needs_command("RANKENV_TEST_FLUX")

# Each node's GPUs have other numbers, and none exists.
RESOURCES = "[resource]\nnoverify = true\n" + "".join(
    f'[[resource.config]]\nhosts = "n{node + 1}"\ncores = "0-1"\n'
    f'gpus = "{2 * node}-{2 * node + 1}"\n'
    for node in range(3))


class Flux:
    def __init__(self, lab, is_real):
        self.lab = lab
        if is_real:
            program = os.environ["RANKENV_TEST_FLUX"]
            self.instance = ["mpiexec.hydra", "-hosts", "n1,n2,n3", program, "start",
                             f"--config-path={lab.write('flux.toml', RESOURCES)}"]
        else:
            program, self.instance = install_standin(lab, "flux.py", "flux"), []
        self.env = {"PATH": f"{PATH}:{os.path.dirname(program)}"}
        lab.shorten_linger()

    def start(self, *command):
        return self.lab.start(*self.instance, *command, env=self.env)

    def alloc(self, code, options="-N2 -n4"):
        """Runs bash code in an allocation of the first nodes, with two cores on each."""
        script = self.lab.script("script", f"set -e\n{code}")
        return self.start("flux", "alloc", *options.split(), script).wait(180).ok()


@pytest.fixture(params=["stand-in", pytest.param("real", marks=needs_flux)])
def flux(request, lab):
    return Flux(lab, request.param == "real")


def test_a_launch_fills_the_allocation(lab, flux):
    probe = lab.probe()
    result = flux.alloc(f"""rankenv hosts --slots
        HOSTNAME=n1 {join(["rankenv", "launch", *ALL_RULES, *probe.command])}
        rankenv launch -H n3 true || echo $?
        rankenv launch -H n3 --start ssh hostname
        rankenv doctor --no-launchers >doctor || (cat doctor >&2; false)""")
    assert result.stdout == "n1 2\nn2 2\n125\nn3\n"
    [message] = result.messages()
    assert "n3 is not one of this job's nodes" in message and "--start ssh" in message
    ranks = probe.ranks(4)
    assert hosts(ranks) == [rank.env["HOSTNAME"] for rank in ranks] == ["n1", "n1", "n2", "n2"]
    assert_all_rules(ranks)
    assert [rank.env["FLUX_URI"][-7:] for rank in ranks] == ["local-0"] * 2 + ["local-1"] * 2
    assert {rank.env["CUDA_VISIBLE_DEVICES"] for rank in ranks} == {"-1"}
    assert "n2: reaches n1" in lab.read("doctor")
    lab.assert_nothing_left()


def test_each_node_has_its_own_gpus(lab, flux):
    """With a fan-out of two, one daemon starts another."""
    probe = lab.probe()
    flux.alloc(join(["rankenv", "launch", "--fanout", "2", "--ranks-per-host", "1",
                     *probe.command]), "-N3 -n6 -g1")
    assert [rank.env["CUDA_VISIBLE_DEVICES"] for rank in probe.ranks(3)] == ["0,1", "2,3", "4,5"]


def test_daemons_that_are_up_serve_the_allocation(lab, flux):
    result = flux.alloc("rankenv up; rankenv launch -v -n2 --ranks-per-host 1 hostname | sort\n"
                        "rankenv down")
    assert result.stdout == "n1\nn2\n"
    assert "using the daemons that are up" in result.stderr
    lab.assert_nothing_left()


def test_a_published_map_ends_with_the_allocation(lab, flux):
    """Flux itself kills no daemon. In the second case no script is around rankenv."""
    result = flux.alloc('eval "$(rankenv publish A=1)"; rankenv status; flux run -n1 printenv A')
    assert "ends with its job" in result.stdout and result.stdout.endswith("\n1\n")
    flux.start("flux", "alloc", "-N1", "-n1", "rankenv", "publish", "A=1").wait(180).ok()
    lab.assert_nothing_left()


def test_a_launch_in_a_task_has_only_its_job(lab, flux):
    probe = lab.probe()
    result = flux.alloc(f"""flux run -N1 -n1 rankenv hosts --slots
        flux run -N1 -n1 {join(["rankenv", "launch", "-v", *probe.command])}
        flux run -N2 -n2 rankenv launch echo ran || echo $?""")
    assert result.stdout == "n1 1\n125\n"
    assert facts(probe.ranks(1), "LAUNCHER", "HOST") == ["native n1"]
    assert "FLUX_TASK_RANK" not in probe.ranks()[0].env
    assert "starting a step on this machine" in result.stderr
    assert "this is one of 2 tasks" in result.stderr


def test_rules_see_the_library_folder_that_flux_gives_a_task(lab, flux):
    control, prepended, unset = lab.probe(), lab.probe(), lab.probe()
    flux.alloc(f"""unset LD_LIBRARY_PATH
        flux run -n1 {join(control.command)}
        rankenv --prepend LD_LIBRARY_PATH=/map flux run -n1 {join(prepended.command)}
        rankenv --unset 'LD_LIB*' flux run -n1 {join(unset.command)}""")
    own = control.ranks(1)[0].env["LD_LIBRARY_PATH"]
    assert prepended.ranks(1)[0].env["LD_LIBRARY_PATH"] == f"/map:{own}"
    assert "LD_LIBRARY_PATH" not in unset.ranks(1)[0].env


def test_another_users_instance_is_no_allocation(lab, flux):
    """As the system instance is, for a user on a login node."""
    if flux.instance:
        flux.instance = ["flux", "start", "--config-path=" + lab.write(
            "guests.toml", "[access]\nallow-guest-user = true\n")]
    hold = ["sh", "-c",
            "chmod -f 755 $(dirname ${FLUX_URI#local://}); echo $FLUX_URI; exec sleep 600"]
    owner = flux.start(*([] if flux.instance else ["flux", "alloc", "-n1"]), *hold)
    uri = wait_for(lambda: owner.stdout.endswith("\n") and owner.stdout.strip(), "the instance", 60)
    guest = {"user": "bob", "env": {**flux.env, "FLUX_URI": uri}}
    assert "not inside a batch job" in lab.run("rankenv", "hosts", **guest).stderr
    assert lab.run("rankenv", "launch", "hostname", **guest).ok().stdout == "n1\n"


def test_an_instance_that_has_ended(lab, flux):
    """Its size is unknown, so one local rank would be a guess."""
    result = lab.run("rankenv", "launch", "echo", "ran",
                     env={**flux.env, "FLUX_URI": "local:///tmp/gone"})
    assert (result.status, result.stdout) == (125, "")
    [message] = result.messages()
    assert "unset FLUX_URI" in message


class TestWithFluxItself:
    pytestmark = needs_flux

    @pytest.fixture
    def flux(self, lab):
        return Flux(lab, True)

    def test_flux_run_on_several_nodes(self, lab, flux):
        probe = lab.probe()
        flux.alloc(join(["rankenv", *ALL_RULES, "flux", "run", "-N2", "-n4", *probe.command]))
        assert_all_rules(probe.ranks(4))
        assert hosts(probe.ranks()) == ["n1", "n1", "n2", "n2"]

    def test_daemons_end_with_the_allocation(self, lab, flux):
        flux.alloc("rankenv up --fanout 2", "-N3 -n3")
        lab.assert_nothing_left()

    def test_ranks_keep_to_the_allocations_cores(self, flux):
        show = "grep Cpus_allowed_list /proc/self/status"
        control, launched = flux.alloc(f"flux run -n1 {show}; rankenv launch {show}",
                                       "-N1 -n1").stdout.splitlines()
        assert launched == control

    @pytest.mark.parametrize("mpi", ["openmpi4", "mpich4"])
    def test_mpi_in_a_native_launch(self, flux, mpi):
        result = flux.alloc(f"UCX_TLS=sysv,self rankenv launch hello-{mpi}")
        assert result.stdout.count(" of 4") == 4

    def test_one_task_launches_on_its_jobs_nodes(self, lab, flux):
        task = lab.script("task", """if ((FLUX_TASK_RANK)); then
            until [ -e done ]; do sleep 0.1; done
            else rankenv launch -H n2,n3 hostname | sort; touch done; fi""")
        result = flux.alloc(f"flux run -N2 --requires=rank:1-2 {task}", "-N3 -n3")
        assert result.stdout == "n2\nn3\n"
