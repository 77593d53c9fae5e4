"""Extracts the links that a mail or chat client might render from prose, Markdown or HTML."""

import re
from collections.abc import Iterator

MAX_WORD = 65_536
"""Bounds one regex search, which holds the GIL and so blocks every stream."""

CLOSING = ".,;:!?)]}'*_~…”’»。，、！？）"  # noqa: RUF001
WORD = re.compile(r"[^\s<]++")
LINK = re.compile(
    r"""
    (?: (?<![a-z0-9+]) [a-z0-9+]*+ ://
      | (?<![a-z0-9]) www\.(?=\w)
      | (?<![\w-]) (?<![\w-]\.) (?=  # a host, where a path or a query follows
            (?: (?:[\w-]++\.)+? [^\W\d_][\w-]++ | \d++(?:\.\d++){3} ) \.? (?::\d++)? (?: / | \?\w++= ) ) [\w-]
    )
    (?P<rest> (?: [^>"`\]] | \](?!\() | ["`]++ (?=[.-]*+\w) )*+ )  # browsers parse quotes as part of a host
    """,
    re.VERBOSE | re.IGNORECASE,
)


def find_links(text: str) -> Iterator[str | None]:
    """Yields each link in `text`, or None for a word longer than MAX_WORD."""
    for word in (found[0] for found in WORD.finditer(text)):
        if "." not in word and "://" not in word:
            continue
        if len(word) > MAX_WORD:
            yield None
            continue
        last_at = word.rfind("@")
        for link in LINK.finditer(word):
            if last_at >= link.end() and "/" not in link["rest"]:
                yield word[link.start() :]  # A client may parse everything before the `@` as userinfo.
                break
            yield link[0].rstrip(CLOSING)
