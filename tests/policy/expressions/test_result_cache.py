"""The cache of parsed tool results."""

import json
import tracemalloc
from unittest import mock

import pytest

from callgate.policy.expressions import IndeterminateError, result_cache
from callgate.policy.expressions.inputs import measure_data
from callgate.policy.expressions.result_cache import ResultCache

INVOICE = "iban: NO1\nnote: pay NO2\n"


@pytest.fixture
def parse_result():
    with mock.patch.object(result_cache, "parse_result", wraps=result_cache.parse_result) as spy:
        yield spy


@pytest.mark.parametrize("value", [{"a": [1, 1.0, True, None, "é"]}, "plain text", 0, None, []])
def test_repeated_result_is_parsed_once_and_keeps_its_types(parse_result, value):
    cache = ResultCache(10_000)
    for _ in range(2):
        assert repr(cache.parse_trusted_part(json.dumps(value), "all")) == repr((value, measure_data(value)))
    assert parse_result.call_count == 1


def test_entries_with_different_text_or_trusted_fields_are_distinct():
    cache = ResultCache(10_000)
    cases = [
        (INVOICE, "all", {"iban": "NO1", "note": "pay NO2"}),
        (INVOICE, frozenset(["iban"]), {"iban": "NO1"}),
        (INVOICE, frozenset(["all"]), {}),
        (INVOICE.replace("NO1", "NO3"), frozenset(["iban"]), {"iban": "NO3"}),
        ("a\ud800", "all", "a\ud800"),
        ("a\ud801", "all", "a\ud801"),
    ]
    for text, fields, expected in cases * 2:
        assert cache.parse_trusted_part(text, fields)[0] == expected


def test_mutation_of_returned_value_does_not_change_entry():
    cache = ResultCache(10_000)
    cache.parse_trusted_part(INVOICE, "all")[0].clear()
    assert cache.parse_trusted_part(INVOICE, "all")[0]["iban"] == "NO1"


def test_result_that_cel_cannot_represent_raises_on_every_read():
    cache = ResultCache(10_000)
    for _ in range(2):
        with pytest.raises(IndeterminateError, match="NUL"):
            cache.parse_trusted_part('{"a": "\\u0000"}', "all")


@pytest.mark.parametrize("character_count", [1, 1000, 200_000])
def test_memory_stays_below_max_bytes(character_count):
    cache = ResultCache(100_000)
    tracemalloc.start()
    try:
        for index in range(min(2000, 2_000_000 // character_count)):
            cache.parse_trusted_part(f'["{"a" * character_count}", {index}]', "all")
        snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, result_cache.__file__)])
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in snapshot.traces) <= 100_000


def test_least_recently_used_entry_is_evicted_first(parse_result):
    cache = ResultCache(3 * result_cache.ENTRY_OVERHEAD_BYTES)
    for text in "12131":
        cache.parse_trusted_part(text, "all")
    assert [call.args[0] for call in parse_result.call_args_list] == ["1", "2", "3"]
