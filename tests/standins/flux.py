#!/usr/bin/python3
"""Stands in for `flux run -N NODES -n TASKS [--env=-*] COMMAND...`, on this machine alone.

Like Flux's job shell, each node runs the Lua plugins in FLUX_SHELL_RC_PATH for one task after
another, and starts each task with the environment that they leave. Like Flux's commands, it first
lets the Python plugins in FLUX_CLI_PLUGINPATH change the job.
"""

import argparse
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType, SimpleNamespace

# The part of the shell's Lua interface that flux-shell-initrc(5) documents and rankenv uses.
SHELL = """
local handlers = {}
plugin = { register = function(new)
    for _, handler in ipairs(new.handlers) do handlers[#handlers + 1] = handler end
end }
shell = {
    info = info, rankinfo = rankinfo, options = {},
    getenv = function(name) if name then return job_env[name] end return job_env end,
    die = function(text) io.stderr:write("flux-shell: FATAL: ", text, "\\n") os.exit(1) end,
}
task = {
    getenv = function(name) return task_env[name] end,
    setenv = function(name, value) task_env[name] = value return true end,
    unsetenv = function(name) task_env[name] = nil end,
}
for _, path in ipairs(plugins) do dofile(path) end
for _, handler in ipairs(handlers) do
    if handler.topic == "task.init" then handler.fn() end
end
for name, value in pairs(task_env) do io.write(name, "=", value, "\\0") end
"""


def lua(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"[{lua(key)}]={lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(lua, value)) + "}"
    if isinstance(value, str):
        return '"' + "".join(f"\\{byte:03}" for byte in os.fsencode(value)) + '"'
    return str(value)


def job_environment(options: argparse.Namespace) -> dict[str, str]:
    jobspec = SimpleNamespace(environment={} if options.env == "-*" else dict(os.environ))
    base = type("CLIPlugin", (), {})
    sys.modules["flux.cli.plugin"] = ModuleType("plugin")
    vars(sys.modules["flux.cli.plugin"])["CLIPlugin"] = base
    for folder in filter(None, os.environ.get("FLUX_CLI_PLUGINPATH", "").split(":")):
        for path in Path(folder).glob("*.py"):
            for entry in runpy.run_path(str(path)).values():
                if isinstance(entry, type) and base in entry.__bases__:
                    entry().modify_jobspec(options, jobspec)
    return dict(jobspec.environment)


def run_node(node: int, options: argparse.Namespace) -> int:
    share = options.n // options.N
    job_env = {**options.environment, "FLUX_JOB_SIZE": str(options.n),
               "FLUX_JOB_ID": f"ƒ{os.getpid()}"}
    folders = filter(None, job_env.get("FLUX_SHELL_RC_PATH", "").split(":"))
    given: dict[str, object] = {
        "plugins": [str(path) for folder in folders for path in Path(folder).glob("*.lua")],
        "info": {"rank": node, "size": options.N,
                 "jobspec": {"tasks": [{"command": options.command}]}},
        "rankinfo": {"ntasks": share}, "job_env": job_env}
    tasks = []
    for local in range(share):
        given["task_env"] = {**job_env, "FLUX_TASK_RANK": str(node * share + local),
                             "FLUX_TASK_LOCAL_ID": str(local)}
        code = "".join(f"local {name} = {lua(value)}\n" for name, value in given.items()) + SHELL
        shell = subprocess.run(["/usr/bin/lua5.4", "-"], input=code.encode(),
                               env={"LC_ALL": "C"}, stdout=subprocess.PIPE)
        if shell.returncode:
            return 1
        entries = [entry.partition(b"=") for entry in shell.stdout.split(b"\0")[:-1]]
        tasks.append(subprocess.Popen(options.command, env={n: v for n, _, v in entries}))
    return max(task.wait() for task in tasks)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("-N", type=int, default=1)
    parser.add_argument("-n", type=int, required=True)
    parser.add_argument("--env", choices=["-*"])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    assert sys.argv[1] == "run"
    options = parser.parse_args(sys.argv[2:])
    options.environment = job_environment(options)
    with ThreadPoolExecutor(options.N) as nodes:
        return max(nodes.map(run_node, range(options.N), [options] * options.N))


if __name__ == "__main__":
    sys.exit(main())
