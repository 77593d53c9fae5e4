"""Escapes untrusted text for display."""

import re

# `str.isprintable` accepts these invisible characters: fillers, joiners and variation selectors.
_INVISIBLE_CHARACTER = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def escape_unprintable(text: str, limit: int | None = None) -> str:
    """Returns `text` truncated to `limit`, with control, invisible and bidirectional characters escaped."""
    if limit is not None and len(text) > limit:
        text = text[:limit] + "…"
    if not text.isprintable():
        text = "".join(char if char.isprintable() else _escape_character(char) for char in text)
    return _INVISIBLE_CHARACTER.sub(lambda match: _escape_character(match[0]), text)


def _escape_character(char: str) -> str:
    return ascii(char)[1:-1]
