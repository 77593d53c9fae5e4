"""Buffers a response's partial tool calls and the events that follow them."""

from collections.abc import Iterator
from typing import Any, Protocol

from callgate.calls import ToolCall
from callgate.errors import build_limit_error
from callgate.strict_json import (
    MAX_VALUES,
    Json,
    MalformedInputError,
    TooManyValuesError,
    count_values,
    dump_json,
    parse_json,
    parse_object,
)
from callgate.wire.fields import to_text

BOOKKEEPING_BYTES = 200  # The approximate memory that a reader uses per tracked block or item.


class ResponseLimits(Protocol):
    @property
    def events(self) -> int: ...
    @property
    def calls(self) -> int: ...
    @property
    def event_bytes(self) -> int: ...
    @property
    def argument_bytes(self) -> int: ...
    @property
    def held_bytes(self) -> int: ...
    @property
    def reply_bytes(self) -> int: ...


class PartialToolCall:
    """A tool call under assembly. It is also the call's placeholder in a buffered event.

    It must not be a dataclass: `dump_json` rejects this class, so an event with a placeholder cannot be serialized.
    """

    call: ToolCall  # Set by `finalize_call`.

    def __init__(self, buffer: EventBuffer, choice: int, name: str, call_id: str) -> None:
        self._buffer = buffer
        self.choice = choice
        self.name = name
        self.is_unknown = False  # True if the type is unknown, in which case Callgate generates `name`.
        self.id = call_id or None
        self.index: int | None = None  # Its index among the streamed blocks, items or steps.
        self.fields: Json = {}  # The call's wire format, including sibling fields.
        self.arguments = bytearray()
        self.freeform = False  # True if the arguments are arbitrary text, not JSON.
        self.rejection_reason: str | None = None  # Why the call cannot be released.
        self.dropped = False  # True if the response continues without this call.

    def append_arguments(self, fragment: object) -> None:
        """Appends `fragment`, which is argument text or a JSON value."""
        data = fragment if isinstance(fragment, bytes) else to_text(fragment).encode()
        self.arguments += data
        self.count_bytes(len(data), len(self.arguments))

    def replace_arguments(self, arguments: object) -> None:
        self._buffer.count_bytes(-len(self.arguments))
        self.arguments.clear()
        self.append_arguments(arguments)

    def store_fields(self, fields: Json) -> None:
        """Adds the call's sibling `fields` and counts their size."""
        if fields:
            self.fields |= fields
            self._buffer.count_retained_value(fields)

    def count_bytes(self, added: int, argument_bytes: int) -> None:
        """Checks the limits after the buffer grew by `added` bytes and the arguments reached `argument_bytes`."""
        if argument_bytes > self._buffer.limits.argument_bytes:
            raise build_limit_error("argument_bytes", "A tool call")
        self._buffer.last_argument_bytes = argument_bytes
        self._buffer.count_bytes(added)

    def finalize_call(self) -> None:
        """Sets `call`, the value that is authorized and re-serialized, and `rejection_reason` if it is invalid."""
        text = self.arguments.decode()
        arguments: Json = {}
        reason = None
        if self.freeform:
            arguments = {"input": text}
        elif text.strip(" \t\r\n") in ("", "null"):
            text = "{}"
        else:
            data = bytes(self.arguments)
            self._buffer.count_values(data)
            try:
                arguments = parse_object(data, exact=False)
            except MalformedInputError:
                reason = "its arguments are not one complete, strict JSON object."
        self.rejection_reason = self.rejection_reason or reason or self._find_name_error()
        self.call = ToolCall(self.name, arguments, self.id, text)
        self.arguments.clear()

    def _find_name_error(self) -> str | None:
        if self.name.startswith("hosted:"):  # A rule for a provider-run tool must not match a client tool.
            return "the prefix `hosted:` is reserved for provider-run tools."
        if self.name.startswith("unknown:") and not self.is_unknown:  # Such names skip the declared-tools check.
            return "the prefix `unknown:` is reserved for calls of unknown type."
        return None if self.name else "it has no name."

    def parse_arguments(self) -> Any:
        """Returns the authorized arguments as a JSON value, preserving every digit."""
        return parse_json(self.call.text.encode())

    def render_function(self) -> Json:
        return {"name": self.call.name, "arguments": self.parse_arguments()}


class EventBuffer:
    def __init__(self, limits: ResponseLimits) -> None:
        self.limits = limits
        self.partial_calls: list[PartialToolCall] = []
        self.size = 0
        self.last_argument_bytes = 0  # The argument size of the call that received the latest fragment.
        self._values = 0
        self._queue: list[bytes | Json] = []

    def start_call(self, choice: int = 0, *, name: str = "", call_id: str = "") -> PartialToolCall:
        """Starts a call in the choice or candidate with index `choice`."""
        if len(self.partial_calls) == self.limits.calls:
            raise build_limit_error("calls", "The number of tool calls")
        self.partial_calls.append(PartialToolCall(self, choice, name, call_id))
        return self.partial_calls[-1]

    @property
    def choices_with_calls(self) -> set[int]:
        return {call.choice for call in self.partial_calls}

    def count_bytes(self, added: int) -> None:
        self.size += added
        if self.size > self.limits.held_bytes:
            raise build_limit_error("held_bytes", "What the reply holds back")

    def count_retained_value(self, value: object) -> None:
        """Counts the size of `value`, which stays in memory in parsed form until the verdict."""
        text = dump_json(value)
        self.count_bytes(len(text))
        self.count_values(text)

    def count_values(self, text: bytes) -> None:
        """Counts the values in `text` against `MAX_VALUES`, which all parsed buffered data shares."""
        self._values += count_values(text)
        if self._values > MAX_VALUES:
            raise TooManyValuesError

    def enqueue_event(self, event: Json) -> None:
        """Stores `event` as text, which is far smaller, unless it contains a placeholder."""
        partial_calls: list[PartialToolCall] = []
        text = dump_json(event, fallback=partial_calls.append)
        self._queue.append(event if partial_calls else text)
        self.count_bytes(len(text))
        if partial_calls:
            self.count_values(text)

    def clear_contents(self) -> None:
        """Breaks the reference cycle with the partial calls, so that memory is freed without a garbage collection."""
        self.partial_calls.clear()
        self._queue.clear()

    def iter_events(self) -> Iterator[Json]:
        return (parse_json(entry) if isinstance(entry, bytes) else entry for entry in self._queue)
