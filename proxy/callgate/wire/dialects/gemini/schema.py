"""Converts the OpenAPI subset of Gemini's function declarations to JSON Schema."""

from typing import Any

from pydantic.alias_generators import to_camel

from callgate.strict_json import Json

# These are 64-bit integers, which Google's JSON encodes as strings.
COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
NUMBER_TYPES = ("integer", "number")
TYPES_BY_NUMBER = {"1": "string", "2": "number", "3": "integer", "4": "boolean", "5": "array", "6": "object"}


def get_json_schema(function: Json) -> Any:
    """Returns the JSON Schema of the arguments of `function`, or None if it has none."""
    given = function.get("parametersJsonSchema") or function.get("parameters_json_schema")
    return given or _convert_schema(function.get("parameters"))


def _convert_schema(openapi: Any) -> Any:
    if not isinstance(openapi, dict):
        return openapi
    schema = {to_camel(key) if "_" in key else key: value for key, value in openapi.items() if value is not None}
    if "defs" in schema:
        schema["$defs"] = schema.pop("defs")
    if "ref" in schema:
        schema["$ref"] = str(schema.pop("ref")).replace("#/defs/", "#/$defs/")
    _convert_values(schema)

    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = _convert_schema(schema[key])
    for key in ("properties", "$defs"):
        if isinstance(schema.get(key), dict):
            schema[key] = {name: _convert_schema(member) for name, member in schema[key].items()}
    if isinstance(schema.get("anyOf"), list):
        schema["anyOf"] = [_convert_schema(member) for member in schema["anyOf"]]
    return {"anyOf": [schema, {"type": "null"}]} if schema.pop("nullable", False) else schema


def _convert_values(schema: Json) -> None:
    if isinstance(schema.get("type"), str | int):
        kind = str(schema.pop("type")).lower()
        if kind != "type_unspecified":
            schema["type"] = TYPES_BY_NUMBER.get(kind, kind)
    for key in COUNTS:
        if key in schema:
            schema[key] = _parse_integer(schema[key])
    if schema.get("type") in NUMBER_TYPES and isinstance(schema.get("enum"), list):
        schema["enum"] = [_parse_integer(value) for value in schema["enum"]]


def _parse_integer(value: Any) -> Any:
    try:
        return int(value) if isinstance(value, str) else value
    except ValueError:
        return value
