"""Keeps a map published by keeping `rankenv run` running.

Its command is a helper that sends back its own environment, with the hooks on, and then waits on a
socket. So rankenv watches the launches as ever, and the map ends when our end of the socket closes,
however this process dies. The map goes in through stdin.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import weakref
from typing import IO, Any, Iterator, Mapping, Sequence

from ._map import Map, Text

_PREFIX = "rankenv: "

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_in_child() -> None:
    for each in _sockets:
        each.close()


os.register_at_fork(after_in_child=_close_in_child)


class Error(Exception):
    """rankenv refused the map, or some rank didn't take it."""


def _find_program() -> str:
    program = shutil.which("rankenv")
    if not program:
        raise Error("the rankenv program is not in PATH; install it, or load its module")
    return program


def _find_helper(program: str) -> str:
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(program)))
    return os.path.join(prefix, "libexec", "rankenv", "rankenv-exec")


class Publication:
    """`env` has the hooks on. With `as_rank`, the map has also been applied to it."""

    def __init__(self, text: bytes, options: Sequence[str] = (),
                 env: Mapping[str, str] | None = None, as_rank: bool = False) -> None:
        program = _find_program()
        hold = [_find_helper(program), "--hold"]
        command = [program, "exec", "--", *hold] if as_rank else hold
        self._owner = os.getpid()
        self._last_message = ""
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        theirs.settimeout(None)
        _sockets.add(self._socket)
        with theirs:
            # In a session of its own, so that a Ctrl-C which the caller survives doesn't end it.
            self._process = subprocess.Popen(
                [program, "run", *options, "--", *command], env=env, stdin=subprocess.PIPE,
                stdout=theirs.fileno(), stderr=subprocess.PIPE, start_new_session=True)
        self._relay = threading.Thread(target=self._relay_messages, args=[self._process.stderr],
                                       name="rankenv", daemon=True)
        self._relay.start()
        try:
            self._send(text)
            self.env = self._receive()
        except BaseException:
            self._process.kill()
            self.end()
            raise

    def _relay_messages(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                self._last_message = line.decode(errors="backslashreplace").rstrip("\n")
                with contextlib.suppress(OSError, ValueError):
                    print(self._last_message, file=sys.stderr, flush=True)

    def _send(self, text: bytes) -> None:
        assert self._process.stdin
        # If rankenv stops reading, it says why.
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stream:
            stream.write(text)

    def _receive(self) -> dict[str, str]:
        data = bytearray()
        while not data.endswith(b"\0\0"):
            more = self._socket.recv(1 << 16)
            if not more:
                raise Error(self.end() or "rankenv sent no environment")
            data += more
        entries = (entry.partition("=") for entry in os.fsdecode(bytes(data[:-2])).split("\0"))
        return {name: value for name, _, value in entries}

    def end(self) -> str | None:
        """Withdraws the map, and returns what went wrong with it. A forked child can't end it."""
        if os.getpid() != self._owner:
            return None
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        status = self._process.wait()
        self._relay.join()
        self._socket.close()
        if status == 0:
            return None
        if status > 0 and self._last_message.startswith(_PREFIX):
            return self._last_message[len(_PREFIX):]
        return f"rankenv ended with status {status}"


@contextlib.contextmanager
def published(rules: Map | Mapping[Any, Text], *, env: Mapping[str, str] | None = None,
              transport: str = "auto", allow_missing: bool = False) -> Iterator[dict[str, str]]:
    """Publishes a map for the length of a with block, and gives the environment for launchers.

    That is `env`, or os.environ, with the hooks on; neither is changed. If the block ends without
    an exception, but no rank or only some ranks of a launch took the map, this raises Error, unless
    `allow_missing` is set.
    """
    text = (rules if isinstance(rules, Map) else Map(rules)).to_bytes()
    options = [f"--transport={transport}", *["--allow-missing"] * allow_missing,
               *["--file=-"] * bool(text)]
    publication = Publication(text, options, env)
    try:
        yield publication.env
    finally:
        failure = publication.end()
    if failure:
        raise Error(failure)
