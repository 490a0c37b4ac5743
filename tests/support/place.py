"""A place where a test runs commands: what this machine and a lab have in common."""

import itertools
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Union

from support.build import Build
from support.probe import Probe
from support.process import TIME_LIMIT, Job, Result, Word


class Place(ABC):
    folder: str  # the test's own working directory, as its commands know it

    def __init__(self, build: Build):
        self.build = build
        self._jobs: list[Job] = []
        self._numbers = itertools.count(1)

    @abstractmethod
    def path(self, name: str) -> Path:
        """How the test reaches the file that its commands know as `name`."""

    @abstractmethod
    def start(self, *argv: Word, **options: Any) -> Job:
        """Starts a command in the test's folder. `env` adds to a clean environment."""

    def run(self, *argv: Word, timeout: float = TIME_LIMIT, **options: Any) -> Result:
        return self.start(*argv, **options).wait(timeout)

    def sh(self, script: str, *arguments: Word, **options: Any) -> Result:
        """Runs bash code, in which `arguments` are "$@"."""
        return self.run("bash", "-c", script, "bash", *arguments, **options)

    def write(self, name: str, content: Union[str, bytes], mode: int = 0o644) -> str:
        """Returns the absolute path that commands know the file by."""
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(content))
        path.chmod(mode)
        return os.path.join(self.folder, name)

    def script(self, name: str, code: str) -> str:
        return self.write(name, f"#!/bin/bash\n{code}\n", 0o755)

    def read(self, name: str) -> str:
        return os.fsdecode(self.path(name).read_bytes())

    def probe(self, **options: Any) -> Probe:
        name = f"{self.folder}/probe-{next(self._numbers)}"
        return Probe(self.path(name), name, **options)

    def end_jobs(self) -> None:
        while self._jobs:
            self._jobs.pop().kill()


class Local(Place):
    """This machine, as the user who runs the tests, with the build tree first in PATH."""

    def __init__(self, build: Build, folder: Path):
        super().__init__(build)
        self.folder = str(folder)
        self.path("home").mkdir()
        self.env = {"PATH": f"{build.bin}:{build.test_programs}:/usr/bin:/bin",
                    "HOME": f"{folder}/home", "LANG": "C.UTF-8"}

    def path(self, name: str) -> Path:
        return Path(self.folder, name)

    def start(self, *argv: Word, **options: Any) -> Job:
        env = {**self.env, **options.pop("env", {})}
        self._jobs.append(Job(argv, env=env, cwd=self.path(options.pop("cwd", ".")), **options))
        return self._jobs[-1]
