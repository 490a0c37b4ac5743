"""Our tables of the launchers' options agree with each launcher's own help."""

import re

import pytest

from support import launchers
from support.build import SOURCE
from support.system import HAS_ORTE


def table(path, name):
    """How many values each option takes."""
    source = (SOURCE / "client/launchers" / path).read_text()
    body = source.split(f"struct command_options {name} = {{")[1].split("};")[0]
    body = body.replace("AGENT_MCA_FLAGS", '"mca gmca prtemca"')
    lists = re.split(r"\.(?:flags|with_one|with_two) =", body)[1:]
    return {option: count for count, text in enumerate(lists)
            for option in "".join(re.findall(r'"([^"]*)"', text)).split()}


def help_of(local, name, *words):
    launcher = launchers.launchers(local.build.mpi_root)[name]
    if not launcher.installed():
        pytest.skip(f"{name} is not installed")
    result = local.run(launcher.program, *words, env=launcher.env)
    return result.stdout + result.stderr


def assert_agree(ours, theirs):
    assert len(theirs) > 25
    assert {option: ours.get(option) for option in theirs} == theirs


def test_srun(local):
    settings = local.write("slurm.conf", "ClusterName=x\nSlurmctldHost=localhost\n")
    text = local.run("srun", "--help", env={"SLURM_CONF": str(settings)}).ok().stdout
    rows = re.findall(r"^ {2,6}(?:-(\w),? +)?--([\w-]+)(=?)", text, re.MULTILINE)
    theirs = {name: len(equals) for _, name, equals in rows}
    # The help shows the first two without the value that they need, and bcast with one it may lack.
    theirs.update({"container": 1, "container-id": 1, "bcast": 0})
    assert_agree(table("slurm/srun.c", "srun_options"), theirs)
    source = (SOURCE / "client/launchers/slurm/srun.c").read_text()
    alone = re.search(r'FLAG_LETTERS "(\w+)"', source)[1] + "IkK"
    assert {letter for letter, name, _ in rows if letter and not theirs[name]} == set(alone)


def test_sbatch(local):
    settings = local.write("slurm.conf", "ClusterName=x\nSlurmctldHost=localhost\n")
    text = local.run("sbatch", "--help", env={"SLURM_CONF": str(settings)}).ok().stdout
    rows = re.findall(r"^ {2,6}(?:-(\w),? +)?--([\w-]+)(=?)", text, re.MULTILINE)
    # The help shows these without the value that they need.
    flags = {name for _, name, equals in rows if not equals} - {"container", "container-id",
                                                                "export", "wrap"}
    ours = set(table("slurm/sbatch.c", "sbatch_options"))
    assert len(flags) > 15 and ours & {name for _, name, _ in rows} == flags
    source = (SOURCE / "client/launchers/slurm/sbatch.c").read_text()
    alone = re.search(r'FLAG_LETTERS "(\w+)"', source)[1] + "k"
    assert {letter for letter, name, _ in rows if letter and name in flags} <= set(alone)


@pytest.mark.only_if(HAS_ORTE)
def test_open_mpi_4(local):
    text = help_of(local, "openmpi4", "--allow-run-as-root", "--help", "all")
    rows = re.findall(r"^ {0,3}(-[-|\w]+)((?: <arg\d>)*)", text, re.MULTILINE)
    # Only PRRTE's --dvm has a value. Here it starts no program.
    assert_agree(table("openmpi/agent.c", "agent_options"),
                 {name.lstrip("-"): values.count("<") for names, values in rows
                  for name in names.split("|") if names not in ("-h|--help", "-dvm|--dvm")})


@pytest.mark.parametrize("name", ["prterun", "prun"])
def test_prrte(local, name):
    """Its help is tables, whose first column wraps."""
    rows = re.split(r"^ *\+[-=+]+\+$", help_of(local, name, "--help"), flags=re.MULTILINE)
    cells = [" ".join(re.findall(r"^ *\| (.*?) *\|(?! \")(?= [^\"]|$)", row, re.MULTILINE))
             for row in rows]
    theirs = {}
    for cell in (re.sub(r"- +", "-", cell) for cell in cells if cell.startswith('"-')):
        if "--help" not in cell:
            # A cell may show its value with each spelling.
            values = max(spelling.count(" <") for spelling in cell.split('"'))
            theirs.update(dict.fromkeys(re.findall(r'"--?([\w-]+)', cell), values))
    assert_agree(table("openmpi/agent.c", "agent_options"), theirs)


@pytest.mark.parametrize("name", ["hydra4", "hydra5", "intel"])
def test_hydra(local, name):
    """Its help shows only some options' values, so the launcher is asked about the others."""
    ours = table("hydra/syntax.c", "hydra_options")
    rows = re.findall(r"^ +(-[-/\w]+)((?: [{<][^}>]*[}>])*)", help_of(local, name, "-help"), re.M)
    shown = {option.lstrip("-"): len(re.findall("[{<]", values)) for options, values in rows
             for option in options.split("/")}
    assert len(shown) > 25 and set(shown) <= set(ours)
    assert {option: ours[option] for option in shown if shown[option]} == {
        option: count for option, count in shown.items() if count}
    if name == "intel":
        return
    # As the last word, an option that needs a value fails before the program is missed. Hydra 4.2
    # crashes on a flag alone, and 4.0 on one after -n, so both ways are tried.
    unanswered = {"info", "envnone", "envall", "profile", "skip-launch-node"}
    for option in (option for option in shown.keys() - unanswered if not shown[option]):
        answers = (help_of(local, name, *before, f"-{option}") for before in ([], ["-n", "1"]))
        is_flag = any(re.search("Missing executable|No executable", text) for text in answers)
        assert (option, ours[option]) == (option, 0 if is_flag else 1)
