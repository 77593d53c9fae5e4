"""Decompresses, parses and redacts a request body."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from callgate.calls import HistoryStep
from callgate.config.limits import Limits
from callgate.errors import ProxyError
from callgate.redaction import Redactor
from callgate.relay.decoding import decompress_body
from callgate.relay.request import AdmittedRequest
from callgate.strict_json import Json, MalformedInputError, TooManyValuesError, parse_object
from callgate.wire.dialects import DIALECTS
from callgate.wire.request import Request
from callgate.wire.results import ResultField
from callgate.wire.routing import RouteKind

MAX_INLINE_BYTES = 512 * 1024
"""A larger or compressed body is parsed in a worker thread, so that it does not block the event loop.

A body of this size takes about 1 ms, which is less than a thread would wait for the GIL.
"""


@dataclass(frozen=True, slots=True)
class Prompt:
    """A parsed request. Only the bytes are retained, because the parsed JSON is much larger."""

    original: Request
    """The client's request, from which the policy reads the history."""
    outgoing: Request
    """The redacted request for the provider."""
    size: int
    """The total size in bytes of the retained copies."""
    redacted: Mapping[str, int] = field(default_factory=dict)
    """The number of redacted secrets by kind."""
    new_steps: list[HistoryStep] = field(default_factory=list)
    """The steps that this request appends to its conversation, for the audit log."""

    @property
    def is_rewritten(self) -> bool:
        return self.outgoing is not self.original


async def read_prompt(request: AdmittedRequest, body: bytes, limits: Limits, redactor: Redactor) -> Prompt:
    encoding = request.head.headers.get("content-encoding", "identity").lower()
    try:
        if encoding == "identity" and len(body) <= MAX_INLINE_BYTES:
            return _parse_prompt(request, body, encoding, limits, redactor)
        return await asyncio.to_thread(_parse_prompt, request, body, encoding, limits, redactor)
    except MalformedInputError as error:
        raise build_parse_error(error) from None


async def run_in_thread_if_large[T](size: int, function: Callable[[], T]) -> T:
    return function() if size <= MAX_INLINE_BYTES else await asyncio.to_thread(function)


def build_parse_error(error: MalformedInputError) -> ProxyError:
    if isinstance(error, TooManyValuesError):
        return ProxyError("limit_exceeded", f"The request holds {error}.", status=413)
    return ProxyError("bad_request", f"The request holds {error}.")


def _parse_prompt(request: AdmittedRequest, body: bytes, encoding: str, limits: Limits, redactor: Redactor) -> Prompt:
    head = request.head
    request_type = request.route.dialect.request
    decoded = decompress_body(body, encoding, limits.request_bytes)
    may_be_empty = head.method == "GET" or head.path.endswith("/cancel")
    parsed = {} if may_be_empty and not decoded else parse_object(decoded, exact=False)
    original = request_type(request.route.target, decoded, parsed)
    size = len(body) if encoding == "identity" else len(body) + len(decoded)

    is_dialect_known = request.route.kind is not RouteKind.CARRIES_CALLS
    results = request_type.find_tool_results if is_dialect_known else _find_results_in_any_dialect
    redaction = redactor.redact_request(decoded, parsed, request.policy.redact, results)
    if redaction is None:
        return Prompt(original, original, size, new_steps=original.parse_new_steps(parsed))
    outgoing = request_type(request.route.target, redaction.data, redaction.body)
    size += len(redaction.data)
    return Prompt(original, outgoing, size, redaction.kinds, outgoing.parse_new_steps(redaction.body))


def _find_results_in_any_dialect(body: Json) -> Iterator[ResultField]:
    for dialect in DIALECTS:
        yield from dialect.request.find_tool_results(body)
