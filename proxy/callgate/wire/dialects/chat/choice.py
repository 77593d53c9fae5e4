"""Assembles the calls of one choice from their fragments."""

from collections import defaultdict

from callgate.strict_json import Json, MalformedInputError
from callgate.wire.buffer import EventBuffer, PartialToolCall
from callgate.wire.errors import LENIENT_HINT, build_duplicate_id_error
from callgate.wire.fields import get_object, get_objects, get_string, omit_keys

LEGACY = "function_call"
MAX_NAME_LENGTH = 4096  # Names arrive in fragments; this bounds the cost of concatenation.
_CALL_KEYS = frozenset({"index", "id", "function", "custom"})
_KINDS = (None, "function", "custom")


def has_call(part: Json) -> bool:
    return bool(get_objects(part, "tool_calls")) or _has_legacy_call(part)


def _has_legacy_call(part: Json) -> bool:
    """Ignores the blank `function_call` of some servers, but not `{}` arguments, which the SDKs merge."""
    return LEGACY in part and any(value not in (None, "") for value in get_object(part, LEGACY).values())


class Choice:
    def __init__(self, buffer: EventBuffer, index: int, *, streamed: bool, lenient: bool) -> None:
        self._buffer = buffer
        self._index = index
        self._streamed = streamed
        self._lenient = lenient
        self.reason: str | None = None
        self.late = False  # True if a call fragment arrived after the finish reason.
        self.legacy: PartialToolCall | None = None
        self._calls: dict[PartialToolCall, int] = {}  # Call -> its index in the released stream.
        self._by_index: dict[int, PartialToolCall] = {}
        # Call id -> (call, the provider's index of its first fragment).
        self._by_id: dict[str, tuple[PartialToolCall, int | None]] = {}
        # Maps a call that started without a name to the preceding call.
        self._interrupted: dict[PartialToolCall, PartialToolCall] = {}
        self._last: PartialToolCall | None = None
        # Each call's fields other than its name and arguments.
        self._inner: dict[PartialToolCall, Json] = defaultdict(dict)

    def extract_calls(self, part: Json) -> None:
        """Removes the call fragments from `part`, a delta or message, and leaves a placeholder where a call starts."""
        opened = [call for fragment in get_objects(part, "tool_calls") if (call := self._add_fragment(fragment))]
        part.pop("tool_calls", None)
        if opened:
            part["tool_calls"] = opened
        if _has_legacy_call(part):
            fragment = part.pop(LEGACY)
            if not self.legacy:
                part[LEGACY] = self.legacy = self._buffer.start_call(self._index)
            self._extend_call(self.legacy, fragment, "arguments")

    def _add_fragment(self, fragment: Json) -> PartialToolCall | None:
        """Adds `fragment` to its call. Returns the call only if this is its first fragment."""
        function = get_object(fragment, "function")
        custom = get_object(fragment, "custom")
        is_function = any(function.values())
        is_custom = any(custom.values())
        siblings = {key: value for key, value in fragment.items() if key not in _CALL_KEYS and value not in (None, "")}
        known = self._find_call(fragment) if self._streamed else None
        if not (known or is_function or is_custom or fragment.get("id") or omit_keys(siblings, "type")):
            return None
        freeform = is_custom or fragment.get("type") == "custom"
        partial_call = self._last = known or self._start_call(fragment, freeform=freeform)
        if type(fragment.get("index")) is int:
            self._by_index[fragment["index"]] = partial_call
        if (is_function and partial_call.freeform) or (is_custom and not partial_call.freeform):
            raise MalformedInputError("a call that is both a function and a custom tool")
        partial_call.store_fields(omit_keys(siblings, "type") if "type" in partial_call.fields else siblings)
        if partial_call.freeform:
            self._extend_call(partial_call, custom, "input")
        else:
            self._extend_call(partial_call, function, "arguments")
        return None if known else partial_call

    def _find_call(self, fragment: Json) -> PartialToolCall | None:
        """Returns the call that `fragment` continues. `index` is a key, not a position; a new id starts a new call."""
        call_id = get_string(fragment, "id")
        index = fragment.get("index")
        if index is not None and type(index) is not int:
            raise MalformedInputError("a call's `index` that is not a number")
        if not call_id:
            return self._get_call_at(index)
        if call_id not in self._by_id:
            # Some servers generate a new id for every fragment.
            return self._get_call_at(index) if self._lenient and not _has_tool_name(fragment) else None
        partial_call, opened_at = self._by_id[call_id]
        if index is None or opened_at is None or index == opened_at:
            return partial_call
        if not self._lenient:
            raise build_duplicate_id_error(lenient_helps=True)
        return self._by_index.get(index)

    def _get_call_at(self, index: int | None) -> PartialToolCall | None:
        return self._last if index is None else self._by_index.get(index)

    def _start_call(self, fragment: Json, *, freeform: bool) -> PartialToolCall:
        partial_call = self._buffer.start_call(self._index, call_id=get_string(fragment, "id"))
        partial_call.freeform = freeform
        if self._streamed and not _has_tool_name(fragment) and (earlier := self._get_call_at(fragment.get("index"))):
            self._interrupted[partial_call] = earlier
        self._calls[partial_call] = len(self._calls)
        if partial_call.id:
            self._by_id[partial_call.id] = partial_call, fragment.get("index")
            self._buffer.count_bytes(len(partial_call.id))
        return partial_call

    def _extend_call(self, partial_call: PartialToolCall, inner: Json, key: str) -> None:
        name = get_string(inner, "name")
        arguments = inner.get(key)
        if name and name != partial_call.name:
            partial_call.name += name
            if len(partial_call.name) > MAX_NAME_LENGTH:
                raise MalformedInputError(f"a tool name longer than {MAX_NAME_LENGTH} characters")
        partial_call.append_arguments(arguments)
        self.late = self.late or bool(self.reason and (name or arguments))
        if others := omit_keys(inner, "name", key):
            self._inner[partial_call] |= others
            self._buffer.count_retained_value(others)

    def render_call(self, partial_call: PartialToolCall) -> Json:
        kind, key = ("custom", "input") if partial_call.freeform else ("function", "arguments")
        inner = {**self._inner[partial_call], "name": partial_call.call.name, key: partial_call.call.text}
        own_type = partial_call.fields.get("type")
        if partial_call is self.legacy:
            return inner
        if partial_call.is_unknown:
            return {"id": partial_call.id, **partial_call.parse_arguments()}
        call_type = kind if own_type in _KINDS else own_type
        return {"id": partial_call.id, **partial_call.fields, "type": call_type, kind: inner}

    def restore_calls(self, part: Json) -> None:
        """Renders each placeholder in `part`, or removes it if its call was dropped."""
        if part.get("tool_calls"):
            part["tool_calls"] = [self._render_indexed_call(call) for call in part["tool_calls"] if not call.dropped]
            if not part["tool_calls"]:
                del part["tool_calls"]
        if isinstance(legacy := part.get(LEGACY), PartialToolCall):
            if legacy.dropped:
                del part[LEGACY]
            else:
                part[LEGACY] = self.render_call(legacy)

    def _render_indexed_call(self, partial_call: PartialToolCall) -> Json:
        return ({"index": self._calls[partial_call]} if self._streamed else {}) | self.render_call(partial_call)

    def finalize_unnamed_call(self, partial_call: PartialToolCall) -> None:
        """Handles a call that has no name when the response ends.

        A call of unknown type is authorized as a whole. Any other is probably the remainder of the preceding call.
        """
        if partial_call.fields.get("type") not in _KINDS and not partial_call.name:
            partial_call.name = f"unknown:{get_string(partial_call.fields, 'type')}"
            partial_call.replace_arguments(partial_call.fields)
            partial_call.is_unknown = True
        if not partial_call.name and partial_call in self._interrupted:
            self._interrupted[partial_call].rejection_reason = f"its id changed.{LENIENT_HINT}"


def _has_tool_name(fragment: Json) -> bool:
    """Returns whether `fragment` has a tool name or an unknown type, as only a call's first fragment must."""
    has_name = any(get_object(fragment, key).get("name") for key in ("function", "custom"))
    return has_name or fragment.get("type") not in (*_KINDS, "")
