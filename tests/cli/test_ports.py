"""RANKENV_PORTS, for sites whose firewall lets only some ports through, and RANKENV_PORT."""

import pytest


def port_of(local, **env):
    code = 'eval "$(rankenv publish A=1)" && echo "$RANKENV_TICKET"'
    return int(local.sh(code, env=env).ok().stdout.split("+")[7])


def test_a_daemon_that_already_listens_opens_a_port_in_the_range_too(local):
    first = port_of(local)
    assert port_of(local, RANKENV_PORTS="2000-2010") == 2000
    assert port_of(local, RANKENV_PORTS="2000") == 2000
    assert port_of(local) == first


@pytest.mark.parametrize("ephemeral, wanted", [("12000 60999", range(10000, 12000)),
                                               ("9000 60999", range(61000, 65536)),
                                               ("9000 65500", range(1024, 9000))])
def test_a_launchs_port_is_not_an_ephemeral_one(local, ephemeral, wanted):
    code = """echo "$1" >/proc/sys/net/ipv4/ip_local_port_range &&
        rankenv launch -n 1 --template 'P=$RANKENV_PORT' printenv P"""
    result = local.run("unshare", "--map-root-user", "--net", "sh", "-c",
                       f"/usr/sbin/ip link set lo up && {code}", "sh", ephemeral)
    assert int(result.ok().stdout) in wanted
