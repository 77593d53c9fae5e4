"""Determines which directories a snapshot saves."""

import functools
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from callgate.launch.host import host_paths
from callgate.launch.sandbox.tracked_files import TrackedFiles
from callgate.launch.snapshots import git_layout
from callgate.launch.snapshots.model import SnapshotError
from callgate.launch.snapshots.store import get_stores_directory

REBUILDABLE_NAMES = frozenset({
    "node_modules", "site-packages", "__pycache__", ".tox", ".nox", ".next", ".nuxt", ".turbo", ".svelte-kit",
    ".parcel-cache",
})  # fmt: skip
"""Names such as `build` and `dist` are not listed, because some projects keep source files under them."""
GIT_VARIABLES = ("PATH", "HOME", "XDG_", "GIT_", "LD_LIBRARY_PATH", "DEVELOPER_DIR")
CACHE_MARKER = "CACHEDIR.TAG"
VIRTUAL_ENVIRONMENT_MARKER = "pyvenv.cfg"
VIRTUAL_ENVIRONMENT_NAMES = frozenset(
    {VIRTUAL_ENVIRONMENT_MARKER, CACHE_MARKER, "bin", "lib", "lib64", "include", "share", "etc", ".gitignore", ".lock"}
)
"""A virtual environment with any other entry is saved, because that may be source code."""


@dataclass(frozen=True)
class Workspace:
    root: Path
    """The top directory of the checkout or, outside a repository, the working directory."""
    external_git_directory: Path | None = None
    """The repository of a linked worktree or a submodule."""
    includes_repository: bool = True
    """False if git commands in `root` can change files that are not saved."""

    @property
    def saved_directories(self) -> list[Path]:
        return [self.root, *filter(None, [self.external_git_directory])]

    @property
    def store_directory(self) -> Path:
        return get_stores_directory() / hashlib.sha256(os.fsencode(self.root)).hexdigest()[:16]

    def is_rebuildable(self, path: str, child_names: list[str]) -> bool:
        """Returns whether the directory at `path` holds only dependencies or a cache, and no file that git tracks."""
        name = path.rpartition("/")[2]
        if VIRTUAL_ENVIRONMENT_MARKER in child_names:
            has_marker = VIRTUAL_ENVIRONMENT_NAMES.issuperset(child_names)
        else:
            has_marker = CACHE_MARKER in child_names
        if not (has_marker or name in REBUILDABLE_NAMES) or ".git" in child_names:
            return False
        # A branch can have any name, and is a path under the git directory.
        in_checkout = path.startswith(f"{self.root}/") and "/.git/" not in path
        return in_checkout and not self._tracked_files.has_tracked_descendant(Path(path))

    @functools.cached_property
    def _tracked_files(self) -> TrackedFiles:
        # Git runs while the agent does, which could read a key in its environment from /proc.
        return TrackedFiles({name: value for name, value in os.environ.items() if name.startswith(GIT_VARIABLES)})


def find_workspace(directory: Path) -> Workspace:
    """Returns the workspace of `directory`. Raises SnapshotError if it contains the home or the snapshots."""
    if _contains_private_directory(directory):
        raise SnapshotError(f"{directory} contains the home directory or Callgate's state directory.")
    root = next((each for each in (directory, *directory.parents) if git_layout.find_common_directory(each)), None)
    is_redirected = any(name in os.environ for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR"))
    if root is None or _contains_private_directory(root):
        return Workspace(directory, includes_repository=root is None and not is_redirected)
    common_directory = git_layout.find_common_directory(root)
    if common_directory and _contains_private_directory(common_directory):
        return Workspace(root, includes_repository=False)
    is_external = common_directory and not common_directory.is_relative_to(root)
    return Workspace(root, common_directory if is_external else None, not is_redirected)


def _contains_private_directory(directory: Path) -> bool:
    private_directories = (host_paths.get_home_directory(), get_stores_directory())
    return any(host_paths.is_within(each, [directory]) for each in private_directories)
