"""Lists a project's directories. It also runs as a worker script, so it imports only the standard library."""

import marshal
import os
import sys
from collections.abc import Iterator

SKIPPED_DIRECTORIES = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
"""Directories that are not entered: they are large, and programs need the certificates in them."""

type Listing = tuple[str, list[str], list[str]]
"""A directory's path, the names of its subdirectories, and the names of its other entries."""


def walk_tree(root: str) -> Iterator[Listing]:
    """Yields the listing of each directory under `root`."""
    for directory, subdirectories, files in os.walk(root):
        yield directory, subdirectories.copy(), files
        subdirectories[:] = [name for name in subdirectories if name not in SKIPPED_DIRECTORIES]


if __name__ == "__main__":
    sys.stdout.buffer.write(marshal.dumps(list(walk_tree(marshal.loads(sys.stdin.buffer.read())))))
