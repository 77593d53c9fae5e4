"""Access tokens for Vertex AI, from Google's Application Default Credentials."""

from typing import Any

import google.auth
from google.auth.transport.requests import Request

from callgate.config.upstreams import Upstream
from callgate.net.credentials.cache import CredentialSnapshot

SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class GoogleCredential:
    def __init__(self, settings: Upstream) -> None:
        self._scope = settings.token_scope or SCOPE
        self._transport = Request()
        self._credentials: Any = None

    def clear_cache(self) -> None:
        self._credentials = None

    def fetch_snapshot(self) -> CredentialSnapshot:
        if self._credentials is None:
            self._credentials, _ = google.auth.default(scopes=[self._scope], request=self._transport)
        credentials = self._credentials
        if not credentials.valid:
            credentials.refresh(self._transport)
        headers: dict[str, str] = {}
        credentials.apply(headers)  # For user credentials, this also sets the quota project header.
        secrets = (credentials.token, getattr(credentials, "refresh_token", None))
        return CredentialSnapshot(lambda request: request.headers.update(headers), secrets)
