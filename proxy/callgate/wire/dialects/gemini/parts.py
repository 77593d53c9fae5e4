"""Classifies content parts. Google's JSON accepts every key in camelCase and in snake_case."""

import re

from callgate.strict_json import Json, MalformedInputError

PROVIDER_RUN = {
    "executableCode": "code_execution",
    "codeExecutionResult": "code_execution",
    "toolCall": "server_tool",
    "toolResponse": "server_tool",
}
CONTENT = frozenset({"text", "inlineData", "fileData", "functionResponse", "audioTranscription", *PROVIDER_RUN})
TEXT_KEYS = frozenset({"text", "thought"})  # The keys of a part that is only a text fragment.
METADATA_KEYS = ("thought", "thoughtSignature", "mediaResolution", "mediaProcessing")


def to_camel_keys(fields: Json) -> Json:
    """Returns the object with its top-level keys in camelCase and null values removed."""
    if "_" not in "".join(fields) and None not in fields.values():
        return fields
    present = {key: value for key, value in fields.items() if value is not None or key in ("nullValue", "null_value")}
    renamed = {re.sub(r"_([a-z])", lambda match: match[1].upper(), key): value for key, value in present.items()}
    if len(renamed) < len(present):
        raise MalformedInputError("one key in both camelCase and snake_case")
    return renamed


def find_unknown_kind(part: Json) -> str | None:
    """Returns the key that identifies `part` if it has no known content key."""
    if CONTENT.isdisjoint(part):
        return next((key for key in part if key not in METADATA_KEYS and not key.endswith("Metadata")), None)
    return None
