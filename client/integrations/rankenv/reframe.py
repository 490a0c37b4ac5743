"""Makes `self.job.launcher.env_vars` reach every rank, whichever launcher the site uses.

In the site's configuration:    "launcher": rankenv.reframe.backend("srun")
Or in a test, after setup:      self.job.launcher = rankenv.reframe.wrap(self.job.launcher)
"""

from __future__ import annotations

import functools
import os
import shlex
import tempfile
from typing import Any

from ._map import Map

# Their ranks get no hook, so each takes the map itself.
_WITHOUT_HOOK = ("alps", "lrun", "lrun-gpu")


def _write_map(variables: dict[str, str], folder: str) -> str:
    """A new file each time: a test may ask for several commands, with other variables in each."""
    text = Map(variables).to_bytes()
    descriptor, path = tempfile.mkstemp(prefix="rankenv-", suffix=".env", dir=folder)
    with os.fdopen(descriptor, "wb") as file:
        file.write(text)
    return os.path.abspath(path)


def _path_in_job(path: str, job: Any) -> str:
    """Shell code for the path at which the job's script finds this file of its stage folder."""
    if job.scheduler.registered_name != "ssh":
        return shlex.quote(path)
    # This scheduler runs a copy of the folder, whose name is not known yet. The script may have
    # left it by then, but bash keeps the script itself open as descriptor 255.
    return f'"$(dirname "$(readlink /proc/$$/fd/255)")"/{shlex.quote(os.path.basename(path))}'


def _run_command(launcher: Any, job: Any, base: Any) -> str:
    variables, launcher.env_vars = launcher.env_vars, {}
    try:
        command: str = base.run_command(launcher, job)
    finally:
        launcher.env_vars = variables
    if not variables:
        return command
    rules = f"-f {_path_in_job(_write_map(variables, job.workdir), job)} --"
    if base.is_local:
        return f"rankenv exec {rules} {command}"
    behind = " rankenv exec --" if base.registered_name in _WITHOUT_HOOK else ""
    return f"rankenv run {rules} {command}{behind}"


@functools.lru_cache(maxsize=None)
def _wrapping(base: Any) -> Any:
    class Launcher(base):  # type: ignore[misc]
        through_rankenv = True

        def __init__(self) -> None:
            super().__init__()
            self.env_vars: dict[str, str] = {}

        def run_command(self, job: Any) -> str:
            return _run_command(self, job, base)

    return Launcher


@functools.lru_cache(maxsize=None)
def backend(name: str) -> str:
    """Registers a backend that wraps the one called `name`, and returns the new one's name."""
    from reframe.core.backends import getlauncher, register_launcher  # type: ignore[import]

    base = getlauncher(name)
    launcher = _wrapping(base)
    register_launcher(f"rankenv+{name}", local=base.is_local)(launcher)
    # Tests select partitions by this name, as in "%launcher=srun", so the base's is to show.
    del launcher.registered_name
    return f"rankenv+{name}"


def wrap(launcher: Any) -> Any:
    """Returns a launcher like this one, with its options, whose env_vars go through rankenv."""
    if not getattr(launcher, "through_rankenv", False):
        base: Any = type(launcher)
        launcher.__class__ = _wrapping(base)
        launcher.env_vars = dict(getattr(launcher, "env_vars", {}))
    return launcher
