"""Field types and base models of the policy file schema."""

import contextlib
import re
import unicodedata
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    field_validator,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue

from callgate.policy.matching.pathnames import normalize_glob
from callgate.policy.schema.variables import AnchoredPath
from callgate.yamlfile import AnyCase

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
PERIODS = SECONDS | {f"{unit}s": n for unit, n in SECONDS.items()} | {unit[0]: n for unit, n in SECONDS.items()}

Verdict = Annotated[Literal["allow", "ask", "deny"], AnyCase]
OnDeny = Annotated[Literal["error", "notice", "retry"], AnyCase]
OnPending = Annotated[Literal["error", "notice"], AnyCase]
Mode = Annotated[Literal["enforce", "watch"], AnyCase]
VERDICTS: tuple[Verdict, ...] = ("allow", "ask", "deny")
ON_DENY: tuple[OnDeny, ...] = ("retry", "notice", "error")
"""Both tuples are ordered from least to most strict."""


def _allow_variable_references(schema: JsonSchemaValue) -> None:
    """Lets each property of `schema` be a `$variable`, since editors validate a file before expansion."""
    for name, field in schema["properties"].items():
        about = {key: field.pop(key) for key in ("description", "default") if field.get(key) is not None}
        schema["properties"][name] = about | {"anyOf": [field, {"type": "string", "pattern": r"^\$"}]}


class PolicyModel(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        json_schema_extra=_allow_variable_references,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _reject_null(cls, value: Any) -> Any:
        """Rejects null. Treated as absent, an `only_if:` with misindented checks would allow every call."""
        if value is None:
            raise ValueError("has no value; check the indentation below it")
        return value


class OneOrMore:
    """Accepts a single item where a list is expected."""

    @staticmethod
    def __get_pydantic_core_schema__(source: Any, handler: Any) -> Any:
        listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
        return listed.__get_pydantic_core_schema__(source, handler)

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: Any) -> JsonSchemaValue:
        many = handler(schema)
        return {"anyOf": [many["items"], many]}


def _validate_scalar(value: Any) -> Any:
    if not isinstance(value, str | int | float):
        raise ValueError("expected text, a number, true or false")
    return value


def _validate_number(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("expected a number in plain digits, such as 12 or 0.5")
    return value


def _validate_tool_name(name: str) -> str:
    """Rejects patterns that match no real tool name, since a `deny` rule with one would never apply."""
    if not re.fullmatch(r"[^\s,{}|;]+", name):
        raise ValueError("expected a tool name or a glob; write several as a list, such as [a, b]")
    if "(" in name or ")" in name:
        raise ValueError(
            "a tool name has no parentheses; check arguments under `if`, as in `deny: Bash` with"
            " `if: {command: {mentions: rm}}`"
        )
    if re.search(r"[\\^]|\$$|(?:^|_)\.[*+]", name):
        raise ValueError("expected a tool name or a glob such as delete_*, not a regular expression")
    for character in name:
        if character in "\"'`" or not (character.isascii() or unicodedata.category(character)[0] in "LMN"):
            raise ValueError(f"a tool name cannot contain U+{ord(character):04X} {unicodedata.name(character, '')}")
    return name


def _parse_path_glob(value: Any) -> Any:
    return (
        normalize_glob(value, value.literal if isinstance(value, AnchoredPath) else 0)
        if isinstance(value, str)
        else value
    )


def _parse_time(value: Any) -> datetime:
    with contextlib.suppress(TypeError, ValueError):
        time = datetime.fromisoformat(value.upper() if isinstance(value, str) else value)
        if time.tzinfo is not None:
            return time
    raise ValueError("expected a date and time with its offset, such as 2030-01-31T09:00:00Z or 2030-01-31T10:00+01:00")


def _parse_period(period: Any) -> int:
    match = re.fullmatch(r"([1-9]\d{0,5})? *([a-z]+)", str(period).strip().lower())
    if not match or match[2] not in PERIODS:
        raise ValueError(f"expected a period ({', '.join(SECONDS)}), such as day or 10 minutes")
    return int(match[1] or 1) * PERIODS[match[2]]


def expand_rate_shorthand(text: str) -> dict[str, Any]:
    """Expands a rate such as `20/hour` to the keys of a `limit`."""
    match = re.fullmatch(r"([1-9]\d{0,8}) */ *((?:[1-9]\d{0,5})? *([a-z]+))", text.strip().lower())
    if not match or match[3] not in PERIODS:
        raise ValueError(f"expected a count and a period ({', '.join(SECONDS)}), such as 20/hour or 5/10 minutes")
    return {"at_most": int(match[1]), "per": match[2]}


def allow_string_form(schema: JsonSchemaValue) -> None:
    """Extends `schema` for a mapping that also has a string form."""
    _allow_variable_references(schema)
    schema["type"] = ["object", "string"]


class ShorthandModel(PolicyModel):
    """A mapping that may be written as the value of its first field alone."""

    model_config = ConfigDict(json_schema_extra=allow_string_form)

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else {next(iter(cls.model_fields)): data}


type Many[Item] = Annotated[list[Item], OneOrMore]
Scalar = Annotated[
    str | bool | int | float, PlainValidator(_validate_scalar, json_schema_input_type=str | float | bool)
]
Number = Annotated[int | float, BeforeValidator(_validate_number)]
ToolName = Annotated[str, AfterValidator(_validate_tool_name)]
PathGlob = Annotated[str, BeforeValidator(_parse_path_glob)]
Time = Annotated[datetime, PlainValidator(_parse_time, json_schema_input_type=str)]
Period = Annotated[int, BeforeValidator(_parse_period, json_schema_input_type=str)]
Text = Annotated[str, Field(min_length=1)]
