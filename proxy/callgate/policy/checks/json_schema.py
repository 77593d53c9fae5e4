"""The `schema` check, which validates a value against a JSON Schema."""

from typing import Any

from callgate.policy.checks.base import MAX_DEPTH, Check, Value, measure_json
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, Truth

DRAFT = "https://json-schema.org/draft/2020-12/schema"
KNOWN_KEYWORDS = {
    "$id": "https://callgate.invalid/strict",
    "$dynamicAnchor": "meta",  # Applies this meta-schema to every subschema too.
    "$ref": DRAFT,
    "patternProperties": {"^x-": True},
    "unevaluatedProperties": False,
}
"""JSON Schema ignores unknown keywords, so a misspelled `maxitems` would accept every value."""


def build_schema_check(document: dict[str, Any] | str) -> Check:
    if isinstance(document, str):
        from callgate.policy.checks import declared_schema

        return declared_schema.check_declared_schema
    import jsonschema_rs

    try:
        validator = jsonschema_rs.validator_for(
            document,
            offline=True,
            validate_formats=True,
            ignore_unknown_formats=False,
            # This engine takes linear time. A backtracking engine would report its step limit as a mismatch.
            pattern_options=jsonschema_rs.RegexOptions(),
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"not a valid, self-contained JSON Schema: {str(error).splitlines()[0]}") from None
    if document.get("$schema", DRAFT) == DRAFT:
        _reject_unknown_keywords(document)

    def check_schema(value: Value, _: Evaluation) -> Truth:
        cached_results = {} if value.shared is None else value.shared
        if check_schema not in cached_results:
            cached_results[check_schema] = INDETERMINATE  # This result remains if the validator raises.
            levels, _count = measure_json(value.whole)
            if levels <= MAX_DEPTH + 1:  # Leaf values count as one level.
                cached_results[check_schema] = Truth.from_bool(validator.is_valid(value.whole))
        result: Truth = cached_results[check_schema]
        return result

    return check_schema


def _reject_unknown_keywords(document: dict[str, Any]) -> None:
    import jsonschema_rs

    if problems := list(jsonschema_rs.validator_for(KNOWN_KEYWORDS, offline=True).iter_errors(document)):
        # An invalid value also fails its ancestors, so the deepest error is the cause.
        innermost = max(problems, key=lambda problem: len(problem.instance_path))
        unknown = innermost.kind.as_dict().get("unexpected")
        raise ValueError(f"unknown JSON Schema keyword `{unknown[0]}`" if unknown else innermost.message)
