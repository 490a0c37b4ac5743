"""A plugin for flux run, submit and their like: puts rankenv's variables back into a job whose
--env or --env-remove has dropped them. Without them the job shell would never load the hook."""

import os
from typing import Any

from flux.cli.plugin import CLIPlugin  # type: ignore[import]

SHELL_PLUGINS = "FLUX_SHELL_RC_PATH"


class RankenvPlugin(CLIPlugin):  # type: ignore[misc]
    def modify_jobspec(self, args: Any, jobspec: Any) -> None:
        env = dict(jobspec.environment or {})
        for name, value in os.environ.items():
            if name.startswith("RANKENV_"):
                env.setdefault(name, value)
        ours = os.path.dirname(__file__)
        folders = [folder for folder in env.get(SHELL_PLUGINS, "").split(":") if folder]
        if ours not in folders:
            env[SHELL_PLUGINS] = ":".join([*folders, ours])
        # A batch script is no rank, so no hook gives it the shim.
        env.setdefault("LD_AUDIT", os.path.join(os.path.dirname(ours), "rankenv-shim.so"))
        jobspec.environment = env
