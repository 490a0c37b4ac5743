"""The examples in a Markdown page.

A fenced block that names a file in its first comment ("# job.sh") is that file. Other `sh` and
`python` blocks are run, unless one of these stands on the line before:

    <!-- not run: WHY -->
    <!-- needs: VARIABLE -->     it runs only where VARIABLE holds the path of its command
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

BLOCK = re.compile(r"^#+ (?P<heading>.*)|^(?:<!-- (?P<mark>not run|needs): (?P<detail>.*) -->\n)?"
                   r"```(?P<language>\w*)\n(?P<code>(?s:.*?))^```$", re.MULTILINE)
FILE_NAME = re.compile(r"(?:#!.*\n)?# (\w+\.\w+)\n")


@dataclass
class Example:
    """The blocks under one heading, as one shell script, since they may build on each other."""
    title: str
    files: dict[str, str]  # those of the whole page
    script: str = ""
    needs: list[str] = field(default_factory=list)


def read_examples(page: Path) -> list[Example]:
    files: dict[str, str] = {}
    examples = [Example(page.stem, files)]
    for found in BLOCK.finditer(page.read_text()):
        if found["heading"]:
            title = "-".join([page.stem, *re.findall(r"\w+", found["heading"])])
            examples.append(Example(title, files))
        elif name := FILE_NAME.match(found["code"]):
            files[name[1]] = found["code"]
        elif found["mark"] != "not run" and found["language"] in ("sh", "python"):
            form = "{}" if found["language"] == "sh" else "python <<'END'\n{}END\n"
            examples[-1].script += form.format(found["code"])
            examples[-1].needs += [found["detail"]] * bool(found["mark"])
    return [example for example in examples if example.script]
