"""CSRF and DNS rebinding protection for a provider key that is protected only by a loopback address."""

from collections.abc import Mapping
from functools import lru_cache

from callgate.config.units import is_loopback
from callgate.errors import ProxyError
from callgate.net.hosts import parse_host_name


def reject_cross_origin(headers: Mapping[str, str]) -> None:
    """Raises ProxyError for a non-local Host (DNS rebinding), Origin (script, form) or Sec-Fetch-Site (link)."""
    if "host" in headers and not _is_loopback_authority(headers["host"]):
        raise _build_header_error("Host")
    if "origin" in headers:
        scheme, _, authority = headers["origin"].partition("://")
        if scheme not in ("http", "https") or not _is_loopback_authority(authority):
            raise _build_header_error("Origin")
    if headers.get("sec-fetch-site") == "cross-site":
        raise _build_header_error("Sec-Fetch-Site")


@lru_cache(maxsize=16)
def _is_loopback_authority(authority: str) -> bool:
    return is_loopback(parse_host_name(authority))


def _build_header_error(header: str) -> ProxyError:
    return ProxyError(
        "route_refused",
        f"Callgate holds the provider key, and this request's {header} header is not local; "
        "connect to localhost, or set `identity.keys` or `identity.jwt`.",
    )
