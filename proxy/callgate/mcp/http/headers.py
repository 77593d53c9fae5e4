"""Checks that a request's headers agree with its body, since a server or a load balancer may act on either."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from callgate.mcp.requests import HEADER_MISMATCH, ClientMessage, MessageError
from callgate.mcp.responses import get_object
from callgate.strict_json import Json

type ParameterHeaders = Mapping[str, tuple[str, ...]]
"""The key path of the argument that each `Mcp-Param-*` header mirrors."""

NAME_KEYS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
# Some servers decode a body with the charset that its Content-Type names, or as a form.
_JSON_CONTENT_TYPE = re.compile(r'application/json\s*(;\s*charset=("?)utf-?8\2\s*)?;?', re.IGNORECASE)
_BASE64_VALUE = re.compile(r"=\?base64\?(.*)\?=")
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def check_content_type(headers: Mapping[str, str]) -> None:
    if not _JSON_CONTENT_TYPE.fullmatch(headers.get("content-type", "application/json")):
        raise MessageError("Content-Type must be application/json, in UTF-8.", status=415)


def check_routing_headers(headers: Mapping[str, str], messages: Sequence[ClientMessage]) -> None:
    """Raises MessageError if `Mcp-Method` or `Mcp-Name` is present and disagrees with one of `messages`."""
    if "mcp-method" in headers and {message.method for message in messages} != {headers["mcp-method"]}:
        raise _build_mismatch_error("Mcp-Method")
    for message in messages:
        key = NAME_KEYS.get(message.method or "", "taskId")
        if (
            "mcp-name" in headers
            and key in message.params
            and not _matches_value(headers["mcp-name"], message.params[key])
        ):
            raise _build_mismatch_error("Mcp-Name")


def check_parameter_headers(headers: Mapping[str, str], key_paths: ParameterHeaders, arguments: Json) -> None:
    """Raises MessageError if a header in `key_paths` is present and disagrees with its argument."""
    for name, (*parent_keys, key) in key_paths.items():
        container = arguments
        for parent_key in parent_keys:
            container = get_object(container, parent_key)
        if name in headers and not _matches_value(headers[name], container.get(key)):
            raise _build_mismatch_error("Mcp-Param-*")


def find_parameter_headers(schema: Json, key_path: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields the header and key path of each property of the input `schema` that has `x-mcp-header`."""
    for key, property_schema in get_object(schema, "properties").items():
        if type(property_schema) is dict:
            if type(name := property_schema.get("x-mcp-header")) is str:
                yield f"mcp-param-{name.lower()}", (*key_path, key)
            yield from find_parameter_headers(property_schema, (*key_path, key))


def _matches_value(text: str, value: Any) -> bool:
    if encoded := _BASE64_VALUE.fullmatch(text):
        try:
            text = base64.b64decode(encoded[1], validate=True).decode()
        except ValueError:
            return False
    if type(value) is bool:
        return text == str(value).lower()
    if type(value) in (int, float):
        return text == str(value) or (bool(_DECIMAL.fullmatch(text)) and Decimal(text) == Decimal(str(value)))
    return bool(text == value)


def _build_mismatch_error(header: str) -> MessageError:
    return MessageError(f"The {header} header disagrees with the request body.", HEADER_MISMATCH)
