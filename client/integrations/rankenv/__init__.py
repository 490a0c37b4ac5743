"""env(1) for parallel jobs. This package drives the rankenv program, which must be in PATH.

    with rankenv.published({"MASTER_PORT": "1234"}) as env:
        subprocess.run(["srun", "python", "train.py"], env=env, check=True)
"""

from ._map import Map
from ._publication import Error, published

__all__ = ["Error", "Map", "published"]
