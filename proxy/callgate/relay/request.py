"""Immutable request metadata that is available before the body is read."""

import random
import string
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from starlette.types import Scope

from callgate.calls import Identity
from callgate.net.transport import RawHeaders
from callgate.policy import Policy
from callgate.relay.headers import to_header_dict
from callgate.relay.provider import Provider
from callgate.relay.routes import Route, parse_query

# Request ids contain only letters, because opencode retries any error whose text contains a number such as 500.
_TO_LETTERS = bytes.maketrans(bytes(range(256)), (string.ascii_lowercase * 10)[:256].encode())


def generate_request_id() -> str:
    return random.randbytes(20).translate(_TO_LETTERS).decode()


@dataclass(frozen=True, slots=True)
class RequestHead:
    """The request line and headers, and the request id that Callgate assigns."""

    id: str
    method: str
    path: str
    """The percent-encoded path."""
    raw_query: str
    query: dict[str, str]
    raw_headers: RawHeaders
    headers: Mapping[str, str]

    @classmethod
    def from_scope(cls, scope: Scope) -> Self:
        raw_query = scope["query_string"].decode("latin-1")
        return cls(
            id=generate_request_id(),
            method=scope["method"],
            path=scope["raw_path"].decode("latin-1"),
            raw_query=raw_query,
            query=parse_query(raw_query),
            raw_headers=scope["headers"],
            headers=to_header_dict(scope["headers"]),
        )


@dataclass(frozen=True, slots=True)
class AdmittedRequest:
    """An admitted request with its caller, provider, route and policy."""

    head: RequestHead
    caller: Identity | None
    provider: Provider
    route: Route
    policy: Policy
    """The policy that was active when the request arrived."""
