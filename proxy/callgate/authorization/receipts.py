"""Single-use receipts, so that a call released in a model's response is not counted or approved again at the tool."""

import asyncio
import contextlib
import time

from callgate.authorization.expiring_lists import ExpiringLists
from callgate.authorization.models import AuthorizationRequest, AuthorizationResult, CallResult, Receipt
from callgate.calls import ToolCall, normalize_numbers, resolve_hints
from callgate.policy import Decision, Policy
from callgate.store import StoreUnavailableError
from callgate.store.encrypted import EncryptedStore, Fields, RecordType

RECEIPTS = RecordType("receipts", 1)
TTL_SECONDS = 300
MAX_IDENTICAL_RECEIPTS = 256
"""Past this count, the oldest receipt for a call is dropped. A tool that has no guard never consumes its receipts."""
MAX_INLINE_CHARACTERS = 8 * 1024


class ReceiptStore:
    def __init__(self, store: EncryptedStore) -> None:
        self.store = store
        self.compute_digest = store.compute_digest
        self.lists = ExpiringLists(store, RECEIPTS)


class ReceiptBatch:
    """The receipts that one authorization request issues or consumes. Call `roll_back` unless it is released."""

    def __init__(self, store: ReceiptStore, request: AuthorizationRequest) -> None:
        self._store = store
        self._request = request
        self._issued_keys: set[str] = set()
        self._consumed: tuple[str, Fields] | None = None

    async def issue_receipts(self, result: AuthorizationResult) -> None:
        """Stores a receipt for each call of `result` that a client runs. Raises StoreUnavailableError."""
        log = self._request.log
        for each in result.calls:
            if each.call.name.startswith("hosted:"):
                continue
            key = await self._compute_key(result.policy, each.call)
            entry = {
                "request_id": log.request_id,
                "session_id": log.session_id,
                "hints": _get_hints(each.call),
                "expires_at": time.time() + TTL_SECONDS,
            }
            self._issued_keys.add(key)  # Added first, because a failed or cancelled write may still be applied.
            await self._append_entry(key, entry)

    async def consume_receipt(self, policy: Policy, call: ToolCall) -> CallResult | None:
        """Returns the result for `call` if a receipt covers it. Raises StoreUnavailableError.

        A receipt covers a call only under the policy that issued it, and with the annotations that its rules read.
        Unknown annotations fail closed, so a call that was released without them is released with any.
        """
        if self._request.receipt:
            return _build_covered_result(policy, call, self._request.receipt)
        key = await self._compute_key(policy, call)
        entry: Fields | None = None

        def remove_oldest(entries: list[Fields]) -> list[Fields]:
            nonlocal entry
            entry = next((each for each in entries if each["hints"] in (None, _get_hints(call))), None)
            return [each for each in entries if each is not entry]

        await self._store.lists.update_entries(key, remove_oldest)
        if entry is None:
            return None
        self._consumed = key, entry
        return _build_covered_result(policy, call, Receipt(entry["request_id"], entry["session_id"]))

    async def roll_back(self) -> None:
        """Deletes the issued receipts and restores the consumed one."""
        request_id = self._request.log.request_id
        with contextlib.suppress(StoreUnavailableError):
            for key in self._issued_keys:
                await self._store.lists.update_entries(
                    key, lambda entries: [each for each in entries if each["request_id"] != request_id]
                )
            if self._consumed:
                await self._append_entry(*self._consumed)

    async def _append_entry(self, key: str, entry: Fields) -> None:
        await self._store.lists.update_entries(
            key, lambda entries: [*entries, entry][-MAX_IDENTICAL_RECEIPTS:], is_usually_absent=True
        )

    async def _compute_key(self, policy: Policy, call: ToolCall) -> str:
        caller = self._request.context.identity
        scope = caller and [caller.user, caller.actor, caller.agent], policy.hash, policy.mode, call.name

        def compute_digest() -> str:
            return self._store.compute_digest(*scope, normalize_numbers(call.arguments))

        return compute_digest() if len(call.text) <= MAX_INLINE_CHARACTERS else await asyncio.to_thread(compute_digest)


def _build_covered_result(policy: Policy, call: ToolCall, receipt: Receipt) -> CallResult:
    reason = f"Request {receipt.request_id} released this call."
    return CallResult(call, Decision("allow", ("receipt",), reason, policy.on_deny), receipt=receipt)


def _get_hints(call: ToolCall) -> dict[str, bool] | None:
    return None if call.annotations is None else resolve_hints(call.annotations)
