"""The base class of calls that stream as a content block: a start, deltas and a stop."""

from callgate.strict_json import Json, MalformedInputError, dump_json
from callgate.wire.buffer import EventBuffer


class BlockCall:
    """A tool use, or a block of unknown type, which is authorized as a whole because a client might run it."""

    def __init__(
        self, buffer: EventBuffer, name: str, call_id: str, fields: Json, *, is_tool_use: bool, is_open: bool
    ) -> None:
        self.is_open = is_open
        self.is_tool_use = is_tool_use
        self.partial_call = buffer.start_call(name=name, call_id=call_id)
        self.partial_call.is_unknown = not is_tool_use
        self.partial_call.store_fields(fields)
        self._buffer = buffer
        self._other_deltas: list[Json] = []  # An unknown block's deltas are authorized with it, then replayed.

    def _require_open_block(self) -> None:
        if not self.is_open:
            raise MalformedInputError("arguments for a call that was closed")

    def _store_delta(self, delta: Json) -> None:
        self._buffer.count_retained_value(delta)
        self._other_deltas.append(delta)

    def finalize_arguments(self) -> None:
        """Finalizes the arguments for the policy after the response has ended."""
        if self.is_open:
            self.partial_call.rejection_reason = "its block was never closed."
        if not self.is_tool_use:
            self._finalize_unknown_block()
        elif not self.partial_call.arguments:
            self.partial_call.append_arguments(dump_json(self.partial_call.fields.get("input")))

    def _finalize_unknown_block(self) -> None:
        deltas = {"deltas": self._other_deltas} if self._other_deltas else {}
        self.partial_call.replace_arguments(self.partial_call.fields | deltas)

    def render_fields(self) -> Json:
        fields = self.partial_call.fields
        return fields | {"input": self.partial_call.parse_arguments()} if self.is_tool_use else fields
