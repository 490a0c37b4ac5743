"""Completion, by typing a line and a tab into real shells on a terminal."""

import os
import pty
import select
import shutil

import pytest

from support.process import wait_for

# Ctrl-T shows the line as it stands, and clears it.
BASH = r"""
source "$SHARE/bash-completion/completions/rankenv.bash"
show() { printf '<<%s>>\n' "$READLINE_LINE"; READLINE_LINE=; }
bind -x '"\C-t": show'
"""
ZSH = r"""
fpath=($SHARE/zsh/site-functions $fpath)
autoload -U compinit && compinit -D -u
show() { print -r -- "<<$BUFFER>>"; BUFFER=; zle reset-prompt; }
zle -N show; bindkey -e; bindkey '^T' show
"""
LOADER = "source /usr/share/bash-completion/bash_completion\n"
BASH_COMMAND = ["bash", "--rcfile", "rc", "-i"]
SHELLS = {
    "bash": (BASH_COMMAND, "rc", BASH),
    # bash-completion finds our file by itself.
    "bash-completion": (BASH_COMMAND, "rc", LOADER + BASH.split("\n", 2)[2]),
    "zsh": (["zsh", "-d", "-i"], "home/.zshrc", ZSH),
}

# What is typed after "rankenv ", and what the tab adds to it.
CASES = [
    ("withd", "raw "),
    ("--prep", "end "),
    ("--vers", "ion "),
    ("A=1 B=a:b --allow", "-missing "),
    ("launch --dry", "-run "),
    ("explain --show", "-secrets "),
    ("list --prep", ""),
    ("--preset torchr", "un "),
    ("explain --preset=ja", "x "),
    ("publish --preset min", "e "),
    ("--transport pm", "ix "),
    ("launch --via hy", "dra "),
    ("--on loc", "al-rank="),
    ("-x COMPLETED_V", "ARIABLE "),
    ("-f trai", "n.env "),
    ("CONFIG=trai", "n.env "),
    ("status nig", "htly "),
    ("exec --ticket nig", "htly "),
    ("update nightly --repl", "ace "),
    ("status nightly nig", ""),
    ("edit odd", r"\$\(\>run\) "),
    ("probe-st", "atic "),
    ("A=1 --unset list probe-st", "atic "),
    ("run -- probe-st", "atic "),
    ("A=1 cat trai", "n.env "),
    ("A=1 true --prep", ""),
    ("launch -n 1 true : --ranks-p", "er-host "),
]


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(local, build, shell):
    command, rc_file, code = SHELLS[shell]
    if not shutil.which(command[0]) or LOADER in code and not os.path.exists(LOADER.split()[1]):
        pytest.skip(f"{shell} is missing; run scripts/install-deps test")
    local.write(rc_file, code + "PS1=ready:\n")
    local.write("train.env", "")
    local.write("home/.config/rankenv/presets/mine.env", "")
    for name in "nightly", "odd$(>run)":
        local.run("rankenv", "publish", "--name", name, "A=1").ok()

    terminal, theirs = pty.openpty()
    share = str(build.path / "share")
    local.start("sh", "-c", 'exec setsid --wait --ctty "$@" >&0 2>&0', "sh", *command, stdin=theirs,
                env={"SHARE": share, "XDG_DATA_DIRS": f"{share}:/usr/share", "TERM": "dumb",
                     "COMPLETED_VARIABLE": "1"})
    screen = bytearray()

    def shows(text):
        while select.select([terminal], [], [], 0)[0]:
            screen.extend(os.read(terminal, 4096))
        return text in screen

    def complete(line):
        screen.clear()
        os.write(terminal, f"rankenv {line}\t\x14".encode())
        wait_for(lambda: shows(b">>"), f"the completion of {line}")
        shown = screen.decode().partition("<<rankenv ")[2].partition(">>")[0]
        # bash leaves the terminal to our function for a moment, and would miss a key meanwhile.
        wait_for(lambda: shows(b">>") and b"ready:" in screen.partition(b">>")[2], "the prompt")
        return shown

    try:
        wait_for(lambda: shows(b"ready:"), "the prompt")
        assert [complete(typed) for typed, _ in CASES] == [typed + added for typed, added in CASES]
    finally:
        os.close(terminal)
        os.close(theirs)
    assert not local.path("run").exists()
