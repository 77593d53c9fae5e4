"""Builds the placeholder that replaces a secret, and detects it in tool calls."""

import re

from callgate.calls import ToolCall
from callgate.strict_json import dump_json

KIND = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")
_PLACEHOLDER = re.compile(rb"\[callgate-redacted:%b\]" % KIND.pattern.encode())

PLACEHOLDER_REASON = (
    "An argument holds a [callgate-redacted:...] placeholder. It stands for a secret that was hidden from you, and the "
    "real value would be lost. Edit round it: change only the text before or after it, and do not rewrite it."
)


def build_placeholder(kind: str) -> bytes:
    """Returns the placeholder for `kind`. It needs no JSON escaping, and has no digest that would allow brute-forcing
    the secret.
    """
    return b"[callgate-redacted:%b]" % kind.encode()


def contains_placeholder(call: ToolCall) -> bool:
    # The arguments are reserialized, because `call.text` could encode the placeholder with escapes.
    return _PLACEHOLDER.search(dump_json(call.arguments)) is not None
