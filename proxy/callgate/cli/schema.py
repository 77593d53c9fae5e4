"""`callgate schema`: JSON Schemas for editors and log pipelines, generated from the models."""

import json
from enum import StrEnum
from typing import Annotated, Any

import typer

DIALECT = "https://json-schema.org/draft/2020-12/schema"


class Kind(StrEnum):
    CONFIG = "config"
    POLICY = "policy"
    AUDIT = "audit"


def run_command(
    kind: Annotated[Kind, typer.Argument(help="The config file, a policy file or one audit record.")],
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Print a JSON Schema."""
    print(json.dumps({"$schema": DIALECT} | _inline_aliases(_build_schema(kind)), indent=2))


def _build_schema(kind: Kind) -> dict[str, Any]:
    if kind is Kind.CONFIG:
        from callgate.config.schema import build_config_schema

        return build_config_schema()
    if kind is Kind.POLICY:
        from callgate.policy import PolicyFile

        return PolicyFile.model_json_schema()
    from callgate.audit.reading.schema import build_record_schema

    return build_record_schema()


def _inline_aliases(schema: dict[str, Any]) -> dict[str, Any]:
    """Inlines the `$defs` that pydantic generates for each use of the alias `Many`, whose names mean nothing."""
    definitions = schema["$defs"]
    aliases = {f"#/$defs/{name}": definitions.pop(name) for name in list(definitions) if name.startswith("Many_")}

    def inline_reference(node: dict[str, Any]) -> dict[str, Any]:
        return aliases[node.pop("$ref")] | node if node.get("$ref") in aliases else node

    inlined: dict[str, Any] = json.loads(json.dumps(schema), object_hook=inline_reference)
    return inlined
