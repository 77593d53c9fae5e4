"""Finds the files that may contain secret values, and rereads them when they change."""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from callgate.launch.host import host_paths
from callgate.launch.host.directory_walker import Listing
from callgate.launch.sandbox.project_files import ProjectFiles
from callgate.launch.setup import secret_values

POLL_SECONDS = 1
MAX_REPOSITORY_DIRECTORIES = 50_000
MAX_SIBLING_DIRECTORIES = 200
MAX_FILES_PER_SECRET_DIRECTORY = 200
PUBLIC_ENTRY = re.compile(r".*\.(pub|py|pyc|log)|(known_hosts|authorized_keys).*|(http-)?cache|logs|bin|cliextensions")
"""Entries of a secret directory, such as ~/.ssh or ~/.kube, that are large or public."""
SHELL_STARTUP_FILES = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases"),
    *(".zshenv", ".zprofile", ".zshrc", ".zlogin", ".config/fish/config.fish"),
)
SOURCED_FILE = re.compile(r"""(?:^|[\s;&])(?:source|\.)[ \t]+"?(?:~|\$HOME|\$\{HOME\})"?/([^\s"';&|\0]+)""")
CONFIG_NAME = re.compile(
    r"(?!.*(example|sample|template|schema))([\w-]*[._-])?"
    r"(database|db|mongoid|storage|cable|config|settings|appsettings|application|parameters|local|compose|gradle|auth"
    r"|secrets?|credentials?)([._-][\w.-]+)?\.(ya?ml|json|toml|ini|conf|cfg|properties)|local_settings\.py",
    re.I,
)
"""Application config files, which mix credentials with ordinary settings."""
CONFIG_SUFFIXES = (".yml", ".yaml", ".json", ".toml", ".ini", ".conf", ".cfg", ".properties", "_settings.py")

type ValueFinder = Callable[[Path], set[str]]


def find_secret_sources(files: ProjectFiles, known_paths: Iterable[Path]) -> dict[Path, ValueFinder]:
    """Returns the files and directories to read, each with its parser.

    They are `known_paths`, the shell's startup files, the repository's secret and config files, and the secret files
    directly in the directories above and beside the repository.
    """
    root = host_paths.find_project_checkout([Path.cwd(), *Path.cwd().parents]) or Path.cwd()
    sources: dict[Path, ValueFinder] = dict.fromkeys(_iter_startup_files(), secret_values.find_in_config)
    secret_paths = list(known_paths)
    for listing in islice(files.walk_tree(root), MAX_REPOSITORY_DIRECTORIES):
        secret_paths += _select_secret_files(files, listing)
        directory, _, names = listing
        for name in [name for name in names if name.endswith(CONFIG_SUFFIXES) and CONFIG_NAME.fullmatch(name)]:
            is_tracked = files.tracked.is_tracked(file := Path(directory, name))
            sources[file] = secret_values.find_in_tracked_config if is_tracked else secret_values.find_in_config
    for directory in _list_neighbor_directories(root):
        secret_paths += _select_secret_files(files, next(os.walk(directory), ("", [], [])))
    return sources | dict.fromkeys(secret_paths, secret_values.find_in_file)


class SecretFileWatcher:
    """Passes the secret values in `sources` to `redact`, at startup and whenever a file changes."""

    def __init__(self, sources: Mapping[Path, ValueFinder], redact: Callable[[Iterable[str]], None]) -> None:
        self._sources = sources
        self._redact = redact
        self._versions: dict[Path, int] = {}
        self.read_changed_files()

    async def watch_files(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await asyncio.to_thread(self.read_changed_files)

    def read_changed_files(self) -> None:
        for path, find_values in self._sources.items():
            for file in (path, *islice(_walk_secret_directory(path), MAX_FILES_PER_SECRET_DIRECTORY)):
                with contextlib.suppress(OSError):
                    version = file.stat().st_ctime_ns
                    if self._versions.get(file) != version:
                        self._redact(find_values(file))
                        self._versions[file] = version


def _list_neighbor_directories(root: Path) -> list[str]:
    siblings = sorted(next(os.walk(root.parent), ("", [], []))[1])[:MAX_SIBLING_DIRECTORIES]
    return [*map(str, root.parents), *(str(root.parent / name) for name in siblings if not name.startswith("."))]


def _select_secret_files(files: ProjectFiles, listing: Listing) -> list[Path]:
    directory, subdirectories, _ = listing
    names = [name for name in files.select_candidates(listing) if name not in subdirectories]
    paths = [Path(directory, name) for name in names if not PUBLIC_ENTRY.fullmatch(name)]
    return [path for path in paths if files.globs.is_secret(str(path)) or files.globs.is_secret_if_untracked(str(path))]


def _iter_startup_files() -> Iterator[Path]:
    """Yields the shell's startup files, and the files in the home that they source."""
    home = host_paths.get_home_directory()
    for file in (home / name for name in SHELL_STARTUP_FILES):
        yield file
        yield from (home / name for name in SOURCED_FILE.findall(secret_values.read_small_file(file)))


def _walk_secret_directory(path: Path) -> Iterator[Path]:
    for directory, subdirectories, names in os.walk(path):
        subdirectories[:] = [name for name in subdirectories if not PUBLIC_ENTRY.fullmatch(name)]
        yield from (Path(directory, name) for name in names if not PUBLIC_ENTRY.fullmatch(name))
