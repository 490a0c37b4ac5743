"""Runs a command with a time limit and bounded output."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Callable, Optional, Sequence, TypeVar, Union

TIME_LIMIT = 60.0
OUTPUT_LIMIT = 64 << 20

T = TypeVar("T")
Word = Union[str, int, Path]


def wait_for(condition: Callable[[], Optional[T]], what: str, timeout: float = 30) -> T:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
    return value


def shorten(text: str, limit: int = 4000) -> str:
    text = os.fsencode(text).decode(errors="backslashreplace")
    return text if len(text) <= limit else f"{text[:limit // 2]}[...]{text[-limit // 2:]}"


def open_pipe() -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    os.fchmod(writer, 0o666)  # or a lab's users could not open /dev/stdout
    return open(reader, "rb", buffering=0), open(writer, "wb")


@dataclass(repr=False)
class Result:
    command: str
    status: int  # as a shell has it: 128 + the signal where the command was killed
    stdout: str
    stderr: str
    seconds: float

    def __repr__(self) -> str:
        return (f"{self.command}\nstatus {self.status} after {self.seconds:.1f} s\n"
                f"stdout: {shorten(self.stdout)}\nstderr: {shorten(self.stderr)}")

    def ok(self) -> "Result":
        assert self.status == 0, self
        return self

    def messages(self) -> list[str]:
        """The lines that rankenv printed on stderr."""
        return [line for line in self.stderr.splitlines() if "rankenv: " in line]


class Job:
    """A running command. `stdin` is text, a descriptor, or subprocess.PIPE to write to it later."""

    def __init__(self, argv: Sequence[Word], *, stdin: Union[str, bytes, int] = "",
                 env: Optional[dict[str, str]] = None, cwd: Optional[Path] = None,
                 title: Sequence[Word] = ()):
        self.command = " ".join(shorten(str(word), 200) for word in title or argv)
        self._started = time.monotonic()
        self._output = (bytearray(), bytearray())
        (out, their_out), (err, their_err) = open_pipe(), open_pipe()
        with tempfile.TemporaryFile() as text, their_out, their_err:
            if not isinstance(stdin, int):
                text.write(os.fsencode(stdin))
                text.seek(0)
            self.process = subprocess.Popen(
                [str(word) for word in argv], stdin=stdin if isinstance(stdin, int) else text,
                stdout=their_out, stderr=their_err, bufsize=0, env=env, cwd=cwd,
                start_new_session=True)
        self._readers = [threading.Thread(target=self._read, args=pair, daemon=True)
                         for pair in zip((out, err), self._output)]
        for reader in self._readers:
            reader.start()

    def _read(self, pipe: IO[bytes], output: bytearray) -> None:
        with pipe:
            while len(output) <= OUTPUT_LIMIT and (chunk := pipe.read(1 << 16)):
                output += chunk

    @property
    def stdout(self) -> str:
        """What it has printed so far."""
        return os.fsdecode(bytes(self._output[0]))

    @property
    def stderr(self) -> str:
        return os.fsdecode(bytes(self._output[1]))

    @property
    def pid(self) -> int:
        return self.process.pid

    def running(self) -> bool:
        return self.process.poll() is None

    def signal(self, number: int) -> None:
        """Signals the command alone, not its process group."""
        os.kill(self.pid, number)

    def kill(self) -> None:
        if self.running():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        if self.process.stdin:
            self.process.stdin.close()

    def wait(self, timeout: float = TIME_LIMIT) -> Result:
        """Waits until the command has ended and its output is closed, as $(...) in a shell does."""
        deadline = time.monotonic() + timeout
        for reader in self._readers:
            reader.join(max(deadline - time.monotonic(), 0))
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(deadline - time.monotonic(), 0))
        hung = self.running()
        self.kill()
        status = self.process.returncode
        result = Result(self.command, status if status >= 0 else 128 - status, self.stdout,
                        self.stderr, time.monotonic() - self._started)
        assert not hung, f"no end within {timeout} s: {result}"
        assert max(map(len, self._output)) <= OUTPUT_LIMIT, f"too much output: {result}"
        assert not any(reader.is_alive() for reader in self._readers), \
            f"it ended, but something still holds its output open: {result}"
        return result
