"""The `host` and `public_host` checks. The tool's URL parser is unknown, so a parser differential is indeterminate."""

import ipaddress
import re
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from callgate.policy.checks.base import Check, build_string_check
from callgate.policy.checks.domains import DomainList
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth

MAX_LENGTH = 65_536
MAX_HOST = 253
PRIVATE_SUFFIXES = (".localhost", ".local", ".internal")
NAT64 = ipaddress.ip_network("64:ff9b::/96")

AMBIGUOUS = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028\u2029]|^\s")
WITHOUT_SCHEME = re.compile(r"(?:localhost|\[[^\]]*+\]|[^:/?#.]++\.[^:/?#]*+)(?::\d++)?(?:[/?#]|$)", re.IGNORECASE)

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def build_host_check(listed: Sequence[str]) -> Check:
    domains = DomainList(listed, _normalize_listed_host)

    def check_host(name: str) -> Truth:
        result = domains.match_name(name)
        address = _parse_ip_address(name)
        if result is NO and address and domains.match_name(str(_unwrap_ipv4(address))) is YES:
            return INDETERMINATE
        return result

    return _build_url_check(check_host)


def build_public_host_check(_: bool) -> Check:
    def check_host(name: str) -> Truth:
        if (address := _parse_ip_address(name)) is None:
            return Truth.from_bool("." in name and not name.endswith(PRIVATE_SUFFIXES))
        address = _unwrap_ipv4(address)
        special = address.is_multicast or address.is_reserved or getattr(address, "is_site_local", False)
        return Truth.from_bool(address.is_global and not special)

    return _build_url_check(check_host)


def _build_url_check(check_host: Callable[[str], Truth]) -> Check:
    import ada_url  # noqa: F401  (at load time, so that no call waits for the import)

    return build_string_check(lambda url: check_host(name) if (name := parse_host(url)) else INDETERMINATE)


def parse_host(url: str) -> str | None:
    import ada_url

    if len(url) > MAX_LENGTH or AMBIGUOUS.search(url) or "://" in url.partition(" ")[2]:
        return None
    if WITHOUT_SCHEME.match(url):
        url = f"https://{url}"
    try:
        whatwg = ada_url.URL(url)
        other = urlsplit(url)
    except ValueError:
        return None
    name = whatwg.hostname.strip("[]")
    if whatwg.protocol not in ("http:", "https:") or "@" in other.netloc or not other.hostname or len(name) > MAX_HOST:
        return None
    agreed = other.hostname in (name, ada_url.idna_to_unicode(name)) or (
        ":" in name and _parse_ip_address(other.hostname) == _parse_ip_address(name)
    )
    name = name.removesuffix(".")
    return name if agreed and all(name.split(".")) else None


def _normalize_listed_host(name: str) -> str | None:
    if isinstance(_parse_ip_address(name.strip("[]")), ipaddress.IPv6Address):
        return parse_host(f"https://[{name.strip('[]')}]")
    return None if re.search(r"[:/?#\s,]", name) else parse_host(f"https://{name}")


def _parse_ip_address(name: str) -> Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _unwrap_ipv4(address: Address) -> Address:
    """Returns the IPv4 address embedded in an IPv6 `address`, or else `address`."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
