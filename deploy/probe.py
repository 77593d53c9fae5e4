"""The image's health check: `python probe.py [URL]` exits with 0 if the URL returns 200.

The default URL is /healthz at the address in the environment or CALLGATE_CONFIG.
"""

import ssl
import sys
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def get_configured_url() -> str:
    from callgate.config.load import load_config  # A slow import, which an explicit URL avoids.
    from callgate.yamlfile import FileError

    try:
        config = load_config(None)
    except FileError as error:
        sys.exit(str(error))
    scheme = "https" if config.tls else "http"
    address = config.listen._replace(host=LOOPBACK.get(config.listen.host, config.listen.host))
    return f"{scheme}://{address}/healthz"


def create_unverified_context() -> ssl.SSLContext:
    """Returns a context without verification, like Kubernetes' probes: certificates rarely list loopback."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


if __name__ == "__main__":
    url = sys.argv[1] if sys.argv[1:] else get_configured_url()
    opener = build_opener(
        ProxyHandler({}), HTTPSHandler(context=create_unverified_context())
    )  # HTTP_PROXY is for the providers.
    try:
        opener.open(url, timeout=3).close()
    except OSError as error:
        sys.exit(f"{url}: {error}")
