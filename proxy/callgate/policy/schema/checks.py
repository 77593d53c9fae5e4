"""The schema of the checks in a policy file. Docstrings are published as JSON Schema descriptions."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    StrictBool,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue

from callgate.policy.schema.fields import Many, Number, PathGlob, PolicyModel, Scalar, ShorthandModel
from callgate.yamlfile import AnyCase

Origin = Annotated[Literal["user", "trusted"], AnyCase]


def _validate_schema_setting(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    if isinstance(value, str) and value.lower() == "declared":
        return "declared"
    raise ValueError("expected a JSON Schema, or `declared`")


_SchemaSetting = dict[str, Any] | Literal["declared"]
Schema = Annotated[_SchemaSetting, BeforeValidator(_validate_schema_setting)]


class SqlEntry(ShorthandModel):
    """What SQL may read. A string is shorthand for `dialect`."""

    dialect: str
    """A dialect of sqlglot, such as `postgres`."""
    tables: Many[str] | None = None
    """The only tables and views that may be read, such as `orders`, `sales.orders` or `sales.*`."""
    hidden_columns: Many[str] = Field([])
    """Columns that nothing may read, such as `customers.ssn`, or `ssn` for every table."""
    functions: Many[str] = Field([])
    """Additional functions that have no side effects."""


class Checks(PolicyModel):
    """Checks on an argument, which must all hold. A bare value means `equals`, and a bare list `one_of`."""

    equals: Scalar | None = None
    """The value equals this."""
    one_of: Many[Scalar] | None = None
    """The value is one of these."""
    at_least: Number | None = None
    """The inclusive minimum of the number."""
    at_most: Number | None = None
    """The inclusive maximum of the number."""
    max_length: Annotated[NonNegativeInt, Field(strict=True)] | None = None
    """The text has at most this many characters."""
    matches: Many[str] | None = None
    """An RE2 pattern matches the whole text."""
    contains: Many[str] | None = None
    """An RE2 pattern matches somewhere in the text."""
    inside: Many[str] | None = None
    """The path is one of these directories, or under one."""
    path: Many[PathGlob] | None = None
    """The path matches a glob, which is absolute or starts with `**/`."""
    host: Many[str] | None = None
    """The URL's host is listed. `*.a.example` matches its subdomains."""
    public_host: Literal[True] | None = None
    """The URL's host is a public name or address."""
    email_domain: Many[str] | None = None
    """The text is one e-mail address in a listed domain."""
    addresses: Checks | None = None
    """Every e-mail address anywhere in the value passes these checks, or it has none."""
    schema_: Schema | None = Field(None, alias="schema")
    """The value is valid under this JSON Schema or, with `declared`, the one that the request declared for the tool."""
    runs: Many[str] | None = None
    """Every command in the shell text starts with listed words."""
    operands: Checks | None = None
    """Every path that the shell text names passes these checks."""
    starts: Many[str] | None = None
    """Like `runs`, but leaves the files that the commands read and write to `reads` and `writes`."""
    reads: Checks | None = None
    """Every path that the shell text may read passes these checks."""
    writes: Checks | None = None
    """Every path that the shell text may write passes these checks."""
    operand_of: Many[str] | None = None
    """Under `reads` or `writes`: the path is an argument of one of these commands, of which nothing else is known."""
    mentions: Many[str] | None = None
    """Some command in the shell text has these words, also behind an unknown wrapper."""
    opens: Checks | None = None
    """The shell text reads or writes the content of some file that passes these checks."""
    changes: Checks | None = None
    """The shell text writes, moves or deletes some path that passes these checks."""
    removes: Checks | None = None
    """The shell text deletes or moves some directory that passes these checks, with all that is in it."""
    enters: Checks | None = None
    """The shell text, or the call, names some working directory that passes these checks."""
    expands: Checks | None = None
    """The shell text uses some environment variable whose name passes these checks."""
    selects: Checks | None = None
    """The glob targets some file that passes these checks."""
    patch_paths: Checks | None = None
    """Every file that the `apply_patch` text touches passes these checks."""
    names_path: Checks | None = None
    """Some path in the value, at any depth and under any argument name, passes these checks."""
    read_only_sql: SqlEntry | None = None
    """Every statement only reads, and reads only the listed tables."""
    any_of: list[Checks] | None = Field(None, min_length=1)
    """At least one of these holds."""
    not_: Checks | None = Field(None, alias="not")
    """Negates these checks. An indeterminate (`unsure`) result stays indeterminate."""
    surely: Checks | None = None
    """These checks definitely hold. An indeterminate (`unsure`) result becomes no."""
    comes_from: Many[Origin] | None = Field(None, min_length=1)
    """The value occurs in a user message or a trusted result."""
    links_come_from: Many[Origin] | None = Field(None, min_length=1)
    """Every link in the text occurs in a user message or a trusted result."""
    optional: StrictBool = False
    """Skip the argument when it is missing, null or an empty list."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        if data is None:
            raise ValueError("has no checks; check the indentation below it")
        return data if isinstance(data, dict) else {"one_of" if isinstance(data, list) else "equals": data}

    @model_validator(mode="after")
    def _validate_not_empty(self) -> Self:
        if not self.model_fields_set - {"optional"}:
            raise ValueError("has no checks")
        return self

    def uses_declared_schema(self) -> bool:
        settings = [*vars(self).values(), *(self.any_of or ())]
        nested = (setting for setting in settings if isinstance(setting, Checks))
        return self.schema_ == "declared" or any(checks.uses_declared_schema() for checks in nested)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> JsonSchemaValue:
        reference: JsonSchemaValue = handler(schema)
        handler.resolve_ref_schema(reference)["type"] = ["object", "array", "string", "number", "boolean"]
        return reference
