"""Validates replayed reasoning blocks as real providers do.

Each class tracks the blocks that it issued. An unknown block came from a raw response, and is accepted.
"""

import json
from collections import defaultdict


def filter_objects(value):
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


class AnthropicThinking:
    """Validates that a thinking block has the system prompt, tools, messages and previous block it was issued with."""

    def __init__(self):
        self._bindings = defaultdict(set)

    def validate_request(self, body, turn):
        if (body.get("thread") or {}).get("previous_message_id"):
            return None
        prefix = [body.get("system"), body.get("tools")]
        previous = None
        for message in filter_objects(body.get("messages")):
            content = message["content"]
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else filter_objects(content):
                if block["type"] != "thinking":
                    prefix.append([message["role"], {key: block[key] for key in block if key != "cache_control"}])
                    continue
                bindings = self._bindings.get(block["signature"])
                if bindings and _serialize_binding(prefix, previous) not in bindings:
                    return "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
                previous = block["signature"]
        if turn.thought:
            # Clients may omit the oldest blocks, so a block is also valid without a predecessor.
            self._bindings[turn.signature] |= {_serialize_binding(prefix, previous), _serialize_binding(prefix, None)}
        return None


def _serialize_binding(prefix, previous):
    return json.dumps([prefix, previous], sort_keys=True)


class GeminiSignatures:
    """Validates that the first call of each model message keeps its thought signature."""

    def __init__(self):
        self._is_signed = {}

    def validate_request(self, body, turn):
        for content in filter_objects(body.get("contents")):
            calls = [part for part in filter_objects(content.get("parts")) if "functionCall" in part]
            first = calls[0]["functionCall"] if calls else {}
            was_signed = self._is_signed.get(json.dumps([first.get("name"), first.get("args")]))
            if was_signed and not calls[0].get("thoughtSignature"):
                return "Function call is missing a thought_signature in functionCall parts."
        for name, arguments in turn.calls[:1]:
            key = json.dumps([name, dict(arguments)])
            self._is_signed[key] = self._is_signed.get(key, True) and bool(turn.thought)
        return None


class ResponsesReasoning:
    """Validates that stored reasoning precedes its call, and that unstored reasoning has `encrypted_content`."""

    def __init__(self):
        self._calls_after = {}

    def validate_request(self, body, turn):
        items = filter_objects(body.get("input"))
        for item, following in zip(items, [*items[1:], {}], strict=False):
            if item.get("type") != "reasoning":
                continue
            stored = body.get("store") is not False
            if not (stored or item.get("encrypted_content")):
                return f"Item with id '{item.get('id')}' not found. Items are not persisted when `store` is false."
            call_id = self._calls_after.get(item.get("id"))
            if stored and call_id and following.get("type") != "message" and following.get("call_id") != call_id:
                return f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
        if turn.thought and turn.calls and not turn.text:
            self._calls_after[f"rs_{turn.id}"] = turn.list_calls()[0][0]
        return None
