"""Remote commands of ssh, pdsh and clush get the map; whatever else uses ssh is left alone."""

import json
import re
import shlex

import pytest

from support.hooks import ALL_RULES, assert_all_rules, facts, published
from support.values import VALUES, assignments, wrong_names


def test_each_part_of_a_compound_command_gets_the_map(lab):
    lab.shorten_linger()
    first, second = lab.probe(), lab.probe()
    text = f"cd /tmp && {shlex.join(first.command)}; cat | tr a b; ({shlex.join(second.command)})"
    result = lab.run("rankenv", *ALL_RULES, "/usr/bin/ssh", "-o", "BatchMode yes", "alice@n2", "-x",
                     text, "; echo", "\"$PLAIN\" 'it''s' \\$ é; exit 7", stdin="aaa\n")
    assert (result.status, result.stdout, result.stderr) == (7, "bbb\nabc its $ é\n", "")
    for probe in first, second:
        assert_all_rules(probe.ranks(1))
        assert facts(probe.ranks(), "RANK", "SIZE", "HOST", "LAUNCHER") == ["0 1 n2 ssh"]
        assert probe.ranks()[0].directory == "/tmp"
    lab.assert_nothing_left()


@pytest.mark.parametrize("words", ["a  b=c", "a{1,2} ~", "'a b'", "a #b", "a; true"])
def test_a_plain_command_and_one_that_only_looks_so_get_what_a_shell_gives(lab, words):
    bare, mapped = lab.probe(), lab.probe()
    for before, probe in ([], bare), (["rankenv", "A=1"], mapped):
        lab.run(*before, "ssh", "n2", f"/usr/local/bin/{shlex.join(probe.command)} {words}").ok()
    [expected], [rank] = bare.ranks(1), mapped.ranks(1)
    assert rank.argv[2:] == expected.argv[2:] and rank.env["A"] == "1"
    assert all(rank.env[name] == expected.env[name] for name in ("_", "SHLVL", "PWD"))


def test_a_command_given_as_an_option(lab):
    for option in ["-o", "RemoteCommand echo $A 'x  y'"], ["-oremotecommand=echo $A 'x  y'"]:
        assert lab.run("rankenv", "A=1", "ssh", *option, "n2").ok().stdout == "1 x  y\n"
    result = lab.run("rankenv", "A=1", "ssh", "-o", "RemoteCommand=echo %h", "n2")
    assert result.status == 125 and "after the host" in result.stderr and not result.stdout


def test_any_login_shell_reads_its_rc_file_once_and_before_the_map(new_lab):
    lab = new_lab(2, slurm=False)
    export = "echo rc; export P=rc"
    for shell, file, code, command in [
            ("bash", ".bashrc", export, 'echo "$P" {1,2}\\!'),
            ("zsh", ".zshenv", export, 'print "$P" {1,2}\\!'),
            ("tcsh", ".tcshrc", "echo rc; setenv P rc", 'set a = ("$P" {1,2}\\!); echo $a'),
            ("fish", ".config/fish/config.fish", "echo rc; set -x P rc", 'echo "$P" (seq 2)!')]:
        lab.run("usermod", "-s", f"/usr/bin/{shell}", "alice", user="root").ok()
        lab.sh('mkdir -p ~/.config/fish; echo "$2" >~/"$1"', file, code).ok()
        result = lab.run("rankenv", "--prepend", "P=map", "ssh", "n2", command).ok()
        assert result.stdout == "rc\nmap:rc 1! 2!\n", shell


@pytest.mark.parametrize("command, ranks", [
    ("pdsh -S -R ssh -w n3,n[1-2]", ["0 n3", "1 n1", "2 n2"]),
    ("clush -S -w n[1-3]", ["? n1", "? n2", "? n3"])])
@pytest.mark.every_case_sanitized
def test_a_fan_out_is_one_launch(lab, command, ranks):
    probe = lab.probe()
    lab.run("rankenv", *assignments(VALUES), "--on", "host=n2", "HERE=yes", *command.split(),
            f"true && {shlex.join(probe.command)}").ok()
    got = probe.ranks(3)
    assert [wrong_names(rank.env, VALUES) for rank in got] == [[]] * 3
    assert facts(got, "RANK", "HOST") == ranks
    assert [rank.host for rank in got if "HERE" in rank.env] == ["n2"]
    assert len(set(facts(got, "LAUNCH", "LAUNCHER", "SIZE"))) == 1
    assert facts(got, "LAUNCHER", "SIZE")[0] == f"{command.split()[0]} ?"


