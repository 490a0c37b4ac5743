"""Hydra under PBS, which starts its proxies through the TM library. No registry has PBS, so
tests/programs/tm_mpiexec.c and libtm.c stand in for that part, around Debian's Hydra."""

import pytest

from support.hooks import ALL_RULES, assert_all_rules, carrier, facts

TWO_BY_TWO = ["-hosts", "n1:2,n2:2", "-n", "4"]


def install_mpiexec(lab, program):
    """Returns its path, and the variables of a PBS job."""
    lab.sh("mkdir mpi; cp /usr/local/bin/libtm.so mpi; cp /usr/local/bin/$1 mpi/mpiexec.hydra; "
           "ln -s /usr/bin/hydra_pmi_proxy mpi", program).ok()
    nodes = lab.write("nodes", "n1\nn1\nn2\nn2\n")
    return f"{lab.folder}/mpi/mpiexec.hydra", {"PBS_JOBID": "7.n1", "PBS_NODEFILE": nodes}


@pytest.mark.parametrize("how", ["run", "publish"])
def test_proxies_that_pbs_starts_get_the_shim(lab, how):
    mpiexec, job = install_mpiexec(lab, "tm_mpiexec")
    probe = lab.probe(static=True)
    lab.run(*carrier(how, ALL_RULES), mpiexec, *TWO_BY_TWO, "-genvlist", "PATH", *probe.command,
            env=job).ok()
    assert_all_rules(probe.ranks(4))
    assert facts(probe.ranks(), "LAUNCHER", "HOST") == ["hydra n1"] * 2 + ["hydra n2"] * 2


def test_a_hydra_with_tm_linked_in_is_refused(lab):
    mpiexec, job = install_mpiexec(lab, "tm_mpiexec-linked")
    control, probe = lab.probe(), lab.probe()
    lab.run(mpiexec, *TWO_BY_TWO, *control.command, env=job).ok()
    control.ranks(4)

    published = carrier("publish", ALL_RULES)
    refused = lab.run(*published, mpiexec, *TWO_BY_TWO, *probe.command, env=job)
    assert (refused.status, probe.ranks()) == (125, [])
    assert "add -launcher ssh" in refused.stderr
    lab.run(*published, mpiexec, "-launcher", "ssh", *TWO_BY_TWO, *probe.command, env=job).ok()
    assert_all_rules(probe.ranks(4))


@pytest.mark.parametrize("launcher", ["hydra4", "hydra5"], indirect=True)
def test_a_hydra_without_tm_is_not_refused(lab, launcher):
    probe = lab.probe()
    job = {"PBS_JOBID": "7.n1", "PBS_NODEFILE": lab.write("nodes", "n1\nn2\n")}
    lab.run("rankenv", *ALL_RULES, launcher.program, *probe.command, env=job).ok()
    assert [rank.host for rank in probe.ranks(2)] == ["n1", "n2"]
    assert_all_rules(probe.ranks())
