"""What the tests of packages and tarballs share."""

from pathlib import Path
from typing import Sequence, Union

from support import launchers
from support.lab import Lab
from support.values import VALUES, assignments, wrong_names

BUILD_TIME = 900


def hide(lab: Lab, *trees: Union[str, Path]) -> None:
    for node in lab.nodes:
        lab.sh('for tree; do [ ! -e "$tree" ] || mount -t tmpfs tmpfs "$tree" || exit; done',
               *trees, node=node, user="root").ok()


def assert_main_job(lab: Lab, rankenv: Sequence[str] = ("rankenv",),
                    names: tuple[str, ...] = launchers.MAIN) -> None:
    lab.shorten_linger()
    for launcher in launchers.installed(lab.build.mpi_root, names):
        probe = lab.probe(linger=launcher.linger)
        lab.run(*rankenv, *assignments(VALUES), *launcher.command(), *probe.command,
                env=launcher.env).ok()
        assert [wrong_names(rank.env, VALUES) for rank in probe.ranks()] == [[]] * 4, launcher.name
    probe = lab.probe()
    lab.run(*rankenv, "launch", "-H", "n1,n2", "--preset", "torch", *probe.command).ok()
    assert [rank.env["RANK"] for rank in probe.ranks()] == ["0", "1"]
    lab.assert_nothing_left()
