"""Remembers which calls a server has left unfinished, so that only their caller continues them, on any replica."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from callgate.audit import RequestLog
from callgate.authorization.expiring_lists import ExpiringLists
from callgate.authorization.models import Receipt
from callgate.authorization.receipts import MAX_IDENTICAL_RECEIPTS
from callgate.calls import Identity
from callgate.errors import ProxyError
from callgate.mcp.requests import ClientMessage
from callgate.policy import Policy
from callgate.store import StoreUnavailableError
from callgate.store.encrypted import EncryptedStore, Fields, RecordType

INPUT_REQUESTS = RecordType("mcp_inputs", 1)
TASK = RecordType("mcp_task", 1)
INPUT_TTL_SECONDS = 3600
TASK_TTL_SECONDS = 30 * 86400


@dataclass(frozen=True, slots=True)
class Continuation:
    entry: Fields

    def get_receipt(self, policy: Policy) -> Receipt | None:
        """Returns the receipt of the authorized call, unless `policy` has replaced the one that released it."""
        is_same_policy = self.entry["policy"] == [policy.hash, policy.mode]
        return Receipt(self.entry["request_id"], self.entry["session_id"]) if is_same_policy else None


class Continuations:
    """A write that fails is ignored: the server's response is delivered, and its continuation is refused."""

    def __init__(self, store: EncryptedStore, server_name: str) -> None:
        self._store = store
        self._server_name = server_name
        self._input_requests = ExpiringLists(store, INPUT_REQUESTS)

    async def save_input_request(
        self, log: RequestLog, policy: Policy, message: ClientMessage, request_state: object
    ) -> None:
        """Lets the caller of `log` repeat the call in `message` once, with `request_state`."""
        key = await self._compute_call_key(log.caller, message, request_state)
        entry = {
            "request_id": log.request_id,
            "session_id": log.session_id,
            "policy": [policy.hash, policy.mode],
            "expires_at": time.time() + INPUT_TTL_SECONDS,
        }
        with contextlib.suppress(StoreUnavailableError):
            await self._input_requests.update_entries(key, lambda entries: [*entries, entry][-MAX_IDENTICAL_RECEIPTS:])

    async def consume_input_request(self, caller: Identity | None, message: ClientMessage) -> Continuation | None:
        """Returns None unless `message` responds to an input request for the same call of `caller`."""
        key = await self._compute_call_key(caller, message, message.params.get("requestState"))
        continuation = None

        def remove_oldest(entries: list[Fields]) -> list[Fields]:
            nonlocal continuation
            continuation = Continuation(entries[0]) if entries else None
            return entries[1:]

        try:
            await self._input_requests.update_entries(key, remove_oldest)
        except StoreUnavailableError:
            raise _build_store_error() from None
        return continuation

    async def save_task(self, caller: Identity, task_id: str) -> None:
        with contextlib.suppress(StoreUnavailableError):
            await self._store.put(TASK, self._compute_key(caller, task_id), {}, TASK_TTL_SECONDS)

    async def has_task(self, caller: Identity, task_id: str) -> bool:
        try:
            return (await self._store.get(TASK, self._compute_key(caller, task_id))).fields is not None
        except StoreUnavailableError:
            raise _build_store_error() from None

    async def _compute_call_key(self, caller: Identity | None, message: ClientMessage, request_state: object) -> str:
        name, arguments = message.params["name"], message.params.get("arguments") or {}
        return await asyncio.to_thread(self._compute_key, caller, name, arguments, request_state)

    def _compute_key(self, caller: Identity | None, *values: object) -> str:
        return self._store.compute_digest(
            self._server_name, caller and (caller.user, caller.actor, caller.agent), values
        )


def _build_store_error() -> ProxyError:
    return ProxyError("store_unavailable", "The store for unfinished MCP calls is down.")
