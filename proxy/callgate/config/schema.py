"""The JSON Schema of the config file's syntax, which differs slightly from the validated models."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from callgate.config.model import Config

REFERENCE = {"type": "string", "pattern": r"\$\{\w+\}"}


class _FileSyntaxSchemaGenerator(GenerateJsonSchema):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Omits defaults, because an editor would suggest 600 where the file needs 600s."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        section = super().model_schema(schema)
        if "required" not in section:
            section["type"] = ["object", "null"]  # A YAML key without a value is null.
        section["properties"] = {key: _widen_schema(value) for key, value in section["properties"].items()}
        return section


def _widen_schema(value: dict[str, Any]) -> dict[str, Any]:
    """Extends the schema `value` to accept null for a collection, and `${NAME}` for a number, boolean or enum."""
    if value.get("type") in ("array", "object") and "minProperties" not in value:
        return value | {"type": [value["type"], "null"]}
    if value.get("type") in ("integer", "number", "boolean") or "enum" in value:
        constraints = {key: item for key, item in value.items() if key != "description"}
        return {key: item for key, item in value.items() if key == "description"} | {"anyOf": [constraints, REFERENCE]}
    return value


def build_config_schema() -> dict[str, Any]:
    return Config.model_json_schema(schema_generator=_FileSyntaxSchemaGenerator)
