"""Derives the sandbox's writable, unreadable and read-only paths from a policy's variables."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wcmatch import glob

from callgate.launch.host import host_paths
from callgate.launch.sandbox.policy_globs import GLOB_FLAGS, PolicyGlobs, find_longest_literal
from callgate.launch.sandbox.project_files import ProjectFiles
from callgate.launch.sandbox.repositories import find_git_settings

RECURSIVE_PREFIX = "**/"
GLOB_CHARACTERS = re.compile(r"[*?\[\]{}\\]")
DESCENDANT_SUFFIX = "a/b"
"""A suffix for a directory's path that tests whether a glob matches all of its descendants."""


@dataclass(frozen=True)
class SandboxSpec:
    writable: Sequence[Path]
    temporary: Sequence[Path]
    """The entries of `writable` that are temporary directories."""
    secret_files: Sequence[Path]
    """The project's secret files and directories, including common ones that do not exist yet."""
    unreadable: Sequence[Path]
    """The existing secret files and directories that git does not track, in the project and outside it."""
    callgate_paths: Sequence[Path]
    """Callgate's own files and directories."""
    read_only: Sequence[Path]
    git_directories: Sequence[Path] = ()
    caches: Sequence[Path] = ()
    """Package caches, which commands can write although the file tools cannot."""


def build_sandbox_spec(files: ProjectFiles, callgate_paths: Iterable[Path]) -> SandboxSpec:
    """Builds the spec for the project's `files`. `callgate_paths` are Callgate's own files."""
    variables, globs, tracked = files.variables, files.globs, files.tracked
    writable = get_writable_directories(variables)
    named_temporary = {host_paths.resolve_path(name) for name in variables.get("temp", ())} - {Path.cwd()}
    roots = _remove_nested_paths([Path.cwd(), *(each for each in writable if each not in named_temporary)])
    secrets, protected, git_directories = _find_sensitive_paths(roots, files)
    external_secrets = [path for path in _find_external_secrets(globs, roots) if not globs.is_template(str(path))]
    checkouts = [*roots, *filter(None, [host_paths.find_project_checkout(Path.cwd().parents)])]
    # A secret outside the checkouts stays unreadable even if a repository in the home tracks it.
    unreadable = _remove_nested_paths(
        each
        for path in _resolve_existing([*tracked.exclude_tracked(secrets), *external_secrets])
        for each in (tracked.exclude_tracked([path]) if host_paths.is_within(path, checkouts) else [path])
    )
    git_settings = [path for directory in git_directories for path in find_git_settings(directory, files.environ)]
    read_only = _resolve_existing([*tracked.exclude_tracked(protected), *git_settings])
    # Directories are excluded because a virtual environment may be named .env.
    expected_files = [root / name for root in roots for name in globs.get_dotfile_names() if not (root / name).is_dir()]
    return SandboxSpec(
        writable=writable,
        temporary=[each for each in writable if each in named_temporary],
        secret_files=_remove_nested_paths([*secrets, *expected_files]),
        unreadable=unreadable,
        callgate_paths=_remove_nested_paths(_resolve_existing(callgate_paths)),
        read_only=[path for path in _remove_nested_paths(read_only) if host_paths.is_within(path, writable)],
        git_directories=[path for path in _resolve_existing(git_directories) if host_paths.is_within(path, writable)],
        caches=_resolve_existing(Path(name) for name in variables.get("sandbox_caches", ()) if name.startswith("/")),
    )


def get_writable_directories(variables: Mapping[str, Any]) -> list[Path]:
    return _resolve_existing(Path(name) for name in variables.get("writable", ()) if name.startswith("/"))


def _find_sensitive_paths(roots: list[Path], files: ProjectFiles) -> tuple[list[Path], list[Path], list[Path]]:
    """Returns the secret paths, the protected paths and the git directories under `roots`."""
    secrets: list[Path] = []
    protected: list[Path] = []
    git_directories: list[Path] = []
    globs, tracked = files.globs, files.tracked
    for listing in (listing for root in roots for listing in files.walk_tree(root)):
        for path in (Path(listing[0], name) for name in files.select_candidates(listing)):
            # A directory matches only if all of its descendants do.
            name = f"{path}/{DESCENDANT_SUFFIX}" if os.path.isdir(path) else str(path)  # noqa: PTH112 - it never raises
            if globs.is_secret(name) or (globs.is_secret_if_untracked(name) and not tracked.is_tracked(path)):
                secrets.append(path)
            elif path.name == ".git":  # A file of that name points git at the repository.
                (protected if name == str(path) else git_directories).append(path)
            elif globs.is_protected(name):
                protected.append(path)
    return secrets, protected, git_directories


def _find_external_secrets(globs: PolicyGlobs, roots: list[Path]) -> Iterator[Path]:
    """Yields secret paths outside `roots`. A leading `**/` is tried only in the home and the project's ancestors."""
    ancestors = {host_paths.get_home_directory(), *Path.cwd().parents}
    for pattern in (*globs.secret, *globs.secret_if_untracked):
        covers_contents = pattern.endswith("/**")
        starts = ancestors if pattern.startswith(RECURSIVE_PREFIX) else {Path("/")}
        pattern = pattern.removesuffix("/**").removeprefix(RECURSIVE_PREFIX).lstrip("/")
        if pattern.startswith("proc/"):  # A sandbox mounts its own /proc.
            continue
        for start in starts:
            for path in _expand_glob(pattern, start):
                in_project = any(path.is_relative_to(root) for root in roots)
                if not in_project and (covers_contents or not os.path.isdir(path)):  # noqa: PTH112 - it never raises
                    yield path


def _expand_glob(pattern: str, start: Path) -> list[Path]:
    """Returns the existing paths under `start` that match `pattern`, which is compiled only if one can match."""
    if not GLOB_CHARACTERS.search(pattern):
        return [start / pattern] if os.path.lexists(f"{start}/{pattern}") else []
    with contextlib.suppress(OSError):
        if find_longest_literal(pattern.partition("/")[0]) not in "/".join(os.listdir(start)):  # noqa: PTH208
            return []
    return [start / name for name in glob.glob(pattern, flags=GLOB_FLAGS, root_dir=start)]


def to_glob(path: Path) -> str:
    """Replaces each glob metacharacter in `path` with `?`, for a setting that is read as a glob."""
    return GLOB_CHARACTERS.sub("?", str(path))


def _resolve_existing(paths: Iterable[Path]) -> list[Path]:
    """Returns the `paths` that exist, with symlinks resolved because a sandbox mounts real paths."""
    return list(dict.fromkeys(host_paths.resolve_path(path) for path in paths if os.path.exists(path)))  # noqa: PTH110


def _remove_nested_paths(paths: Iterable[Path]) -> list[Path]:
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(path.parents))
