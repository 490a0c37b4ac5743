"""Reads what rankenv explain --json says."""

import json
import os
from typing import Any, Optional

from support.place import Place
from support.process import Word


def rows(place: Place, *words: Word, **options: Any) -> dict[str, dict[str, Any]]:
    result = place.run("rankenv", "explain", "--json", *words, **options).ok()
    return {row["name"]: row for row in json.loads(result.stdout)["variables"]}


def explained(place: Place, *words: Word, **options: Any) -> dict[str, Optional[str]]:
    """The variables that rules decide, with None for those that they remove."""
    return {name: os.fsdecode(bytes.fromhex(row["value_hex"])) if "value_hex" in row
            else row["value"]
            for name, row in rows(place, *words, **options).items() if "fact" not in row["rule"]}
