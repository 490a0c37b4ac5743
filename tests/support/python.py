"""Running code that uses the Python package, and the frameworks that no script installs."""

import os
from typing import Any

import pytest

from support.place import Place
from support.process import Job

PYTHON = "/usr/bin/python3"
LAB_ENV = {"PYTHONPATH": "/usr/local/share/rankenv/python"}


def start_python(place: Place, code: str, *arguments: str, package: str = LAB_ENV["PYTHONPATH"],
                 **options: Any) -> Job:
    """Runs `code` after the usual imports. Any warning is an error."""
    script = place.write("script.py", f"import os, subprocess, sys\nimport rankenv\n{code}\n")
    env = {"PYTHONPATH": package, **options.pop("env", {})}
    return place.start(PYTHON, "-B", "-W", "error", script, *arguments, env=env, **options)


def needs_command(variable: str) -> list[pytest.MarkDecorator]:
    """The marks of a test that runs only where `variable` holds the path of a command."""
    if os.environ.get(variable):
        return []
    return [pytest.mark.optional, pytest.mark.skip(reason=f"{variable} names no command")]
