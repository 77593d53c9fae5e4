"""Prints pip constraints that pin each of Callgate's dependencies to its minimum supported version."""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"


def main() -> None:
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    requirements = list(project["dependencies"])
    for extra, listed in project["optional-dependencies"].items():
        if extra != "image":  # It only combines the other extras.
            requirements += listed
    for requirement in requirements:
        match = re.match(r"([\w.-]+)(?:\[.*?\])?[>=]=([\w.]+)", requirement)
        if not match:
            sys.exit(f"{PYPROJECT.name}: `{requirement}` names no lowest version; write it as NAME>=VERSION")
        print(f"{match[1]}=={match[2]}")


if __name__ == "__main__":
    main()
