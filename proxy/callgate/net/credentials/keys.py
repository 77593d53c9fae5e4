"""Removes the client's credentials from a request that will carry Callgate's."""

from urllib.parse import unquote_plus

import httpx

from callgate.wire.dialects import KEY_HEADERS, KEY_PARAMETERS

# AWS SDKs send these headers with the signature in `Authorization`.
SIGNATURE_HEADERS = ("x-amz-date", "x-amz-security-token", "x-amz-content-sha256", "x-amz-region-set")
# This header selects an AWS operation. Callgate's credential must authorize only the route's operation.
OPERATION_HEADER = "x-amz-target"


def strip_client_credentials(request: httpx.Request) -> None:
    """Removes key headers and query parameters from `request`: they may contain a Callgate key or JWT."""
    for name in (*KEY_HEADERS, *SIGNATURE_HEADERS, OPERATION_HEADER):
        request.headers.pop(name, None)
    path, _, query = request.extensions["target"].decode("latin-1").partition("?")
    pairs = [pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in KEY_PARAMETERS]
    remaining_query = "&".join(pairs)
    request.extensions["target"] = (f"{path}?{remaining_query}" if remaining_query else path).encode("latin-1")
