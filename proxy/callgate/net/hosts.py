"""Parses the host name from a Host or Origin header."""

import re

AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d*)?")


def parse_host_name(authority: str) -> str:
    """Returns the lower-case host of `authority`, without port, brackets or trailing dot.

    Returns "" unless `authority` is `HOST` or `HOST:PORT`. A URL parser is too lenient: it parses
    `attacker.example@localhost` as `localhost`.
    """
    match = AUTHORITY.fullmatch(authority.lower())
    return (match[1] or match[2]) if match else ""
