"""The versions of this system's own Open MPI, PMIx and PyTorch, for tests that depend on them.

Each is a tuple such as (5, 0, 7), and empty if the package is missing.
"""

import re
import subprocess
from importlib import metadata
from typing import TypeVar

T = TypeVar("T")


def version_of(package: str) -> tuple[int, ...]:
    text = subprocess.run(["pkg-config", "--modversion", package], capture_output=True,
                          text=True).stdout
    return tuple(int(number) for number in re.findall(r"\d+", text)[:3])


OPEN_MPI = version_of("ompi")
PMIX = version_of("pmix")

# From version 5, Open MPI starts its ranks with PRRTE.
HAS_ORTE = OPEN_MPI < (5,)
# Debian 13's crashes on `mpirun a : b` and hangs in a second MPI_Comm_spawn, also without rankenv.
PRRTE_IS_FAULTY = OPEN_MPI == (5, 0, 7)
# Debian 13's was built without libuv, and its torchrun starts no worker, also without rankenv.
TORCHRUN_IS_FAULTY = any(package.version == "2.6.0+debian"
                         for package in metadata.distributions(name="torch"))


def cases_if(condition: bool, *cases: T) -> tuple[T, ...]:
    """For parametrize. A case that this system can't have is left out, since a skip fails in CI."""
    return cases if condition else ()
