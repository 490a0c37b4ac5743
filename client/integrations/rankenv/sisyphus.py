"""Gives a Sisyphus job an environment that is kept in a map file in the job's folder.

    rankenv.sisyphus.environment(job).set_env("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")

The worker takes the map before it runs a task, and every launcher that the task starts carries it.
Nothing here enters the job's hash.
"""

from __future__ import annotations

import atexit
import contextlib
import glob
import hashlib
import logging
import os
import re
import tempfile
from pathlib import Path
from typing import Any, Iterable, Mapping

from ._map import Map
from ._publication import Publication

FILE_NAME = "rankenv.env"

_HEADER = b"""\
# This job's environment; see rankenv-map(5). Once you edit this file, it is used in place of what
# the recipe says. Delete it to go back.
# from the recipe: %s
"""
# As in Sisyphus itself, templates don't see what the job's other settings do.
_PREAMBLE = b"""\
# rankenv-map 2
templates original
"""
_DIGEST = re.compile(rb"^# from the recipe: (\w+)\n", re.MULTILINE)


def _digest(rules: bytes) -> bytes:
    return hashlib.sha256(rules).hexdigest()[:16].encode()


def _text_of(rules: bytes) -> bytes:
    return _HEADER % _digest(rules) + _PREAMBLE + rules


def _is_edited(text: bytes) -> bool:
    """A file of version 1 has no preamble."""
    rules = _DIGEST.split(text, maxsplit=1)[-1].replace(_PREAMBLE, b"", 1)
    return text not in (_text_of(rules), _HEADER % _digest(rules) + rules)


def _recover_file(path: str) -> None:
    """Clearing an error moves the job's folder aside, and a person's edits with it."""
    pattern = os.path.join(glob.escape(os.path.dirname(path)) + ".cleared.*", FILE_NAME)
    for aside in sorted(glob.glob(pattern), reverse=True):
        with contextlib.suppress(FileNotFoundError):  # another task of the job was quicker
            if not os.path.exists(path):
                _replace_file(path, Path(aside).read_bytes())
            os.rename(aside, aside + ".old")


def _replace_file(path: str, text: bytes) -> None:
    """At once, because the tasks of one job may start together."""
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as file:
        file.write(text)
    os.replace(file.name, path)


class Environment:
    """Stands in for the job's own EnvironmentModifier, so Job.set_env comes here too."""

    def __init__(self, job: Any) -> None:
        own = job._sis_environment
        self._job = job
        self.cleanup_env: bool = own.cleanup_env
        self._kept: set[str] = set(own.keep_vars)
        self._variables: dict[str, tuple[object, bool]] = {}
        self.set(own.set_vars)
        for name, value in own.set_vars_verbatim.items():
            self.set_env(name, value)

    def set_env(self, name: str, value: object, *, template: bool = False) -> Environment:
        """Sets a variable: verbatim, or with $VAR and ${RANKENV_RANK} expanded for each rank."""
        Map({name: value if isinstance(value, (str, bytes)) else ""})  # fails in the recipe
        self._variables[name] = (value, template)
        return self

    def keep(self, names: str | Iterable[str]) -> Environment:
        """Spares these names, or globs, when the environment is cleaned."""
        self._kept.update([names] if isinstance(names, str) else names)
        return self

    def set(self, names: str | Mapping[str, object], value: object = None) -> None:
        for name, each in ({names: value} if isinstance(names, str) else names).items():
            self.set_env(name, each, template=isinstance(each, str))

    def set_verbatim(self, name: str, value: object) -> None:
        self.set_env(name, value)

    def _rules(self) -> bytes:
        rules = Map()
        if self.cleanup_env:
            rules.rule("clean")
            for name in sorted(self._kept):
                rules.rule("keep", name)
        for name, (value, template) in self._variables.items():
            # Only now, in the worker, do Sisyphus's paths and variables have their values.
            text = value if isinstance(value, bytes) else os.fsencode(str(value))
            if template and b"$" in text:
                rules.rule("template", name, text)
            else:
                rules.set(name, text)
        return rules.to_bytes()

    def _settle_file(self) -> str:
        path = os.path.abspath(os.path.join(self._job._sis_path(), FILE_NAME))
        rules = self._rules()
        _recover_file(path)
        text = Path(path).read_bytes() if os.path.exists(path) else None
        if text is None or not _is_edited(text):
            _replace_file(path, _text_of(rules))
        elif _digest(rules) not in _DIGEST.findall(text):
            logging.warning("%s was edited, so the recipe's changes to it are left out", path)
        return path

    def modify_environment(self) -> None:
        """The worker calls this before it runs a task."""
        publication = Publication(b"", ["--allow-missing", f"--file={self._settle_file()}"],
                                  as_rank=True)
        atexit.register(publication.end)
        os.environ.clear()
        os.environ.update(publication.env)


def environment(job: Any, *, clean: bool | None = None) -> Environment:
    """The job's environment. `clean` overrides the setting CLEANUP_ENVIRONMENT for this job."""
    if not isinstance(job._sis_environment, Environment):
        job._sis_environment = Environment(job)
    found: Environment = job._sis_environment
    if clean is not None:
        found.cleanup_env = clean
    return found
