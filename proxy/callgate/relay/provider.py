"""The HTTP client and route table of one configured upstream."""

import httpx

from callgate.config.upstreams import LENIENT_BY_DEFAULT, Upstream
from callgate.net.credentials import SecretsListener
from callgate.net.upstream import UpstreamClient
from callgate.relay.routes import RouteTable


class Provider:
    def __init__(self, name: str, settings: Upstream, on_secrets: SecretsListener) -> None:
        url = httpx.URL(settings.url)
        self.name = name
        self.client = UpstreamClient(name, settings, on_secrets)
        self.routes = RouteTable(url.raw_path.decode().rstrip("/"), settings.pass_through)
        self._settings = settings
        self._origin = f"{url.scheme}://{url.netloc.decode()}"

    def is_lenient(self, path: str) -> bool:
        """Returns the `lenient` setting. Its default depends on `path`: one host can serve strict and lenient APIs."""
        if "lenient" in self._settings.model_fields_set:
            return self._settings.lenient
        return bool(LENIENT_BY_DEFAULT.fullmatch(self._origin + path))
