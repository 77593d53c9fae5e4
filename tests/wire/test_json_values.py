"""Tests the JSON value limit, which is checked before parsing because short text can contain many values."""

import json
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callgate import strict_json
from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.strict_json import MAX_VALUES, TooManyValuesError, count_values, parse_json
from tests.support.wire import harness

texts = st.text(st.sampled_from('a"\\,[{'), max_size=6)
values = st.recursive(
    st.none() | texts, lambda inner: st.lists(inner, min_size=1) | st.dictionaries(texts, inner, min_size=1)
)


def count_nested_values(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count_nested_values, inner))


@given(values, st.integers(1, 9))
def test_value_count_ignores_string_content_at_any_slice_boundary(value, slice_bytes):
    with mock.patch.object(strict_json, "_COUNT_SLICE_BYTES", slice_bytes):
        assert count_values(json.dumps(value).encode()) == count_nested_values(value)


def test_value_limit_is_exact():
    assert len(parse_json(b"[" + b"0," * (MAX_VALUES - 2) + b"0]")) == MAX_VALUES - 1
    with pytest.raises(TooManyValuesError):
        parse_json(b"[" + b"0," * (MAX_VALUES - 1) + b"0]")


def test_long_string_with_commas_counts_as_one_value():
    text = '{"a":[1,2]},' * MAX_VALUES
    assert parse_json(json.dumps(text).encode()) == text


def test_value_limit_is_checked_before_allocation():
    data = b"[" + b"{}," * (3 * MAX_VALUES) + b"{}]"
    tracemalloc.start()
    try:
        with pytest.raises(TooManyValuesError):
            parse_json(data)
        assert tracemalloc.get_traced_memory()[1] < len(data)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_response_with_too_many_values_exceeds_limit(api):
    event = b'{"type":"x","a":[' + b"0," * MAX_VALUES + b"0]}"
    for outcome in (
        harness.run_body(api, event),
        harness.run_stream(api, mock_responses.APIS[api].wrap_data(event)),
        harness.run_stream(api, mock_responses.APIS[api].wrap_data(event).rstrip()),
    ):
        assert outcome.code == "limit_exceeded"
        assert "1,000,000 JSON values" in outcome.message


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_calls_of_one_response_share_value_limit(api):
    turn = Turn("", [("read", {"a": [0] * (MAX_VALUES // 3)})] * 3, fragment_length=MAX_VALUES)
    assert harness.run_stream(api, *mock_responses.build_frames(api, turn)).code == "limit_exceeded"
