"""Extracts the calls from an Ollama chat response. Each call arrives complete, with its arguments as an object."""

from collections.abc import Iterable

from callgate.strict_json import Json, MalformedInputError
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.ollama.request import OllamaRequest
from callgate.wire.errors import ProviderError, is_error
from callgate.wire.fields import coerce_string, get_object, get_objects, get_string, omit_keys
from callgate.wire.reader import EDITED, UNCHANGED, ReadResult, ResponseReader
from callgate.wire.usage import Usage, sum_tokens

CALL_KEYS = frozenset({"message", "tool_calls", "id", "function", "name", "arguments"})
COMMON_KEYS = CALL_KEYS | {"model", "created_at", "done", "role", "content", "thinking"}


class OllamaReader(ResponseReader[OllamaRequest]):
    BODY_KEYS = EVENT_KEYS = frozenset({"message", "model", "created_at", "done"})

    def read_event(self, event: Json) -> ReadResult:
        if is_error(event):
            raise ProviderError(event)
        if event.get("tool_calls"):
            raise MalformedInputError("a call outside `message`")
        message = get_object(event, "message")
        _reject_case_variants(event)
        _reject_case_variants(message)
        self.model = event.get("model") or self.model
        if message.get("content"):
            self.has_text = True
            self.delta_count += 1
        elif message.get("thinking") or message.get("tool_calls"):
            self.delta_count += 1
        if event.get("done") is True:
            self.ended = self.streamed
            self.stop_reason = coerce_string(event.get("done_reason")) or None
            self.usage = {key: value for key, value in event.items() if key.endswith(("_count", "_duration"))}
        if "tool_calls" not in message or not (calls := get_objects(message, "tool_calls")):
            return UNCHANGED
        message["tool_calls"] = [self._read_call(call) for call in calls]
        return EDITED

    def _read_call(self, call: Json) -> PartialToolCall:
        function = get_object(call, "function")
        _reject_case_variants(call)
        _reject_case_variants(function)
        partial_call = self.buffer.start_call(name=get_string(function, "name"), call_id=get_string(call, "id"))
        partial_call.store_fields(call | {"function": omit_keys(function, "arguments")})
        partial_call.append_arguments(function.get("arguments"))
        return partial_call

    def validate_calls(self) -> None:
        """Accepts `stop`, Ollama's reason for every complete turn, and `tool_calls`, which compatible servers send."""
        for partial_call in self.buffer.partial_calls:
            self.check_finish_reason(partial_call, self.stop_reason, ("stop", "tool_calls"))

    def write_event(self, event: Json) -> Iterable[Json]:
        message = get_object(event, "message")
        if message.get("tool_calls"):
            message["tool_calls"] = self.render_placeholders(message["tool_calls"])
            if not message["tool_calls"]:
                del message["tool_calls"]
        return (event,)

    def render_call(self, partial_call: PartialToolCall) -> Json:
        return partial_call.fields | {"function": partial_call.fields["function"] | partial_call.render_function()}

    def parse_usage(self) -> Usage:
        return Usage(
            input_tokens=sum_tokens(self.usage.get("prompt_eval_count")),
            output_tokens=sum_tokens(self.usage.get("eval_count")),
            cached_tokens=sum_tokens(self.usage.get("prompt_eval_cached_count")),
        )


def _reject_case_variants(holder: Json) -> None:
    """Rejects keys such as `Tool_Calls`, which Ollama's Go client matches case-insensitively."""
    if not COMMON_KEYS.issuperset(holder) and any(key.casefold() in CALL_KEYS for key in holder.keys() - CALL_KEYS):
        raise MalformedInputError("a tool call key with non-standard letter case")
