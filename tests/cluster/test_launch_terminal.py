"""rankenv launch, typed into an interactive bash."""

import fcntl
import os
import pty
import shlex
import struct
import termios

import pytest

from support.launch import LAUNCH, read_until
from support.process import wait_for

# C's stdio keeps the line unless it goes to a terminal, and perl's does the same.
CRASHES = """perl -e 'print "last words\\n"; kill "KILL", $$'"""


class Terminal:
    def __init__(self, lab):
        ours, theirs = pty.openpty()
        self.keys = open(ours, "r+b", buffering=0)
        self.resize(24, 200)
        os.fchmod(theirs, 0o666)
        lab.start("sh", "-c", 'exec setsid -wc bash --norc --noediting -i <>"$0" >&0 2>&0',
                  os.ttyname(theirs), env={"PS1": "ready> "})
        self.type("", "ready> ")
        os.close(theirs)

    def resize(self, rows, columns):
        fcntl.ioctl(self.keys, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys, until="ready> "):
        self.keys.write(keys.encode())
        return read_until(self.keys, until.encode()).decode()


@pytest.fixture
def terminal(lab):
    terminal = Terminal(lab)
    with terminal.keys:
        yield terminal


def test_a_line_before_a_crash_is_shown(terminal):
    assert "last words\r\n" in terminal.type(f"rankenv launch -H n2,n3 {CRASHES}\n")


def test_redirected_output_has_no_terminal_unless_it_is_to_be_unbuffered(lab):
    assert lab.run(*LAUNCH, "-H", "n2", *shlex.split(CRASHES)).stdout == ""
    unbuffered = (*LAUNCH, "-H", "n2", "--unbuffered")
    assert lab.run(*unbuffered, *shlex.split(CRASHES)).stdout == "last words\n"
    lab.run(*unbuffered, "-o", "out.%r", *shlex.split(CRASHES))
    assert lab.read("out.0") == "last words\n"
    lab.write("bytes", bytes(range(256)) * 4000)
    assert lab.run(*unbuffered, "cat", "bytes").ok().stdout == lab.read("bytes")


@pytest.mark.parametrize("where, host", [("-n 1", "n1"), ("--pty -H n2", "n2")])
def test_a_shell(lab, terminal, where, host):
    modes = termios.tcgetattr(terminal.keys)
    terminal.type(f"rankenv launch {where} PS1='rank''> ' bash --norc --noediting\n", "rank> ")
    assert f"{host}\r\n24 200\r\n" in terminal.type("hostname; stty size\r", "rank> ")
    terminal.type("sleep 1000\r", "\n")
    wait_for(lambda: [p for p in lab.processes("sleep") if "1000" in p.argv], "sleep")
    terminal.type("\x03", "rank> ")
    terminal.resize(30, 90)
    terminal.type('until [ "$(stty size)" = "30 90" ]; do sleep 0.02; done\r', "rank> ")
    terminal.type("exit 7\r")
    assert "7\r\n" in terminal.type("echo $?\n")
    assert termios.tcgetattr(terminal.keys) == modes


def test_a_plain_program_is_stopped_and_interrupted_as_usual(terminal):
    terminal.type("rankenv launch -n 1 sh -c 'echo be$0; exec cat' gun\n", "begun\r\n")
    assert "Stopped" in terminal.type("\x1a")
    terminal.type("fg\n", "gun\r\n")
    wait_for(lambda: not termios.tcgetattr(terminal.keys)[3] & termios.ICANON, "the terminal")
    terminal.type("back\r", "back\r\nback\r\n")
    assert "rankenv:" not in terminal.type("\x03")
    assert "130\r\n" in terminal.type("echo $?\n")


def test_the_end_of_piped_input_reaches_a_terminal(lab):
    result = lab.run(*LAUNCH, "--pty", "-H", "n2", "sh", "-c", "wc -c >count", stdin="one\ntwo")
    assert (result.status, lab.read("count")) == (0, "7\n")
