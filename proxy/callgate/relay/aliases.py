"""Maps the ids that a client saw to the ids of the final attempt of a retried, stored response.

A stream keeps the first attempt's ids, but at the provider that attempt still awaits results for its withheld calls. A
later request is therefore rewritten to reference the final attempt, without the reasoning for those calls.
"""

import contextlib
import hashlib
from collections.abc import Sequence

from callgate.store import Store, StoreUnavailableError

TTL_SECONDS = 30 * 24 * 3600  # OpenAI's retention period for a response.
MAX_REFERENCES = 1000


class ResponseAliases:
    """If the store is unavailable, the request is sent unchanged, and the provider rejects a stale reference."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def save_aliases(self, upstream: str, aliases: dict[str, str]) -> None:
        with contextlib.suppress(StoreUnavailableError):
            for client_id, provider_id in aliases.items():
                await self._store.put(_build_key(upstream, client_id), provider_id.encode(), TTL_SECONDS)

    async def resolve_aliases(self, upstream: str, references: Sequence[str]) -> dict[str, str]:
        if not references:
            return {}
        references = references[:MAX_REFERENCES]
        try:
            found = await self._store.get([_build_key(upstream, client_id) for client_id in references])
        except StoreUnavailableError:
            return {}
        pairs = zip(references, found, strict=True)
        return {
            client_id: provider_id.decode(errors="replace")
            for client_id, provider_id in pairs
            if provider_id is not None
        }


def _build_key(upstream: str, client_id: str) -> str:
    return "alias:" + hashlib.sha256(f"{upstream}/{client_id}".encode()).hexdigest()
