"""Excludes the files that git tracks from a sandbox's restrictions, under which git could not read or update them."""

import bisect
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from callgate.launch.host import host_paths


class TrackedFiles:
    """Reads the index of each repository once, including submodules and nested repositories."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._indexes: dict[Path, list[str]] = {}

    def is_tracked(self, path: Path) -> bool:
        return self._find_entry(path, "") == str(path)

    def has_tracked_descendant(self, path: Path) -> bool:
        return self._find_entry(path, "/").startswith(f"{path}/")

    def exclude_tracked(self, paths: Iterable[Path]) -> Iterator[Path]:
        """Yields the untracked `paths`. A directory with tracked files is replaced by its untracked entries."""
        for path in paths:
            if self.has_tracked_descendant(path):
                with contextlib.suppress(OSError):
                    yield from self.exclude_tracked(list(path.iterdir()))
            elif not self.is_tracked(path):
                yield path

    def _find_entry(self, path: Path, suffix: str) -> str:
        """Returns the first tracked path that does not sort before `path` + `suffix`, or an empty string."""
        checkout = host_paths.find_checkout(path.parents)
        if checkout is None:
            return ""
        if checkout not in self._indexes:
            self._indexes[checkout] = sorted(host_paths.list_tracked_files(checkout, self._environ))
        entries = self._indexes[checkout]
        index = bisect.bisect_left(entries, f"{path.relative_to(checkout)}{suffix}")
        return str(checkout / entries[index]) if index < len(entries) else ""
