"""Selects the trust store and the proxy for outgoing connections."""

import contextlib
import functools
import ipaddress
import os
import ssl
import sys
import urllib.request
from pathlib import Path

import httpx

from callgate.config.units import is_loopback
from callgate.errors import UserError
from callgate.yamlfile import FileError


@functools.cache
def get_tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Returns a context that trusts `ca_file`, else SSL_CERT_FILE or SSL_CERT_DIR, else the system trust store."""
    try:
        if ca_file:
            return ssl.create_default_context(cafile=ca_file)
        if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
            return httpx.create_ssl_context()
    except OSError as error:
        raise FileError(f"{ca_file or 'SSL_CERT_FILE'}: cannot be read as PEM certificates: {error.strerror}") from None
    return _load_system_trust_store()


def _load_system_trust_store() -> ssl.SSLContext:
    if sys.platform == "darwin":
        # OpenSSL cannot read the keychain. On Linux, truststore reloads the store for each handshake.
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ssl.get_default_verify_paths().cafile:
        return ssl.create_default_context()
    # A minimal image has no CA bundle, so httpx's bundle is trusted too.
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


def select_proxy(url: httpx.URL) -> httpx.Proxy | None:
    """Returns the proxy per HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. Plain HTTP to loopback has none."""
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    is_local = url.scheme == "http" and is_loopback(url.host)
    if not address or is_local or _matches_no_proxy(url, proxies.get("no", "")):
        return None
    scheme, _, rest = address.strip().partition("://")
    if not rest:
        scheme, rest = "http", scheme
    if scheme.lower() == "socks":  # GNOME's scheme for a SOCKS5 proxy.
        scheme = "socks5"
    try:
        return httpx.Proxy(f"{scheme}://{rest}")
    except ValueError, httpx.InvalidURL:  # Their messages can contain the proxy's password.
        message = f"The proxy for {url.host} in the environment must be an http://, https:// or socks5:// URL."
        raise UserError(message) from None


def _matches_no_proxy(url: httpx.URL, no_proxy: str) -> bool:
    """Returns whether `no_proxy` matches `url`. Adds wildcards and CIDR ranges to urllib's domain matching."""
    if urllib.request.proxy_bypass(url.netloc.decode()):
        return True
    for entry in map(str.strip, no_proxy.lower().split(",")):
        if entry == "*" or (entry.startswith("*.") and url.host.endswith(entry[1:])):
            return True
        with contextlib.suppress(ValueError):
            network = ipaddress.ip_network(entry.replace("[", "").replace("]", ""), strict=False)
            if ipaddress.ip_address(url.host) in network:
                return True
    return False
