"""Extracts the file paths from an `apply_patch` text.

Parsers differ. Codex trims header lines and rejects unknown ones; opencode skips them, needs no space after the colon,
and ignores text around the markers. A path is included if any parser would use it.
"""

import re
from collections.abc import Iterator

MAX_CHARACTERS = 8 * 1024 * 1024
MAX_FILES = 10_000

_BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_STARS = re.compile(r"\*\*\*.*")
_HEADER = re.compile(r"\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)")
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")


def extract_patch_paths(text: str) -> list[str] | None:
    """Returns every path that the patch adds, updates, moves or deletes, or None if `text` is malformed."""
    if len(text) > MAX_CHARACTERS:
        return None
    found: list[str] = []
    begun = False
    ended = False
    for count, (indent, marker) in enumerate(_iter_marker_lines(text)):
        line = marker.rstrip()
        if count > 4 * MAX_FILES or len(found) > MAX_FILES:
            return None
        if header := _HEADER.fullmatch(line):
            # Depending on the parser, an indented header is either a header or a context line.
            interpretations = _get_path_interpretations(header[1], marker)
            if not begun or not interpretations:
                return None
            found += interpretations
            ended = False
        elif line == _BEGIN:
            begun = True
        elif line == _END:
            ended = True
        elif not (indent and found) and line != "*** End of File":
            return None  # An unknown directive, such as `*** Environment ID:`, can change how paths resolve.
    return list(dict.fromkeys(found)) if found and ended else None


def _iter_marker_lines(text: str) -> Iterator[tuple[str, str]]:
    """Yields the indentation and content of each line that starts with `***`."""
    for stars in _STARS.finditer(text):  # Much faster than a regex anchored at line starts.
        before = text[text.rfind("\n", 0, stars.start()) + 1 : stars.start()]
        if not before.replace("\ufeff", "").strip():
            yield before, stars[0]


def _get_path_interpretations(written: str, line: str) -> list[str]:
    """Returns each parser's interpretation of a header's path, or [] if it is empty or has non-printable characters."""
    path = written.strip(" \t")
    if not path or not path.isprintable() or line.rstrip(" \t\r") != line.rstrip():
        return []
    # Codex keeps extra spaces before the path, and some parsers truncate it at a colon.
    before_colon = path if _DRIVE.match(path) else path.partition(":")[0].rstrip()
    return [reading for reading in (path, written.removeprefix(" "), before_colon) if reading]
