"""Lookup definitions, and the requests that expressions build from them. The authorizer performs the I/O."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

from callgate.policy.schema.lookups import LookupEntry

MAX_LOOKUPS = 100
"""The maximum number of distinct lookups in one evaluation of a call."""
MAX_ARGUMENT_LENGTH = 512

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)
_URL_TEXT = rf"(?:[\w.~:@!$&'()*+,;=\[\]-]|%[0-9A-Fa-f]{{2}}|{_PLACEHOLDER.pattern})"
_TARGET = re.compile(rf"(?=/)(?:/{_URL_TEXT}+)*/?(?:\?(?:{_URL_TEXT}|/)+)?", re.ASCII)
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")
"""Also matches inside an argument, because some gateways decode `%2F` before they normalize a path."""
_SEPARATOR = re.compile(r"[/\\]")
"""Percent-encoding does not confine these to a segment: ASGI and WSGI servers decode a path before routing it."""


@dataclass(frozen=True, slots=True)
class LookupRequest:
    service: str
    target: str
    """The percent-encoded path and query."""
    body: str | None
    """The JSON text of a POST, or None for a GET."""
    cache_seconds: int | None
    name: str = field(compare=False)
    arguments: dict[str, Any] = field(compare=False)
    """The placeholders' values as strings, or the body."""

    def compute_digest(self) -> str:
        """Returns the SHA-256 by which the audit log identifies the request."""
        return hashlib.sha256(json.dumps([self.service, self.target, self.body]).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class LookupResponse:
    value: Any
    """The parsed JSON, or None for a 404."""
    byte_count: int = 0
    """The size of the body, if it was fetched."""


LookupSource = Callable[[LookupRequest], LookupResponse | None]
"""Returns the response to a request without I/O, or None if it has not been fetched."""


@dataclass(frozen=True)
class Lookup:
    name: str
    entry: LookupEntry
    location: str
    """The file and line of the definition."""

    def __post_init__(self) -> None:
        """Raises ValueError if the entry's path is invalid."""
        template = self.entry.get or self.entry.post or ""
        path, _, query = template.partition("?")
        if not _TARGET.fullmatch(template) or _DOT_SEGMENT.search(path):
            raise ValueError("expected a percent-encoded path such as /orders/{id}, with no host, `..`, `//` or `#`")
        if "${" in template:
            raise ValueError("write a placeholder without `$`, as in /orders/{id}; a literal `$` before one is %24")
        if self.entry.post and "{" in template:
            raise ValueError("a `post` path has no placeholders; the lookup's one argument is the body")
        if any("{" in pair.partition("=")[0] for pair in query.split("&")):
            raise ValueError("a placeholder in a query must be a value, as in ?id={id}")

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_PLACEHOLDER.findall(self.entry.get))) if self.entry.get else ("body",)

    @cached_property
    def _path_parameters(self) -> list[str]:
        return _PLACEHOLDER.findall((self.entry.get or "").partition("?")[0])

    def build_request(self, values: Sequence[Any]) -> LookupRequest:
        """Returns the request for the argument `values`. Raises ValueError, with no value in its message."""
        entry = self.entry
        if entry.post:
            body = _serialize_body(values[0])
            return LookupRequest(entry.service, entry.post, body, entry.cache, self.name, json.loads(body))
        arguments = dict(zip(self.parameters, map(_format_path_argument, values), strict=True))
        target = _PLACEHOLDER.sub(lambda match: quote(arguments[match[1]], safe=""), entry.get or "")
        if any(_SEPARATOR.search(arguments[name]) for name in self._path_parameters):
            raise ValueError("has a `/` or `\\`, which could select another path")
        return LookupRequest(entry.service, target, None, entry.cache, self.name, arguments)


def _format_path_argument(value: Any) -> str:
    """Returns `value` as the text of a path segment or query value. Raises ValueError if it cannot be one."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("is neither a string nor an integer")
    text = str(value)
    if not text or _DOT_SEGMENT.search(text):
        raise ValueError("is empty or has a `.` or `..` segment")
    if len(text) > MAX_ARGUMENT_LENGTH:
        raise ValueError(f"is longer than {MAX_ARGUMENT_LENGTH} characters")
    return text


def _serialize_body(body: Any) -> str:
    if isinstance(body, dict):
        try:
            return json.dumps(body, sort_keys=True, separators=(",", ":"), allow_nan=False, default=datetime.isoformat)
        except TypeError, ValueError:
            pass
    raise ValueError("is not a JSON object")
