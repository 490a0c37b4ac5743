"""Reads records through the commands that users have."""

import json
from typing import Any, Optional

from support.place import Place
from support.process import Word


def recalled(place: Place, path: str, *words: Word) -> Any:
    """What explain --from prints, with `variables` by name."""
    result = place.run("rankenv", "explain", "--json", "--from", path, *words)
    shown = json.loads(result.ok().stdout)
    return {**shown, "variables": {_text(row, "name"): row for row in shown["variables"]}}


def values(shown: Any) -> dict[Optional[str], Optional[str]]:
    """The variables that the rank had, with None for a secret."""
    return {name: _text(row, "value") for name, row in shown["variables"].items()
            if row["secret"] or _text(row, "value") is not None}


def _text(row: Any, key: str) -> Optional[str]:
    if f"{key}_hex" in row:
        return bytes.fromhex(row[f"{key}_hex"]).decode(errors="surrogateescape")
    return None if row[key] is None else str(row[key])


def diff(place: Place, *words: Word) -> list[str]:
    """The lines of rankenv diff with single spaces, having checked its status against them."""
    result = place.run("rankenv", "diff", *words)
    assert (result.status, result.stderr) == (1 if result.stdout else 0, ""), result
    return [" ".join(line.split()) for line in result.stdout.splitlines()]
