"""Assembles a call step from its events and serializes it."""

from callgate.strict_json import Json, MalformedInputError
from callgate.text import escape_unprintable
from callgate.wire.buffer import EventBuffer, PartialToolCall
from callgate.wire.dialects.interactions.steps import contains_call
from callgate.wire.fields import coerce_string, get_string, omit_keys

UNSTOPPED = "its step was never stopped."


class CallStep:
    """A function call, or a step of unknown type, which is authorized as a whole with all its deltas."""

    def __init__(self, buffer: EventBuffer, step: Json) -> None:
        self._buffer = buffer
        self._is_open = True
        self._last_arguments_event: Json | None = None  # Without its `delta`.
        self._other_deltas: list[Json] = []
        kind = get_string(step, "type")
        self.is_function = kind == "function_call"
        self.partial_call: PartialToolCall = buffer.start_call()
        self.partial_call.rejection_reason = UNSTOPPED
        if self.is_function:
            self.partial_call.name = get_string(step, "name")
            self.partial_call.id = get_string(step, "id") or None
            self.partial_call.store_fields(omit_keys(step, "arguments"))
            if step.get("arguments") not in (None, {}):
                self.partial_call.append_arguments(step["arguments"])
        else:
            self.partial_call.name = f"unknown:{escape_unprintable(kind, 200)}"
            self.partial_call.is_unknown = True
            self.partial_call.store_fields(step)

    def add_delta(self, event: Json) -> None:
        delta = event["delta"]
        kind = coerce_string(delta.get("type"))
        if not self._is_open:
            raise MalformedInputError("a delta for a call that has stopped")
        if self.is_function and kind == "arguments_delta":
            # After complete arguments in the step, this yields two JSON values, which is rejected.
            self.partial_call.append_arguments(get_string(delta, "arguments"))
            self._last_arguments_event = omit_keys(event, "delta")
        elif contains_call(delta) or (self.is_function and kind != "thought_signature"):
            raise MalformedInputError("a delta that does not belong to its call")
        else:
            self._buffer.count_retained_value(event)
            self._other_deltas.append(event)

    def close_step(self) -> None:
        if self._is_open and not self.is_function:
            deltas = [event["delta"] for event in self._other_deltas]
            step = self.partial_call.fields
            self.partial_call.append_arguments({"step": step, "deltas": deltas} if deltas else step)
        self._is_open = False
        self.partial_call.rejection_reason = None

    def render_step(self) -> Json:
        return self.partial_call.fields | (self.partial_call.render_function() if self.is_function else {})

    def build_events(self, start: Json) -> list[Json]:
        """Returns the events that replace `start` and its deltas, with the arguments in their original event type."""
        if self._last_arguments_event is None:
            return [start | {"step": self.render_step()}, *self._other_deltas]
        delta = {"type": "arguments_delta", "arguments": self.partial_call.call.text}
        arguments = self._last_arguments_event | {"delta": delta}
        return [start | {"step": self.render_step() | {"arguments": {}}}, *self._other_deltas, arguments]
