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


# Each way to give rules under the shell's map, and to run a command with the result.
WAYS = {
    "update": "rankenv update {rules} && rankenv exec {show}",
    "two updates": "rankenv update -f m.env && rankenv update {rules} && rankenv exec {show}",
    "inner": "rankenv {rules} rankenv exec {show}",
    "plain command": "rankenv {rules} {show}",
    "exec": "rankenv exec {rules} {show}",
    "launch": "rankenv launch -n 1 {rules} {show}",
    "three deep": "rankenv -f m.env rankenv {rules} rankenv exec {show}",
}
IN_A_RANK = {"exec": "rankenv exec rankenv exec {rules} {show}",
             "plain command": "rankenv exec rankenv {rules} {show}"}


def reread(local, way, old, first, new, rules, names):
    local.write("m.env", old)
    local.write("new", new)
    show = "sh -c 'echo %s'" % " ".join(f"${{{name}--}}" for name in names.split())
    result = local.sh(f'eval "$(S=shell rankenv publish {first})"; cat new >m.env\n'
                      + way.format(rules=rules, show=show))
    return result.ok().stdout.strip()


@pytest.mark.parametrize("way", WAYS)
def test_rules_build_on_what_a_file_says_now(local, way):
    first = "A=0 -f m.env --prepend P=/exp LR=9 --template 'OUT=$DATA/$S'"
    assert reread(local, WAYS[way], "P=/v1:$P\nLR=1\nDATA=/a\nGONE=$S", first,
                  "P=/v2:$P\nLR=2\nDATA=/b\nA=1", "-f m.env",
                  "P LR OUT GONE A") == f"/exp:/v2 {9 if 'update' in way else 2} /b/shell - 1"


@pytest.mark.parametrize("way", IN_A_RANK)
def test_a_rank_reads_its_file_again(local, way):
    first = "-f m.env --prepend P=/exp LR=9 --template 'OUT=$DATA/$RANKENV_RANK'"
    text = "P=/v1:$P\nQ=/q:$Q\nLR=1\nDATA=/a"
    assert reread(local, IN_A_RANK[way], text, first, text, "-f m.env",
                  "P Q LR OUT") == "/exp:/v1 /q 1 /a/0"


@pytest.mark.parametrize("way", ["update", "inner"])
@pytest.mark.parametrize("old, first, new, rules, expected", [
    ("A=1\nB=1", "-f m.env B=2", "", "-f m.env", "- 2"),
    ("A=a:$A", "-f m.env --template 'B=$A'", "A=a:$A", "-f ./m.env", "a a"),
    ("A=a:$A", "-f m.env", "A=a:$A", "-f $PWD/m.env", "a -"),
    ("role r=0\n[role=r]\nA=1", "-f m.env", "role s=0\n[role=s]\nB=1", "-f m.env", "- 1"),
    ("", "A=0 B=0 -f m.env B=2", "A=1\nB=1", "-f m.env", "1 1"),
    ("A=1", "-f m.env B=1", "A=1", "A=0 B=2 -f m.env", "1 2"),
    ("A=1", "-f m.env B=1", "A=1", "--unset '[A]' --unset '[B]' -f m.env", "1 -"),
    ("B=${A-}", "-f m.env A=old", "B=$A", "A=new -f m.env", "new new"),
    ("A=a\nA=b:$A", "-f m.env --template 'B=$A'", "A=a\nA=b:$A", "-f m.env", "b:a b:a"),
    ("A=a:$A", "-f m.env --template 'B=$A'", "A=a:$A", "A=x -f m.env", "a:x a"),
    ("A=a:$A", "-f m.env --template 'B=$A'", "A=a:$A", "--unset '[A]' -f m.env", "a a"),
    ("A=$B:$A", "B=x -f m.env --append A=z", "A=$B:$A", "B=y -f m.env", "y:x:z y"),
    ("A=$B:$A", "B=x -f m.env --append A=z", "A=$B:$A", "B=x -f m.env", "x:z x"),
    ("export A=1", "--source m.env --template 'B=$A'", "export A=2$A", "--source m.env", "2 2"),
    ("A=1", "-f m.env", "A=2", "-f m.env --template 'B=$A' A=3", "3 2"),
    ("A=1", "-f m.env", "[role=r]\nA=2\nB=1", "--role r=0 -f m.env", "2 1"),
    ("[rank=0]\nA=1", "-f m.env --on rank=1 B=1", "[rank=1]\nA=1", "-f m.env", "- -"),
    ("export A=1", "--source m.env B=2", "export A=1$A$B", "--source m.env", "12 2"),
])
def test_what_stands_around_a_file(local, way, old, first, new, rules, expected):
    assert reread(local, WAYS[way], old, first, new, rules, "A B") == expected


def test_an_update_from_a_file_undoes_no_later_rule(local):
    text = "P=/f\nA=1\nB=1"
    assert reread(local, WAYS["update"], text, "-f m.env --prepend P=/c --unset A --on rank=0 B=2",
                  text, "-f m.env", "P A B") == "/c:/f - 2"


def test_explain_puts_a_file_in_its_place(local):
    shown = reread(local, "rankenv explain {rules}", "P=/v1:$P", "-f m.env --prepend P=/exp",
                   "P=/v2:$P", "-f m.env", "")
    assert shown.startswith("P=/exp:/v2 ")