@pytest.mark.parametrize("command", ["pdsh -R ssh", "clush"])
def test_a_host_of_a_fan_out_that_never_takes_the_map_is_missed(lab, command):
    # Both exit 0 all the same. The address is n2's, which so takes the map twice.
    whole = lab.run("rankenv", "A=1", *command.split(), "-w", "n2,10.77.0.3", "true").ok()
    assert whole.messages() == []
    result = lab.run("rankenv", "A=1", *command.split(), "-w", "n2,gone[1-2],n3", "true")
    assert result.status == 125, result
    assert re.search(r"only 2 of 4 hosts .* not gone\[1-2\];", result.messages()[-1]), result
    status = lab.run(*published("A=1"), "eval", f"{command} -w n2,gone true; rankenv status").ok()
    assert "  no word from gone\n" in status.stdout


def test_the_settings_for_launch_are_not_taken_for_the_hooks_own(lab):
    settings = {"RANKENV_SSH": "ssh -x", "RANKENV_FANOUT": "8"}
    result = lab.run("rankenv", "A=1", "srun", "printenv", *settings, env=settings).ok()
    assert result.stdout == "ssh -x\n8\n"


def test_a_fact_that_clush_lacks_is_an_error(lab):
    result = lab.run("rankenv", "--on", "rank=0", "A=1", "clush", "-w", "n2", "echo ran")
    assert (result.status, result.stdout) == (125, "") and "rank=0" in result.messages()[0], result


def test_transfers_logins_and_tunnels_are_left_alone(lab):
    lab.script("transfers", """set -e
        echo data >file
        scp file n2:/tmp/a; scp -O n2:/tmp/a b; rsync b n2:/tmp/c
        echo 'get /tmp/c d' | sftp -q -b - n2 >/dev/null
        git init -q --bare repository; git clone -q "n2:$PWD/repository" clone 2>/dev/null
        script -qc 'ssh n2' /dev/null <<<'echo "login ${A-none}" >login; exit' >/dev/null
        cat ~/login; rm ~/login
        ssh -W n3:22 n2 </dev/null | head -c 4; echo
        RANKENV_TICKET= ssh n2 'echo "off ${A-none}"'
        cat d
        rankenv status --json >status
        ssh -o ProxyCommand='ssh n2 -W %h:%p' n3 'echo "jump $A"'""")
    result = lab.run(*published("A=1"), "./transfers").ok()
    assert result.stdout == "login none\nSSH-\noff none\ndata\njump 1\n"
    assert json.loads(lab.read("status"))["launches"] == []


def test_commands_on_standard_input_get_the_map_or_do_not_run(lab):
    def run(ssh):
        return lab.run(*published("A=1"), "eval", ssh + " <<'END'\necho ${A-none}\nEND")
    refused = run("ssh n2")
    assert (refused.status, refused.stdout) == (125, "")
    assert "ssh HOST bash -s, or RANKENV_TICKET= ssh HOST" in refused.stderr
    assert run("ssh n2 bash -s").ok().stdout == "1\n"
    assert run("RANKENV_TICKET= ssh n2").ok().stdout.endswith("none\n")


def test_a_remote_command_never_runs_without_its_map(lab):
    result = lab.run(*published("--template", "X=$NOT_SET"), "ssh", "n2", "echo ran")
    assert (result.status, result.stdout) == (125, "")
    assert "n2" in result.messages()[0] and "NOT_SET" in result.messages()[0]


def test_a_host_without_rankenv_says_the_way_round(new_lab):
    lab = new_lab(2, slurm=False)
    lab.run("mount", "-t", "tmpfs", "none", "/usr/local/libexec", node="n2", user="root").ok()
    for shell in "bash", "tcsh", "fish":
        lab.run("usermod", "-s", f"/usr/bin/{shell}", "alice", user="root").ok()
        result = lab.run(*published("A=1"), "ssh", "n2", "echo ran")
        assert (result.status, result.stdout) == (125, "")
        assert "n2 has no" in result.stderr and "RANKENV_TICKET= ssh" in result.stderr
    result = lab.run(*published("A=1"), "sh", "-c", "RANKENV_TICKET= ssh n2 echo ran")
    assert result.stdout == "ran\n"
