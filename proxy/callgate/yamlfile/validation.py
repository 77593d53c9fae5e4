"""Formats pydantic errors for the file's author. Messages never quote a value, which could be a secret."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAliasType, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ValidationError
from pydantic_core import ErrorDetails

Location = Sequence[str | int]
"""The keys and list indexes that lead to a value."""

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
"""Makes an enumerated string case-insensitive, so that `Deny` is read as `deny`."""

EXPECTED = {
    "string_type": "text (put it in quotes if it looks like something else)",
    **dict.fromkeys(("model_type", "dict_type"), "a mapping of keys to values"),
    **dict.fromkeys(("list_type", "tuple_type"), "a list"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("too_short", "string_too_short"), "something that is not empty"),
}


def list_problems(error: ValidationError, model: type[BaseModel]) -> list[tuple[Location, str]]:
    return [(details["loc"], _format_cause(details, model)) for details in error.errors(include_input=False)]


def format_suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a message suffix that names the entry of `known` closest to `word`, or else lists all entries."""
    known = sorted(known)
    if nearest := difflib.get_close_matches(word.lower(), known, n=1):
        return f"; did you mean `{nearest[0]}`?"
    return f"; expected one of {', '.join(known)}" if known else ""


def _format_cause(details: ErrorDetails, model: type[BaseModel]) -> str:
    location = details["loc"]
    kind = details["type"]
    key = next((repr(part[:60])[1:-1] for part in reversed(location) if isinstance(part, str)), None)
    if kind == "extra_forbidden" and key is not None:
        # YAML reads all of `{api_key:secret}` as a key, so the part after the colon must not be quoted.
        key = key.partition(":")[0]
        return f"unknown key `{key}`{format_suggestion(key, _get_valid_keys(model, location[:-1]))}"
    if kind == "missing":
        return f"`{key}` is missing"
    cause = details["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    if kind in EXPECTED:
        cause = f"expected {EXPECTED[kind]}"
    return f"`{key}`: {cause}" if key else cause


def _get_valid_keys(annotation: Any, location: Location) -> set[str]:
    """Returns the keys that `annotation` accepts at `location`."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if isinstance(origin, TypeAliasType):
        return _get_valid_keys(origin.__value__[arguments], location)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        return _get_valid_keys(fields.get(str(location[0])), location[1:]) if location else set(fields)
    if origin in (dict, list, tuple, Mapping, Sequence):
        location = location[1:]
    return {key for argument in arguments for key in _get_valid_keys(argument, location)}
