"""Correlates the copies of each output item.

A stream contains an item in its `added` event, its `done` event and the final response. Some servers omit
`output_index` and others change the ids between copies, so a copy is matched by either.
"""

from collections.abc import Container
from dataclasses import dataclass

from callgate.strict_json import Json, MalformedInputError
from callgate.wire.buffer import BOOKKEEPING_BYTES, EventBuffer, PartialToolCall
from callgate.wire.dialects.responses import items
from callgate.wire.fields import coerce_string


@dataclass(slots=True, eq=False)
class OutputSlot:
    """The state of one output item across all events that reference it."""

    index: int
    partial_call: PartialToolCall | None = None  # None for a non-call item.
    kind: str = ""  # The item's `type`.
    announced: bool = False  # True if the item had its own events, not only an entry in `output`.
    closed: bool = False
    delta_bytes: int = 0  # A call's deltas are counted and discarded, since its final copies are complete.


class OutputSlots:
    def __init__(self, buffer: EventBuffer, declared: Container[str]) -> None:
        """`declared` contains the request's provider-run tools."""
        self.by_index: dict[int, OutputSlot] = {}
        self.by_call: dict[PartialToolCall, OutputSlot] = {}
        self._by_id: dict[str, OutputSlot] = {}
        self._latest: OutputSlot | None = None
        self._buffer = buffer
        self._declared = declared

    def resolve_event_slot(self, item: Json, index: int | None, *, done: bool) -> OutputSlot:
        """Returns the slot of the `item` in an `added` or `done` event, creating it if necessary."""
        slot = self._find_by_ids(item) if index is None else self.by_index.get(index)
        if not slot and index is None and done:
            slot = self.get_open_slot()
        self._latest = self._assign_slot(item, slot, index)
        return self._latest

    def resolve_output_slot(
        self, item: Json, entry_index: int, claimed: set[OutputSlot], *, streamed: bool
    ) -> OutputSlot | None:
        """Returns the slot of a call in `output`, else None. `claimed` has the earlier entries' slots."""
        slot = self._find_by_ids(item, claimed) if streamed else None
        if not (items.is_call(item, self._declared) or (slot and slot.partial_call)):
            return None
        slot_at_index = self.by_index.get(entry_index)
        if not slot and slot_at_index and slot_at_index.partial_call and slot_at_index not in claimed:
            slot = slot_at_index
        return self._assign_slot(item, slot, None if slot_at_index else entry_index)

    def find_slot(self, index: int | None, item_id: str) -> OutputSlot | None:
        return self._by_id.get(item_id) if index is None else self.by_index.get(index)

    def get_open_slot(self) -> OutputSlot | None:
        """Returns the latest unclosed slot, which applies to an event that references no item."""
        return self._latest if self._latest and not self._latest.closed else None

    def open_unannounced_call(self, index: int | None) -> OutputSlot:
        """Creates a slot for a call without an `added` event, since a resumed stream can start inside a call."""
        self._latest = self._create_slot(index, is_call=True)
        return self._latest

    def close_call(self, slot: OutputSlot, partial_call: PartialToolCall, item: Json) -> None:
        """Applies a final copy. The authorized values are always read from the item that would be released."""
        earlier = dict(partial_call.fields)
        partial_call.store_fields(item)
        view = items.parse_call(partial_call.fields)
        partial_call.name = view.name
        partial_call.is_unknown = view.is_unknown
        partial_call.freeform = view.freeform
        partial_call.id = items.get_call_id(partial_call.fields) or None
        partial_call.replace_arguments(view.arguments)
        if slot.closed and not items.is_same_call(earlier, item):
            raise MalformedInputError("copies of one call that differ")
        if item.get("status") == "incomplete":
            partial_call.rejection_reason = "the provider marked it incomplete."
        slot.closed = True

    def _find_by_ids(self, item: Json, claimed: Container[OutputSlot] = ()) -> OutputSlot | None:
        slots = map(self._by_id.get, items.get_item_ids(item))
        return next((slot for slot in slots if slot and slot not in claimed), None)

    def _create_slot(self, index: int | None, *, is_call: bool) -> OutputSlot:
        if index is None:
            index = len(self.by_index)
            while index in self.by_index:
                index += 1
        self._buffer.count_bytes(BOOKKEEPING_BYTES)
        slot = self.by_index[index] = OutputSlot(index)
        if is_call:
            slot.partial_call = self._buffer.start_call()
            slot.partial_call.index = index
            self.by_call[slot.partial_call] = slot
        return slot

    def _assign_slot(self, item: Json, slot: OutputSlot | None, index: int | None) -> OutputSlot:
        """Records `item` as a copy of the item in `slot`, or creates a slot at `index` if `slot` is None."""
        kind = coerce_string(item.get("type"))
        is_call = items.is_call(item, self._declared)
        if not slot:
            slot = self._create_slot(index, is_call=is_call)
        elif is_call and not slot.partial_call:
            raise MalformedInputError("a non-call item whose type changes to a call")
        elif slot.partial_call and not is_call and kind not in items.EITHER_SIDE:
            raise MalformedInputError("a call whose type changes to a non-call item")
        for name in items.get_item_ids(item):
            if name not in self._by_id:
                self._by_id[name] = slot
                self._buffer.count_bytes(len(name))
        if not slot.partial_call:
            slot.kind = kind
        elif not slot.closed:
            slot.partial_call.name = items.parse_call(item).name
            slot.partial_call.id = items.get_call_id(item) or None
        return slot
