"""RANKENV_PORTS, for sites whose firewall lets only some ports through."""


def port_of(local, **env):
    code = 'eval "$(rankenv publish A=1)" && echo "$RANKENV_TICKET"'
    return int(local.sh(code, env=env).ok().stdout.split("+")[7])


def test_a_daemon_that_already_listens_opens_a_port_in_the_range_too(local):
    first = port_of(local)
    assert port_of(local, RANKENV_PORTS="2000-2010") == 2000
    assert port_of(local, RANKENV_PORTS="2000") == 2000
    assert port_of(local) == first
