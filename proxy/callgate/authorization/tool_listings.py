"""The annotations that MCP servers listed to a caller, so that rules can read them at both enforcement points."""

import asyncio
import itertools
import time
from collections.abc import Mapping
from typing import Any

from callgate.authorization.expiring_lists import ExpiringLists
from callgate.calls import Identity, resolve_hints
from callgate.store.encrypted import EncryptedStore, Fields, RecordType

LISTED_TOOL = RecordType("listed_tool", 1)
TTL_SECONDS = 30 * 86400
RENEWAL_INTERVAL_SECONDS = 86400
MAX_TOOLS = 2000
"""The annotations of further tools in one listing stay unknown."""
MAX_CONCURRENT_UPDATES = 16


class ToolListings:
    """Every method raises StoreUnavailableError."""

    def __init__(self, store: EncryptedStore) -> None:
        self._store = store
        self._lists = ExpiringLists(store, LISTED_TOOL)

    async def save_listing(self, caller: Identity | None, server: str, tools: Mapping[str, Mapping[str, Any]]) -> None:
        """Saves the annotations in `tools`, by tool name, in place of those that `server` listed earlier."""
        server_digest = self._store.compute_digest(server)
        for batch in itertools.batched(list(tools.items())[:MAX_TOOLS], MAX_CONCURRENT_UPDATES, strict=False):
            await asyncio.gather(
                *(self._save_tool(caller, server_digest, name, resolve_hints(each)) for name, each in batch)
            )

    async def find_annotations(self, caller: Identity | None, name: str, server: str | None) -> dict[str, bool] | None:
        """Returns the hints that `server` listed for `name`. Without `server`, all that list `name` must agree."""
        entries = await self._lists.read_entries(self._build_key(caller, name))
        hints = [
            each["hints"] for each in entries if not server or each["server"] == self._store.compute_digest(server)
        ]
        return hints[0] if hints and all(each == hints[0] for each in hints) else None

    async def _save_tool(self, caller: Identity | None, server: str, name: str, hints: dict[str, bool]) -> None:
        expires_at = time.time() + TTL_SECONDS

        def replace_entry(entries: list[Fields]) -> list[Fields]:
            own = next((each for each in entries if each["server"] == server), None)
            if own and own["hints"] == hints and expires_at - own["expires_at"] < RENEWAL_INTERVAL_SECONDS:
                return entries
            others = [each for each in entries if each is not own]
            return [*others, {"server": server, "hints": hints, "expires_at": expires_at}]

        await self._lists.update_entries(self._build_key(caller, name), replace_entry)

    def _build_key(self, caller: Identity | None, name: str) -> str:
        """Prefers the actor to the user, since a backend lists its tools once for all of its users."""
        return self._store.compute_digest(caller and [caller.actor or caller.user, caller.agent], name)
