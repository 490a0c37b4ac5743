#!/usr/bin/python3 -S
"""A stand-in for `enroot start`, which no registry has. It does what Enroot 4.1 was seen to.

It enters new user and mount namespaces, makes the mount points that it is asked for, and closes all
descriptors but the first three. The command gets only the image's /etc/environment and --env. A
login shell runs the command script: the one from --rc, or else the image's /etc/rc.
"""

import ctypes
import getopt
import os
import sys
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNS = 0x10000000, 0x20000
MS_BIND, MS_REC, MNT_DETACH = 0x1000, 0x4000, 2
libc = ctypes.CDLL(None, use_errno=True)


def check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def bind(source: str, target: str) -> None:
    os.makedirs(target, exist_ok=True)
    check(libc.mount(os.fsencode(source), os.fsencode(target), None, MS_BIND | MS_REC, None))


def enter(root: str, mounts: list[str], as_root: bool) -> None:
    uid, gid = os.getuid(), os.getgid()
    check(libc.unshare(CLONE_NEWUSER | CLONE_NEWNS))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{0 if as_root else uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{0 if as_root else gid} {gid} 1")
    bind(root, root)
    for mount in ["/proc:/proc", "/sys:/sys", "/dev:/dev", *mounts]:
        source, target = mount.split(":")[:2]
        bind(source, root + target)
    os.chdir(root)
    check(libc.pivot_root(b".", b"."))
    check(libc.umount2(b".", MNT_DETACH))


def main() -> None:
    assert sys.argv[1] == "start"
    options, (name, *command) = getopt.getopt(sys.argv[2:], "rm:e:",
                                              ["root", "mount=", "env=", "rc="])

    def values(*names: str) -> list[str]:
        return [value for option, value in options if option in names]

    root = f"{os.environ['ENROOT_DATA_PATH']}/{name}"
    entries = Path(root, "etc/environment").read_text().splitlines() + values("-e", "--env")
    env = {key: value if equals else os.environ.get(key, "")
           for key, equals, value in (entry.partition("=") for entry in entries)}
    own_script = [Path(path).read_bytes() for path in values("--rc")]
    enter(root, values("-m", "--mount"), bool(values("-r", "--root")))
    os.closerange(3, 1024)
    script = "/etc/rc"
    if own_script:
        copy = os.memfd_create("rc", 0)
        os.write(copy, own_script[-1])
        script = f"/proc/self/fd/{copy}"
    os.execve("/bin/sh", ["-sh", script, *command], env)


main()
