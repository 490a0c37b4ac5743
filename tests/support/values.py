"""The 18 values of tests/cases/values.md.

Like all text in the tests they are str, with bytes that are not UTF-8 kept as os.fsdecode does.
"""

import os

VALUES = {
    "PLAIN": "abc",
    "GPUS": "0,1",
    "CONF": "a:1,b:2",
    "SPACES": " a  b ",
    "QUOTES": "it's \"q\"",
    "JSON": '{"a": "b", "c": [1,2]}',
    "DOLLAR": "$HOME",
    "BACKSLASH": "a\\b\\\\n\\",
    "LINES": "a\nunset HOME\n",
    "SEMI": "a;b",
    "EQUALS": "a=b==c",
    "EMPTY": "",
    "UTF8": "żółć日本",
    "RAW": os.fsdecode(b"a\xff\xfe\x80b"),
    "BIG": "x" * 100_000,
    "PERCENT": "nccl.%h.%p",
    "COLON": ":",
    "BASH_FUNC_ml%%": '() {  echo "$@";\n return 0\n}',
}


def assignments(values: dict[str, str]) -> list[str]:
    """NAME=VALUE words, as rankenv and env take them."""
    return [f"{name}={value}" for name, value in values.items()]


def wrong_names(env: dict[str, str], expected: dict[str, str]) -> list[str]:
    """The names whose value in `env` is not the expected one; short enough to read in a failure."""
    return [name for name, value in expected.items() if env.get(name) != value]
