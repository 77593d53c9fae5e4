"""Lets a client discover a server's OAuth settings through Callgate. The tokens themselves pass unchanged.

A client rejects protected resource metadata (RFC 9728) unless its `resource` is the URL that the client connected to,
so Callgate serves the server's metadata with its own URL.
"""

import asyncio
import contextlib
import re
from collections.abc import Mapping

import httpx
from starlette.responses import JSONResponse, Response

from callgate.errors import ProxyError
from callgate.mcp.http.upstream import McpUpstream
from callgate.net.body import BodyTooLargeError, read_body
from callgate.net.transport import RawHeaders
from callgate.relay.capacity import Slot
from callgate.strict_json import Json, MalformedInputError, parse_object

METADATA_PATH = "/.well-known/oauth-protected-resource"
MAX_METADATA_BYTES = 64 * 1024
TIMEOUT_SECONDS = 10
_METADATA_PARAMETER = re.compile(rb'\bresource_metadata\s*=\s*"?(?:https?://[^/"\s]+)?([^"\s,]*)"?', re.IGNORECASE)
_AUTHORITY = re.compile(r"[A-Za-z0-9._:\[\]-]+")


def get_origin(scheme: str, headers: Mapping[str, str]) -> str:
    """Returns Callgate's origin as the client wrote it. Only that client receives URLs built from it."""
    host = headers.get("host", "")
    scheme = "https" if headers.get("x-forwarded-proto") == "https" else scheme
    return f"{scheme}://{host if _AUTHORITY.fullmatch(host) else 'localhost'}"


def rewrite_challenges(headers: RawHeaders, upstream: McpUpstream, origin: str) -> RawHeaders:
    """Returns `headers` with the `resource_metadata` of each WWW-Authenticate challenge pointing to Callgate."""

    def replace_parameter(parameter: re.Match[bytes]) -> bytes:
        if parameter[1].startswith(b"/"):
            upstream.metadata_path = parameter[1].decode("latin-1")
        return f'resource_metadata="{origin}{METADATA_PATH}/{upstream.name}"'.encode()

    return [
        (name, _METADATA_PARAMETER.sub(replace_parameter, value) if name == b"www-authenticate" else value)
        for name, value in headers
    ]


async def build_metadata_response(upstream: McpUpstream, origin: str) -> Response:
    """Returns the public metadata of `upstream`. There is none if Callgate holds the server's credential."""
    capacity = upstream.services.capacity
    slot = Slot(lambda _: None)
    try:
        capacity.acquire_slot(slot)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            metadata = None if upstream.client.holds_credential else await _find_metadata(upstream)
    except ProxyError, TimeoutError, httpx.TransportError:
        return Response(status_code=503)
    finally:
        capacity.release_slot(slot)
    if metadata is None:
        return Response(status_code=404)
    metadata.pop("signed_metadata", None)  # It would override `resource`.
    headers = {"access-control-allow-origin": "*", "cache-control": "no-store"}
    return JSONResponse(metadata | {"resource": f"{origin}/{upstream.name}"}, headers=headers)


async def _find_metadata(upstream: McpUpstream) -> Json | None:
    """Requests each possible path, always from the upstream's own origin."""
    suffixes = (upstream.path.rstrip("/"), upstream.path, f"/{upstream.name}", "")
    for path in filter(None, dict.fromkeys([upstream.metadata_path, *(METADATA_PATH + each for each in suffixes)])):
        response = await upstream.client.send_request("GET", path, [(b"accept", b"application/json")], b"", str)
        try:
            with contextlib.suppress(BodyTooLargeError, MalformedInputError):
                metadata = parse_object(await read_body(response.body, MAX_METADATA_BYTES), exact=False)
                if response.status == 200 and "resource" in metadata:
                    return metadata
        finally:
            await response.close(reuse=False)
    return None
