"""Checks the design from the #include lines: folders form layers, and modules form no circle.

A module is a .c file with the header of the same name. Prints one line for each fault.
"""

import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent

# Each tree, from its lowest layer up. A folder may use the layers below it, but not the other
# folders of its own layer. Every tree may use proto/. A subfolder that isn't named here is part of
# the folder around it, and "" is the files at the top of the tree.
TREES = {
    "proto": [["util", "codec"], ["hosts"], ["map"], ["wire"], ["record"], ["step", "place"],
              ["node"]],
    "client": [["rpc", "backend"], ["inject"], ["rules"], ["launchers"], ["exec", "shim", "lib"],
               ["cli"]],
    "daemon": [["core"], ["net"], ["maps", "exchange"], ["site", "launch"], [""]],
    "daemon/attach": [[""]],
    "daemon/place": [[""]],
    "daemon/step": [["base"], ["overlay"], ["job"], ["stdio", "kvs"], ["pmix", "pmi"], ["ranks"],
                    [""]],
}


def locate(path: str) -> tuple[str, int, str]:
    """The tree, the layer's height and the folder that a file belongs to."""
    tree = max((name for name in TREES if path.startswith(name + "/")), key=len)
    folder = path.removeprefix(tree + "/").rpartition("/")[0].partition("/")[0]
    for height, layer in enumerate(TREES[tree]):
        if folder in layer:
            return tree, height, folder
    sys.exit(f"{path}: its folder is in no layer; add it to TREES in scripts/check_layers.py")


def may_include(user: str, used: str) -> bool:
    user_tree, user_height, user_folder = locate(user)
    used_tree, used_height, used_folder = locate(used)
    if user_tree != used_tree:
        return used_tree == "proto"
    return user_folder == used_folder or used_height < user_height


def module_of(path: str) -> str:
    return path.partition(".")[0]


def find_circles(uses: dict[str, set[str]]) -> list[list[str]]:
    """Takes one edge out of `uses` for each circle, so that the next can be found."""
    circles: list[list[str]] = []
    while True:
        try:
            TopologicalSorter(uses).prepare()
            return circles
        except CycleError as error:
            circle = error.args[1][::-1]
            uses[circle[0]].discard(circle[1])
            circles.append(circle)


def main() -> int:
    faults = []
    uses: dict[str, set[str]] = {}
    for file in sorted(path for tree in ("proto", "client", "daemon")
                       for path in (TOP / tree).rglob("*.[ch]")):
        user = str(file.relative_to(TOP))
        for used in re.findall(r'^#include "((?:proto|client|daemon)/.*)"', file.read_text(), re.M):
            if not may_include(user, used):
                faults.append(f"{user} includes {used}, which is not below it")
            if module_of(used) != module_of(user):
                uses.setdefault(module_of(user), set()).add(module_of(used))
    faults += ["a circle: " + " -> ".join(circle) for circle in find_circles(uses)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
