"""The man pages say all that the programs offer."""

import json
import re
import shutil
import subprocess

import pytest

from support.build import SOURCE

OPTION = r"(?<![\w-])--?[A-Za-z][\w-]*"


@pytest.fixture(scope="module")
def page(build):
    """page("rankenv.1") is its text as a reader sees it."""
    if not shutil.which("mandoc") or not shutil.which("scdoc"):
        pytest.skip("mandoc or scdoc is missing; run scripts/install-deps test")

    def render(name):
        path = build.path / f"share/man/man{name[-1]}/{name}"
        text = subprocess.run(["mandoc", "-Tascii", "-Owidth=900", "-Werror", path], check=True,
                              capture_output=True, text=True).stdout
        return re.sub(".\b", "", text)
    return render


def section(text, heading):
    """Up to the next heading or subheading."""
    found = re.search(rf"^ {{0,3}}{heading}\b.*\n((?: {{4,}}.*\n|\n)*)", text, re.MULTILINE)
    assert found, f"there is no section {heading}"
    return found[1]


def options(text, indent):
    """Those in the lines that begin with one."""
    lines = re.findall(rf"^ {{{indent}}}(-\S+(?: \S+)*)", text, re.MULTILINE)
    return set(re.findall(OPTION, " ".join(lines))) - {"-h", "--help"}


def test_verbs_and_their_options(local, page):
    manual = page("rankenv.1")
    overview = local.run("rankenv", "--help").ok().stdout
    verbs = re.findall(r"^  (\w+)  ", overview, re.MULTILINE)
    assert sorted(verbs) == sorted(re.findall(r"^   ([a-z]+)\b", manual, re.MULTILINE))
    for verb in verbs:
        own_help = local.run("rankenv", verb, "--help").ok().stdout.partition("\nRULES apply")[0]
        described = section(manual, verb) + section(manual, "up") * (verb == "launch")
        assert (verb, options(described, 7)) == (verb, options(own_help, 2))


def test_rules(local, page):
    offered = options(local.run("rankenv", "--help").ok().stdout, 2)
    assert "--template" in offered
    assert set(re.findall(OPTION, section(page("rankenv-map.5"), "RULES"))) == offered


def test_presets_and_built_in_lists(page):
    manual = page("rankenv-map.5")
    source = (SOURCE / "proto/map/builtin.c").read_text()
    for launcher in SOURCE.glob("client/launchers/**/*.c"):
        source += "".join(re.findall(r"^ {4}\.own_variables =[^}]*", launcher.read_text(), re.M))
    listed = re.findall(r"^ {11}(.*)", section(manual, "BUILT-IN LISTS"), re.MULTILINE)
    assert set(" ".join(listed).split()) == set(re.findall(r'"([A-Z0-9_*]+)"', source))
    presets = "".join(file.read_text() for file in SOURCE.glob("client/presets/*.env"))
    assert set(re.findall(r"^\w+ (\w+)=", presets, re.MULTILINE)) \
        <= set(re.findall(r"\w+", section(manual, "PRESETS")))


def keys(value):
    if isinstance(value, dict):
        return set(value).union(*(keys(value[key]) for key in value.keys() - {"metrics", "limits"}))
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


def test_json_keys(local, page):
    local.run("rankenv", "publish", "--name", "m", "A=\udcff").ok()
    local.run("rankenv", "exec", "--ticket", "m", "true").ok()
    described = set(re.findall(r"\w+", section(page("rankenv.1"), "JSON")))
    local.write("r", (SOURCE / "tests/cases/record-1").read_bytes())
    for command in ("list", "status m", "status --daemon", "explain m", "hosts n1",
                    "doctor --no-launchers", "diff r", "explain --from r"):
        printed = json.loads(local.run("rankenv", *command.split(), "--json").stdout)
        assert keys(printed) and keys(printed) - described == set()


def test_daemon(local, page):
    offered = options(local.run("rankenvd", "--help").ok().stdout, 2)
    assert options(section(page("rankenvd.8"), "OPTIONS"), 7) == offered

    manual = page("rankenvd.conf.5")
    example = local.write("rankenvd.conf", section(manual, "EXAMPLE"))
    local.run("rankenvd", "--check-config", "--config", example).ok()
    local.write("rankenvd.conf", "unknown = 1")
    refusal = local.run("rankenvd", "--check-config", "--config", example).stderr
    assert set(refusal.rpartition("there are ")[2].strip().split(", ")) \
        == set(re.findall(r"^ {7}(\w+) = ", section(manual, "SETTINGS"), re.MULTILINE))
