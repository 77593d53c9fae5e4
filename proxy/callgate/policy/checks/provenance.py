"""The provenance checks `comes_from` and `links_come_from`."""

from collections.abc import Sequence

from callgate.policy.checks.base import Check, Value
from callgate.policy.checks.links import find_links
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, YES, Truth, combine_any, combine_unanimous

MAX_TEXT = 2**20
"""Bounds one regex search, which holds the GIL and so blocks every stream."""


def build_comes_from_check(sources: Sequence[str]) -> Check:
    def check_value(value: Value, evaluation: Evaluation) -> Truth:
        if isinstance(value.item, bool) or not isinstance(value.item, str | int | float):
            return INDETERMINATE
        text = str(value.item)
        spellings = {text, text.removesuffix(".0")} if isinstance(value.item, float) else {text}
        if len(text) > MAX_TEXT:
            return INDETERMINATE
        return combine_any(_check_provenance(evaluation, spelling, sources) for spelling in spellings)

    return check_value


def build_links_come_from_check(sources: Sequence[str]) -> Check:
    def check_links(value: Value, evaluation: Evaluation) -> Truth:
        if not isinstance(value.item, str) or len(value.item) > MAX_TEXT:
            return INDETERMINATE
        links = dict.fromkeys(find_links(value.item))
        results = (INDETERMINATE if link is None else _check_provenance(evaluation, link, sources) for link in links)
        return combine_unanimous(results) if links else YES

    return check_links


def _check_provenance(evaluation: Evaluation, value: str, sources: Sequence[str]) -> Truth:
    evaluation.inputs.flags.add("origins")
    return evaluation.read_history().check_provenance(value, sources)
