"""Microsoft Entra tokens for Azure OpenAI and Foundry, from Azure's default chain of credentials."""

import os
from collections.abc import Callable

from azure.identity import DefaultAzureCredential, get_bearer_token_provider

from callgate.config.upstreams import Upstream
from callgate.net.credentials.cache import CredentialSnapshot

SCOPE = "https://cognitiveservices.azure.com/.default"
FOUNDRY_PROJECT_SCOPE = "https://ai.azure.com/.default"


class EntraCredential:
    def __init__(self, settings: Upstream) -> None:
        is_project_url = "/api/projects/" in f"{settings.url.lower()}/"
        self._scope = settings.token_scope or (FOUNDRY_PROJECT_SCOPE if is_project_url else SCOPE)
        self._token_provider: Callable[[], str] | None = None

    def clear_cache(self) -> None:
        self._token_provider = None

    def fetch_snapshot(self) -> CredentialSnapshot:
        if self._token_provider is None:
            # The token provider caches the token until near expiry; some credentials in the chain do not.
            self._token_provider = get_bearer_token_provider(DefaultAzureCredential(), self._scope)
        token = self._token_provider()
        headers = {"authorization": f"Bearer {token}"}
        secrets = (token, os.environ.get("AZURE_CLIENT_SECRET"))
        return CredentialSnapshot(lambda request: request.headers.update(headers), secrets)
