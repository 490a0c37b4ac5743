"""Builds the text of a map file. What the rules mean is left to the rankenv program."""

from __future__ import annotations

import os
import re
from typing import Any, Mapping, Union

Text = Union[str, bytes, int, float, "os.PathLike[str]", "os.PathLike[bytes]"]

_BARE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.,/:@+-]*(?<![:+])")
_ESCAPES = {"\n": r"\n", "\t": r"\t", '"': r"\"", "\\": r"\\", "$": r"\$", "`": r"\`"}


def _encode(text: Text, what: str) -> bytes:
    if isinstance(text, (int, float)):
        text = str(text)
    if not isinstance(text, (str, bytes, os.PathLike)):
        raise TypeError(f"{what} must be text, a path or a number, not {type(text).__name__}")
    data = os.fsencode(text)
    if b"\0" in data:
        raise ValueError(f"{what} has a NUL byte, which no environment can hold")
    return data


def _escape(character: str) -> str:
    if character in _ESCAPES or character.isprintable():
        return _ESCAPES.get(character, character)
    return "".join(f"\\x{byte:02x}" for byte in character.encode("utf-8", "surrogateescape"))


def _quote(data: bytes) -> str:
    """One line of valid UTF-8, as plain as it can be, because people edit these files."""
    text = data.decode("utf-8", "surrogateescape")
    if _BARE.fullmatch(text):
        return text
    if text.isprintable() and "'" not in text:
        return f"'{text}'"
    return '"' + "".join(map(_escape, text)) + '"'


class Map:
    """An ordered list of rules. Methods return the map, so that they can be chained."""

    def __init__(self, variables: Mapping[Any, Text] | None = None) -> None:
        self._lines: list[str] = []
        for name, value in (variables or {}).items():
            self.set(name, value)

    def set(self, name: Text, value: Text) -> Map:
        """Sets a variable, verbatim."""
        self._lines.append(self._assignment(name, value))
        return self

    def rule(self, word: str, argument: Text | None = None, value: Text | None = None) -> Map:
        """Adds any rule of rankenv-map(5). A rule that takes NAME=VALUE gets the two apart:

        rule("prepend", "PATH", "/opt/bin"), rule("on", "rank=0"), rule("clean")
        """
        if not re.fullmatch("[a-z][a-z-]*", word):
            raise ValueError(f"{word!r} is not the word of a rule, such as 'prepend'")
        if word == "source":  # without the dashes it would be the shell's command
            word = "--source"
        if argument is None and value is None:
            self._lines.append(word)
        elif argument is None:
            raise ValueError(f"{word} was given a value and no name")
        elif value is None:
            self._lines.append(f"{word} {_quote(_encode(argument, f'the argument of {word}'))}")
        else:
            self._lines.append(f"{word} {self._assignment(argument, value)}")
        return self

    def to_bytes(self) -> bytes:
        """The map file, a rule on each line."""
        return "".join(f"{line}\n" for line in self._lines).encode()

    @staticmethod
    def _assignment(name: Text, value: Text) -> str:
        raw_name = _encode(name, "a variable's name")
        if not raw_name or b"=" in raw_name:
            raise ValueError("a variable's name can't be empty or hold an =")
        quoted = _quote(raw_name)
        return f"{quoted}={_quote(_encode(value, f'the value of {quoted}'))}"
