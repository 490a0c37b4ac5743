"""A shell that publishes again: after its map has ended, or from the same files."""

import pytest

SHOW = "rankenv exec printenv A B P"
COUNT = "rankenv list --names | wc -l"


@pytest.mark.parametrize("ending", ["rankenv withdraw >/dev/null", "RANKENV_TICKET=nonsense"])
def test_publish_drops_a_dead_ticket(local, ending):
    result = local.sh(f"""eval "$(rankenv publish A=1)"; eval "$(rankenv publish B=1)"; {ending}
                          eval "$(rankenv publish P=1)" && {SHOW}""")
    assert result.stdout == "1\n1\n" and len(result.messages()) == 1


def test_publish_goes_on_when_the_daemon_is_gone(local):
    ticket = local.sh('eval "$(rankenv publish A=1)"; echo -n "$RANKENV_TICKET"').ok().stdout
    local.end_users_processes()
    result = local.sh(f'eval "$(rankenv publish B=2)" && {SHOW}', env={"RANKENV_TICKET": ticket})
    assert result.stdout == "2\n" and len(result.messages()) == 1


@pytest.mark.parametrize("options", ["", "--name m", "--ttl 1h"])
@pytest.mark.parametrize("shell", ["bash", "dash", "zsh"])
def test_the_same_files_replace_their_map(local, shell, options):
    local.write("m.env", "A=1\nB=1\nprepend P=p\n")
    result = local.run(shell, "-c", f"""eval "$(rankenv publish {options} -f m.env)"
        sed -i /^A/d m.env
        for i in $(seq 20); do eval "$(:; rankenv publish {options} -f "$PWD/m.env"; :)"; done
        {SHOW}; {COUNT}; eval "$(rankenv withdraw)"; {COUNT}; echo "${{RANKENV_TICKET-none}}" """)
    assert (result.stdout, result.stderr) == ("1\np\n1\n0\nnone\n", "")


def test_a_map_keeps_its_place_among_others(local):
    local.write("a.env", "A=1\nprepend P=a")
    local.write("b.env", "prepend P=b")
    result = local.sh(f"""for f in a b; do eval "$(rankenv publish -f $f.env)"; done
                          sed -i /^A/d a.env; eval "$(rankenv publish -f a.env)"; {SHOW}""")
    assert result.stdout == "b:a\n"


@pytest.mark.parametrize("child", ['(eval "$(rankenv publish -f m.env B=2)"; {show})',
                                   "rankenv -f m.env B=2 {show}"])
def test_a_child_gets_the_files_once_and_leaves_its_parent_alone(local, child):
    local.write("m.env", "A=1\nprepend P=p\n")
    result = local.sh(f"""eval "$(rankenv publish -f m.env B=1)"; sed -i /^A/d m.env
                          {child.format(show=SHOW)}; echo; {SHOW}""")
    assert result.stdout == "2\np\n\n1\n1\np\n"


@pytest.mark.parametrize("first", ["-f a.env -f b.env",
                                   '-f a.env)"; eval "$(rankenv publish -f b.env'])
def test_a_file_that_other_rules_build_on_applies_once_too(local, first):
    local.write("a.env", "A=1\nP=/a:$P")
    local.write("b.env", "B=$A\nP=/b:$P")
    result = local.sh(f'eval "$(rankenv publish {first})"; rankenv -f a.env {SHOW}')
    assert result.ok().stdout == "1\n1\n/b:/a\n"


def test_an_update_from_the_same_file_replaces_its_rules(local):
    local.write("m.env", "A=1\nprepend P=p\n")
    result = local.sh(f"""eval "$(rankenv publish -f m.env B=1)"; sed -i /^A/d m.env
                          rankenv update -f m.env; {SHOW}""")
    assert result.stdout == "1\np\n"
