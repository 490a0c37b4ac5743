"""Map files expand as bash would have it, and those that rankenv wrote keep their values."""

import json
import random
import shutil

import pytest

from support.build import SOURCE
from support.values import wrong_names

RANK = {"HOME": "/home/u", "OLD": "/old", "EMPTY": "", "SPACED": " a  * "}


def environment(result):
    return dict(entry.split("=", 1) for entry in result.ok().stdout.split("\0")[:-1])


def read(local, path):
    return environment(local.run("rankenv", "exec", "-f", path, "/usr/bin/env", "-0", env=RANK))


class Writer:
    """Random assignments whose every reference has a value, and none of which reads itself."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = list(RANK)

    def reference(self, depth, quoted):
        pick = self.random.choice
        if depth > 2 or self.random.random() < 0.5:
            return pick(["${}/", "${{{}}}"]).format(pick(self.names))
        operand = self.inside_quotes(depth + 1) if quoted else self.word(depth + 1)
        return f"${{{pick([*self.names, 'UNSET'])}{pick([':-', '-', ':+', '+'])}{operand}}}"

    def inside_quotes(self, depth):
        texts = ["a b", "~/", "#", ";", "=", "\\$", '\\"', "\\\\", "\\`", "é", "&", "\\q"]
        texts += ["'", "\n", "}", "\\\n"] * (depth == 0)
        return "".join(self.reference(depth, True) if self.random.random() < 0.4
                       else self.random.choice(texts) for _ in range(self.random.randrange(4)))

    def word(self, depth):
        pick = self.random.choice
        parts = [lambda: pick(["a", "/b", "1,2", "x=y", "%h", "\\ ", "\\$", "\\\\", ":/c"]),
                 lambda: pick(["'$OLD'", "' ~ '", "'\"'", "'a'\\''b'", "$'\\t'"]),
                 lambda: f'"{self.inside_quotes(depth)}"', lambda: self.reference(depth, False),
                 lambda: ":~/d" if depth == 0 else "d"]
        start = pick(["", "", "~/"]) if depth == 0 else ""
        return start + "".join(pick(parts)() for _ in range(self.random.randrange(4)))

    def file(self, count):
        text = ""
        for number in range(count):
            word = self.word(0)
            # A line without export has only whole quotes in common with the readers of .env files.
            line = self.random.choice([
                f"export V{number}={word}", f"export W{number}=1 \\\n  V{number}={word}",
                f'V{number}="{self.inside_quotes(0)}"', f"V{number}=~/{self.reference(3, False)}"])
            text += line + self.random.choice(["\n", "  # it's $NO\n", f"; export V{number}\n"])
            self.names.append(f"V{number}")
        return text


@pytest.mark.parametrize("seed", range(12))
def test_bash_is_the_judge(local, seed):
    text = Writer(seed).file(60)
    path = local.write("random.env", text)
    expected = environment(local.sh('set -a; . "$1"; env -0', path, env=RANK))
    expected = {name: value for name, value in expected.items() if name[0] in "VW"}
    assert len(expected) >= 60
    local.run("rankenv", "explain", "-f", path, "--save", "saved.env", env=RANK).ok()
    for name in path, "saved.env":
        got = read(local, name)
        assert {name: got.get(name) for name in expected} == expected, text


FROZEN = {"DOLLAR": "$HOME ${HOME} $(date)", "TILDE": "~/a:~/b", "LINES": "a\n`b` $c",
          "QUOTE": "it's $HOME `date` $1 $$x \\", "ENDS": "C:\\dir\\", "SEMI": "a; export B",
          "PRICE": "5$", "T": "old.0$", "P": "$x"}


@pytest.mark.parametrize("path", sorted((SOURCE / "tests/cases").glob("mapfile-*/*")),
                         ids=lambda path: path.name)
def test_a_file_that_rankenv_wrote_keeps_its_values(local, path):
    shutil.copy(path, local.path(path.name))
    result = local.run("rankenv", "exec", "-f", f"{local.folder}/{path.name}", "env", "-0",
                       env={"OLD": "old"})
    assert wrong_names(environment(result), FROZEN) == []


@pytest.mark.parametrize("dump, form", [
    (["bash", "-c", "export -p"], "map"), (["dash", "-c", "export -p"], "map"),
    (["bash", "-c", "env; :"], "map"), (["bash", "-c", "env -0; :"], "env0")], ids=str)
def test_a_dump_of_a_task(local, dump, form):
    own = {"SLURM_PROCID": "3", "CUDA_VISIBLE_DEVICES": "3", "HOSTNAME": "n9"}
    text = local.run("rankenv", "A=it's $B `c` \\", "rankenv", "exec", *dump, env=own).ok().stdout
    result = local.run("rankenv", "explain", "--json", "--format", form, "-f", "-", stdin=text)
    decided = {each["name"]: each["value"] for each in json.loads(result.ok().stdout)["variables"]
               if each["file"]}
    assert decided.pop("A") == "it's $B `c` \\" and set(decided) == {"PATH", "HOME", "LANG"}
    line, = result.messages()
    assert all(name in line for name in ("SLURM_*", "CUDA_VISIBLE_DEVICES", "HOSTNAME"))


def test_a_file_of_comments_is_an_empty_map(local):
    assert local.run("rankenv", "explain", "-f", "-", stdin="# A=1\n").ok().stderr == ""


def test_the_publishing_shell_is_read_once_and_survives_an_edit(local):
    local.write("m.env", "OUT=$RUN/out\n")
    code = """eval "$(RUN=first rankenv publish -f m.env)"
              EDITOR='echo B=1 >>' rankenv edit
              rankenv exec printenv OUT B RUN; RUN=own rankenv exec printenv OUT"""
    assert local.sh(code).stdout == "first/out\n1\nown/out\n"


@pytest.mark.parametrize("text, verb, status, says", [
    ("A=$NO", ["touch", "ran"], 125, "m.env:1: A reads NO"),
    ("A=$NO", ["publish"], 0, "warning: a rank whose node lacks it won't start: m.env:1"),
    ("unset HOME\nA=$HOME", ["publish"], 125, "m.env:2: A reads HOME")])
def test_an_unset_name_is_told_on_the_head(local, text, verb, status, says):
    local.write("m.env", text)
    words = [*verb, "-f", "m.env"] if verb == ["publish"] else ["-f", "m.env", *verb]
    result = local.run("rankenv", *words)
    assert result.status == status and says in result.stderr
    assert not local.path("ran").exists()


def test_the_name_of_an_included_file_expands(local):
    local.write("home/common.env", "A=1")
    local.write("m.env", "file ~/common.env\nfile $HOME/common.env")
    assert local.run("rankenv", "-f", "m.env", "printenv", "A").ok().stdout == "1\n"
