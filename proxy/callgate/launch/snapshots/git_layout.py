"""Reads the layout of a git directory from its files, so that no hook, filter or configured program runs."""

import os
from pathlib import Path

from callgate.launch.host.host_paths import resolve_path

SHARED_NAMES = frozenset({"objects", "refs", "packed-refs", "reftable", "logs", "worktrees", "lfs", "shallow"})
"""The entries of a common directory that a linked worktree uses. The others belong to the main checkout."""


def find_git_directory(checkout: Path) -> Path | None:
    """Returns the directory that `.git` in `checkout` is or points to, if it has a HEAD."""
    directory = resolve_path(checkout / (_read_text(checkout / ".git").removeprefix("gitdir: ") or ".git"))
    return directory if os.path.lexists(directory / "HEAD") else None


def find_common_directory(checkout: Path) -> Path | None:
    """Returns the directory with the objects and refs of the repository at `checkout`."""
    if directory := find_git_directory(checkout):
        common_directory = resolve_path(directory / _read_text(directory / "commondir"))
        if os.path.lexists(common_directory / "objects") and os.path.lexists(common_directory / "HEAD"):
            return common_directory
    return None


class OtherCheckouts:
    """The git state of the repository's checkouts outside `root`, which a restore of `root` must not change.

    `external_git_directory` comes from the snapshots, because a command may have deleted or replaced `.git` in `root`.
    """

    def __init__(self, root: Path, external_git_directory: Path | None) -> None:
        self._paths: set[Path] = set()
        self._main_git_directory: Path | None = None
        self._branch_files: dict[str, Path] = {}
        if not (common_directory := external_git_directory or find_common_directory(root)):
            return
        self._packed_refs_file = common_directory / "packed-refs"
        git_directories = [
            file.parent
            for file in common_directory.glob("worktrees/*/gitdir")
            if not resolve_path(file.parent / _read_text(file)).is_relative_to(root)
        ]
        self._paths.update(git_directories)
        if _has_other_main_checkout(root, common_directory):
            git_directories.append(common_directory)
            self._main_git_directory = common_directory
            self._paths.add(common_directory / "logs/HEAD")
        for directory in git_directories:
            branch = _read_text(directory / "HEAD").removeprefix("ref: ")
            if branch.startswith("refs/heads/") and ".." not in branch:
                self._branch_files[branch] = common_directory / branch
                self._paths.update([common_directory / branch, common_directory / "logs" / branch])

    def owns_path(self, path: Path) -> bool:
        return path in self._paths or (path.parent == self._main_git_directory and path.name not in SHARED_NAMES)

    def unpack_branches(self) -> None:
        """Writes the checkouts' packed branches as loose refs, which take precedence over a restored `packed-refs`."""
        for line in _read_text(self._packed_refs_file).splitlines() if self._branch_files else ():
            commit, _, branch = line.partition(" ")
            if (file := self._branch_files.get(branch)) and resolve_path(file) == file and not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                lock_file = file.with_name(f"{file.name}.lock")
                with lock_file.open("x") as output:
                    output.write(f"{commit}\n")
                lock_file.rename(file)


def _has_other_main_checkout(root: Path, common_directory: Path) -> bool:
    """Returns False if `common_directory` is the own git directory of `root`, as that of a submodule is."""
    return not common_directory.is_relative_to(root) and find_git_directory(root) != common_directory


def _read_text(file: Path) -> str:
    """Returns the stripped text of `file`, or an empty string unless it is a readable regular file."""
    try:
        return os.fsdecode(file.read_bytes()).strip().replace("\0", "") if file.is_file() else ""
    except OSError:
        return ""
