#!/usr/bin/python3
"""Stands in for the parts of flux-core 0.88 that rankenv and its tests use.

`flux alloc -N NODES -n SLOTS [-g GPUS] COMMAND...` makes an instance of a lab's first nodes, which
`exec` reaches by ssh. FLUX_URI holds all that is known of it.

`flux run -N NODES -n TASKS [--env=-*] COMMAND...` runs all tasks on this machine.
Like Flux's job shell, each node runs the Lua plugins in FLUX_SHELL_RC_PATH for one task after
another, and starts each task with the environment that they leave. Like Flux's commands, it first
lets the Python plugins in FLUX_CLI_PLUGINPATH change the job.
"""

import argparse
import json
import os
import re
import runpy
import shlex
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
PMI_FOLDER = "/usr/lib/flux"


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
               "FLUX_JOB_NNODES": str(options.N), "FLUX_JOB_ID": f"ƒ{os.getpid()}"}
    libraries = ":".join(filter(None, [PMI_FOLDER, job_env.get("LD_LIBRARY_PATH")]))
    folders = filter(None, job_env.get("FLUX_SHELL_RC_PATH", "").split(":"))
    given: dict[str, object] = {
        "plugins": [str(path) for folder in folders for path in Path(folder).glob("*.lua")],
        "info": {"rank": node, "size": options.N,
                 "jobspec": {"tasks": [{"command": options.command}]}},
        "rankinfo": {"ntasks": share}, "job_env": job_env}
    tasks = []
    for local in range(share):
        given["task_env"] = {**job_env, "FLUX_TASK_RANK": str(node * share + local),
                             "FLUX_TASK_LOCAL_ID": str(local), "LD_LIBRARY_PATH": libraries,
                             "FLUX_PMI_LIBRARY_PATH": f"{PMI_FOLDER}/libpmi.so"}
        code = "".join(f"local {name} = {lua(value)}\n" for name, value in given.items()) + SHELL
        shell = subprocess.run(["/usr/bin/lua5.4", "-"], input=code.encode(),
                               env={"LC_ALL": "C"}, stdout=subprocess.PIPE)
        if shell.returncode:
            return 1
        entries = [entry.partition(b"=") for entry in shell.stdout.split(b"\0")[:-1]]
        tasks.append(subprocess.Popen(options.command, env={n: v for n, _, v in entries}))
    return max(task.wait() for task in tasks)


def read_job_options(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("-N", type=int, default=1)
    parser.add_argument("-n", type=int, required=True)
    parser.add_argument("-g", type=int, default=0)
    parser.add_argument("--env", choices=["-*"])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    return parser.parse_args(words)


def run(words: list[str]) -> int:
    options = read_job_options(words)
    options.environment = job_environment(options)
    with ThreadPoolExecutor(options.N) as nodes:
        return max(nodes.map(run_node, range(options.N), [options] * options.N))


def alloc(words: list[str]) -> int:
    """As the first broker does, it has no FLUX_URI of the new instance, and ends with it."""
    options = read_job_options(words)
    cores = options.n // options.N
    Path("/proc/self/comm").write_text("flux-broker-0")
    uri = f"local:///tmp/flux-{os.getpid()}-{options.N}-{cores}-{options.g * cores}/local-0"
    gpus = ",".join(map(str, range(options.g * cores))) or "-1"
    return subprocess.call(options.command,
                           env={**os.environ, "FLUX_URI": uri, "CUDA_VISIBLE_DEVICES": gpus})


def instance() -> list[int]:
    """Its nodes, and the cores and GPUs of each."""
    found = re.search(r"-(\d+)-(\d+)-(\d+)/local-", os.environ["FLUX_URI"])
    if not found:
        sys.exit("flux: ERROR: Unable to connect to Flux: No such file or directory")
    return [int(number) for number in found.groups()]


def print_resources(nodes: int, cores: int, gpus: int) -> int:
    """The nodes' GPUs are numbered on from one to the next, so that a test can tell them apart."""
    def ids(first: int, count: int) -> str:
        return f"{first}-{first + count - 1}" if count > 1 else str(first)

    entries: list[object] = [{"rank": ids(0, nodes), "children": {"core": ids(0, cores)}}]
    if gpus:
        entries = [{"rank": str(node),
                    "children": {"core": ids(0, cores), "gpu": ids(node * gpus, gpus)}}
                   for node in range(nodes)]
    hosts = f"n[1-{nodes}]" if nodes > 1 else "n1"
    print(json.dumps({"version": 1, "execution": {"R_lite": entries, "nodelist": [hosts]}}))
    return 0


def execute(words: list[str]) -> int:
    """The command gets our environment with that node's FLUX_URI. Its output is held back."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--quiet", action="store_true")
    parser.add_argument("--dir", required=True)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args(words)
    assert options.rank < instance()[0]
    uri = re.sub(r"\d+$", str(options.rank), os.environ["FLUX_URI"])
    settings = [f"{name}={value}" for name, value in {**os.environ, "FLUX_URI": uri}.items()]
    remote = shlex.join(["exec", "env", "-i", "-C", options.dir, *settings, *options.command])
    ended = subprocess.run(["/usr/bin/ssh", f"n{options.rank + 1}", remote], env={"LC_ALL": "C"},
                           stdout=subprocess.PIPE)
    sys.stdout.buffer.write(ended.stdout)
    return ended.returncode


def main() -> int:
    words = sys.argv[1:]
    if words == ["getattr", "security.owner"]:
        instance()
        print(os.stat(f"/proc/{os.environ['FLUX_URI'].split('-')[1]}").st_uid)
        return 0
    if words == ["resource", "R", "--states=up"]:
        return print_resources(*instance())
    if words == ["job", "info", os.environ.get("FLUX_JOB_ID"), "R"]:
        nodes = int(os.environ["FLUX_JOB_NNODES"])
        return print_resources(nodes, int(os.environ["FLUX_JOB_SIZE"]) // nodes, 0)
    return {"run": run, "alloc": alloc, "exec": execute}[words[0]](words[1:])


if __name__ == "__main__":
    sys.exit(main())
