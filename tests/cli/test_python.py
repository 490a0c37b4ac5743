"""The Python package on this machine. `rankenv exec` is the rank."""

import os
import random
import shutil
import signal

import pytest

from support.build import SOURCE
from support.process import wait_for
from support.python import PYTHON, start_python
from support.values import VALUES, wrong_names

RANK = "subprocess.run(['rankenv', 'exec', *sys.argv[1:]], env=env, check=True)"


@pytest.fixture
def python(local, build):
    package = str(build.path / "share/rankenv/python")
    return lambda *arguments, **options: start_python(local, *arguments, package=package, **options)


def maps(local):
    return local.run("rankenv", "list", "--names").ok().stdout.split()


@pytest.mark.parametrize("locale", ["C.UTF-8", "POSIX"])
def test_any_bytes_arrive(local, python, locale):
    chance = random.Random(1)
    pieces = [bytes([byte]) for byte in range(1, 256) if byte != ord("=")]
    pieces += [text.encode() for text in "\u00a0\u2028\ufeff\u201c日$'\"\\ #;\n"] * 20
    values = {os.fsencode(name): os.fsencode(value) for name, value in VALUES.items()}
    values |= {word: word for word in (b"export", b"role", b"set", b"a:", b"a+", b"a//", b"--a")}
    for _ in range(1000):
        name, value = (b"".join(chance.choices(pieces, k=chance.randint(1, 5))) for _ in "12")
        values[name] = value
    probe = local.probe(static=True)
    result = python(f"with rankenv.published({values!a}) as env: {RANK}", *probe.command,
                    env={"LC_ALL": locale}).wait().ok()
    assert result.stderr == ""
    expected = {os.fsdecode(name): os.fsdecode(value) for name, value in values.items()}
    assert wrong_names(probe.ranks(1)[0].env, expected) == []


def test_rules_and_the_callers_environment(local, python):
    local.write("more.env", "FILE=1")
    probe = local.probe()
    python(f"""
import pathlib
rules = rankenv.Map({{"PORT": 1234}}).rule("prepend", "LIST", pathlib.Path("/a b"))
rules.rule("template", "LOG", "$LIST.$RANKENV_RANK").rule("file", "more.env").rule("unset", "GO*")
rules.rule("on", "rank=1").set("PORT", 1)
before = dict(os.environ)
own = {{**before, "LIST": "/c", "GONE": "", "BASH_FUNC_f%%": "() {{ :\\n}}"}}
with rankenv.published(rules, env=own) as env:
    assert "PORT" not in env and "RANKENV_TICKET" not in own and os.environ == before
    assert env["BASH_FUNC_f%%"] == own["BASH_FUNC_f%%"]
    {RANK}""", *probe.command).wait().ok()
    expected = {"PORT": "1234", "LIST": "/a b:/c", "LOG": "/a b:/c.0", "FILE": "1",
                "GONE": None}
    assert wrong_names(probe.ranks(1)[0].env, expected) == []


@pytest.mark.parametrize("call, error", [
    ("published({'A': None})", "TypeError: the value of A must be text"),
    ("published({'A': 'x\\0'})", "ValueError: the value of A has a NUL"),
    ("published({'A=B': ''})", "ValueError: a variable's name"),
    ("published(rankenv.Map().rule('set A=1\\n'))", "ValueError: 'set A=1"),
    ("published(rankenv.Map().rule('preset', 'torc'))", "Error: stdin:1: unknown preset 'torc'"),
    ("published({'A': 'x' * 200000})", "128 KiB"),
    ("published({'A': 'x' * 20000000})", "16 MiB"),
    ("published({'A': 1}, transport='pigeon')", "Error: --transport is auto, tcp or pmix"),
    ("published({'A': 1})", "Error: no rank took the map"),
])
def test_errors(python, call, error):
    result = python(f"with rankenv.{call}: pass").wait()
    assert result.status == 1
    assert error in result.stderr.splitlines()[-1]


def test_missing_program(python):
    result = python("with rankenv.published({}): pass", env={"PATH": "/nowhere"}).wait()
    assert "Error: the rankenv program is not in PATH" in result.stderr


def test_map_ends_with_the_block(python):
    result = python("""
def count():
    return len(subprocess.check_output(["rankenv", "list", "--names"]).split())
with rankenv.published({}, allow_missing=True) as outer:
    try:
        with rankenv.published({"A": 1}, env=outer):
            print(count())
            raise KeyError
    except KeyError:
        print(count())
print(count())""").wait().ok()
    assert result.stdout.split() == ["2", "1", "0"]


def test_map_survives_ctrl_c_and_forks_but_not_the_process(local, python):
    job = python("""
import signal, time, warnings
warnings.simplefilter("ignore", DeprecationWarning)
assert os.getpgrp() == os.getpid()
signal.signal(signal.SIGINT, lambda *_: None)
with rankenv.published({"TOKEN": "hunter" + "2"}) as env:
    os.killpg(0, signal.SIGINT)
    if os.fork() == 0:
        sys.exit()
    os.wait()
    if os.fork():
        subprocess.run(["rankenv", "exec", "printenv", "TOKEN"], env=env, check=True)
    time.sleep(600)""")
    wait_for(lambda: job.stdout or not job.running(), "the rank")
    assert job.stdout == "hunter2\n"
    assert len(maps(local)) == 1
    assert [each for each in local.processes() if "hunter2" in " ".join(each.argv)] == []
    job.signal(signal.SIGKILL)
    wait_for(lambda: not maps(local), "the map to end")
    wait_for(lambda: len(local.processes("python")) == 1, "only the forked child to be left")


def test_pip_installs_it(local):
    shutil.copytree(SOURCE / "client/integrations", local.path("source"))
    local.run(PYTHON, "-m", "pip", "install", "--no-build-isolation", "--no-index", "--no-compile",
              "--target=site", "./source").ok()
    version = local.run("rankenv", "--version").ok().stdout.split()[1]
    assert "Requires-Dist" not in local.read(f"site/rankenv-{version}.dist-info/METADATA")
    assert local.path("site/rankenv/py.typed").exists()
    code = "import rankenv.reframe, rankenv.sisyphus\nwith rankenv.published({'A': 1}) as env:"
    job = start_python(local, code + RANK, "printenv", "A", package="site")
    assert job.wait().ok().stdout == "1\n"
