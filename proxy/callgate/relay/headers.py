"""Filters the headers that the proxy forwards."""

from collections.abc import Iterable

from callgate.net.transport import RawHeaders

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authenticate proxy-authorization te trailer transfer-encoding"
    b" upgrade http2-settings".split()
)
# All upstreams share one origin, so a client would send one provider's cookie to another.
NOT_FORWARDED = HOP_BY_HOP | {b"host", b"content-length", b"expect", b"cookie", b"accept-encoding"}
NOT_RETURNED = HOP_BY_HOP | {b"set-cookie", b"alt-svc", b"location", b"refresh"}
# A gated response must be complete: no partial content and no 304.
NOT_FORWARDED_GATED = NOT_FORWARDED | {b"range", b"if-none-match", b"if-modified-since"}
# These headers describe a body, and are invalid once Callgate rewrites it.
REQUEST_BODY_HEADERS = frozenset({b"content-encoding", b"content-md5", b"idempotency-key"})
RESPONSE_BODY_HEADERS = frozenset(
    b"content-length content-type content-encoding content-range content-md5 etag digest".split()
)


def to_header_dict(raw: RawHeaders) -> dict[str, str]:
    """Returns `raw` as a dict. The values of a repeated header are joined with commas."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in raw:
        name = raw_name.decode("latin-1")
        value = raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def filter_end_to_end_headers(raw: Iterable[tuple[bytes, bytes]], dropped: frozenset[bytes]) -> RawHeaders:
    """Returns `raw` without `dropped`, the `x-callgate-` headers and those listed in `Connection`."""
    headers = [(name.lower(), value) for name, value in raw]
    connection_options = {
        token.strip() for name, value in headers if name == b"connection" for token in value.lower().split(b",")
    }
    return [
        (name, value)
        for name, value in headers
        if name not in dropped and name not in connection_options and not name.startswith(b"x-callgate-")
    ]
