"""`schema: declared`: validates arguments against the JSON Schema that the request declared for the tool.

The schema is untrusted client input, so it may be invalid or take exponential time.
"""

import functools
import json
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from callgate.policy.checks.base import MAX_DEPTH, Value, measure_json
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth

MAX_CHARACTERS = 256 * 1024
MAX_WORK = 1_000_000
"""The maximum worst-case product of subschema count and value count."""

IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
ON_MEMBERS = ("items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames")
REVALIDATING = ("unevaluatedItems", "unevaluatedProperties")
OTHER_REFERENCES = ("$dynamicRef", "$recursiveRef")


def check_declared_schema(value: Value, evaluation: Evaluation) -> Truth:
    document = evaluation.read_declared_schema()
    if document is None:
        return INDETERMINATE
    text = json.dumps(document)
    depth, count = measure_json(value.whole)
    if len(text) > MAX_CHARACTERS or depth > MAX_DEPTH + 1:
        return INDETERMINATE
    if _SchemaCostEstimator(document).get_upper_bound(document, depth) * count > MAX_WORK:
        return INDETERMINATE
    validator, backtracks = _build_validator(text)
    if validator.is_valid(value.whole):
        return YES
    return INDETERMINATE if backtracks else NO  # A pattern that exceeds the backtrack limit also fails validation.


@functools.lru_cache(maxsize=32)
def _build_validator(text: str) -> tuple[Any, bool]:
    """Returns the validator for `text`, and whether its patterns need backtracking, as Zod's e-mail patterns do."""
    build = functools.partial(jsonschema_rs.validator_for, json.loads(text), offline=True, validate_formats=True)
    try:
        return build(pattern_options=jsonschema_rs.RegexOptions()), False
    except ValueError:
        return build(pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000)), True


class _SchemaCostEstimator:
    """Bounds the number of subschemas applied to one value, which `$ref` can make exponential."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._known: dict[tuple[int, int], int] = {}

    def get_upper_bound(self, schema: Any, depth: int) -> int:
        """Returns the bound for `schema` at `depth`. Raises for unsupported references and infinite recursion."""
        if depth == 0 or not isinstance(schema, dict):
            return 1
        key = (id(schema), depth)
        if key not in self._known:
            self._known[key] = self._count_subschemas(schema, depth)
        return self._known[key]

    def _count_subschemas(self, schema: dict[str, Any], depth: int) -> int:
        if any(keyword in schema for keyword in OTHER_REFERENCES) or ("$id" in schema and schema is not self._root):
            raise ValueError("$dynamicRef, $recursiveRef and nested $id are unsupported")
        here = _collect_subschemas(schema, IN_PLACE)
        here += [sub for keyword in IN_PLACE_BY_NAME for sub in schema.get(keyword, {}).values()]
        if "$ref" in schema:
            here.append(self._resolve_reference(schema["$ref"]))
        below = _collect_subschemas(schema, ON_MEMBERS + REVALIDATING)
        below += schema.get("patternProperties", {}).values()
        count = 1 + sum(self.get_upper_bound(sub, depth) for sub in here)
        count += sum(self.get_upper_bound(sub, depth - 1) for sub in below)
        # A member has one name, so at most one entry of `properties` applies to it.
        count += max((self.get_upper_bound(sub, depth - 1) for sub in schema.get("properties", {}).values()), default=0)
        return count * 3 if any(keyword in schema for keyword in REVALIDATING) else count

    def _resolve_reference(self, reference: str) -> Any:
        start, *steps = unquote(reference).split("/")
        if start != "#":
            raise ValueError("$ref is not a JSON pointer into this schema")
        target = self._root
        for step in steps:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        return target


def _collect_subschemas(schema: dict[str, Any], keywords: tuple[str, ...]) -> list[Any]:
    values = [schema[keyword] for keyword in keywords if keyword in schema]
    return [sub for value in values for sub in (value if isinstance(value, list) else [value])]
