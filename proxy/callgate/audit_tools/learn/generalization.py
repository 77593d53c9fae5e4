"""Generalizes one string: a path to its directory, a URL to its host, an e-mail address to its domain."""

import functools
import itertools
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from callgate.audit_tools.learn import sql
from callgate.calls import ToolCall
from callgate.policy import Context
from callgate.policy.checks.base import Check, Value
from callgate.policy.checks.emails import build_email_domain_check
from callgate.policy.checks.urls import build_host_check
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import Truth
from callgate.policy.matching import pathnames

MAX_VALUE_LENGTH = 200  # The maximum length of a value, directory or host in a learned policy.
MAX_DIRECTORIES = 3
WORKDIR = "/\1"  # A sentinel for the working directory. It cannot collide with learned paths, which are printable.

NAME_PATTERNS_BY_CHECK = {
    "runs": "command|cmd",
    "inside": "path|file|filename|filepath|dir|directory|folder|cwd|workdir",
    "read_only_sql": "sql",
    "host": "url|uri|link|endpoint",
}
HOST = re.compile(r"(?:https?://)?([\w.-]+|\[[0-9a-f:.]+\])", re.IGNORECASE)
DOMAIN = re.compile(r"[^@]*@([\w.-]+)")
# System, home and hidden directories. A path in one of these is never generalized to the directory.
SHARED_DIRECTORY = re.compile(
    r"(?:[A-Z]:)?(?:/?|/(?:etc|usr|var|dev|proc|sys|bin|sbin|lib|boot|root|srv|opt|mnt|run|windows)"
    r"|/(?:home|users)(?:/[^/]+)?|/(?:var|usr)/(?:lib|run|local|bin|log)|/(?:etc|dev|proc|sys)/.*|.*/\.[^/]+)",
    re.IGNORECASE,
)
# Public mail providers, whose domains are never allowlisted.
PUBLIC_MAIL = re.compile(
    r"(?:gmail|googlemail|outlook|hotmail|live|msn|yahoo|ymail|icloud|me|aol|proton|protonmail|pm|gmx|web|mail|yandex"
    r"|zoho|fastmail|qq|163|126)(?:\.co|\.com)?\.[a-z]+"
)


_EVALUATION = Evaluation(ToolCall("", {}), Context())


class Generalization(NamedTuple):
    check: str
    entries: tuple[str, ...]
    """The entries that the check needs to allow the string. Empty if only the literal string is safe to allow."""
    dialect: str | None = None


def infer_check_from_name(name: str) -> str | None:
    """Returns the key of the check that the argument `name` implies, or None."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    return next(
        (check for check, ending in NAME_PATTERNS_BY_CHECK.items() if re.search(rf"(?:^|_)(?:{ending})s?$", words)),
        None,
    )


def generalize_value(text: str, implied_check: str | None, argv: list[str] | None = None) -> Generalization | None:
    if argv or len(text) > MAX_VALUE_LENGTH:
        return _generalize_uncached(text, implied_check, argv)
    return _generalize_cached(text, implied_check)


def _generalize_uncached(text: str, implied_check: str | None, argv: list[str] | None = None) -> Generalization | None:
    if implied_check == "runs":
        from callgate.audit_tools.learn.commands import infer_prefixes

        return Generalization("runs", infer_prefixes(argv or text))
    if implied_check == "read_only_sql" or sql.looks_like_sql(text):
        dialect, tables = sql.parse_read_only_query(text) or (None, ())
        return Generalization("read_only_sql", tables, dialect)
    if implied_check == "host" or (text[:8].lower().startswith(("http://", "https://", "www.")) and " " not in text):
        check = "host"
        entry = _extract_verified_name(build_host_check, HOST, text)
    elif implied_check == "inside" or (text.startswith("/") and " " not in text) or pathnames.WINDOWS.match(text):
        check = "inside"
        entry = _generalize_path(text)
    elif "@" in text and (domain := _extract_verified_name(build_email_domain_check, DOMAIN, text)):
        check = "email_domain"
        entry = None if PUBLIC_MAIL.fullmatch(domain) else domain
    else:
        return None
    return Generalization(check, (entry,) if entry and len(entry) <= MAX_VALUE_LENGTH else ())


_generalize_cached = functools.lru_cache(4096)(_generalize_uncached)


def _extract_verified_name(build: Callable[[list[str]], Check], pattern: re.Pattern[str], text: str) -> str | None:
    """Returns the host or domain that `pattern` extracts from `text`, if the policy's check agrees."""
    if not (match := pattern.match(text)):
        return None
    name = match[1].lower().strip("[]").rstrip(".")
    try:
        return name if build([name])(Value(text, text), _EVALUATION) is Truth.YES else None
    except ValueError:
        return None


def _generalize_path(path: str) -> str | None:
    """Returns the directory to allow for `path`, or None. A path without an extension is treated as a directory."""
    plain = path.isprintable() and path == path.strip() and "://" not in path and ".." not in path.split("/")
    resolved = pathnames.resolve_path(path, WORKDIR) if plain else None
    normal, is_sure = resolved or ("", False)
    if not is_sure or normal.startswith("UNC:"):
        return None
    directory = posixpath.dirname(normal) if posixpath.splitext(normal)[1] else normal
    return None if SHARED_DIRECTORY.fullmatch(directory) else directory


def is_within(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory}/")


def merge_directories(directories: Iterable[str], max_count: int) -> set[str]:
    """Replaces the closest directories with their common parent until at most `max_count` remain, or only shared
    parents do.
    """
    remaining = set(directories)
    while True:
        remaining = {
            each for each in remaining if not any(other != each and is_within(each, other) for other in remaining)
        }
        neighbours = itertools.pairwise(sorted(each.split("/") for each in remaining))
        parents = ("/".join(posixpath.commonprefix(pair)) for pair in neighbours)
        closest = max(
            (each for each in parents if not SHARED_DIRECTORY.fullmatch(each)), key=_get_path_depth, default=None
        )
        if len(remaining) <= max_count or closest is None:
            return remaining
        remaining.add(closest)


def _get_path_depth(path: str) -> int:
    return path.count("/")
