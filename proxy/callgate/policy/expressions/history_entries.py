"""Builds the CEL variables `results` and `messages` from the history."""

from dataclasses import dataclass, field
from typing import Any

from callgate.policy.evaluation.history import History
from callgate.policy.expressions.inputs import DataSize, IndeterminateError, has_case_colliding_keys, measure_data
from callgate.policy.expressions.result_cache import ResultCache

_result_cache = ResultCache(max_bytes=32 * 2**20)


@dataclass(slots=True)
class HistoryEntries:
    entries: list[dict[str, Any]] = field(default_factory=list)
    extent: DataSize = field(default_factory=DataSize)
    complete: bool = True
    """False if the conversation may have entries that are not in `entries`."""


def collect_trusted_results(history: History) -> HistoryEntries:
    """Returns the trusted results. One that CEL cannot represent exactly is omitted, which clears `complete`."""
    results = HistoryEntries(complete=history.has_all_results())
    for call, text, fields in history.iter_trusted_results():
        try:
            # With both `id` and `ID`, it is unknown which key the tool read.
            if has_case_colliding_keys(call.arguments):
                results.complete = False
                continue
            value, size = _result_cache.parse_trusted_part(text, fields)
            entry = {"tool": call.name, "args": call.arguments}
            size.merge_size(measure_data(entry))
            results.extent.merge_size(size)
            results.entries.append(entry | {"value": value})
        except IndeterminateError:
            results.complete = False
    return results


def collect_messages(history: History) -> HistoryEntries:
    """Returns the user and assistant texts. Raises `IndeterminateError` if CEL cannot represent them exactly."""
    entries = [{"role": message.role, "text": message.text} for message in history.iter_dialogue()]
    return HistoryEntries(entries, measure_data(entries), complete=history.is_complete)
