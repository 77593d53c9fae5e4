"""Protects the files through which a sandboxed command could make git run a program outside the sandbox."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from callgate.launch.host.programs import run_program

SETTINGS_NAMES = ("hooks", "config", "config.worktree", "commondir")
REDIRECT_NAME = "commondir"
"""Tells git where a repository's config and hooks are. Only a linked worktree has this file."""


def find_git_settings(git_directory: Path, environ: Mapping[str, str]) -> Iterator[Path]:
    """Yields the possible hook and config paths of `git_directory`, its worktrees and its submodules."""
    for directory in (git_directory, *git_directory.glob("worktrees/*"), *_find_submodules(git_directory)):
        yield from (directory / name for name in SETTINGS_NAMES)
    hooks = run_program(["git", f"--git-dir={git_directory}", "config", "--path", "core.hooksPath"], environ)
    directory = git_directory.parent / hooks.output.removesuffix("\n")
    if directory != git_directory.parent:
        yield directory


def _find_submodules(git_directory: Path) -> Iterator[Path]:
    for directory, subdirectories, files in (git_directory / "modules").walk():
        if "HEAD" in files:
            subdirectories.clear()
            yield from (directory, *_find_submodules(directory))


class RedirectGuard:
    """Deletes a `commondir` file that appears in one of `git_directories`.

    A sandbox cannot prevent its creation: git fails on the empty file that marks a missing path as read-only.
    """

    def __init__(self, git_directories: Sequence[Path]) -> None:
        files = (directory / REDIRECT_NAME for directory in git_directories)
        self._files = [file for file in files if not os.path.lexists(file)]
        self._deleted_files: set[Path] = set()

    def delete_redirects(self) -> None:
        for file in self._files:
            with contextlib.suppress(OSError):
                file.unlink()
                self._deleted_files.add(file)

    def format_warnings(self) -> Iterator[str]:
        for file in sorted(self._deleted_files):
            yield f"WARNING: a command created {file}, which replaces git's config and hooks. Callgate deleted it."
