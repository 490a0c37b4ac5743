#!/usr/bin/python3
"""Stands in for IBM's jsrun: reads an Explicit Resource File, and starts its ranks over ssh.

It takes only what rankenv is known to write, so that a slip is an error. Ranks inherit the
environment, as under the real one, and get their CPUs and --smpiargs in STANDIN_* variables.
"""

import argparse
import os
import pickle
import re
import subprocess
import sys
from dataclasses import dataclass

SETTINGS = ["overlapping_rs: allow", "cpu_index_using: logical"]
APP = re.compile(r"app (\d+): (.+)")
RANK = re.compile(r"rank: (\d+): \{ hostname: (\S+); cpu: \{(\d+-\d+)\} ; gpu: \* ; mem: \* \}"
                  r"(?: : app (\d+))?")
REMOTE = ("/usr/bin/python3 -S -c 'import os, pickle, sys;"
          "folder, argv, env = pickle.load(sys.stdin.buffer);"
          "os.chdir(folder); os.execvpe(argv[0], argv, env)'")


@dataclass
class Rank:
    host: str
    cpus: str
    argv: list[str]


def read_erf(path: str, command: list[str]) -> list[Rank]:
    with open(path) as file:
        lines = file.read().splitlines()
    assert lines[:2] == SETTINGS
    apps, ranks = {}, list[Rank]()
    for line in lines[2:]:
        if app := APP.fullmatch(line):
            apps[app[1]] = app[2].split()
            continue
        rank = RANK.fullmatch(line)
        assert rank and int(rank[1]) == len(ranks), line
        ranks.append(Rank(rank[2], rank[3], apps[rank[4]] if rank[4] else command))
    assert bool(apps) != bool(command)
    return ranks


def start(ranks: list[Rank], number: int, options: argparse.Namespace) -> subprocess.Popen[bytes]:
    hosts, rank = [rank.host for rank in ranks], ranks[number]
    facts = {"RANK": number, "SIZE": len(ranks), "LOCAL_RANK": hosts[:number].count(rank.host),
             "LOCAL_SIZE": hosts.count(rank.host)}
    env = {**os.environ, **{f"JSM_NAMESPACE_{name}": str(value) for name, value in facts.items()},
           "PMIX_RANK": str(number), "PMIX_NAMESPACE": str(os.getpid()),
           "STANDIN_CPUS": rank.cpus, "STANDIN_SMPIARGS": options.smpiargs}
    process = subprocess.Popen(["/usr/bin/ssh", rank.host, REMOTE], stdin=subprocess.PIPE,
                               stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdin
    process.stdin.write(pickle.dumps((options.chdir, rank.argv, env)))
    process.stdin.flush()
    return process


def main() -> int:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--erf_input", required=True)
    parser.add_argument("--chdir", default=os.getcwd())
    parser.add_argument("--stdio_mode", choices=["collected", "prepended", "individual"])
    parser.add_argument("--stdio_stdout", default="/dev/stdout")
    parser.add_argument("--stdio_stderr", default="/dev/stderr")
    parser.add_argument("--smpiargs", default="")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    # argparse would take a value such as -gpu for an option.
    options = parser.parse_args("\0".join(sys.argv[1:]).replace("--smpiargs\0", "--smpiargs=")
                                .split("\0"))
    ranks = read_erf(options.erf_input, options.command)
    processes = [start(ranks, number, options) for number in range(len(ranks))]
    for number, process in enumerate(processes):
        label = f"{number}: ".encode() if options.stdio_mode == "prepended" else b""
        for path, text in zip((options.stdio_stdout, options.stdio_stderr), process.communicate()):
            if options.stdio_mode == "individual":
                path = path.replace("%t", str(number)).replace("%h", ranks[number].host)
            with open(path, "ab") as file:
                file.writelines(label + line for line in text.splitlines(keepends=True))
    return max(process.returncode for process in processes)


if __name__ == "__main__":
    sys.exit(main())
