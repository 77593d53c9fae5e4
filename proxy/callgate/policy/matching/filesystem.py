"""Resolves paths on the file system for `Context.real_paths`. This is the only I/O during evaluation."""

import contextlib
import os
from itertools import islice
from pathlib import Path

from callgate.policy.matching import globs

MAX_ENTRIES = 20_000


def resolve_real_paths(path: str, is_glob: bool) -> list[str]:
    """Returns the symlink-resolved form of absolute `path`, or of its matches if `is_glob`.

    Raises OSError if a glob scans more than MAX_ENTRIES entries, which makes the check indeterminate.
    """
    return [os.path.realpath(each) for each in (_expand_glob(path) if is_glob else [path])]


def _expand_glob(glob: str) -> list[Path]:
    matches = [Path("/")]
    remaining_entries = MAX_ENTRIES
    for part in filter(None, glob.split("/")):
        if not globs.is_glob(part):
            matches = [directory / globs.unescape_glob(part) for directory in matches]
            continue
        directories = matches
        matches = list(directories) if part == "**" else []
        for directory in directories:
            with contextlib.suppress(OSError), os.scandir(directory) as entries:
                names = [entry.name for entry in islice(entries, remaining_entries + 1)]
                remaining_entries -= len(names)
                matches += [directory / name for name in names if globs.may_match(part, name)]
            if remaining_entries < 0:
                raise OSError(f"the glob scans more than {MAX_ENTRIES} directory entries")
    return [path for path in matches if os.path.lexists(path)]
