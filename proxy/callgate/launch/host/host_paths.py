"""Host paths that a policy's variables refer to: the home, temporary directories and git worktrees."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from callgate.launch.host.programs import run_program

GIT = shutil.which("git") or "git"
"""Resolved before the agent starts, because PATH can have a directory that it writes, such as .venv/bin."""


def get_home_directory() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 - Path.home raises for a user without a home


def is_within(path: Path, directories: Iterable[Path]) -> bool:
    """Returns whether `path`, as given or with symlinks resolved, is under one of `directories`."""
    variants = (path.absolute(), resolve_path(path))
    return any(each.is_relative_to(resolve_path(directory)) for directory in directories for each in variants)


def resolve_path(path: Path | str) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a symlink loop.


def resolve_user_path(name: str) -> Path:
    return resolve_path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises for an unknown user


def find_checkout(directories: Iterable[Path]) -> Path | None:
    """Returns the first of `directories` that has a `.git`."""
    return next((directory for directory in directories if os.path.lexists(directory / ".git")), None)


def find_project_checkout(directories: Iterable[Path]) -> Path | None:
    """Returns the result of `find_checkout`, unless it contains the home."""
    checkout = find_checkout(directories)
    return checkout if checkout and not is_within(get_home_directory(), [checkout]) else None


def get_temporary_directories(private: Iterable[Path]) -> list[str]:
    """Returns each temporary directory, as given and resolved, except those that contain a path in `private`."""
    candidates = [Path("/tmp"), Path(tempfile.gettempdir())]
    shared = [directory for directory in candidates if not any(is_within(path, [directory]) for path in private)]
    return list(dict.fromkeys(str(each) for directory in shared for each in (directory, resolve_path(directory))))


def list_worktrees(environ: Mapping[str, str]) -> list[Path]:
    """Returns the repository's worktrees, the main one first.

    An agent can edit git's worktree list, so an entry counts only if its common directory is this repository's.
    """
    repository = _find_git_directory(Path.cwd(), environ)
    if repository is None:
        return []
    entries = run_program(["git", "worktree", "list", "--porcelain", "-z"], environ).output.split("\0")
    listed = [resolve_path(entry.removeprefix("worktree ")) for entry in entries if entry.startswith("worktree ")]
    return [
        each for each in listed if os.path.lexists(each / ".git") and _find_git_directory(each, environ) == repository
    ]


def select_other_worktrees(checkouts: list[Path]) -> list[str]:
    """Returns the other `checkouts`, or none if the project is a subdirectory: they would widen its access."""
    project = Path.cwd()
    if project not in checkouts:
        return []
    return [str(each) for each in checkouts if each != project and not is_within(get_home_directory(), [each])]


def list_tracked_files(root: Path, environ: Mapping[str, str]) -> list[str]:
    """Returns the paths that git tracks, relative to `root`."""
    listed = run_program([GIT, "-C", str(root), "-c", "core.fsmonitor=false", "ls-files", "-z"], environ)
    return listed.output.split("\0")[:-1]


def _find_git_directory(directory: Path, environ: Mapping[str, str]) -> Path | None:
    result = run_program(["git", "-C", str(directory), "rev-parse", "--git-common-dir"], environ)
    return resolve_path(directory / result.output.removesuffix("\n")) if result.succeeded else None
