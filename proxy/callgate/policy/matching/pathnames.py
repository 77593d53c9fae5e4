"""Lexical path operations, without file system access.

The normal form uses `/` throughout, and starts with `/` (POSIX), `C:/` (a Windows drive) or `UNC:/` (a share).
"""

import ntpath
import posixpath
import re
from urllib.parse import unquote

MAX_LENGTH = 4096

WINDOWS = re.compile(r"[A-Za-z]:[\\/]|\\\\")
EXPANDED_BY_TOOLS = re.compile(r"[~$]|file:", re.IGNORECASE)
WINDOWS_ALIAS = re.compile(r"[. ](?:/|$)|[:?*<>|%]|~\d|/(?:con|prn|aux|nul|com\d|lpt\d)(?:[./]|$)", re.IGNORECASE)
"""Trailing dots, streams, devices, variables and short names, which Windows resolves to another file."""


def is_windows(normal: str) -> bool:
    return not normal.startswith("/")


def normalize_absolute(path: str) -> str | None:
    """Returns the normal form of `path`, or None if it is not absolute."""
    if WINDOWS.match(path):
        drive, rest = ntpath.splitdrive(path.replace("\\", "/"))
        root = drive.upper() if len(drive) == 2 else f"UNC:{drive[1:]}"
        return root + _collapse_segments(rest)
    return _collapse_segments(path) if path.startswith("/") else None


def _collapse_segments(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def get_interpretations(text: str) -> set[str]:
    """Returns the paths that tools may derive from `text`. Some trim it; Gemini CLI drops a leading `@` and decodes
    `%2E`.
    """
    found = {text, text.strip() or text}
    found |= {each for path in found if path.startswith("@") for each in (path[1:], path.lstrip("@/")) if each}
    return found | {unquote(path) for path in found}


def resolve_path(path: str, workdir: str | None, home: str | None = None) -> tuple[str, bool] | None:
    """Returns the normal form of `path` and whether its base directory is known, or None if it cannot be resolved.

    A relative path without `workdir`, or `~/a` without `home`, is resolved against the root.
    """
    # A tool without tilde expansion treats `~` as a directory name, so `..` would resolve differently.
    if (path == "~" or path.startswith("~/")) and ".." not in path.split("/"):
        return resolve_path(f"{home}/{path[2:]}" if home else f"./{path[2:]}", None)
    if not path or len(path) > MAX_LENGTH or "\0" in path or EXPANDED_BY_TOOLS.match(path):
        return None
    if workdir and not WINDOWS.match(path) and not path.startswith("/"):
        if WINDOWS.match(workdir) and path.startswith("\\"):
            workdir = ntpath.splitdrive(workdir)[0]
        path = f"{workdir}/{path}"
    normal = normalize_absolute(path)
    if normal and is_windows(normal):
        return None if WINDOWS_ALIAS.search(normal.partition(":")[2]) else (normal, True)
    return None if "\\" in path else (normal or _collapse_segments(path), normal is not None)


def normalize_glob(text: str, literal: int = 0) -> str:
    """Returns `text` as a normalized path glob, with its first `literal` characters escaped."""
    start = text[:literal]
    rest = text[literal:]
    if not text.startswith(("/", "**/")) and not WINDOWS.match(text):
        raise ValueError("a path glob must be absolute or start with `**/`")
    if WINDOWS.match(text):
        start = start.replace("\\", "/")
        rest = rest.replace("\\", "/")
    glob = re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", start) + rest
    if WINDOWS.match(text):
        return glob[:2].upper() + _collapse_segments(glob[2:]) if glob[1] == ":" else f"UNC:{_collapse_segments(glob)}"
    if literal and not text.startswith("/"):
        raise ValueError("a variable that starts a path glob must hold an absolute directory")
    return _collapse_segments(glob) if text.startswith("/") else posixpath.normpath(glob)
