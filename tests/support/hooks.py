"""What the tests of launchers' hooks share."""

from support.build import SOURCE
from support.place import Place
from support.probe import Rank
from support.values import VALUES, assignments, wrong_names

# Rules that go wrong visibly when a map applies twice, or one rank's values reach another.
ONCE = ["--prepend", "P=map", "--on", "rank=0", "FIRST=yes", "--on", "all"]
ALL_RULES = [*assignments(VALUES), *ONCE]

# Debian's torchrun fails without the last four words.
TORCH_OPTIONS = ["--monitor_interval", "0.1", "--redirects", "1", "--tee", "1"]


def hosts(ranks: list[Rank]) -> list[str]:
    return [rank.host for rank in ranks]


def facts(ranks: list[Rank], *names: str) -> list[str]:
    """For each rank, those facts joined by spaces, with "?" for one that it lacks."""
    return [" ".join(rank.env.get(f"RANKENV_{name}", "?") for name in names) for rank in ranks]


def assert_once(ranks: list[Rank], prepended: str = "map") -> None:
    assert [rank.env.get("P") for rank in ranks] == [prepended] * len(ranks)
    assert [rank.env.get("FIRST") for rank in ranks] == [
        "yes" if number == "0" else None for number in facts(ranks, "RANK")]


def assert_all_rules(ranks: list[Rank]) -> None:
    assert [wrong_names(rank.env, VALUES) for rank in ranks] == [[]] * len(ranks)
    assert_once(ranks)


def published(*rules: str) -> list[str]:
    """The words before a command that runs in a shell where these rules are published."""
    code = 'eval "$(rankenv publish "${@:2:$1}")" && "${@:$1+2}"'
    return ["bash", "-c", code, "bash", str(len(rules)), *rules]


def carrier(how: str, rules: list[str]) -> list[str]:
    """The words before a command, by "run" or by "publish"."""
    return published(*rules) if how == "publish" else ["rankenv", *rules]


def install_standin(place: Place, source: str, name: str) -> str:
    return place.write(f"standins/{name}", (SOURCE / "tests/standins" / source).read_text(), 0o755)
