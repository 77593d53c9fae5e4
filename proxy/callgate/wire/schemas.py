"""Stores a request's tool schemas while its response streams."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from callgate.calls import DeclaredTools
from callgate.strict_json import dump_json, parse_json


class StoredSchemas(Mapping[str, Any]):
    """Stores each tool's schema as text, which is far smaller than its parsed form, and parses it on access.

    `convert` translates an API's own schema format to JSON Schema.
    """

    def __init__(self, schemas: Mapping[str, Any], convert: Callable[[Any], Any] | None = None) -> None:
        self._texts = {name: dump_json(schema) for name, schema in schemas.items()}
        self._convert = convert

    def compute_digests(self, descriptions: Mapping[str, Any]) -> dict[str, str]:
        return {
            name: hashlib.sha256(dump_json(descriptions.get(name)) + text).hexdigest()
            for name, text in self._texts.items()
        }

    def __getitem__(self, name: str) -> Any:
        schema = parse_json(self._texts[name], exact=False)
        return self._convert(schema) if self._convert else schema

    def __contains__(self, name: object) -> bool:
        return name in self._texts

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)


def build_declared_tools(
    schemas: Mapping[str, Any],
    allowlist: Set[str] = frozenset(),
    *,
    descriptions: Mapping[str, Any],
    complete: bool,
    forbidden: bool = False,
    convert: Callable[[Any], Any] | None = None,
) -> DeclaredTools:
    """Restricts `schemas` to a non-empty `allowlist`. One that names only these tools excludes server-side ones too."""
    if allowlist:
        complete = complete or allowlist <= schemas.keys()
        schemas = {name: schema for name, schema in schemas.items() if name in allowlist}
    stored = StoredSchemas(schemas, convert)
    return DeclaredTools(stored, complete, forbidden, stored.compute_digests(descriptions))
